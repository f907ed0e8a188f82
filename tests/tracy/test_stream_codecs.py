"""What LZ4 and zstd allow, in the blocks of a container."""

import random
from pathlib import Path

import pytest
import zstandard

from tracereel.formats._shared.compression import decompress_zstd
from tracereel.formats.tracy import container


@pytest.mark.parametrize("compression", ["fast", "slow"])
def test_lz4_refers_back_to_a_block_that_it_could_not_compress(compression):
    noise = random.Random(0).randbytes(65_536)
    payload = noise + noise[-30_000:] + bytes(50_000) + noise[:7]
    with container.open("t.tracy", "wb", compression=compression, streams=1) as file:
        file.write(payload)
    with container.open("t.tracy") as file:
        assert file.read() == payload
    assert Path("t.tracy").stat().st_size < 70_000


@pytest.mark.parametrize("is_declared", [True, False])
def test_zstd_keeps_to_a_limit_whether_or_not_the_frame_declares_its_size(is_declared):
    stored = zstandard.ZstdCompressor(write_content_size=is_declared).compress(bytes(1000))
    assert decompress_zstd(stored, 1000) == bytes(1000)
    with pytest.raises(ValueError, match=r"more than 999 bytes|did not decompress full frame"):
        decompress_zstd(stored, 999)
