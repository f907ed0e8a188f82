"""The options `--compression` and `--streams`, and compressing or decompressing one block.

Each library is imported when it is first needed.
"""

import threading
from typing import NamedTuple

from tracereel._errors import UsageError
from tracereel._util.parallel import core_count

_LZ4_BEST_RATIO, _ZSTD_BEST_RATIO = 255, 32_768
_LZ4_LEVELS = {"fast": 0, "slow": 9, "extreme": 12}
# A context of zstd is costly to make, and only one thread may use it at a time.
_per_thread = threading.local()


class Compression(NamedTuple):
    codec: str
    level: int  # for LZ4, 0 is the plain compressor and the others are HC's levels


def parse_compression(text: str, default_zstd_level: int) -> Compression:
    if text in _LZ4_LEVELS:
        return Compression("lz4", _LZ4_LEVELS[text])
    if text == "zstd":
        return Compression("zstd", default_zstd_level)
    for level in range(1, 23):
        if text == f"zstd:{level}":
            return Compression("zstd", level)
    raise UsageError(
        f"there is no compression {text!r}; choose fast, slow, extreme, zstd, or zstd:1 to zstd:22"
    )


def parse_streams(streams: int | None, most_by_default: int) -> int:
    if streams is None:
        return min(core_count(), most_by_default)
    if not isinstance(streams, int) or not 1 <= streams <= 255:
        raise UsageError(f"streams must be a number from 1 to 255, not {streams!r}")
    return streams


def compress_lz4(raw: bytes, level: int) -> bytes:
    import lz4.block

    mode = "high_compression" if level else "default"
    stored: bytes = lz4.block.compress(raw, mode, store_size=False, compression=level)
    return stored


def decompress_lz4(stored: bytes, most: int, history: bytes = b"") -> bytes:
    """One raw block. Raises ValueError if it is damaged, or would have more than `most` bytes."""
    import lz4.block

    most = min(most, _LZ4_BEST_RATIO * len(stored))  # This much is allocated.
    try:
        raw: bytes = lz4.block.decompress(stored, most, dict=history)
    except lz4.block.LZ4BlockError:
        raise ValueError("it is not valid LZ4") from None
    return raw


def compress_zstd(raw: bytes, level: int) -> bytes:
    import zstandard

    if getattr(_per_thread, "level", None) != level:
        _per_thread.compressor, _per_thread.level = zstandard.ZstdCompressor(level), level
    stored: bytes = _per_thread.compressor.compress(raw)
    return stored


def compress_zstd_locally(raw: bytes) -> bytes:
    """As level 1, with tables that fit the nearest cache: for data whose repeats are close."""
    import zstandard

    if not hasattr(_per_thread, "local_compressor"):
        parameters = zstandard.ZstdCompressionParameters(
            strategy=zstandard.STRATEGY_FAST, window_log=16, hash_log=10, min_match=7
        )
        _per_thread.local_compressor = zstandard.ZstdCompressor(compression_params=parameters)
    stored: bytes = _per_thread.local_compressor.compress(raw)
    return stored


def decompress_zstd(stored: bytes, most: int) -> bytes:
    """One whole frame. Raises as `decompress_lz4` does."""
    import zstandard

    if not hasattr(_per_thread, "decompressor"):
        _per_thread.decompressor = zstandard.ZstdDecompressor()
    most = min(most, _ZSTD_BEST_RATIO * len(stored))
    try:
        # The library trusts a size that the frame declares, whatever the limit.
        if zstandard.frame_content_size(stored) > most:
            raise ValueError(f"it expands to more than {most:,} bytes")
        raw: bytes = _per_thread.decompressor.decompress(stored, max_output_size=most)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from error
    return raw
