"""Compressing and decompressing one chunk."""

from tracereel._model.checks import Malformed
from tracereel.formats._reel.layout import LZ4, MOST_RAW_BYTES, STORED, ZSTD, Chunk
from tracereel.formats._shared.compression import (
    Compression,
    compress_lz4,
    compress_zstd,
    compress_zstd_locally,
    decompress_lz4,
    decompress_zstd,
)


def compress(raw: bytes, compression: Compression, is_planes: bool) -> tuple[int, bytes]:
    """The codec's number and the stored bytes."""
    if compression.codec == "lz4":
        codec, stored = LZ4, compress_lz4(raw, compression.level)
    elif is_planes and compression.level == 1:
        codec, stored = ZSTD, compress_zstd_locally(raw)
    else:
        codec, stored = ZSTD, compress_zstd(raw, compression.level)
    return (codec, stored) if len(stored) < len(raw) else (STORED, raw)


def decompress(stored: bytes, chunk: Chunk) -> bytes:
    """A chunk's payload. Raises Malformed unless that has the size that the header states."""
    if chunk.raw_size > MOST_RAW_BYTES:
        raise Malformed("it claims to be larger than a chunk may be, 1 GiB")
    if chunk.codec == STORED:
        raw = stored
    elif chunk.codec in (LZ4, ZSTD):
        decompress_block = decompress_lz4 if chunk.codec == LZ4 else decompress_zstd
        try:
            raw = decompress_block(stored, chunk.raw_size)
        except ValueError as error:
            raise Malformed(str(error)) from None
    else:
        raise Malformed(f"its codec, {chunk.codec}, is unknown")
    if len(raw) != chunk.raw_size:
        raise Malformed("it does not expand to its stated size")
    return raw
