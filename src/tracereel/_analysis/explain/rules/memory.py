"""Memory that grows steadily, for as long as the program works.

Data that is loaded once, and a cache that fills, stop growing while the program goes on.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.finding import Finding
from tracereel._analysis.explain.rules.memory_owners import STEPS, Holding, holdings, moments_of
from tracereel._model.allocations import has_sampled_allocations
from tracereel._model.columns import NumpyArray, appended, to_numpy
from tracereel._util.wording import counted, duration, file_size, location

_LEAST_BYTES = 8_000_000
#: A process's size also grows as its code warms up.
_LEAST_RESIDENT_BYTES = 30_000_000
_FEWEST_RISES = 5
_LARGEST_FALL = 0.25
#: As shares of the run: how long it must grow, and until when it must gain all but a twentieth.
_SHORTEST_GROWTH, _EARLIEST_END = 0.35, 0.8
#: One call that fills memory is more likely a load. It counts if it is nearly all of a long run.
_MANY_CALLS, _EARLIEST_END_OF_ONE_CALL, _SHORTEST_CALL_NS = 10, 0.9, 10**9
_MOST_FINDINGS = 3


class _Growth(NamedTuple):
    size: int
    start_ns: int
    dur_ns: int
    #: How far into the run it had gained all but a twentieth.
    end_share: float


def find(evidence: Evidence) -> Iterator[Finding]:
    is_sampled = evidence.is_recording and has_sampled_allocations(evidence.source)
    held = holdings(evidence) if is_sampled else []
    by_function = defaultdict[int, list[tuple[Holding, _Growth]]](list)
    for holding in held:
        growth = _steady_growth(holding.moments, holding.live_bytes, _LEAST_BYTES)
        if growth and holding.key >= 0 and not _is_one_load(evidence, holding.key, growth):
            by_function[int(evidence.functions.owners[holding.key])].append((holding, growth))
    largest = sorted(by_function.values(), key=lambda found: -sum(g.size for _, g in found))
    yield from (_of_function(evidence, found) for found in largest[:_MOST_FINDINGS])
    if not largest and evidence.is_recording:
        yield from _of_resident_size(evidence, held, is_sampled)


def _steady_growth(moments: NumpyArray, sizes: NumpyArray, least: int) -> _Growth | None:
    gains = sizes[: sizes.argmax() + 1] - sizes[0]
    if (size := gains[-1]) < least:
        return None
    last = int(np.argmax(gains >= 0.95 * size))
    first = int(np.flatnonzero(gains[:last] <= 0.05 * size)[-1])
    highest = np.maximum.accumulate(gains)
    is_steady = (highest - gains)[first:].max() <= _LARGEST_FALL * size
    is_steady &= np.count_nonzero(np.diff(highest[first:]) >= size / 200) >= _FEWEST_RISES
    if not is_steady or last < _EARLIEST_END * STEPS or last - first < _SHORTEST_GROWTH * STEPS:
        return None
    start_ns = int(moments[np.flatnonzero(gains[:last] <= size / 200)[-1]])
    return _Growth(int(size), start_ns, int(moments[len(gains) - 1]) - start_ns, last / STEPS)


def _calls_of(evidence: Evidence, key: int) -> int:
    return int(evidence.numbers["count"][key] + evidence.numbers["unfinished"][key])


def _is_one_load(evidence: Evidence, key: int, growth: _Growth) -> bool:
    is_whole_run = growth.end_share >= _EARLIEST_END_OF_ONE_CALL
    is_long = growth.dur_ns >= _SHORTEST_CALL_NS
    has_few_calls = _calls_of(evidence, key) < _MANY_CALLS and not evidence.functions.is_muted(key)
    return has_few_calls and not (is_whole_run and is_long)


def _of_function(evidence: Evidence, found: list[tuple[Holding, _Growth]]) -> Finding:
    """`found` has an entry for each process in which it, or a comprehension in it, grows."""
    worst, growth = max(found, key=lambda pair: pair[1].size)
    functions, key = evidence.functions, int(evidence.functions.owners[worst.key])
    size, leaked = sum(g.size for _, g in found), sum(h.leaked_bytes for h, _ in found)
    lines = sum((holding.bytes_by_line for holding, _ in found), Counter[int]())
    line = max(lines, key=lines.__getitem__, default=0) or functions.sites[key]["line"]
    where = location(functions.sites[key]["file"], line)
    process_count = len({holding.pid for holding, _ in found})
    processes = f" in {process_count:,} processes" if process_count > 1 else ""
    headline = (
        f"Memory keeps growing: {functions.name(key)} ({where}) gained {file_size(size)}"
        f"{processes} in {duration(growth.dur_ns)}."
    )
    fate = "It was freed only at the end."
    if 2 * leaked >= size:
        fate = f"{file_size(round(leaked))} of what it allocated was never freed."
    calls = _calls_of(evidence, key)
    if calls >= _MANY_CALLS and evidence.has_every_call and not functions.is_muted(key):
        fate += f" That is {file_size(size // calls)} for each of {counted(calls, 'call')}."
    order = "leaked_bytes" if 2 * leaked >= size else None
    command = evidence.commands.stats(of="allocations", mine=functions.is_own(key), sort=order)
    finding = Finding("memory", functions.names[key], growth.dur_ns, [headline, fate], command)
    finding.file, finding.line = functions.sites[key]["file"], line
    finding.track, finding.start_ns, finding.dur_ns = worst.track, growth.start_ns, growth.dur_ns
    return finding


def _of_resident_size(
    evidence: Evidence, held: list[Holding], is_sampled: bool
) -> Iterator[Finding]:
    """From `--metrics`: the process that grows most, unless its allocations account for that."""
    found = []
    for track, (times, sizes) in _resident_sizes(evidence).items():
        pid = int(evidence.context.pids[track])
        moments = moments_of(evidence, pid, int(times[0]), int(times[-1]))
        growth = _steady_growth(moments, np.interp(moments, times, sizes), _LEAST_RESIDENT_BYTES)
        sampled = sum((h.live_bytes for h in held if h.pid == pid), np.zeros(STEPS + 1))
        if growth and growth.size > 2 * (sampled.max() - sampled[0]):
            found.append((growth, track))
    if not found:
        return
    growth, track = max(found)
    name = evidence.thread_name(track)
    advice = "Record it with --allocations to see which lines keep that memory."
    if is_sampled:
        advice = (
            "Its allocations do not show that, so it may come from mmap or a library's own pool."
        )
    lines = [
        f"Memory keeps growing: the resident size of {name} gained {file_size(growth.size)}"
        f" in {duration(growth.dur_ns)}.",
        advice,
    ]
    finding = Finding("memory", name, growth.dur_ns, lines, evidence.commands.metrics())
    finding.track, finding.start_ns, finding.dur_ns = track, growth.start_ns, growth.dur_ns
    yield finding


def _resident_sizes(evidence: Evidence) -> dict[int, tuple[NumpyArray, NumpyArray]]:
    """For each process's track, the times and values of `rss`, less what it gained in imports."""
    options = evidence.source.checked_metadata.options
    if not options.get("metrics") and not options.get("metrics_interval"):
        return {}
    pieces = defaultdict[int, list[NumpyArray]](list)
    for batch in evidence.source.batches("counters"):
        is_size = np.array([name == "rss" for name in batch["name"].to_pylist()], np.bool_)
        tracks, times, values = (to_numpy(batch[n], -1) for n in ("track", "ts_ns", "value"))
        for track in set(tracks[is_size].tolist()) & set(range(len(evidence.tracks))):
            if evidence.tracks[track]["kind"] == "process":
                rows = is_size & (tracks == track)
                pieces[track].append(np.stack([times[rows], values[rows].astype(np.int64)]))
    found = {}
    imports, pids = evidence.context.imports, evidence.context.pids
    for track, parts in pieces.items():
        times, sizes = np.hstack(parts)[:, np.argsort(np.hstack(parts)[0])]
        own = pids[imports["track"]] == pids[track]
        begun = np.searchsorted(imports["start_ns"][own], times[1:])
        ended = np.searchsorted(np.sort(imports.end_ns[own]), times[:-1])
        found[track] = times, appended(0, np.cumsum(np.diff(sizes) * (begun == ended)))
    return found
