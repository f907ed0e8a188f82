"""What is kept, and what is said, when a file or a pool goes past a limit."""

import json
import struct
from contextlib import closing

import pytest
from support import warnings_said

import tracereel
from tracereel._viewer.index import Index

DEFINITIONS = (
    *([2, 0, "tracks", 1, 0, 0], {"id": [0]}),
    *([2, 0, "sites", 1, 0, 0], {"id": [0], "name": ["s"]}),
)


def reel(targets, *parts):
    encoded = [part if isinstance(part, bytes) else json.dumps(part).encode() for part in parts]
    with warnings_said():
        return tracereel.open(targets.reel_of([*encoded, b'[7, 0, "", 0, 0, 0]', bytes(8)]))


def test_only_the_rows_that_are_out_of_range_are_left_out(targets):
    columns = {"start_ns": [1, 2**62, 2, 2**62 - 2, -(2**62)], "dur_ns": [1, 0, -1, 2, 0]}
    trace = reel(targets, [2, 1, "frames", 5, 0, 9], columns)
    with pytest.warns(tracereel.TraceWarning, match="trace: 4 frames in batch 0 lack a value"):
        assert trace.frames["start_ns"].to_pylist() == [1]
    assert trace.losses["count"].to_pylist() == [4]


def test_a_zone_outside_its_chunks_times_is_damage(targets):
    ten_ns_long = struct.pack("<BIB", 5, 1, 2 * 10)
    assert len(reel(targets, *DEFINITIONS, [4, 1, "zones", 1, 0, 10], ten_ns_long).zones) == 1
    with pytest.warns(tracereel.TraceWarning, match="outside its chunk's times"):
        assert not reel(targets, *DEFINITIONS, [4, 1, "zones", 1, 0, 9], ten_ns_long).zones


@pytest.mark.parametrize(("levels", "is_kept"), [(200, True), (201, False)])
def test_nested_metadata(targets, levels, is_kept):
    text = b'{"a":' * levels + b"1" + b"}" * levels
    assert ("a" in reel(targets, [1, 0, "", 0, 0, 0], text).metadata) == is_kept


def test_the_viewer_refuses_more_rows_than_it_can_draw(targets):
    deepest = struct.pack("<BII", 3, 4, 2 * (2**31 - 1))
    trace = reel(targets, *DEFINITIONS, [4, 1, "zones", 1, 0, 0], deepest)
    with closing(Index(trace._source)) as index, pytest.raises(tracereel.UsageError, match="rows"):
        index.build()


def test_a_note_of_the_wrong_type_costs_only_itself(targets):
    def message(text):
        note = b"s" + struct.pack("<Q", 7) + b"message" + text + b"s" + bytes(8)
        return struct.pack("<QIi", 0, len(note), 3 << 4 | 7) + note + bytes(-len(note) % 16)

    slots = message(b"i" + bytes(8)) + message(b"s" + struct.pack("<Q", 4) + b"kept")
    targets.pool(b"-", targets.POOL_MAGIC, struct.pack("<III52x", 3, len(slots) // 16, 1) + slots)
    trace = tracereel.open("trace")
    assert trace.instants["name"].to_pylist() == ["kept"]
    assert trace.losses["count"].to_pylist() == [1]
