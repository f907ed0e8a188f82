"""Compressing and expanding one chunk. Each library is imported when it is first needed."""

import threading

from tracereel.formats._compression import Compression
from tracereel.formats._reel.layout import LZ4, MOST_RAW_BYTES, STORED, ZSTD, Chunk

_per_thread = threading.local()


def compress(raw: bytes, compression: Compression) -> tuple[int, bytes]:
    """The codec's number and the stored bytes."""
    if compression.codec == "lz4":
        import lz4.block

        mode = "high_compression" if compression.level else "default"
        codec = LZ4
        stored = lz4.block.compress(raw, mode=mode, compression=compression.level, store_size=False)
    else:
        import zstandard

        if getattr(_per_thread, "level", None) != compression.level:
            _per_thread.compressor = zstandard.ZstdCompressor(compression.level)
            _per_thread.level = compression.level
        codec, stored = ZSTD, _per_thread.compressor.compress(raw)
    return (codec, stored) if len(stored) < len(raw) else (STORED, raw)


def expand(stored: bytes, chunk: Chunk) -> bytes:
    """Raises ValueError unless the bytes expand to the size that the header states."""
    if chunk.raw_size > MOST_RAW_BYTES:
        raise ValueError("it claims to be larger than a chunk may be")
    if chunk.codec == STORED:
        raw = stored
    elif chunk.codec == LZ4:
        raw = _expand_lz4(stored, chunk.raw_size)
    elif chunk.codec == ZSTD:
        raw = _expand_zstd(stored, chunk.raw_size)
    else:
        raise ValueError(f"its codec, {chunk.codec}, is unknown")
    if len(raw) != chunk.raw_size:
        raise ValueError("it does not expand to its stated size")
    return raw


def _expand_lz4(stored: bytes, size: int) -> bytes:
    import lz4.block

    try:
        return bytes(lz4.block.decompress(stored, uncompressed_size=size))
    except lz4.block.LZ4BlockError as error:
        raise ValueError(str(error)) from error


def _expand_zstd(stored: bytes, size: int) -> bytes:
    import zstandard

    if not hasattr(_per_thread, "decompressor"):
        _per_thread.decompressor = zstandard.ZstdDecompressor()
    try:
        if zstandard.frame_content_size(stored) not in (size, -1):
            raise ValueError("it does not expand to its stated size")
        return bytes(_per_thread.decompressor.decompress(stored, max_output_size=size))
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from error
