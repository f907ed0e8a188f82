"""One statement run many times in one request, as an ORM does for each row of a list."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracereel._analysis.explain.activities import from_where
from tracereel._analysis.explain.context import NONE
from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import Finding
from tracereel._model.columns import NumpyArray
from tracereel._util.wording import duration, short_statement

_FEWEST_IN_A_REQUEST, _FEWEST_IN_A_CALL = 10, 50
_MOST_FINDINGS = 5
_BOOKKEEPING = ("BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE", "PRAGMA", "SET ")


class _Repeats(NamedTuple):
    #: The statement's rows in the request that had most of them.
    worst: NumpyArray
    request_count: int
    at_stake_ns: int


def find(evidence: Evidence) -> Iterator[Finding]:
    queries = evidence.context.queries
    found, outside = [], []
    for rows in queries.groups("name", np.arange(len(queries))):
        statement = queries.value("name", rows[0]).upper()
        if len(rows) >= _FEWEST_IN_A_REQUEST and not statement.startswith(_BOOKKEEPING):
            found += _in_requests(evidence, rows[queries["request"][rows] != NONE])
            if statement.startswith("SELECT") and len(rows) >= _FEWEST_IN_A_CALL:
                outside.append(rows[queries["request"][rows] == NONE])
    found = sorted(found, key=lambda repeats: -repeats.at_stake_ns)[:_MOST_FINDINGS]
    yield from (_of_requests(evidence, repeats) for repeats in found)
    for rows in sorted(outside, key=len, reverse=True)[:_MOST_FINDINGS]:
        if len(rows) >= _FEWEST_IN_A_CALL:
            yield from _of_one_call(evidence, rows)


def _in_requests(evidence: Evidence, rows: NumpyArray) -> list[_Repeats]:
    """One statement's repeats, if some request has enough of them."""
    queries = evidence.context.queries
    _, inverse, counts = np.unique(
        queries["request"][rows], return_inverse=True, return_counts=True
    )
    groups = queries.groups("request", rows[counts[inverse] >= _FEWEST_IN_A_REQUEST])
    if not groups:
        return []
    at_stake_ns = sum(_after_the_first_ns(evidence, group) for group in groups)
    return [_Repeats(max(groups, key=len), len(groups), at_stake_ns)]


def _after_the_first_ns(evidence: Evidence, rows: NumpyArray) -> int:
    """From the end of the first run to that of the last. An ORM's own time lies between them."""
    ends = evidence.context.queries.end_ns
    return int(ends[rows].max() - ends[rows[0]])


def _of_requests(evidence: Evidence, repeats: _Repeats) -> Finding:
    context, rows = evidence.context, repeats.worst
    request = context.request_with_id(int(context.queries["request"][rows[0]]))
    who = "One request" if request is None else context.text_of(request)
    finding = _finding(evidence, who, rows, repeats.at_stake_ns, request)
    if repeats.request_count > 1:
        many = f"{repeats.request_count:,} requests ran it {_FEWEST_IN_A_REQUEST} times or more"
        finding.lines.append(f"{many}, for {duration(repeats.at_stake_ns)} in all.")
    return finding


def _of_one_call(evidence: Evidence, rows: NumpyArray) -> Iterator[Finding]:
    """Outside requests, the runs must lie in one call, and take a tenth of the busy time."""
    queries, functions = evidence.context.queries, evidence.functions
    middle = int(rows[len(rows) // 2])
    [stack] = evidence.stacks_at(
        [(int(queries["track"][middle]), int(queries["start_ns"][middle]))]
    )
    own = [(k, call) for k, call in stack if functions.is_own(k) and not functions.is_nameless(k)]
    for key, call in own[:-3:-1]:
        starts = queries["start_ns"][rows]
        inside = rows[(starts >= call.start_ns) & (starts < call.end_ns)]
        if len(inside) >= _FEWEST_IN_A_CALL:
            if 10 * (at_stake_ns := _after_the_first_ns(evidence, inside)) >= evidence.busy_ns:
                yield _finding(evidence, f"One call of {functions.name(key)}", inside, at_stake_ns)
            return


def _finding(
    evidence: Evidence, who: str, rows: NumpyArray, at_stake_ns: int, request: int | None = None
) -> Finding:
    queries, functions = evidence.context.queries, evidence.functions
    row, where = from_where(queries, rows)
    statement, file = queries.value("name", row), queries.value("file", row)
    track, start_ns = int(queries["track"][row]), int(queries["start_ns"][rows[0]])
    end_ns = int(queries.end_ns[rows].max())
    # SQLAlchemy runs an async statement in a greenlet, whose track has no own code.
    tracks = (
        [track] if request is None else [track, int(evidence.context.requests["track"][request])]
    )
    stacks = evidence.stacks_at([(other, int(queries["start_ns"][row])) for other in tracks])
    own_of_stacks = ([key for key, _ in stack if functions.is_own(key)] for stack in stacks)
    own: list[int] = next(filter(None, own_of_stacks), [])
    named = [key for key in own if not functions.is_nameless(key)]
    if named and where and functions.sites[named[-1]]["file"] == file:
        where += f" in {functions.name(named[-1])}"
    in_statement = duration(int(queries["dur_ns"][rows].sum()))
    return Finding(
        kind="repeated_query",
        name=statement,
        file=file,
        line=queries.value("line", row),
        at_stake_ns=at_stake_ns,
        lines=[
            f"{who} ran {short_statement(statement)} {len(rows):,} times{where}.",
            f"The runs span {duration(end_ns - start_ns)}, with {in_statement} in the statement.",
        ],
        command=evidence.commands.stats(of="queries", within=(start_ns, end_ns)),
        track=track,
        start_ns=start_ns,
        dur_ns=end_ns - start_ns,
        accounts_for=frozenset(own),
    )
