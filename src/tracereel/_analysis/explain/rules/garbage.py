"""Garbage collections that take much of a run, or that pause it for long."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import MS, Finding
from tracereel._model.columns import NumpyArray
from tracereel._util.wording import counted, duration

_LEAST_NS, _LEAST_SHARE = 150 * MS, 0.15
#: One collection of this length is a finding if a request had to wait for it.
_LONG_PAUSE_NS = 150 * MS
#: At how many moments of the collections' time the stack is looked up.
_MOMENTS = 9
_BY_GENERATION = (
    "select generation, count(*) as count, sum(dur_ns) / 1e6 as total_ms,"
    " max(dur_ns) / 1e6 as max_ms, sum(collected) as collected from collections group by all"
)


def find(evidence: Evidence) -> Iterator[Finding]:
    collections, functions = evidence.context.collections, evidence.functions
    if len(collections):
        table = np.stack([collections[name] for name in ("track", "start_ns", "dur_ns")], 1)
        table = table[~_are_in_imports(evidence, table)]
        count, total_ns = len(table), int(table[:, 2].sum())
        command = evidence.commands.sql(_BY_GENERATION)
    else:  # `--no-context --gc` records them as zones.
        keys = np.flatnonzero(functions.having("gc")).tolist()
        table = np.array([call[:3] for key in keys for call in evidence.slowest(key)], np.int64)
        count, total_ns = (int(evidence.numbers[n][keys].sum()) for n in ("count", "total_ns"))
        command = evidence.commands.stats(match="^gc generation")
    if total_ns < _LEAST_NS:
        return
    track, start_ns, dur_ns = table[np.argmax(table[:, 2])].tolist()
    request = evidence.context.request_text(track, start_ns, start_ns + dur_ns)
    is_long_pause = request is not None and dur_ns >= _LONG_PAUSE_NS
    # A collection stops all threads of its process, so their number must not thin its share out.
    processes = len(np.unique(evidence.context.pids[table[:, 0]]))
    whole_ns = min(evidence.busy_ns, processes * (evidence.end_ns - evidence.start_ns))
    is_large_share = total_ns >= _LEAST_SHARE * whole_ns
    if not is_large_share and not is_long_pause:
        return
    during = f" during {request}" if request else ""
    whole = "busy time" if whole_ns == evidence.busy_ns else "run"
    if whole == "run" and processes > 1:
        whole = f"time of {processes:,} processes"
    # A collection outside every busy call, as at the exit, is busy time too.
    share = f"{total_ns / max(total_ns, whole_ns):.0%} of the {whole}"
    lines = [
        f"Garbage collection takes {duration(total_ns)}, {share}, in {counted(count, 'pause')}.",
        f"The longest took {duration(dur_ns)}{during}.",
    ]
    finding = Finding("gc", "garbage collection", total_ns, lines, command)
    finding.track, finding.start_ns, finding.dur_ns = track, start_ns, dur_ns
    starts = _starts_spread_by_time(table) if is_large_share else [(track, start_ns)]
    path, times_met = _usual_path(evidence, starts)
    if path:
        most = "Most" if 2 * times_met > len(starts) else "Some"
        known = "the pausing" if len(table) == count else "the longest few"
        which = f"{most} of {known}" if is_large_share and count > 1 else "It"
        lines[-1] += f" {which} began in {functions.path(list(path))}."
        finding.file, finding.line = (functions.sites[path[-1]][n] for n in ("file", "line"))
        finding.accounts_for = frozenset(path[-1:])
    yield finding


def _are_in_imports(evidence: Evidence, collections: NumpyArray) -> NumpyArray:
    """Those are part of what an import costs."""
    imports = evidence.context.imports
    found = np.zeros(len(collections), np.bool_)
    for rows in imports.groups("track", np.arange(len(imports))):
        before = np.searchsorted(imports["start_ns"][rows], collections[:, 1], "right") - 1
        is_inside = np.maximum.accumulate(imports.end_ns[rows])[before] > collections[:, 1]
        found |= (collections[:, 0] == imports["track"][rows[0]]) & (before >= 0) & is_inside
    return found


def _starts_spread_by_time(collections: NumpyArray) -> list[tuple[int, int]]:
    """Tracks and starts, each for an equal part of the time. The longest few are often chance."""
    in_order = collections[np.lexsort((collections[:, 1], collections[:, 0]))]
    sums_ns = np.cumsum(in_order[:, 2])
    rows = np.searchsorted(sums_ns, (np.arange(_MOMENTS) + 0.5) * sums_ns[-1] / _MOMENTS)
    return [(track, start_ns) for track, start_ns, _ in in_order[rows].tolist()]


def _usual_path(evidence: Evidence, starts: list[tuple[int, int]]) -> tuple[tuple[int, ...], int]:
    """The own functions that were running at most of these moments, and at how many."""
    is_own = evidence.functions.is_named_own
    paths = (tuple(key for key, _ in stack if is_own(key)) for stack in evidence.stacks_at(starts))
    return Counter(paths).most_common(1)[0]
