"""Telling the code that sends a trace's own server its requests, as a test or a load driver does.

Its time is the server's once more, and the findings about the server tell more.
"""

import re

from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.sampling.spots import Spot

_CLIENT_LIBRARY = re.compile(
    r"(?:http|urllib3?|requests|httpx|httpcore|aiohttp|socket|subprocess): |.*(?:Client|Factory)\b"
)


def is_client_library(evidence: Evidence, key: int) -> bool:
    functions = evidence.functions
    return not functions.is_own(key) and bool(_CLIENT_LIBRARY.match(functions.names[key]))


def awaits_an_answer(evidence: Evidence, wait: Spot) -> bool:
    """Whether it is in an HTTP client. A plain socket may as well wait for work."""
    if (callee := wait["callee"]) < 0:
        return False
    is_plain = evidence.functions.names[callee].startswith(("socket: ", "subprocess: "))
    return not is_plain and is_client_library(evidence, callee)


def waits_for_a_request(
    evidence: Evidence, track: int, start_ns: int, end_ns: int, least_ns: int = 0
) -> bool:
    """Whether a call that is no part of a request holds the start of one so long."""
    context = evidence.context
    rows = context.requests.starting_in(start_ns + 1, end_ns)
    is_held = (context.requests["dur_ns"][rows] >= least_ns).any()
    return bool(is_held) and context.work_at(track, start_ns) is None


def has_plain_server(evidence: Evidence) -> bool:
    """Whether the program calls a server of the standard library that it also runs."""
    first = next(evidence.context.http_calls.pieces(), None)
    hosts = (name or "" for name in (first.texts("name") if first else ()))
    is_local = any(re.search(r" (?:127\.|localhost\b|\[::1\])", host) for host in hosts)
    return is_local and "socketserver:BaseServer.serve_forever" in evidence.roles.functions
