import json
import struct
import zlib
from pathlib import Path

import pytest
import zstandard
from perfetto_tool import ask_perfetto, needs_perfetto
from support import DATA, cli, rows, warnings_said

import tracereel


def varint(value):
    value %= 2**64
    return bytes([value & 127 | 128]) + varint(value >> 7) if value > 127 else bytes([value])


def message(*fields):
    """From pairs of a field's number and its value. A tuple of pairs is a message."""
    data = b""
    for number, value in fields:
        if isinstance(value, float):
            data += varint(number << 3 | 1) + struct.pack("<d", value)
        elif isinstance(value, int):
            data += varint(number << 3) + varint(value)
        else:
            value = message(*value) if isinstance(value, tuple) else value
            value = value.encode() if isinstance(value, str) else value
            data += varint(number << 3 | 2) + varint(len(value)) + value
    return data


def packet(*fields, sequence=1):
    return message((1, ((10, sequence), *fields)))


def event(ts, *fields, sequence=1):
    return packet((8, ts), (13, 2), (11, fields), sequence=sequence)


def opened(*packets, **options):
    Path("t.pftrace").write_bytes(b"".join(packets))
    return tracereel.open("t.pftrace", **options)


def clock(number, time, *more):
    return 1, ((1, number), (2, time), *more)


BEGIN, END, INSTANT, COUNTER = ((9, kind) for kind in (1, 2, 3, 4))
THREAD = packet((60, ((1, 5), (4, ((1, 10), (2, 11), (5, "main"))))))
ON_THREAD = (59, ((11, ((11, 5),)),))
SLICES = "select name, start_ns, dur_ns from zones order by 2"

# Microseconds as differences, a counter carried along, and names that are interned anew.
STATEFUL = [
    packet((6, (clock(6, 1_000_000), clock(3, 400_000), clock(1, 10**18)))),
    THREAD,
    packet((60, ((1, 6), (5, 5), (2, "cpu"), (8, ((4, 1000), (5, 1)))))),
    packet(
        (13, 1),
        (59, ((58, 64), (11, ((11, 5), (31, 6))))),
        (6, (clock(3, 500_000), clock(64, 500, (3, 1), (4, 1000)))),
        (12, ((2, ((1, 1), (2, "first"))),)),
    ),
    event(2, BEGIN, (10, 1), (12, 7)),
    event(3, END, (12, 1)),
    packet((13, 1), ON_THREAD, (12, ((2, ((1, 1), (2, "second"))),))),
    event(2_000_000, BEGIN, (10, 1)),
    event(2_000_009, END),
]
STATEFUL_SLICES = [("first", 1_102_000, 3000), ("second", 2_000_000, 9)]


def test_clocks_defaults_and_interned_names_follow_their_sequence():
    trace = opened(*STATEFUL, strict=True)
    assert rows(trace, SLICES) == STATEFUL_SLICES
    assert rows(trace, "select name, int_value from counters") == [("cpu", 7000), ("cpu", 8000)]
    assert rows(trace, "select kind, name, pid, tid from tracks") == [("thread", "main", 10, 11)]
    assert trace.metadata["unix_offset_ns"] == 10**18 - 1_000_000


@needs_perfetto
def test_perfetto_reads_the_same_from_that_file():
    Path("t.pftrace").write_bytes(b"".join(STATEFUL))
    slices, counters = ask_perfetto(
        "t.pftrace", "select name, ts, dur from slice", "select cast(value as int) from counter"
    )
    assert slices == [tuple(map(str, row)) for row in STATEFUL_SLICES]
    assert counters == [("7000",), ("8000",)]


@pytest.mark.parametrize(("number", "compress"), [(50, zlib.compress), (133, zstandard.compress)])
def test_compressed_packets_are_read_in_their_place(number, compress):
    packed = message((1, ((number, compress(b"".join(STATEFUL[2:5]))),)))
    assert (
        rows(opened(*STATEFUL[:2], packed, *STATEFUL[5:], strict=True), SLICES) == STATEFUL_SLICES
    )


def test_annotations_locations_and_flows():
    annotations = [
        ((10, "n"), (4, -3)),
        ((1, 1), (5, 0.5)),
        ((10, "d"), (11, ((10, "on"), (2, 1))), (11, ((10, "at"), (7, 255)))),
        ((10, "a"), (12, ((17, 2),)), (12, ((9, '{"x": 1}'),))),
    ]
    interned = (3, ((1, 1), (2, "share"))), (29, ((1, 2), (2, "text")))
    place = 33, ((2, "a.cc"), (3, "Run"), (4, 12))
    trace = opened(
        THREAD,
        packet((13, 1), ON_THREAD, (12, interned)),
        event(1, BEGIN, (23, "z"), (22, "io"), place, *((4, a) for a in annotations), (36, 9)),
        event(2, END),
        event(3, INSTANT, (23, "done"), (48, struct.pack("<Q", 9))),
        strict=True,
    )
    wanted = {"n": -3, "share": 0.5, "d": {"on": True, "at": "0xff"}, "a": ["text", {"x": 1}]}
    assert json.loads(trace.zones["args"][0].as_py()) == wanted
    assert rows(trace, "select function, file, line, category from sites") == [
        ("Run", "a.cc", 12, "io")
    ]
    assert rows(trace, "select list(name order by ts_ns) from flows group by id") == [
        (["z", "done"],)
    ]


def test_the_oldest_events_count_from_their_thread():
    def old(delta_us, phase, name, *more):
        return packet((11, ((1, delta_us), (23, name), (6, ((2, ord(phase)), *more)))))

    trace = opened(
        packet((41, 1), (44, ((1, 10), (2, 11), (6, 100)))),
        old(1, "X", "whole", (3, 5)),
        old(1, "b", "wait", (6, 1)),
        old(1, "b", "wait", (6, 2)),
        old(7, "e", "wait", (6, 1)),
        old(1, "e", "wait", (6, 2)),
        strict=True,
    )
    wanted = [("whole", 101_000, 5000), ("wait", 102_000, 8000), ("wait", 103_000, 8000)]
    assert rows(trace, SLICES) == wanted


def test_what_is_skipped_or_was_dropped_is_said():
    Path("t.pftrace").write_bytes(
        b"".join([*STATEFUL, packet((42, 1)), event(9, INSTANT, (10, 1)), *[packet((1, b""))] * 2])
    )
    result = cli("info", "t.pftrace")
    assert "t.pftrace: not read: 2 ftrace bundles" in result.stderr
    assert "its tracer dropped packets" in result.stdout
    assert "1 events depend on packets" in result.stdout


def test_a_cut_or_damaged_file_gives_the_rest():
    start = [THREAD, packet((13, 1), ON_THREAD)]
    marks = [event(ts, INSTANT, (23, "mark")) for ts in range(1000, 2000)]
    with warnings_said() as said:
        trace = opened(*start, *marks[:500], b"\xff" * 50, *marks[501:], marks[0][:-3])
    assert trace.instants["ts_ns"].to_pylist() == [*range(1000, 1500), *range(1501, 2000)]
    assert "are not packets (and 1 more fault)" in said[0]


def test_chromium_gives_what_perfetto_counts():
    with warnings_said():
        trace = tracereel.open(DATA / "chrome/chromium_proto.pftrace.gz")
    assert rows(trace, "select name, count(*) from counters group by 1") == [("thread_time", 3002)]
    query = (
        "select min(t), max(t) from (select start_ns t from zones union select ts_ns from instants)"
    )
    assert rows(trace, query) == [(634565058172, 635080307098)]
