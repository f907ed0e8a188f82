"""How a recording stores allocations: as rows once they have ended, and before in checkpoints."""

from array import array
from collections.abc import Sequence
from typing import Any, NamedTuple

from tracereel._model.checks import Malformed, as_integer, as_list, as_object
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.rows import Row, TimeRange
from tracereel._util.ids import Interner
from tracereel.formats._reel.layout import Kind
from tracereel.formats._reel.payloads import Payload, json_payload

POOL = "heap"
FRAME_SIZE = 8
#: It leaves room for the stacks of the live blocks, which a reader numbers.
STACK_ID_LIMIT = 2**30

_STORED_COLUMNS = (
    "track",
    "start_ns",
    "dur_ns",
    "address",
    "size",
    "free_track",
    "stack_id",
    "weight_bytes",
    "merged_bytes",
    "merged_count",
)
#: A value for each of those columns.
StoredBlock = tuple[int, int, int, int, int, int | None, int | None, int, int, int]


class LiveBlock(NamedTuple):
    address: int
    track: int
    start_ns: int
    size: int
    weight: int
    #: A site and a line for each frame, as int32, innermost first.
    frames: bytes


_LIVE_LIMITS = (2**64, 2**31, TIME_LIMIT, 2**48, 2**48)


def allocations_payload(rows: Sequence[StoredBlock]) -> Payload:
    columns: dict[str, Sequence[object]] = dict(
        zip(_STORED_COLUMNS, zip(*rows, strict=True), strict=True)
    )
    columns["pool"] = [POOL] * len(rows)
    columns["freed"] = [track is not None for track in columns["free_track"]]
    payload = json_payload(Kind.ROWS, columns)
    return payload._replace(table="allocations", rows=len(rows), time_range=_time_range(rows))


def stacks_payload(first_id: int, stacks: Sequence[bytes], users: Sequence[StoredBlock]) -> Payload:
    """It has the times of the rows that use it, so that it is kept for as long as they are."""
    head = array("I", [first_id, *(len(frames) // FRAME_SIZE for frames in stacks)])
    raw = b"".join([head.tobytes(), *stacks])
    return Payload(Kind.STACKS, raw, "stacks", len(stacks), _time_range(users))


def _time_range(rows: Sequence[StoredBlock]) -> TimeRange:
    return min(row[1] for row in rows), max(row[1] + row[2] for row in rows)


class LiveAllocations:
    """The blocks that were alive at the last checkpoint."""

    def __init__(self) -> None:
        #: By the name of their process's pool, and then by address.
        self.by_pool: dict[str, dict[int, LiveBlock]] = {}
        #: How many ids of `stacks` have been used.
        self.stack_count = 0

    def apply(self, checkpoint: dict[str, Any]) -> None:
        count = checkpoint.get("stack_count", self.stack_count)
        self.stack_count = as_integer(count, "'stack_count'", 0, STACK_ID_LIMIT + 1)
        for name, entry in as_object(checkpoint.get("allocations", {}), "'allocations'").items():
            blocks = self.by_pool.setdefault(name, {})
            for address in as_list(
                as_object(entry, "a change of blocks").get("freed", []), "'freed'"
            ):
                blocks.pop(as_integer(address, "a freed block's address", 0, 2**64), None)
            stacks = list(map(_frames, as_list(entry.get("stacks", []), "a list of stacks")))
            for fields in as_list(entry.get("live", []), "'live'"):
                block = _live_block(fields, stacks)
                blocks[block.address] = block
            if entry.get("ended") or not blocks:
                del self.by_pool[name]

    def unfinished(self, table: str, end_ns: int) -> list[Row]:
        """The rows that they add to `allocations`, or to `stacks`."""
        blocks = [block for blocks in self.by_pool.values() for block in blocks.values()]
        stacks = Interner[bytes](self.stack_count)
        ids = [stacks[block.frames] if block.frames else None for block in blocks]
        if table == "stacks":
            numbers = {id_: array("i", frames).tolist() for frames, id_ in stacks.items()}
            return [{"id": id_, "stack": n[0::2], "lines": n[1::2]} for id_, n in numbers.items()]
        return [
            block._asdict()
            | {"pool": POOL, "dur_ns": max(0, end_ns - block.start_ns), "freed": False}
            | {"stack_id": id_, "weight_bytes": block.weight, "merged_bytes": 0, "merged_count": 0}
            for block, id_ in zip(blocks, ids, strict=True)
        ]


def _frames(stack: Any) -> bytes:
    numbers = [as_integer(n, "a live block's site or line") for n in as_list(stack, "a stack")]
    if len(numbers) % 2:
        raise Malformed("a live block's stack has a site without a line")
    return array("i", numbers).tobytes()


def _live_block(fields: Any, stacks: list[bytes]) -> LiveBlock:
    if len(as_list(fields, "a live block")) < len(LiveBlock._fields):
        raise Malformed(f"a live block has {len(fields)} fields, and not at least 6")
    address, track, start_ns, size, weight, stack = fields[: len(LiveBlock._fields)]
    for name, value, limit in zip(LiveBlock._fields, fields, _LIVE_LIMITS, strict=False):
        as_integer(value, f"a live block's {name}", 0, limit)
    frames = stacks[as_integer(stack, "a live block's stack", 0, len(stacks))]
    return LiveBlock(address, track, start_ns, size, weight, frames)
