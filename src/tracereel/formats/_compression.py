"""The choices of `--compression` and `--streams`, which several formats share."""

from typing import NamedTuple

from tracereel._errors import UsageError
from tracereel._model.parallel import core_count

_LZ4_LEVELS = {"fast": 0, "slow": 9, "extreme": 12}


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
