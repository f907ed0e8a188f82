"""A container's header, and its streams: each has its own history, and they work in parallel."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

from tracereel._errors import FormatError
from tracereel._util.parallel import core_count, is_on_one_core
from tracereel.formats._shared.compression import Compression, compress_lz4, decompress_lz4
from tracereel.formats.tracy import _LEGACY_MAGICS, _MAGIC

BLOCK = 65_536
_CODECS = ("lz4", "zstd")
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"

_Block = TypeVar("_Block")
_Result = TypeVar("_Result")
#: A stored block, and where to put what it expands to: BLOCK bytes, and one that shows an excess.
StoredAndRoom = tuple[bytes, memoryview]


class Header(NamedTuple):
    codec: str
    streams: int
    legacy: bool

    def pack(self) -> bytes:
        codec = _CODECS.index(self.codec)
        return _LEGACY_MAGICS[codec] if self.legacy else _MAGIC + bytes([codec, self.streams])


def parse_header(head: bytes, name: str) -> Header:
    if head[:4] in _LEGACY_MAGICS:
        return Header(_CODECS[_LEGACY_MAGICS.index(head[:4])], 1, legacy=True)
    if head[:4] != _MAGIC:
        raise FormatError(f"{name}: not a Tracy capture: it has none of the three headers")
    if len(head) < 6:
        raise FormatError(f"{name}: the file is cut inside its header, and holds no events")
    if head[4] >= len(_CODECS) or not head[5]:
        raise FormatError(f"{name}: its header is damaged: codec {head[4]}, {head[5]} streams")
    return Header(_CODECS[head[4]], head[5], legacy=False)


def compressor(compression: Compression) -> Callable[[bytes], bytes]:
    if compression.codec == "zstd":
        import zstandard

        stream = zstandard.ZstdCompressor(compression.level).compressobj()
        return lambda block: (
            stream.compress(block) + stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
        )

    import lz4.frame

    # The linked blocks of a frame are LZ4's stream, which keeps its tables from block to block.
    context = lz4.frame.create_compression_context()
    lz4.frame.compress_begin(
        context,
        compression_level=compression.level,
        block_size=lz4.frame.BLOCKSIZE_MAX64KB,
        block_linked=True,
        auto_flush=True,
    )

    def compress(block: bytes) -> bytes:
        framed: bytes = lz4.frame.compress_chunk(context, block)
        is_raw = framed[3] & 0x80  # Tracy's container has no such blocks.
        return compress_lz4(block, 0) if is_raw else framed[4:]

    return compress


def decompressor(codec: str) -> Callable[[StoredAndRoom], int]:
    """It returns the size of a stream's next block, or raises ValueError if that is damaged."""
    return _ZstdDecompressor() if codec == "zstd" else _Lz4Decompressor()


class _Lz4Decompressor:
    _previous = b""

    def __call__(self, block: StoredAndRoom) -> int:
        stored, room = block
        self._previous = decompress_lz4(stored, BLOCK, self._previous)
        room[: len(self._previous)] = self._previous
        return len(self._previous)


class _OneBlock:
    """Gives zstd its input, which must expand to something before it asks again."""

    stored = b""

    def read(self, size: int = -1) -> bytes:
        stored, self.stored = self.stored, b""
        return stored


class _ZstdDecompressor:
    def __init__(self) -> None:
        import zstandard

        self._error = zstandard.ZstdError
        self._input = _OneBlock()
        self._stream = zstandard.ZstdDecompressor().stream_reader(
            self._input, read_across_frames=True
        )

    def __call__(self, block: StoredAndRoom) -> int:
        stored, room = block
        self._input.stored = stored
        # For a whole frame zstd works in its output, and the room's last byte is the next block's.
        output = memoryview(bytearray(len(room))) if stored.startswith(_ZSTD_MAGIC) else room
        try:
            size: int = self._stream.readinto1(output)
        except self._error as error:
            raise ValueError(str(error)) from None
        if size > BLOCK:
            raise ValueError("it expands to more than 64 KiB")
        if self._input.stored:
            raise ValueError("the stream's block before it has stray bytes")
        if output is not room:
            room[:size] = output[:size]
        return size


class Streams(Generic[_Block, _Result]):
    """Gives blocks to the streams in turn, a round at a time, and their results back in order."""

    def __init__(self, count: int, make_codec: Callable[[], Callable[[_Block], _Result]]) -> None:
        """A codec does one stream's work on its next block. It raises ValueError at damage."""
        self._codecs = [make_codec() for _ in range(count)]
        # A stream stays with one thread, which keeps its blocks in order.
        cores = 1 if is_on_one_core() else core_count()
        threads = count if count < 2 * cores else cores
        self._threads = [ThreadPoolExecutor(1, "tracereel-stream") for _ in range(threads)]
        self._rounds: deque[tuple[dict[int, _Result | ValueError], list[Future[None]]]] = deque()
        self._submitted = 0
        self.round_size = max(64, 2 * threads)

    def submit(self, blocks: Sequence[_Block]) -> None:
        """Start work on a round of blocks."""
        results: dict[int, _Result | ValueError] = {}

        def work(share: deque[tuple[int, int, _Block]]) -> None:
            while share:
                index, stream, block = share.popleft()  # Each is let go as soon as it is done.
                try:
                    results[index] = self._codecs[stream](block)
                except ValueError as error:
                    results[index] = error

        # A thread takes one stream after another, so that each history stays in its cache.
        shares: list[deque[tuple[int, int, _Block]]] = [deque() for _ in self._threads]
        for first in range(min(len(self._codecs), len(blocks))):
            stream = (self._submitted + first) % len(self._codecs)
            indices = range(first, len(blocks), len(self._codecs))
            shares[stream % len(shares)] += [(index, stream, blocks[index]) for index in indices]
        self._submitted += len(blocks)
        pairs = zip(self._threads, shares, strict=True)
        jobs = [thread.submit(work, share) for thread, share in pairs if share]
        self._rounds.append((results, jobs))

    def results(self, keep_ahead: int) -> Iterator[_Result]:
        """The results of all rounds but the last `keep_ahead`. An error is raised in its turn."""
        while len(self._rounds) > keep_ahead:
            results, jobs = self._rounds.popleft()
            for job in jobs:
                job.result()
            for index in range(len(results)):
                if isinstance(result := results[index], ValueError):
                    raise result
                yield result

    def close(self) -> None:
        for thread in self._threads:
            thread.shutdown(wait=False, cancel_futures=True)
