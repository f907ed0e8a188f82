"""The container as a file object."""

import os
import random
import struct
from pathlib import Path

import by_hand
import numpy as np
import pytest
import zstandard
from by_hand import BLOCK
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, samples

import tracereel
from tracereel.formats.tracy import container

MODES = ("fast", "slow", "extreme", "zstd", "zstd:1", "zstd:19")
DATA_BYTES = bytes(random.Random(1).choices(b"abcd", k=3 * BLOCK + 77))


def write(data, path="c.tracy", **options):
    with container.open(path, "wb", **options) as file:
        file.write(data)
    return file


@pytest.mark.parametrize("path", samples("tracy", "*.tracy"))
def test_tracys_own_files_give_their_payload(path):
    with container.open(path) as file:
        payload = file.read()
    assert payload == by_hand.payload_of(path)
    assert "exact" not in path.name or len(payload) == 196_608


@pytest.mark.parametrize("compression", MODES)
@pytest.mark.parametrize("streams", [1, 3, 255])
def test_what_is_written_has_the_stated_layout(compression, streams):
    file = write(DATA_BYTES, compression=compression, streams=streams)
    stored = Path("c.tracy").read_bytes()
    assert stored[:6] == b"tr\xfdP" + bytes([compression.startswith("zstd"), streams])
    assert by_hand.payload_of("c.tracy") == DATA_BYTES
    assert (file.bytes_in, file.bytes_out) == (len(DATA_BYTES), len(stored))


@pytest.mark.parametrize(("compression", "magic"), [("fast", b"tlZ\4"), ("zstd", b"tZst")])
def test_legacy(compression, magic):
    write(DATA_BYTES, compression=compression, legacy=True)
    assert Path("c.tracy").read_bytes()[:4] == magic
    assert by_hand.payload_of("c.tracy") == DATA_BYTES


@pytest.mark.parametrize("compression", ["fast", "slow", "zstd"])
def test_each_stream_has_its_own_history(compression):
    noise = random.Random(2).randbytes(BLOCK // 2)
    write((noise * 2 + noise[::-1] * 2) * 50, compression=compression, streams=2)
    sizes = list(map(len, by_hand.split_blocks(Path("c.tracy").read_bytes())[2]))
    assert min(sizes[:2]) > len(noise) > 10 * max(sizes[2:4])


@pytest.mark.parametrize("blocks", [0, 1, 32, 97])
def test_a_multiple_of_the_block_size_ends_on_a_full_block(blocks):
    file = write(bytes(blocks * BLOCK))
    assert file.streams == len(os.sched_getaffinity(0))
    assert len(by_hand.split_blocks(Path("c.tracy").read_bytes())[2]) == blocks
    with container.open("c.tracy") as file:
        assert file.read() == bytes(blocks * BLOCK)


def test_any_mix_of_calls_crosses_blocks():
    write(DATA_BYTES, streams=2)
    sizes = st.sampled_from([0, 1, 8, BLOCK - 4, BLOCK, 2 * BLOCK + 1])

    @given(st.lists(st.tuples(st.sampled_from(["read", "readinto", "skip", "unpack"]), sizes)))
    def check(calls):
        offset = 0
        with container.open("c.tracy") as file:
            for call, size in calls:
                expected = DATA_BYTES[offset : offset + size]
                if call == "read":
                    assert file.read(size) == expected
                elif call == "readinto":
                    buffer = bytearray(size)
                    assert buffer[: file.readinto(buffer)] == expected
                elif call == "skip":
                    assert file.skip(size) == len(expected)
                elif len(expected) == size:
                    assert file.unpack(f"{size}s") == (expected,)
                else:
                    with pytest.raises(tracereel.DamageError, match="payload ends"):
                        file.unpack(f"{size}s")
                    continue
                offset += len(expected)
                assert file.tell() == offset

    check()


def test_it_takes_any_buffer():
    numbers = np.arange(100_000)
    with container.open("c.tracy", "wb") as file:
        assert file.write(numbers) == 800_000
        file.write(numbers[::-1])
    with container.open("c.tracy") as file:
        file.skip(799_992)
        assert file.unpack(struct.Struct("<3q")) == (99_999, 99_999, 99_998)


@pytest.mark.parametrize(
    ("blocks", "cause"),
    [
        ([bytes(BLOCK), bytes(100), bytes(BLOCK)], "only 100 bytes"),
        ([bytes(BLOCK), bytes(BLOCK + 1)], "more than 64 KiB"),
        ([bytes(BLOCK), bytes(200 << 20)], "more than 64 KiB"),
    ],
)
def test_a_block_of_the_wrong_size_is_damage(blocks, cause):
    with container.open(by_hand.save_blocks(blocks)) as file:
        with pytest.raises(tracereel.DamageError, match=rf"hand\.tracy: block 1 .*{cause}"):
            file.read()
        assert file.read(BLOCK) == bytes(BLOCK)


@pytest.mark.parametrize("sound", [63, 64, 70])
@pytest.mark.parametrize(("size", "cause"), [(BLOCK + 1, "more than 64 KiB"), (9, "only 9 bytes")])
def test_every_block_of_a_stream_before_a_damaged_one_is_read(sound, size, cause):
    blocks = [bytes([number]) * BLOCK for number in range(sound)]
    stream, data = zstandard.ZstdCompressor().compressobj(), b"tr\xfdP\1\1"
    for block in (*blocks, bytes(size), *blocks[:3]):
        stored = stream.compress(block) + stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
        data += struct.pack("<I", len(stored)) + stored
    Path("damaged").write_bytes(data)
    with container.open("damaged") as file:
        assert file.read(sound * BLOCK) == b"".join(blocks)
        with pytest.raises(tracereel.DamageError, match=f"block {sound} .*{cause}"):
            file.read(1)


def test_a_cut_block_is_damage():
    Path("cut").write_bytes((DATA / "tracy/demo-0.7.6-exact-lz4.tracy").read_bytes()[:-1])
    with container.open("cut") as file:
        assert file.skip(2 * BLOCK) == 2 * BLOCK
        with pytest.raises(tracereel.DamageError, match="cut short"):
            file.skip(1)


def test_nothing_appears_after_an_error():
    with pytest.raises(ZeroDivisionError), container.open("c.tracy", "wb") as file:
        file.write(DATA_BYTES * (1 // 0))
    assert os.listdir() == []
    with pytest.raises(tracereel.FileError, match="No space"):
        write(random.Random(1).randbytes(9 << 20), "/dev/full")


@pytest.mark.parametrize(
    "options",
    [{"streams": 0}, {"streams": 256}, {"compression": "zstd:23"}, {"legacy": True, "streams": 2}],
)
def test_bad_options_are_refused(options):
    with pytest.raises(tracereel.UsageError):
        write(b"", **options)
    assert os.listdir() == []
