"""What a file's definitions and checkpoints add up to."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from tracereel._model.checks import (
    Malformed,
    as_integer,
    as_list,
    as_utf8,
    parse_metadata,
    required,
)
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.rows import BATCH_ROWS, Row
from tracereel.formats._reel.allocations import LiveAllocations
from tracereel.formats._reel.chunk_file import ChunkFile
from tracereel.formats._reel.layout import Chunk, Kind
from tracereel.formats._reel.running_rows import RunningRows

if TYPE_CHECKING:  # Importing it would slow the start of every recording.
    from tracereel._model.metadata import Metadata

OnDamage = Callable[[Chunk, Malformed], None]

#: The columns of `tracks` and `sites` beside `id`, for code without pyarrow and its schemas.
#: An integer has its number of bits, a flag 1, and a text None.
DEFINITION_COLUMNS: dict[str, dict[str, int | None]] = {
    "tracks": {"kind": None, "name": None, "pid": 64, "tid": 64, "process": None},
    "sites": {
        "name": None,
        "function": None,
        "file": None,
        "line": 64,
        "color": 32,
        "category": None,
        "muted": 1,
    },
}


class OpenZone(NamedTuple):
    site: int
    start_ns: int
    covered_ns: int  # by the children that have ended
    text: str | None
    args: str | None
    # These two are the probe's. They are JSON as it came: only `recover` needs and checks them.
    level: Any = None
    token: Any = None


class OpenZones:
    """The zones that were running at the last checkpoint, and the rows that had not ended."""

    def __init__(self) -> None:
        self.time_ns = 0
        self.stacks: dict[int, list[OpenZone]] = {}
        self.spans: dict[int, list[OpenZone]] = {}
        self.rows = RunningRows()
        self.allocations = LiveAllocations()

    def __iter__(self) -> Iterator[OpenZone]:
        return itertools.chain(*self.stacks.values(), *self.spans.values())

    def apply(self, checkpoint: dict[str, Any]) -> None:
        self.time_ns = as_time(required(checkpoint, "time_ns"), "'time_ns'")
        for key, held in (("stacks", self.stacks), ("spans", self.spans)):
            for change in as_list(required(checkpoint, key), repr(key)):
                track, kept, zones = as_list(change, f"an entry of {key!r}", 3)
                stack = held.setdefault(as_integer(track, f"a track in {key!r}"), [])
                del stack[as_integer(kept, f"a count of kept zones in {key!r}") :]
                stack += map(_open_zone, as_list(zones, f"a list of zones in {key!r}"))
                if not stack:
                    del held[track]
        self.rows.apply(checkpoint)
        self.allocations.apply(checkpoint)


def as_time(value: Any, what: str) -> int:
    return as_integer(value, what, 1 - TIME_LIMIT, TIME_LIMIT)


def _open_zone(fields: Any) -> OpenZone:
    if len(as_list(fields, "a running zone")) < 5:
        raise Malformed(f"a running zone has {len(fields)} fields, and not at least 5")
    zone = OpenZone(*fields[: len(OpenZone._fields)])
    as_integer(zone.site, "a running zone's site")
    start_ns = as_time(zone.start_ns, "a running zone's start_ns")
    as_integer(zone.covered_ns, "a running zone's covered_ns", limit=TIME_LIMIT - start_ns)
    if zone.text is not None:
        as_utf8(zone.text, "a running zone's text")
    if zone.args is not None:
        as_utf8(zone.args, "a running zone's args")
    return zone


def read_checkpoints(
    file: ChunkFile, chunks: Iterable[Chunk], on_damage: OnDamage
) -> Iterable[dict[str, Any] | None]:
    """Each checkpoint in turn, and None wherever one may be missing."""
    number = 0
    for chunk in chunks:
        if chunk.number != number:
            yield None
        number = chunk.number + 1
        if chunk.kind == Kind.CHECKPOINT:
            try:
                yield file.json(chunk)
            except Malformed as error:
                on_damage(chunk, error)
                yield None


def read_metadata(file: ChunkFile, on_damage: OnDamage) -> "Metadata":
    metadata: Metadata = {}
    for chunk in file.chunks:
        if chunk.kind == Kind.METADATA:
            try:
                metadata |= parse_metadata(file.payload(chunk))
            except Malformed as error:
                on_damage(chunk, error)
    return metadata


def without_pools(metadata: "Metadata") -> "Metadata":
    """The metadata for a copy. Only the recording itself may be recovered from its pools."""
    return {key: value for key, value in metadata.items() if key not in ("session", "clock")}


def read_definitions(
    file: ChunkFile, chunks: Iterable[Chunk], table: str, on_damage: OnDamage
) -> list[Row]:
    """The rows of `tracks` or `sites` by id. Those lost in both copies get a placeholder."""
    rows: dict[int, Row] = {}
    for chunk in chunks:
        if chunk.kind == Kind.ROWS and chunk.table == table:
            try:
                columns = file.columns(chunk)
                # Placeholders cost memory, so an id must be in proportion to the file.
                _check_definitions(table, columns, len(rows) + BATCH_ROWS + file.size)
            except Malformed as error:
                on_damage(chunk, error)
                continue
            for values in zip(*columns.values(), strict=True):
                row = dict(zip(columns, values, strict=True))
                rows[row["id"]] = row
    return [rows.get(id_) or placeholder(id_) for id_ in range(max(rows, default=-1) + 1)]


def placeholder(id_: int) -> Row:
    return {"id": id_, "name": f"(unknown {id_})"}


def _check_definitions(table: str, columns: dict[str, list[Any]], spare_ids: int) -> None:
    ids = required(columns, "id")
    _check_integers(ids, "a value of the column 'id'", 0, min(len(ids) + spare_ids, 2**31))
    for name, bits in DEFINITION_COLUMNS[table].items():
        values = [value for value in columns.get(name, ()) if value is not None]
        what = f"a value of the column {name!r}"
        if bits == 1:
            if not set(map(type, values)) <= {bool}:
                raise Malformed(f"{what} is neither true nor false")
        elif bits:
            _check_integers(values, what, -(2 ** (bits - 1)), 2 ** (bits - 1))
        elif set(map(type, values)) <= {str}:
            as_utf8("".join(values), what)
        else:
            for value in values:
                as_utf8(value, what)


def _check_integers(values: list[Any], what: str, low: int, limit: int) -> None:
    """Check a column. If it has only integers, checking its extremes is enough."""
    if set(map(type, values)) == {int}:
        values = [min(values), max(values)]
    for value in values:
        as_integer(value, what, low, limit)
