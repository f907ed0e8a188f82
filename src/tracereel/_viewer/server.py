"""The viewer's server: on loopback, and only for requests that have its token."""

import json
import logging
import re
import secrets
import socket
import threading
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from http import HTTPStatus
from typing import Any

from waitress.server import create_server

from tracereel._errors import TraceError, UsageError
from tracereel._viewer.indexed_source import Abandoned
from tracereel._viewer.pages import viewer_page
from tracereel._viewer.parameters import ROUTES, read_parameters
from tracereel._viewer.routes import Routes

_ADDRESS = "127.0.0.1"
# With any port, since a tunnel may have another one. A rebound DNS name is none of these.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = [
    ("Cache-Control", "no-store"),
    ("Referrer-Policy", "no-referrer"),
    ("X-Content-Type-Options", "nosniff"),
    ("X-Frame-Options", "DENY"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
]

Response = tuple[HTTPStatus, str, bytes]
#: Tells the user of a bug of ours, and returns the words for the page.
ReportBug = Callable[[Exception], str]


def serve(routes: Future[Routes], port: int, report_bug: ReportBug) -> str:
    """Serve from other threads until the process ends. Returns the page's URL.

    The page is there at once, and its requests wait until the trace has been opened.
    """
    try:
        listener = socket.create_server((_ADDRESS, port))
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise UsageError(f"cannot listen on port {port}: {cause}; pick another --port") from None
    token = secrets.token_urlsafe(24)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = create_server(
        _Application(routes, token, report_bug),
        sockets=[listener],
        threads=12,
        # Reading ahead is how it learns that a page has given a request up.
        channel_request_lookahead=1,
        max_request_body_size=4 << 20,
        outbuf_overflow=64 << 20,
        asyncore_use_poll=True,
        log_socket_errors=False,
    )
    threading.Thread(target=server.run, name="tracereel-server", daemon=True).start()
    return f"http://{_ADDRESS}:{listener.getsockname()[1]}/{token}/"


class _Application:
    def __init__(self, routes: Future[Routes], token: str, report_bug: ReportBug) -> None:
        self._routes, self._token, self._report_bug = routes, token, report_bug
        self._reported: dict[tuple[object, ...], str] = {}

    def __call__(self, request: dict[str, Any], start: Callable[..., object]) -> Iterable[bytes]:
        try:
            status, kind, body = self._respond(request)
        except TraceError as error:
            status, kind, body = _refusal(HTTPStatus.BAD_REQUEST, str(error))
        except Exception as error:
            status, kind, body = _refusal(HTTPStatus.INTERNAL_SERVER_ERROR, self._on_bug(error))
        headers = [("Content-Type", kind), ("Content-Length", str(len(body))), *_HEADERS]
        start(f"{status.value} {status.phrase}", headers)
        return [] if request["REQUEST_METHOD"] == "HEAD" else [body]

    def _on_bug(self, error: Exception) -> str:
        """Each bug is reported once, since panning repeats a request many times a second."""
        frames = traceback.extract_tb(error.__traceback__)
        key = (type(error), *((frame.filename, frame.lineno) for frame in frames))
        if key not in self._reported:
            self._reported[key] = f"The request failed through {self._report_bug(error)}"
        return self._reported[key]

    def _respond(self, request: dict[str, Any]) -> Response:
        token, _, route = request["PATH_INFO"].removeprefix("/").partition("/")
        if not _OWN_HOST.fullmatch(request.get("HTTP_HOST", "")):
            return _refusal(HTTPStatus.FORBIDDEN, "this server answers only as localhost")
        if not secrets.compare_digest(token.encode(), self._token.encode()):
            return _refusal(HTTPStatus.FORBIDDEN, "open the URL that `tracereel view` printed")
        if not route:
            return HTTPStatus.OK, "text/html; charset=utf-8", viewer_page().encode()
        if route not in ROUTES or request["REQUEST_METHOD"] != "POST":
            return _refusal(HTTPStatus.NOT_FOUND, "there is no such page")

        def check() -> None:
            if request["waitress.client_disconnected"]():
                raise Abandoned("it was stopped")

        method = getattr(self._routes.result(), route)
        answer = method(check, **read_parameters(route, method, request["wsgi.input"].read()))
        if isinstance(answer, bytes):
            return HTTPStatus.OK, "application/octet-stream", answer
        return HTTPStatus.OK, "application/json", json.dumps(answer).encode()


def _refusal(status: HTTPStatus, reason: str) -> Response:
    return status, "text/plain; charset=utf-8", reason.encode(errors="backslashreplace")
