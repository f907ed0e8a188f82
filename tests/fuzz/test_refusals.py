"""What is kept, and what is said, when a file or a pool goes past a limit."""

import json
import struct
import tracemalloc
from contextlib import closing

import pytest
from support import warnings_said

import tracereel
from tracereel._columnar.database import BatchStream, query
from tracereel._model.schemas import SCHEMAS
from tracereel._viewer.index import Index

DEFINITIONS = (
    *([2, 0, "tracks", 1, 0, 0], {"id": [0]}),
    *([2, 0, "sites", 1, 0, 0], {"id": [0], "name": ["s"]}),
)


def reel(targets, *pieces):
    encoded = [
        piece if isinstance(piece, bytes) else json.dumps(piece).encode() for piece in pieces
    ]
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


@pytest.mark.parametrize(
    ("codec", "stored"),
    [(1, b"\x10a"), (2, b"\x28\xb5\x2f\xfd\xa0" + struct.pack("<I", 2**30) + b"\1\0\0")],
    ids=["lz4", "zstd"],
)
def test_a_stated_size_that_so_few_bytes_cannot_have_is_not_allocated(targets, codec, stored):
    tracemalloc.start()
    try:
        trace = reel(targets, [1, 0, "", 0, 0, 0, codec, 2**30], stored)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 100 << 20
    assert "chunk 0 at byte 16 is damaged" in trace.losses["reason"][0].as_py()


@pytest.mark.parametrize("compression", ["fast", "extreme", "zstd", "zstd:19"])
def test_the_best_ratio_that_a_codec_reaches_is_read(compression):
    with tracereel.Writer("a.reel", compression=compression) as writer:
        writer.instant("main", "\0" * 4_000_000, 1)
    assert tracereel.open("a.reel").instants["name"].to_pylist() == ["\0" * 4_000_000]


def test_ctrl_c_inside_a_query_stays_itself():
    def interrupted():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(query("from t order by ts_ns", t=BatchStream(SCHEMAS["events"], interrupted)))
