"""Content that is wrong under sound checksums is damage, and is named. A bug is no damage."""

import json
import struct
import zlib
from pathlib import Path

import pytest
from support import warnings_said

import tracereel
from tracereel._collector.recovery import resume
from tracereel._collector.recovery.recover import recover
from tracereel._model.schemas import DEFINITION_TABLES, SCHEMAS
from tracereel.formats._reel import _reader, chunk_file, layout, replay, zones

METADATA, ROWS, ZONES, CHECKPOINT = 1, 2, 4, 5
RUNNING = [0, 100, 0, "text", None, 0, -1]
POOL = {"name": "app", "pid": 7, "streams": [[1, 0, 0, 0]], "description": {}}
POOL |= {"sites": [1, [0]], "frames": {}, "dropped": 0}


def write(tracks=None, frames=None, pool=None, **checkpoint):
    """An unfinished file with one zone that ended, one that has run for 900 ns, and a frame."""
    state = {"time_ns": 1000, "chunks": 2, "stacks": [[0, 0, [RUNNING]]], "spans": []}
    state |= {"clock": [0, 0, 1.0], "pools": {"a.pool": POOL | (pool or {})}} | checkpoint
    chunks = [
        (METADATA, "", {"host": "here"}),
        (ROWS, "tracks", {"id": [0], "name": ["main"]} | (tracks or {})),
        (ROWS, "sites", {"id": [0], "name": ["run"]}),
        (CHECKPOINT, "", state),
        (ROWS, "frames", {"start_ns": [1], "dur_ns": [2]} | (frames or {})),
        (ZONES, "zones", struct.pack("<BIB", 5, 1, 2 * 10)),
    ]
    data = layout.file_header()
    for number, (kind, table, content) in enumerate(chunks):
        raw = content if kind == ZONES else json.dumps(content).encode()
        sizes = len(raw), len(raw), zlib.crc32(raw)
        data += layout.Chunk(kind, 0, 0, table, number, bool(table), 0, 10, *sizes).pack() + raw
    Path("a.reel").write_bytes(data)


def read():
    with warnings_said(), tracereel.open("a.reel") as trace:
        return trace.zones["dur_ns"].to_pylist(), trace.frames, trace.losses["reason"].to_pylist()


@pytest.mark.parametrize(
    ("numbers", "stacks"),
    [
        ((7, 2, 0, 0, 3, 0, 9), [{"id": 7, "stack": [0, 0], "lines": [3, 9]}]),
        ((7, 3, 0, 0, 3, 0, 9), []),
        ((2**31, 2, 0, 0, 3, 0, 9), []),
        ((7,), []),
    ],
)
def test_a_chunk_of_stacks_must_add_up(numbers, stacks):
    write()
    raw = struct.pack(f"<{len(numbers)}I", *numbers)
    header = layout.Chunk(9, 0, 0, "stacks", 6, 2, 0, 10, len(raw), len(raw), zlib.crc32(raw))
    with open("a.reel", "ab") as file:
        file.write(header.pack() + raw)
    with warnings_said(), tracereel.open("a.reel") as trace:
        assert trace.stacks.to_pylist()[:1] == stacks
        assert len(trace.losses) == (1 if stacks else 2)


def test_the_sound_file_is_read_and_recovered():
    write()
    lengths, frames, (reason,) = read()
    assert (lengths, len(frames)) == ([10, 900], 1)
    assert "never finished" in reason
    recover("a.reel", "a.reel", "b.reel")
    assert tracereel.open("b.reel").zones["dur_ns"].to_pylist() == [10, 900]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"time_ns": "late"}, "'time_ns' has the wrong type: it is 'late', and not an integer"),
        ({"stacks": [[0, 0]]}, "an entry of 'stacks' has 2 items, and not 3"),
        ({"spans": [[0, 0, [[0, 2**62, 0, None, None]]]]}, "start_ns is out of range"),
        ({"tracks": {"pid": ["7"]}}, "the column 'pid' has the wrong type"),
        ({"tracks": {"name": ["\ud800"]}}, "the column 'name' has a lone surrogate"),
        ({"frames": {"dur_ns": ["2"]}}, "the column 'dur_ns' has a value that is no int64"),
        ({"frames": {"dur_ns": 2}}, "the column 'dur_ns' has the wrong type"),
    ],
)
def test_what_is_wrong_is_named(change, cause):
    write(**change)
    assert any(cause in reason for reason in read()[2])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"clock": [0, 0, None]}, "the slope of 'clock'"),
        ({"pool": {"pid": -1}}, "a pool's 'pid' is out of range"),
        ({"pool": {"streams": [[1, 5, 0, 0]]}}, "a stream's track, 5, is not defined"),
        ({"stacks": [[0, 0, [RUNNING[:5]]]]}, "a running zone's level"),
    ],
)
def test_what_only_recovery_needs_is_named_there(change, cause):
    write(**change)
    assert read()[0] == [10, 900]
    with pytest.raises(tracereel.FormatError, match=cause):
        recover("a.reel", "a.reel", "b.reel")


@pytest.mark.parametrize("bug", [AttributeError, TypeError, KeyError, IndexError, ValueError])
@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (replay, "_open_zone"),
        (replay, "_check_definitions"),
        (replay, "parse_metadata"),
        (chunk_file, "parse_object"),
        (chunk_file, "release_pages"),
        (_reader, "from_json"),
        (zones, "zone_batch"),
        (resume, "_details"),
    ],
)
def test_a_bug_surfaces(monkeypatch, owner, name, bug):
    def planted(*arguments):
        raise bug("planted")

    write()
    monkeypatch.setattr(owner, name, planted)
    with pytest.raises(bug, match="planted"):
        recover("a.reel", "a.reel", "b.reel") if owner is resume else read()


def test_the_checks_of_definitions_know_every_column():
    for table in DEFINITION_TABLES:
        bits = {f.name: None if f.type == "string" else f.type.bit_width for f in SCHEMAS[table]}
        assert {"id": 32} | replay.DEFINITION_COLUMNS[table] == bits
