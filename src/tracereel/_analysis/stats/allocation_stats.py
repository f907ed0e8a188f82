"""`stats --of memory`: what each line allocated, had alive at the peak, and never freed."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tracereel._analysis.own_code import roles
from tracereel._analysis.ranking import Ranking, ranked_rows
from tracereel._columnar.database import BatchStream, query
from tracereel._columnar.lookup import IntegerMap
from tracereel._model.allocations import Blocks, blocks_of
from tracereel._model.columns import NumpyArray, appended, filter_rows, to_arrow, to_numpy
from tracereel._model.rows import Row
from tracereel._model.samples import SiteLines
from tracereel._model.schemas import make_schema
from tracereel._model.selection import start_of_part
from tracereel._model.source import LATEST, Source
from tracereel._util.parallel import cancellable

#: The name of the row for the blocks that have no stack.
NO_STACK = "(no stack)"

_SCHEMA = make_schema(
    "name:str file:str line:i64 count:i64 freed:i64 leaked:i64 total_bytes:i64 max_bytes:i64"
    " peak_bytes:i64 leaked_bytes:i64"
)
_NUMBERS = _SCHEMA.names[3:]
#: The part of the freed and the leaked blocks that is estimated from samples of small ones.
_SMALL = ("small_freed", "small_freed_bytes", "small_leaked", "small_leaked_bytes")
_SUMS = (*(name for name in _NUMBERS if name != "count"), *_SMALL)
#: Below this share of the bytes, small blocks are not counted. One sample stands for thousands.
_LEAST_COUNTED_SHARE = 0.01
_HIGHEST = ("max_bytes", "peak_bytes")
#: In the own-code view, what these allocate belongs to the line which called them.
_CALLED_BY_OWN_CODE = (roles.LIBRARY, roles.WAIT, roles.IMPORT)
#: Tracy's stacks may begin inside the program's wrapper of the allocator.
_ALLOCATORS = ("operator new", "tracy::", "std::", "__gnu_cxx::")
_NO_PLACE = -1
_CHANGES = make_schema("ts_ns:i64 turn:i64 change:f64")
# At one moment, older blocks are freed before new ones are made.
_OLDER_FREED, _MADE, _NEW_FREED = range(3)
_PEAK = """
    from (select ts_ns, sum(change) over (order by ts_ns, turn rows unbounded preceding) as live
          from changes)
    select ts_ns order by live desc, ts_ns limit 1
"""

_Line = tuple[str, str | None, int | None]


def allocation_stats(sources: Sequence[Source], ranking: Ranking) -> pa.Table:
    """Of several traces, `peak_bytes` is the highest that a line had at any one's peak."""
    if ranking.sort in ("total", "max", "peak"):
        ranking = ranking._replace(sort=f"{ranking.sort}_bytes")
    ranking.column_of(_SCHEMA, "peak_bytes")
    totals = defaultdict[_Line, dict[str, float]](lambda: dict.fromkeys(_SUMS, 0))
    for source in sources:
        for line, numbers in _numbers_by_line(source, ranking.by).items():
            for name, value in numbers.items():
                known = totals[line][name]
                totals[line][name] = max(known, value) if name in _HIGHEST else known + value
    rows = [_row(line, numbers) for line, numbers in totals.items()]
    rows.sort(key=lambda row: (-(row["total_bytes"] or 0), row["name"], row["line"] or 0))
    return ranked_rows(rows, _SCHEMA, ranking, "peak_bytes")


def _row(line: _Line, numbers: dict[str, float]) -> Row:
    """Only damage gives a sum beyond 64 bits, and it becomes null."""
    whole = {name: round(value) for name, value in numbers.items() if name not in _SMALL}
    for fate, all_bytes in (("freed", "total_bytes"), ("leaked", "leaked_bytes")):
        if numbers[f"small_{fate}_bytes"] < numbers[all_bytes] * _LEAST_COUNTED_SHARE:
            whole[fate] = round(numbers[fate] - numbers[f"small_{fate}"])
    whole["count"] = whole["freed"] + whole["leaked"]
    shown = {name: value if abs(value) < 2**63 else None for name, value in whole.items()}
    return dict(zip(_SCHEMA.names, line, strict=False)) | shown


def _numbers_by_line(source: Source, by: str) -> dict[_Line, dict[str, float]]:
    def batches() -> Iterator[pa.RecordBatch]:
        """A part has the blocks that were allocated in it, and not the older ones."""
        for batch in cancellable(source.batches("allocations")):
            yield filter_rows(batch, to_numpy(batch["start_ns"], 0) >= start_of_part(source))

    if (peak_ns := _moment_of_peak(batches)) is None:
        return {}
    sites = source.table("sites")
    places, place_of_stack = _places(source, sites)
    lines = [_line(sites, place, by) for place in places.tolist()]
    numbers_of_lines = {line: number for number, line in enumerate(dict.fromkeys(lines))}
    line_of_place = np.array([numbers_of_lines[line] for line in lines])
    sums = {name: np.zeros(len(numbers_of_lines)) for name in _SUMS}
    is_used = np.zeros(len(numbers_of_lines), np.bool_)
    for batch in batches():
        rows = line_of_place[place_of_stack(to_numpy(batch["stack_id"], -1))]
        is_used[rows] = True
        for name, values in _amounts(blocks_of(batch), peak_ns).items():
            (np.maximum if name == "max_bytes" else np.add).at(sums[name], rows, values)
    return {
        line: {name: float(column[number]) for name, column in sums.items()}
        for line, number in numbers_of_lines.items()
        if is_used[number]
    }


def _amounts(blocks: Blocks, peak_ns: int) -> dict[str, NumpyArray]:
    is_at_peak = (blocks.start_ns < peak_ns) & (peak_ns < blocks.end_ns)
    is_at_peak |= blocks.start_ns == peak_ns
    is_small = blocks.live_bytes > blocks.size
    leaked, leaked_bytes = (a * ~blocks.is_freed for a in (blocks.live_count, blocks.live_bytes))
    freed = blocks.total_count - leaked
    return {
        "freed": freed,
        "leaked": leaked,
        "total_bytes": blocks.total_bytes,
        "max_bytes": blocks.size,
        "peak_bytes": blocks.live_bytes * is_at_peak,
        "leaked_bytes": leaked_bytes,
        "small_freed": freed * is_small,
        "small_freed_bytes": (blocks.total_bytes - leaked_bytes) * is_small,
        "small_leaked": leaked * is_small,
        "small_leaked_bytes": leaked_bytes * is_small,
    }


def _moment_of_peak(batches: Callable[[], Iterator[pa.RecordBatch]]) -> int | None:
    """When the most bytes were alive. None if there are no blocks."""

    def changes() -> Iterator[pa.RecordBatch]:
        for blocks in map(blocks_of, batches()):
            made = blocks.start_ns, np.full(len(blocks.size), _MADE), blocks.live_bytes
            turns = np.where(blocks.end_ns > blocks.start_ns, _OLDER_FREED, _NEW_FREED)
            ended = (c[blocks.end_ns < LATEST] for c in (blocks.end_ns, turns, -blocks.live_bytes))
            for columns in (made, ended):
                yield pa.RecordBatch.from_arrays(list(map(to_arrow, columns)), schema=_CHANGES)

    if not any(map(len, batches())):
        return None
    found = list(query(_PEAK, changes=BatchStream(_CHANGES, changes)))
    return int(found[0]["ts_ns"][0].as_py())


def _places(source: Source, sites: pa.Table) -> tuple[NumpyArray, IntegerMap]:
    """The distinct places, as `site << 32 | line` after _NO_PLACE; and each stack's among them."""
    site_lines = SiteLines(sites)
    is_passed_over = np.array(
        [
            site["category"] in _CALLED_BY_OWN_CODE or (site["name"] or "").startswith(_ALLOCATORS)
            for site in sites.select(["name", "category"]).to_pylist()
        ],
        np.bool_,
    )
    ids, places = [np.array([-1])], [np.array([_NO_PLACE])]
    for batch in cancellable(source.batches("stacks")):
        stacks = site_lines.running(batch)
        frames = stacks.innermost(~is_passed_over[stacks.sites])
        frames = np.where((frames < 0) & (stacks.depths > 0), stacks.offsets[:-1], frames)
        packed = stacks.sites.astype(np.int64) << 32 | stacks.lines.clip(0, 2**31 - 1)
        ids.append(to_numpy(batch["id"], -1))
        places.append(appended(packed, _NO_PLACE)[frames])
    distinct, positions = np.unique(np.concatenate(places), return_inverse=True)
    return distinct, IntegerMap(np.concatenate(ids), positions)


def _line(sites: pa.Table, place: int, by: str) -> _Line:
    if place == _NO_PLACE:
        return NO_STACK, None, None
    name, file = (sites[column][place >> 32].as_py() for column in ("name", "file"))
    if by == "name":
        return name or "", None, None
    return name or "", file, place & 0xFFFFFFFF or None
