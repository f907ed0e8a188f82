"""A container's header, and its streams: each has its own history, and they work in parallel."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from tracereel._errors import FormatError
from tracereel._util.parallel import core_count, is_on_one_core
from tracereel.formats._shared.compression import Compression, compress_lz4, decompress_lz4
from tracereel.formats.tracy import _LEGACY_MAGICS, _MAGIC

BLOCK = 65_536
_CODECS = ("lz4", "zstd")

#: One stream's work on its next block. Decompressing raises ValueError if the block is damaged.
Codec = Callable[[bytes], bytes]
#: A round's blocks. Each is replaced by its result, or by its error.
_Round = list[bytes | ValueError]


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


def compressor(compression: Compression) -> Codec:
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


def decompressor(codec: str) -> Codec:
    return _ZstdDecompressor() if codec == "zstd" else _Lz4Decompressor()


class _Lz4Decompressor:
    _previous = b""

    def __call__(self, stored: bytes) -> bytes:
        self._previous = decompress_lz4(stored, BLOCK, self._previous)
        return self._previous


class _OneBlock(list[bytes]):
    """Takes zstd's output, and stops it early if a block expands without bound."""

    def write(self, data: bytes) -> int:
        if self or len(data) > BLOCK:
            raise ValueError("it expands to more than 64 KiB")
        self.append(data)
        return len(data)


class _ZstdDecompressor:
    def __init__(self) -> None:
        import zstandard

        self._error = zstandard.ZstdError
        self._output = _OneBlock()
        self._stream = zstandard.ZstdDecompressor().stream_writer(self._output, BLOCK + 1)

    def __call__(self, stored: bytes) -> bytes:
        self._output.clear()
        try:
            self._stream.write(stored)
        except self._error as error:
            raise ValueError(str(error)) from None
        return b"".join(self._output)


class Streams:
    """Gives blocks to the streams in turn, a round at a time, and their results back in order."""

    def __init__(self, count: int, make_codec: Callable[[], Codec]) -> None:
        self._codecs = [make_codec() for _ in range(count)]
        # A stream stays with one thread, which keeps its blocks in order.
        cores = 1 if is_on_one_core() else core_count()
        threads = count if count < 2 * cores else cores
        self._threads = [ThreadPoolExecutor(1, "tracereel-stream") for _ in range(threads)]
        self._rounds: deque[tuple[_Round, list[Future[None]]]] = deque()
        self._submitted = 0
        self.round_size = max(64, 2 * threads)

    def submit(self, blocks: Sequence[bytes]) -> None:
        """Start work on a round of blocks."""
        results: _Round = list(blocks)
        shares: list[list[tuple[int, Codec, bytes]]] = [[] for _ in self._threads]
        for index, block in enumerate(blocks):
            stream = (self._submitted + index) % len(self._codecs)
            shares[stream % len(shares)].append((index, self._codecs[stream], block))
        self._submitted += len(blocks)
        pairs = zip(self._threads, shares, strict=True)
        jobs = [thread.submit(_work, share, results) for thread, share in pairs if share]
        self._rounds.append((results, jobs))

    def results(self, keep_ahead: int) -> Iterator[bytes]:
        """The blocks of all rounds but the last `keep_ahead`. An error is raised in its turn."""
        while len(self._rounds) > keep_ahead:
            results, jobs = self._rounds.popleft()
            for job in jobs:
                job.result()
            for result in results:
                if isinstance(result, ValueError):
                    raise result
                yield result

    def close(self) -> None:
        for thread in self._threads:
            thread.shutdown(wait=False, cancel_futures=True)


def _work(share: list[tuple[int, Codec, bytes]], results: _Round) -> None:
    while share:
        index, codec, block = share.pop(0)  # Each block is let go as soon as it is done.
        try:
            results[index] = codec(block)
        except ValueError as error:
            results[index] = error
