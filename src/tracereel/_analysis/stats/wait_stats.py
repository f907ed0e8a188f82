"""`stats --of waits`, and the sampled rows of `--of locks`: where threads waited, and for whom."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from tracereel._analysis.ranking import Ranking, ranked_rows
from tracereel._analysis.stats.sampled_lines import Filter, Line, LineFinder
from tracereel._columnar.grouped_sums import GroupedSums
from tracereel._model.columns import to_numpy
from tracereel._model.rows import WAIT_REASONS, Row
from tracereel._model.samples import waits_for_mutex
from tracereel._model.schemas import make_schema
from tracereel._model.source import Source

_SCHEMA = make_schema(
    "name:str file:str line:i64 reason:str holder:str total_ns:i64 samples:i64 threads:i64"
    " idle:bool holder_file:str holder_line:i64"
)
#: What the statistics of locks gain if they have sampled rows.
HOLDER_SCHEMA = make_schema("holder:str holder_file:str holder_line:i64")
_THREAD_COLUMNS = ("track", "holder_track", "holder_site", "holder_line")
_MOST_NAMED_THREADS = 2


class _Wait(NamedTuple):
    """What tells rows apart. A pool's threads take turns, so the holder's thread does not."""

    place: Line
    reason: str
    is_idle: bool
    holder_function: str | None
    holder_file: str | None
    has_holder: bool


@dataclass
class _Totals:
    samples: int = 0
    total_ns: int = 0
    threads: set[tuple[int, int]] = field(default_factory=set)
    #: The time for which each was the holder.
    holder_threads: Counter[str] = field(default_factory=Counter)
    holder_lines: Counter[int] = field(default_factory=Counter)


def wait_stats(sources: Sequence[Source], ranking: Ranking) -> pa.Table:
    ranking.column_of(_SCHEMA, "total")
    rows = _wait_rows(sources, ranking.by, lambda samples: to_numpy(samples["waiting"], False))
    if ranking.match in WAIT_REASONS:
        rows = [row for row in rows if row["reason"] == ranking.match]
        ranking = ranking._replace(match=None)
    return ranked_rows(rows, _SCHEMA, ranking, "total")


def sampled_lock_rows(sources: Sequence[Source], by: str) -> list[Row]:
    """The waits for mutexes. Samples see neither how often one was taken, nor for how long."""
    return [row | {"wait_ns": row["total_ns"]} for row in _wait_rows(sources, by, waits_for_mutex)]


def _wait_rows(sources: Sequence[Source], by: str, is_wanted: Filter) -> list[Row]:
    finder, totals = LineFinder(by), defaultdict[_Wait, _Totals](_Totals)
    for trace, source in enumerate(sources):
        sums = GroupedSums(3 + len(_THREAD_COLUMNS), 2)
        for located in finder.located(source, is_wanted):
            keys = [located.lines, located.reasons, located.is_idle]
            keys += [to_numpy(located.samples[name], -1) for name in _THREAD_COLUMNS]
            sums.add(keys, (located.counts, located.weights_ns))
        if groups := sums.groups():
            _add(totals, groups, finder, source, trace)
    rows = [_row(wait, total) for wait, total in totals.items()]
    return sorted(rows, key=lambda r: (r["name"], r["line"] or 0, r["reason"], r["holder"] or ""))


def _add(
    totals: dict[_Wait, _Totals],
    groups: list[list[int]],
    finder: LineFinder,
    source: Source,
    trace: int,
) -> None:
    sites = dict(enumerate(source.table("sites").to_pylist()))
    threads = dict(enumerate(source.table("tracks")["name"].to_pylist()))
    for line, reason, is_idle, track, *holder, count, weight_ns in groups:
        thread, site, holder_line = threads.get(holder[0]), sites.get(holder[1], {}), holder[2]
        waiting = finder.lines[line], finder.reasons[reason] or "other", bool(is_idle)
        total = totals[_Wait(*waiting, site.get("name"), site.get("file"), bool(site or thread))]
        total.samples += count
        total.total_ns += weight_ns
        total.threads.add((trace, track))
        if thread:
            total.holder_threads[thread] += weight_ns
        if holder_line > 0:
            total.holder_lines[holder_line] += weight_ns


def _row(wait: _Wait, total: _Totals) -> Row:
    return wait.place._asdict() | {
        "reason": wait.reason,
        "holder": _holder_in_words(wait.holder_function, total.holder_threads),
        "total_ns": total.total_ns,
        "samples": total.samples,
        "threads": len(total.threads),
        "idle": wait.is_idle,
        "holder_file": wait.holder_file,
        "holder_line": next((line for line, _ in total.holder_lines.most_common(1)), None),
    }


def _holder_in_words(function: str | None, threads: Counter[str]) -> str | None:
    """Such as "flush on thread writer", or "crunch on threads a, b and 6 more"."""
    if not threads:
        return function
    named = [name for name, _ in threads.most_common(_MOST_NAMED_THREADS)]
    text = f"thread {named[0]}" if len(threads) == 1 else f"threads {', '.join(named)}"
    if len(threads) > len(named):
        text += f" and {len(threads) - len(named):,} more"
    return f"{function} on {text}" if function else text
