"""What a file's definitions and checkpoints add up to."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tracereel._model.limits import TIME_LIMIT, shallow
from tracereel._model.rows import BATCH_ROWS, Row
from tracereel.formats._reel.chunk_file import ChunkFile
from tracereel.formats._reel.layout import Chunk, Kind

#: What a chunk with sound checksums can still raise, if its content is not what its kind says.
MALFORMED = (ValueError, TypeError, KeyError, IndexError, OverflowError, AttributeError)

OnDamage = Callable[[Chunk, Exception], None]


class OpenZone(NamedTuple):
    site: int
    start_ns: int
    covered_ns: int  # by the children that have ended
    text: str | None
    args: str | None
    level: int  # these two are the probe's, and only `recover` needs them
    token: int


class OpenZones:
    """The zones that were running at the last checkpoint."""

    def __init__(self) -> None:
        self.time_ns = 0
        self.stacks: dict[int, list[OpenZone]] = {}
        self.spans: dict[int, list[OpenZone]] = {}

    def apply(self, checkpoint: dict[str, Any]) -> None:
        self.time_ns = integer(checkpoint["time_ns"], -TIME_LIMIT, TIME_LIMIT)
        for held, changes in (
            (self.stacks, checkpoint["stacks"]),
            (self.spans, checkpoint["spans"]),
        ):
            for track, kept, zones in changes:
                stack = held.setdefault(integer(track), [])
                stack[kept:] = map(_open_zone, zones)
                if not stack:
                    del held[track]


def integer(value: Any, above: int = -1, below: int = 2**31) -> int:
    """A checkpoint's number, which is an id unless the bounds say otherwise."""
    if type(value) is not int or not above < value < below:
        raise ValueError(f"{value!r:.30} is out of range")
    return value


def text(value: Any) -> str | None:
    """A lone surrogate is JSON, but no UTF-8."""
    return None if value is None else str.encode(value).decode()


def _open_zone(fields: list[Any]) -> OpenZone:
    zone = OpenZone(*fields[: len(OpenZone._fields)])
    integer(zone.site), text(zone.text), text(zone.args)
    start_ns = integer(zone.start_ns, -TIME_LIMIT, TIME_LIMIT)
    integer(zone.covered_ns, below=TIME_LIMIT - start_ns)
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
            except MALFORMED as error:
                on_damage(chunk, error)
                yield None


def read_metadata(file: ChunkFile, on_damage: OnDamage) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    for chunk in file.chunks:
        if chunk.kind == Kind.METADATA:
            try:
                metadata |= shallow(file.json(chunk))
            except MALFORMED as error:
                on_damage(chunk, error)
    return metadata


def without_pools(metadata: dict[str, Any]) -> dict[str, Any]:
    """For a copy: only the recording itself may lay claim to its pools."""
    return {key: value for key, value in metadata.items() if key not in ("session", "clock")}


def read_definitions(
    file: ChunkFile, chunks: Iterable[Chunk], table: str, on_damage: OnDamage
) -> list[Row]:
    """The rows of `tracks` or `sites` by id. Those lost in both copies get a stand-in."""
    rows: dict[int, Row] = {}
    for chunk in chunks:
        if chunk.kind == Kind.ROWS and chunk.table == table:
            try:
                columns = file.json(chunk)
                # Stand-ins cost memory, so an id must be in proportion to the file.
                limit = len(rows) + len(columns["id"]) + BATCH_ROWS + file.size
                for values in zip(*columns.values(), strict=True):
                    row = dict(zip(columns, values, strict=True))
                    rows[integer(row["id"], below=limit)] = row
            except MALFORMED as error:
                on_damage(chunk, error)
    return [rows.get(id_) or stand_in(id_) for id_ in range(max(rows, default=-1) + 1)]


def stand_in(id_: int) -> Row:
    return {"id": id_, "name": f"(unknown {id_})"}
