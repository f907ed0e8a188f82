"""One statement run many times in one request, as an ORM does for each row of a list."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracereel._analysis.explain import episodes, subjects
from tracereel._analysis.explain.activities import from_where
from tracereel._analysis.explain.context import NONE, Columns
from tracereel._analysis.explain.episodes import Episode
from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import MS, Finding
from tracereel._analysis.explain.sampling.spots import time_of
from tracereel._analysis.own_code import roles
from tracereel._model.columns import NumpyArray, appended
from tracereel._model.source import LATEST
from tracereel._util.wording import duration, short_statement

_FEWEST_IN_A_REQUEST, _FEWEST_IN_A_CALL = 10, 50
_MOST_FINDINGS = 5
_SPREAD_OF_ALIKE = 3
# To FETCH many times is how one cursor is read.
_BOOKKEEPING = ("BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE", "PRAGMA", "SET ", "FETCH")
# A table's rows are nearly in the order of their ends.
_MOST_DISORDER_NS = 5000 * MS


class _Runs(NamedTuple):
    """The runs of one statement in one request, or in none. A tally has these as its columns."""

    request: int
    statement: int
    runs: int
    start_ns: int
    end_ns: int


def find(evidence: Evidence) -> Iterator[Finding]:
    tally, statements = _tally(evidence), evidence.context.queries.names()
    is_wanted = [not (text or "").upper().startswith(_BOOKKEEPING) for text in statements]
    tally = tally[np.array(is_wanted, np.bool_)[tally[:, 1]]]
    in_requests, outside = tally[tally[:, 0] != NONE], tally[tally[:, 0] == NONE]
    repeats = np.bincount(in_requests[:, 1], in_requests[:, 2], len(statements))
    for statement in np.argsort(-repeats)[:_MOST_FINDINGS]:
        if repeats[statement]:
            yield _of_requests(evidence, in_requests[in_requests[:, 1] == statement])
    reads = [runs for runs in map(_Runs._make, outside.tolist()) if runs.runs >= _FEWEST_IN_A_CALL]
    reads = [r for r in reads if (statements[r.statement] or "").upper().startswith("SELECT")]
    for runs in sorted(reads, key=lambda runs: -runs.runs)[:_MOST_FINDINGS]:
        yield from _of_one_call(evidence, runs)


def _tally(evidence: Evidence) -> NumpyArray:
    """A row for each _Runs with enough runs. A request's other rows go once it has ended."""
    requests = evidence.context.requests
    order = np.argsort(requests["id"])
    ids, ends = appended(requests["id"][order], NONE), appended(requests.end_ns[order], LATEST)
    under_way, repeated = np.zeros((0, len(_Runs._fields)), np.int64), []
    for piece in evidence.context.queries.pieces():
        ones = np.ones(len(piece), np.int64)
        rows = np.stack([piece["request"], piece["name"], ones, piece["start_ns"], piece.end_ns], 1)
        under_way = _added_up(np.concatenate([under_way, rows]))
        known = np.searchsorted(ids[:-1], under_way[:, 0])
        is_over = ids[known] == under_way[:, 0]
        is_over &= ends[known] < piece.end_ns.min() - _MOST_DISORDER_NS
        repeated.append(under_way[is_over & (under_way[:, 2] >= _FEWEST_IN_A_REQUEST)])
        under_way = under_way[~is_over]
    return np.concatenate([*repeated, under_way[under_way[:, 2] >= _FEWEST_IN_A_REQUEST]])


def _added_up(tally: NumpyArray) -> NumpyArray:
    tally = tally[np.lexsort((tally[:, 1], tally[:, 0]))]
    firsts = np.flatnonzero(appended(True, np.diff(tally[:, :2], axis=0).any(axis=1)))
    sums = tally[firsts]
    for column, operation in enumerate((np.add, np.minimum, np.maximum), 2):
        sums[:, column] = operation.reduceat(tally[:, column], firsts)
    return np.asarray(sums)


def _rows_of(evidence: Evidence, runs: _Runs) -> tuple[Columns, NumpyArray]:
    table = evidence.context.queries.within(runs.start_ns, runs.end_ns + 1)
    is_its = (table["request"] == runs.request) & (table["name"] == runs.statement)
    is_its &= (table.end_ns >= runs.start_ns) & (table["start_ns"] <= runs.end_ns)
    return table, np.flatnonzero(is_its)


def _of_requests(evidence: Evidence, tally: NumpyArray) -> Finding:
    """The tally is that of one statement."""
    context, worst = evidence.context, _Runs._make(tally[tally[:, 2].argmax()].tolist())
    request = context.request_with_id(worst.request)
    who = "One request" if request is None else context.text_of(request)
    episode = None if request is None else episodes.of_request(evidence, request)
    _, _, runs, starts, ends = tally.T
    weights = _requests_stood_for(evidence, tally[:, 0])
    after_the_first_ns = int(((ends - starts) * (1 - 1 / runs) * weights).sum())
    finding = _finding(evidence, who, *_rows_of(evidence, worst), episode, after_the_first_ns)
    if (count := round(weights.sum())) > 1:
        about = "About " if count > len(tally) else ""
        many = f"{about}{count:,} requests ran it {_FEWEST_IN_A_REQUEST} times or more"
        finding.lines.append(f"{many}, for about {duration(finding.at_stake_ns)} in all.")
    return finding


def _requests_stood_for(evidence: Evidence, ids: NumpyArray) -> NumpyArray:
    """Those that `--keep-slow` left out are taken to be like the kept ones of their length."""
    requests, weights = evidence.context.requests, np.ones(len(ids))
    for rows in subjects.routes(evidence) if evidence.context.left_out else ():
        if left_out := evidence.context.left_out.get(requests.value("name", rows[0])):
            lengths = requests["dur_ns"][rows]
            alike = rows[lengths <= _SPREAD_OF_ALIKE * left_out.median_ns]
            weights[np.isin(ids, requests["id"][alike])] += left_out.number / max(1, len(alike))
    return weights


def _of_one_call(evidence: Evidence, runs: _Runs) -> Iterator[Finding]:
    """Outside requests, the runs must lie in one call, and take a tenth of the busy time."""
    functions = evidence.functions
    table, rows = _rows_of(evidence, runs._replace(start_ns=runs.end_ns))
    [stack] = evidence.stacks_at([(table.value("track", rows[0]), runs.end_ns - 1)])
    own = [
        (k, call) for k, call in stack if functions.is_named_own(k) and not functions.is_muted(k)
    ]
    for key, call in own[:-3:-1]:
        table, rows = _rows_of(evidence, runs._replace(start_ns=call.start_ns, end_ns=call.end_ns))
        if len(rows := rows[table["track"][rows] == call.track]) >= _FEWEST_IN_A_CALL:
            who, span_ns = f"One call of {functions.name(key)}", np.ptp(table.end_ns[rows])
            finding = _finding(evidence, who, table, rows, episodes.of_call(call), int(span_ns))
            if 10 * finding.at_stake_ns >= evidence.busy_ns:
                yield finding
            return


def _finding(
    evidence: Evidence,
    who: str,
    table: Columns,
    rows: NumpyArray,
    episode: Episode | None,
    all_repeats_ns: int,
) -> Finding:
    """The rows are the runs in the episode. `all_repeats_ns` is the time that all repeats span."""
    functions = evidence.functions
    row, where = from_where(table, rows)
    statement, file = table.value("name", row), table.value("file", row)
    start_ns, end_ns = int(table["start_ns"][rows[0]]), int(table.end_ns[rows].max())
    from_its_line = rows[table["line"][rows] == table["line"][row]]
    stack = _stack_of(evidence, table, int(from_its_line[len(from_its_line) // 2]), episode)
    named = [key for key in stack if functions.is_named_own(key)]
    library = [key for key in stack[-1:] if functions.category(key) == roles.LIBRARY]
    if where and (functions.are_muted & functions.are_own).any():
        named = _by_line(evidence, named, file, table.value("line", row))
    if named and where and functions.sites[named[-1]]["file"] == file:
        where += f" in {functions.name(named[-1])}"
    elif library:
        where += f", under {functions.name(library[0])}"
    in_statement_ns, span_ns = int(table["dur_ns"][rows].sum()), max(1, end_ns - start_ns)
    its_ns = span_ns
    if library and episode:  # An ORM's time between the runs is their doing, and own code's is not.
        episodes.build_trees(evidence, [episode])
        its_ns = min(span_ns, max(in_statement_ns, episode.tree.time_of(library[0])))
    at_stake_ns = all_repeats_ns * its_ns // span_ns
    if functions.are_muted.any():  # One episode may have too few samples to divide its time.
        sampled_ns = _in_libraries_at(evidence, file, table.value("line", row))
        at_stake_ns = max(at_stake_ns, min(all_repeats_ns, sampled_ns))
    request = episode.request if episode else None
    text = None if request is None else evidence.context.requests.value("text", request)
    span, in_statement = duration(span_ns), duration(in_statement_ns)
    return Finding(
        kind="repeated_query",
        name=statement,
        file=file,
        line=table.value("line", row),
        at_stake_ns=at_stake_ns,
        lines=[
            f"{who} ran {short_statement(statement)} {len(rows):,} times{where}.",
            f"The runs span {span}, with {in_statement} in the statement.",
        ],
        command=evidence.commands.stats(of="queries", slowest=text, within=(start_ns, end_ns)),
        track=table.value("track", row),
        start_ns=start_ns,
        dur_ns=span_ns,
        accounts_for=frozenset(key for key in stack if functions.category(key) != roles.OUTSIDE),
    )


def _in_libraries_at(evidence: Evidence, file: str | None, line: int | None) -> int:
    """The sampled time of all the library calls that one own line made."""
    spots = evidence.samples.spots
    in_file = [key for key, site in enumerate(evidence.functions.sites) if site["file"] == file]
    is_there = np.isin(spots["key"], in_file) & (spots["line"] == line)
    return time_of(spots[is_there & (spots["callee"] >= 0)])


def _by_line(evidence: Evidence, named: list[int], file: str, line: int | None) -> list[int]:
    """A stack's muted frames are another sample's, or are missing. The line is exact."""
    functions = evidence.functions
    key = functions.at_line(file, line or 0)
    if key is not None and functions.is_muted(key):
        return [key]
    return [] if named and functions.is_muted(named[-1]) else named


def _stack_of(evidence: Evidence, table: Columns, row: int, episode: Episode | None) -> list[int]:
    """The keys of the calls that were running as one run began."""
    tracks = [table.value("track", row)]
    # SQLAlchemy runs an async statement in a greenlet, whose track has no own code.
    if episode and episode.track is not None and evidence.tracks[tracks[0]]["kind"] == "task":
        tracks.append(episode.track)
    stacks = evidence.stacks_at([(track, table.value("start_ns", row)) for track in tracks])
    keys = [[key for key, _ in stack] for stack in stacks]
    return next((stack for stack in keys if any(map(evidence.functions.is_own, stack))), keys[0])
