"""What the tracing service says that it lost, in its packets of statistics."""

from collections.abc import Iterator

from tracereel._model.rows import Row
from tracereel.formats._shared.protobuf.decoding import Message

_BUFFERS, _FILTER, _FINAL_FLUSH = 1, 11, 15
_FLUSH_FAILED = 2
_CHUNKS_OVERWRITTEN, _BYTES_OVERWRITTEN = 3, 13
# By the number of a counter's field, what it counts.
_OF_A_BUFFER = {
    18: "chunks of packets were discarded, since it was full",
    _CHUNKS_OVERWRITTEN: "chunks of packets were overwritten before they were read",
    19: "packets or runs of them were dropped by their writers",
    6: "patches of long packets came too late",
    9: "chunks broke the rules of the shared memory",
}
_OF_THE_SERVICE = {
    8: "chunks of packets were discarded before they reached a buffer",
    9: "patches of long packets were discarded before they reached a buffer",
    10: "packets were invalid",
    14: "flushes failed, so their packets may be missing",
}
_OF_THE_FILTER = {4: "packets could not be filtered"}


def stated_losses(stats: Message) -> Iterator[Row]:
    """Rows of `losses`. The counters run from the start, so only the last statistics matter."""
    for number, buffer in enumerate(stats.children(_BUFFERS)):
        owner = f"its tracer's buffer {number}"
        yield from _counted(owner, buffer, _OF_A_BUFFER)
        # Where chunks are counted, these bytes are the same loss.
        if (size := buffer.integer(_BYTES_OVERWRITTEN)) and not buffer.integer(_CHUNKS_OVERWRITTEN):
            yield {"reason": f"{owner}: {size:,} bytes were overwritten before they were read"}
    yield from _counted("its tracer", stats, _OF_THE_SERVICE)
    yield from _counted("its tracer", stats.child(_FILTER), _OF_THE_FILTER)
    if stats.integer(_FINAL_FLUSH) == _FLUSH_FAILED:
        yield {"reason": "its tracer's final flush failed, so the last packets may be missing"}


def _counted(owner: str, counters: Message, meanings: dict[int, str]) -> Iterator[Row]:
    for field, meaning in meanings.items():
        if count := counters.integer(field):
            yield {"count": min(count, 2**63 - 1), "reason": f"{owner}: {count:,} {meaning}"}
