"""Reading the payload of a mapped container."""

import itertools
import mmap
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing

import pyarrow as pa

from tracereel._errors import DamageError, FileError, UsageError
from tracereel._util.files import release_pages
from tracereel._util.progress import Advance
from tracereel.formats.tracy._streams import BLOCK, Streams, decompressor, parse_header

_NOTHING = memoryview(b"")
_ROUNDS_AHEAD = 2
_FIRST_ROUND_SIZES = (4, 12, 16, 32)
# Neither codec grows a block by more than a hundredth.
_MOST_STORED = 2 * BLOCK


class MappedContainer:
    def __init__(self, path: str, name: str) -> None:
        self.name = name
        with open(path, "rb") as file:
            self.header = parse_header(file.read(6), name)
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.size = len(self._map)

    def close(self) -> None:
        self._map.close()

    def has_more_blocks_than(self, count: int) -> bool:
        return any(itertools.islice(self._stored_blocks(), count, None))

    def blocks(self, advance: Advance = lambda size: None) -> Generator[memoryview, None, None]:
        """The payload, many blocks at a time. At damage, a DamageError follows the sound ones.

        `advance` gets their stored size.
        """
        ends = deque([len(self.header.pack())])
        outputs: deque[memoryview] = deque()
        number, filled, start, fault = 0, 0, ends[0], None
        try:
            for size in self._decompress(ends, outputs):
                if size < BLOCK and (not size or len(ends) > 2):
                    raise ValueError(f"it expands to only {size:,} bytes")
                ends.popleft()
                number, filled = number + 1, filled + size
                if filled == len(outputs[0]):
                    advance(ends[0] - start)
                    filled, start = 0, ends[0]
                    yield outputs.popleft()
        except UsageError:
            raise
        except ValueError as error:
            fault = f"block {number:,} at byte {ends[0]:,} is damaged ({error})"
        if filled:
            advance(ends[0] - start)
            yield outputs[0][:filled]
        if ends[0] < self.size:
            raise DamageError(fault or f"the file is cut short or damaged after byte {ends[0]:,}")

    def _decompress(self, ends: deque[int], outputs: deque[memoryview]) -> Iterator[int]:
        """Decompress ahead on other threads, and give each block's size.

        `ends` gains where each stored block ends. `outputs` gains the memory of each round, whose
        blocks lie side by side: a reader spends much on each piece, and joining would copy them.
        """
        stored = self._stored_blocks()
        streams = Streams(self.header.streams, lambda: decompressor(self.header.codec))
        with closing(streams):
            # The first rounds are short, since opening a file reads only its head.
            sizes = itertools.chain(_FIRST_ROUND_SIZES, itertools.repeat(streams.round_size))
            while blocks := list(itertools.islice(stored, next(sizes))):
                # Arrow's allocator keeps its pages. Fresh ones from malloc would fault.
                output = memoryview(pa.allocate_buffer(len(blocks) * BLOCK + 1)).cast("B")
                outputs.append(output[:-1])
                for block in blocks:
                    ends.append(ends[-1] + 4 + len(block))
                rooms = (output[n * BLOCK : (n + 1) * BLOCK + 1] for n in range(len(blocks)))
                streams.submit(list(zip(blocks, rooms, strict=True)))
                yield from streams.results(_ROUNDS_AHEAD)
            yield from streams.results(0)

    def _stored_blocks(self) -> Iterator[bytes]:
        offset = released = len(self.header.pack())
        while True:
            if self._map.closed:
                raise UsageError(f"{self.name}: the trace has been closed")
            size = int.from_bytes(self._map[offset : offset + 4], "little")
            offset += 4 + size
            if not 0 < size <= _MOST_STORED or offset > self.size:
                return
            block = self._map[offset - size : offset]
            if offset - released > 1 << 20:
                release_pages(self._map, released, offset)
                released = offset
            yield block


class Cursor:
    """Moves forward through bytes that come in blocks. At damage it ends, and `fault` says why."""

    def __init__(self, blocks: Iterator[bytes | memoryview]) -> None:
        self.position = 0
        self.fault: str | None = None
        self._blocks = blocks
        # `_beyond` is what is left of a block whose start was joined to `_rest`.
        self._rest = self._beyond = _NOTHING

    def close(self) -> None:
        self._blocks = iter(())  # A generator's threads end with it.

    def peek(self, least: int = 1) -> memoryview:
        """The next bytes, without moving. There are fewer than `least` only at the end."""
        size = len(self._rest)
        if size < least:
            pieces = [self._rest] if size else []
            while size < least and (block := self._next_block()):
                if pieces:  # Only what is needed is copied.
                    block, self._beyond = block[: least - size], block[least - size :]
                pieces.append(block)
                size += len(block)
            self._rest = pieces[0] if len(pieces) == 1 else memoryview(b"".join(pieces))
        return self._rest

    def advance(self, size: int) -> None:
        """Move over bytes that `peek` gave."""
        self._rest = self._rest[size:]
        self.position += size

    def pieces(self, size: int) -> Iterator[memoryview]:
        """The next `size` bytes, or as many as there are, without copying them."""
        while size > 0 and (piece := self.peek()[:size]):
            self.advance(len(piece))
            size -= len(piece)
            yield piece

    def skip(self, size: int) -> int:
        return sum(map(len, self.pieces(size)))

    def _next_block(self) -> memoryview:
        block, self._beyond = self._beyond, _NOTHING
        try:
            return block or memoryview(next(self._blocks, b""))
        except DamageError as error:
            self.fault = str(error)
            return _NOTHING


class Rereader:
    """Reads ranges of the payload again.

    It keeps its last cursor, so a later range does not decompress the file from its start.
    """

    def __init__(self, container: MappedContainer) -> None:
        self._container = container
        self._idle: list[Cursor] = []

    def pieces(self, offset: int, size: int, step: int) -> Iterator[memoryview]:
        """`size` bytes from `offset` on, `step` at a time."""
        try:
            cursor = self._idle.pop()  # In one step, so that no two threads get it.
        except IndexError:
            cursor = None
        if not cursor or cursor.position > offset:
            cursor = Cursor(self._container.blocks())
        cursor.skip(offset - cursor.position)
        for left in range(size, 0, -step):
            piece = cursor.peek(min(left, step))[: min(left, step)]
            if len(piece) < min(left, step):
                raise FileError(f"{self._container.name}: it changed while it was being read")
            cursor.advance(len(piece))
            yield piece
        self._idle = [cursor]

    def drop_cursor(self) -> None:
        """Let its threads and buffers go."""
        self._idle = []
