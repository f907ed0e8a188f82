"""The files agree with their specification, and old ones still open."""

import gzip
import json
import struct
import zlib
from pathlib import Path

import pytest
import spec_reader
from support import DATA, OUTPUT, cli, program, record

import tracereel
from tracereel.formats._reel import _reader


def chunk_bytes(kind, number, payload):
    fields = (b"\xf7RL\x9e", kind, 0, 0, b"", number, 0, 0, 0, len(payload), len(payload))
    header = struct.pack("<4sBBB17sIIqqIII", *fields, zlib.crc32(payload))
    return header + struct.pack("<I", zlib.crc32(header)) + payload


@pytest.mark.parametrize("compression", ["zstd", "fast"])
def test_a_reader_written_from_the_specification_agrees(compression):
    trace = record("--compression", compression, program("marks"))
    data = Path(OUTPUT).read_bytes()
    chunks = list(spec_reader.chunks(data))
    zones = spec_reader.all_zones(data)
    assert len(zones) > 50
    assert zones == trace.zones.drop_columns("name").to_pylist()[: len(zones)]
    assert len(trace.zones) == len(zones) + sum(c.rows for c in chunks if c.table == "spans")
    sites = spec_reader.definitions(data, "sites").values()
    assert [{"muted": None} | site for site in sites] == trace.sites.to_pylist()
    *listed, index, end = chunks
    assert end.payload == struct.pack("<Q", index.offset)
    assert index.payload == b"".join(data[c.offset : c.offset + 64] for c in listed)


def in_order(columns):
    return sorted(zip(*columns.values(), strict=True), key=repr)


@pytest.mark.parametrize("path", sorted(DATA.glob("version-1*.reel")), ids=lambda path: path.name)
def test_golden_files_open_whole(path):
    trace = tracereel.open(path, strict=True)
    version = path.name.partition(".")[0]
    expected = json.loads(gzip.decompress((DATA / f"{version}.json.gz").read_bytes()))
    zones = spec_reader.all_zones(path.read_bytes())
    assert {zone["start_ns"] for zone in zones} <= set(expected["zones"]["start_ns"])
    for table, columns in expected.items():
        assert in_order(getattr(trace, table).select(list(columns)).to_pydict()) == in_order(
            columns
        )


@pytest.mark.parametrize("name", ["version-2.reel", "parquet-2"])
def test_golden_files_that_lack_calls_open_whole(name):
    """Their program ran 300 jobs of 20,000 calls of `tiny`, and one job also slept for 0.4 s."""
    trace = tracereel.open(DATA / name, strict=True)
    stats = {row["name"]: row for row in trace.stats().to_pylist()}
    assert (stats["job"]["count"], stats["job"]["muted"], stats["tiny"]["muted"]) == (
        300,
        False,
        True,
    )
    assert stats["stall"]["count"] == 1
    assert 400e6 < stats["stall"]["total_ns"] < 410e6
    stored = spec_reader.all_zones((DATA / "version-2.reel").read_bytes())
    assert {zone["start_ns"] for zone in stored} <= set(trace.zones["start_ns"].to_pylist())
    assert 1 < trace.zones["name"].to_pylist().count("job") < 300


def test_unknown_kinds_of_chunk_are_skipped():
    header = b"\x89REEL\r\n\x1a\1\0\0\0"
    chunks = [(1, b'{"a": 1}'), (99, b"from the future"), (1, b'{"b": 2}'), (7, bytes(8))]
    body = b"".join(chunk_bytes(kind, n, payload) for n, (kind, payload) in enumerate(chunks))
    Path(OUTPUT).write_bytes(header + struct.pack("<I", zlib.crc32(header)) + body)
    assert tracereel.open(OUTPUT, strict=True).metadata == {"a": 1, "b": 2}


def test_a_later_version_is_refused_by_name():
    header = b"\x89REEL\r\n\x1a\x63\0\0\0"
    Path(OUTPUT).write_bytes(header + struct.pack("<I", zlib.crc32(header)))
    assert "version 99" in cli("info", OUTPUT, status=2).stderr


def test_a_time_range_decodes_only_its_chunks(monkeypatch):
    with tracereel.Writer(OUTPUT) as writer:
        for number in range(3 * 65_536):
            writer.zone("main", "job", 10 * number, 5)
    decoded, decode = [], _reader.decode_zones
    monkeypatch.setattr(_reader, "decode_zones", lambda *a: decoded.append(a) or decode(*a))
    (row,) = tracereel.open(OUTPUT).stats(since="1ms", until="1.1ms").to_pylist()
    assert (row["count"], len(decoded)) == (10_000, 1)
