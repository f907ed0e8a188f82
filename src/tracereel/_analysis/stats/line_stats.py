"""`stats --of lines`: the time that samples found at each line of source code."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tracereel._analysis.names import function_names, site_names
from tracereel._analysis.ranking import Ranking, ranked_rows
from tracereel._analysis.stats.sampled_lines import LineFinder, Located
from tracereel._columnar.arrays import sorted_unique
from tracereel._columnar.grouped_sums import GroupedSums
from tracereel._errors import UsageError
from tracereel._model.columns import to_numpy
from tracereel._model.origins import Origins
from tracereel._model.rows import Row
from tracereel._model.schemas import make_schema
from tracereel._model.source import Source

_SCHEMA = make_schema(
    "name:str file:str line:i64 samples:i64 self_ns:i64 self_percent:f64 total_ns:i64"
    " running_ns:i64 wait_ns:i64 idle_ns:i64 reason:str threads:i64 function_line:i64"
)
_FILE_AND_NAME = re.compile(r"([^:]+\.\w+|<[^:>]+>):([^: ].*)")


@dataclass
class _Totals:
    samples: int = 0
    self_ns: int = 0
    total_ns: int = 0
    wait_ns: int = 0
    idle_ns: int = 0
    reasons: Counter[str] = field(default_factory=Counter)
    threads: set[tuple[int, int]] = field(default_factory=set)


def line_stats(sources: Sequence[Source], ranking: Ranking, name: str | None = None) -> pa.Table:
    """A row for each line on a sampled stack. With `name`, only for that function's lines."""
    ranking.column_of(_SCHEMA, "self")
    finder = LineFinder(ranking.by)
    totals = _add_up(sources, finder)
    whole_ns = sum(total.self_ns for total in totals.values())
    rows = [finder.lines[line]._asdict() | _row(total, whole_ns) for line, total in totals.items()]
    if name is not None:
        rows = _rows_of(name, rows, sources, by_name=ranking.by == "name")
    rows.sort(key=lambda row: (-row["total_ns"], row["name"], row["file"] or "", row["line"] or 0))
    return ranked_rows(rows, _SCHEMA, ranking, "self")


def are_own(rows: Sequence[Row], source: Source) -> list[bool]:
    """For each line, whether it is own code."""
    origins = Origins(source.checked_metadata, (), ())
    files = {row["file"] for row in rows}
    own_files = {file for file in files if not file or origins.of(file).is_own}
    return [row["file"] in own_files for row in rows]


def _rows_of(name: str, rows: list[Row], sources: Sequence[Source], by_name: bool) -> list[Row]:
    """The name may follow the end of its file's path, as in "re/_parser.py:parse"."""
    if (qualified := _FILE_AND_NAME.fullmatch(name)) and name not in site_names(sources):
        if by_name:
            raise UsageError(f"--by name has no files, so give the name alone: {qualified[2]}")
        file, name = qualified.groups()
        ending = "/" + file.removeprefix("./").lstrip("/")
        rows = [row for row in rows if f"/{row['file']}".endswith(ending)]
    wanted = function_names(sources, name)
    found = [row for row in rows if row["name"] in wanted]
    if any(are_own(found, sources[0])):
        return found
    # A library's function of that very name must not hide a method that was meant.
    methods = [
        row for row in rows if row["name"].endswith(f".{name}") and row["name"] not in wanted
    ]
    own_methods = list(itertools.compress(methods, are_own(methods, sources[0])))
    return found + (methods if qualified and not found else own_methods)


def _add_up(sources: Sequence[Source], finder: LineFinder) -> dict[int, _Totals]:
    totals, total_times = defaultdict[int, _Totals](_Totals), GroupedSums(1, 1)
    for trace, source in enumerate(sources):
        self_times = GroupedSums(3, 4)
        for located in finder.located(source):
            keys = located.lines, to_numpy(located.samples["track"], -1), located.reasons
            weights = located.weights_ns
            parts = weights * located.is_waiting, weights * located.is_idle
            self_times.add(keys, (located.counts, weights, *parts))
            _add_total_times(total_times, located)
        for line, track, reason, count, self_ns, wait_ns, idle_ns in self_times.groups():
            total = totals[line]
            total.samples += count
            total.self_ns += self_ns
            total.wait_ns += wait_ns
            total.idle_ns += idle_ns
            total.threads.add((trace, track))
            if text := finder.reasons[reason]:
                total.reasons[text] += wait_ns
    for line, total_ns in total_times.groups():
        totals[line].total_ns = total_ns
    return totals


def _add_total_times(sums: GroupedSums, located: Located) -> None:
    """However deep a recursion is, a sample counts once for a line."""
    stacks, lines = located.frames
    pairs = sorted_unique(stacks << 32 | lines)
    of_stack, of_line = np.zeros(len(located.stacks), np.int64), np.zeros(lines.max() + 1, np.int64)
    np.add.at(of_stack, located.stacks, located.weights_ns)
    np.add.at(of_line, pairs & 0xFFFFFFFF, of_stack[pairs >> 32])
    found = np.flatnonzero(of_line)
    sums.add([found], [of_line[found]])


def _row(total: _Totals, whole_ns: int) -> Row:
    return vars(total) | {
        "self_percent": 100 * total.self_ns / max(1, whole_ns),
        "running_ns": total.self_ns - total.wait_ns,
        "reason": max(sorted(total.reasons), key=total.reasons.__getitem__, default=None),
        "threads": len(total.threads),
    }
