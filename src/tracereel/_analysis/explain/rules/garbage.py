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
_MOST_STACKS = 5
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
    longest = table[np.argsort(-table[:, 2])[:_MOST_STACKS]]
    track, start_ns, dur_ns = longest[0].tolist()
    request = evidence.context.request_text(track, start_ns, start_ns + dur_ns)
    is_long_pause = request is not None and dur_ns >= _LONG_PAUSE_NS
    # A collection stops all threads of its process, so their number must not thin its share out.
    processes = len(np.unique(evidence.context.pids[table[:, 0]]))
    whole_ns = min(evidence.busy_ns, processes * (evidence.end_ns - evidence.start_ns))
    if total_ns < _LEAST_SHARE * whole_ns and not is_long_pause:
        return
    during = f" during {request}" if request else ""
    whole = "busy time" if whole_ns == evidence.busy_ns else "run"
    if whole == "run" and processes > 1:
        whole = f"time of {processes:,} processes"
    share = f"{total_ns / max(1, whole_ns):.0%} of the {whole}"
    lines = [
        f"Garbage collection takes {duration(total_ns)}, {share}, in {counted(count, 'pause')}.",
        f"The longest took {duration(dur_ns)}{during}.",
    ]
    finding = Finding("gc", "garbage collection", total_ns, lines, command)
    finding.track, finding.start_ns, finding.dur_ns = track, start_ns, dur_ns
    if path := _usual_path(evidence, longest):
        lines[-1] += f" The long ones mostly began in {functions.path(list(path))}."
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


def _usual_path(evidence: Evidence, collections: NumpyArray) -> tuple[int, ...]:
    """The own functions that were running as most of these collections' time began."""
    functions, times = evidence.functions, Counter[tuple[int, ...]]()
    stacks = evidence.stacks_at([(track, start) for track, start, _ in collections.tolist()])
    for stack, dur_ns in zip(stacks, collections[:, 2].tolist(), strict=True):
        keys = (k for k, _ in stack if functions.is_named_own(k))
        times[tuple(keys)] += dur_ns
    return times.most_common(1)[0][0]
