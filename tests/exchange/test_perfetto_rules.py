"""Rules of Perfetto's importer. Each case is a sequence of one file, which Perfetto reads too."""

import gzip
import zlib
from pathlib import Path

import pytest
import zstandard
from perfetto_tool import ask_perfetto, needs_perfetto
from support import rows, warnings_said
from test_perfetto_reading import BEGIN, COUNTER, END, INSTANT, clock, message, opened, packet

import tracereel

MONOTONIC, BOOTTIME = 3, 6
CLEAR = ((13, 1),)


def at(ts, *fields, on=()):
    return (8, ts), *on, (11, fields)


def thread(uuid, tid, *more):
    return ((60, ((1, uuid), (4, ((1, 10), (2, tid), *more)))),)


def old(phase, *more):
    return 6, ((2, ord(phase)), *more)


def named(name):
    return 23, name


# The monotonic clock is 1 ms behind the primary one, and clock 200 is tied only to it.
SNAPSHOTS = [
    ((6, (clock(BOOTTIME, 1_000_000), clock(MONOTONIC, 0), (2, BOOTTIME))),),
    ((6, (clock(200, 0, (4, 10)), clock(MONOTONIC, 500))),),
]
# Packets, and the slices that they give: name, time, length, and the tid if on a thread.
CASES = {
    "a clock in other units, two snapshots away": (
        [at(7, INSTANT, named("far"), on=[(58, 200)])],
        [("far", 1_000_570, 0, None)],
    ),
    "old times are monotonic, and replace the packet's": (
        [
            ((44, ((1, 10), (2, 11), (6, 100))),),
            at(5, (1, 2), INSTANT, named("delta")),
            at(5, (16, 300), INSTANT, named("absolute")),
        ],
        [("delta", 1_102_000, 0, 11), ("absolute", 1_300_000, 0, 11)],
    ),
    "a snapshot's own time moves no clock": (
        [
            ((8, 50), (58, 64), (6, (clock(BOOTTIME, 1000), clock(64, 0, (3, 1))))),
            at(3, INSTANT, named("after"), on=[(58, 64)]),
        ],
        [("after", 1003, 0, None)],
    ),
    "a thread's track is its sequence's": (
        [
            thread(5, 12),
            at(10, BEGIN, named("implied")),
            at(12, END, (11, 5)),
            at(13, INSTANT, named("global"), (11, 0)),
            at(14, old("X"), named("old"), (11, 0)),
        ],
        [("implied", 10, 2, 12), ("global", 13, 0, None), ("old", 14, 0, 12)],
    ),
    "old fields choose another track": (
        [
            thread(6, 13),
            at(20, old("X", (3, 1), (19, 14)), named("other thread")),
            at(21, old("X", (3, 1), (18, 30), (19, 31)), named("other process")),
            at(22, old("I", (14, 1)), named("everywhere")),
            at(23, old("I", (14, 2)), named("process")),
        ],
        [
            ("other thread", 20, 1000, 14),
            ("other process", 21, 1000, 31),
            ("everywhere", 22, 0, None),
            ("process", 23, 0, None),
        ],
    ),
    "an old phase overrules the type": (
        [thread(7, 15), at(30, INSTANT, old("X", (3, 2)), named("whole"))],
        [("whole", 30, 2000, 15)],
    ),
    "an interned text stays": (
        [
            ((12, ((2, ((1, 1), (2, "kept"))),)),),
            at(50, INSTANT, (10, 1)),
            ((12, ((2, ((1, 1), (2, "anew"))), (2, ((1, 2), (2, "next"))))),),
            at(51, INSTANT, old("R", (1, 2)), named("unused"), (11, 7)),
        ],
        [("kept", 50, 0, None), ("next", 51, 0, 15)],
    ),
}
SLICES = """select z.name, ts_ns, dur_ns, if(kind = 'thread', tid, null) from (
    select name, start_ns ts_ns, dur_ns, track from zones
    union all select name, ts_ns, 0, track from instants
) z join tracks on tracks.id = track order by 2"""


def sequences(*lists):
    return [
        packet(*fields, sequence=number)
        for number, packets in enumerate(lists, 1)
        for fields in (CLEAR, *packets)
    ]


def atomic_file():
    wanted = sorted((row for _, found in CASES.values() for row in found), key=lambda row: row[1])
    return sequences(SNAPSHOTS, *(packets for packets, _ in CASES.values())), wanted


def test_slices_are_where_perfetto_puts_them():
    packets, wanted = atomic_file()
    assert rows(opened(*packets, strict=True), SLICES) == wanted


@needs_perfetto
def test_perfetto_puts_them_there():
    packets, wanted = atomic_file()
    Path("t.pftrace").write_bytes(message((1, ((50, gzip.compress(b"".join(packets))),))))
    query = """select s.name, ts, dur, tid from slice s
        left join thread_track t on t.id = track_id left join thread using (utid) order by ts"""
    [found] = ask_perfetto("t.pftrace", query)
    assert found == [tuple("" if cell is None else str(cell) for cell in row) for row in wanted]


def test_a_time_without_a_clock_is_on_the_primary_one():
    snapshot = 6, (clock(BOOTTIME, 1000), clock(MONOTONIC, 0), (2, MONOTONIC))
    packets = sequences([(snapshot,), at(5000, INSTANT, named("m"))])
    assert rows(opened(*packets), SLICES) == [("m", 5000, 0, None)]


def test_an_incremental_counter_adds_up_in_the_files_order():
    counter = (60, ((1, 9), (2, "n"), (8, ((4, -1), (5, 1)))))
    events = [at(1, INSTANT, (31, 9), (12, 1)), at(2, COUNTER, (11, 9), (30, 10))]
    with warnings_said() as said:
        trace = opened(*sequences([(counter,), *events, at(3, COUNTER, (11, 9))]))
    assert rows(trace, "select ts_ns, int_value from counters order by 1") == [(1, 1), (2, 11)]
    assert "not read: 1 track events of other kinds" in said[0]


def test_events_whose_time_is_unknown_are_left_out():
    delta = ((11, ((1, 2), INSTANT, named("m"))),)
    start = ((44, ((1, 10), (2, 11), (6, 100))),)
    with warnings_said() as said:
        trace = opened(*sequences([start, delta, ((42, 1),), delta, ((11, (INSTANT,)),)]))
    assert rows(trace, SLICES) == [("m", 102_000, 0, 11)]
    assert "malformed, nested over 100 deep or timed out of range: 1;" in said[0]
    assert (
        "1 events depend on packets that its tracer dropped" in trace.losses["reason"].to_pylist()
    )


def test_old_flows_with_one_id_and_two_names_are_two():
    steps = [("s", "a"), ("s", "b"), ("f", "a"), ("f", "b")]
    events = [at(ts, old(step, (6, 1)), named(name)) for ts, (step, name) in enumerate(steps)]
    trace = opened(*sequences([thread(5, 11), *events]))
    query = "select list(ts_ns order by ts_ns) from flows group by id order by 1"
    assert rows(trace, query) == [([0, 2],), ([1, 3],)]


def test_a_thread_keeps_its_name_under_a_second_descriptor():
    events = at(1, INSTANT, (11, 5)), at(2, INSTANT, (11, 6))
    trace = opened(*sequences([thread(5, 11, (5, "main")), thread(6, 11), *events]))
    assert rows(trace, "select name from tracks") == [("main",)]


def test_several_machines_are_not_mixed_in_silence():
    with warnings_said() as said:
        opened(*sequences([at(1, INSTANT)], [at(1, INSTANT, on=[(98, 7)])]))
    assert "events of 2 machines" in said[0]


def unsized_zstd(data):
    return zstandard.ZstdCompressor(write_content_size=False, write_checksum=True).compress(data)


@pytest.mark.parametrize(
    ("number", "compress"), [(50, zlib.compress), (50, gzip.compress), (133, unsized_zstd)]
)
def test_compressed_packets_must_reach_their_end(number, compress):
    start, mark = sequences([at(1, INSTANT, named("m"))])
    packed = compress(mark)
    assert len(opened(start, packet((number, packed)), strict=True).instants) == 1
    with pytest.raises(tracereel.DamageError, match="compressed packets is damaged"):
        opened(start, packet((number, packed[:-1])), strict=True)
    with warnings_said():
        trace = opened(start, packet((number, packed[:-9])), packet((number, packed)))
    assert len(trace.instants) == 1


SKIPPABLE_FRAME = bytes.fromhex("502a4d18 02000000 abcd")


@pytest.mark.parametrize(
    ("number", "compress", "first"),
    [
        (50, gzip.compress, b""),
        (133, unsized_zstd, b""),
        (133, zstandard.compress, b""),
        (133, zstandard.compress, SKIPPABLE_FRAME),
    ],
)
def test_compressed_packets_may_have_several_frames(number, compress, first):
    names = ["a", "".join(str(n * n) for n in range(3000)), "c"]
    start, *marks = sequences([at(1 + n, INSTANT, named(name)) for n, name in enumerate(names)])
    packed = first + b"".join(map(compress, marks))
    trace = opened(start, packet((number, packed)), strict=True)
    assert trace.instants["name"].to_pylist() == names
    with pytest.raises(tracereel.DamageError, match="compressed packets is damaged"):
        opened(start, packet((number, packed + b"more")), strict=True)


def test_a_frame_that_claims_too_much_is_not_expanded():
    header = bytes.fromhex("28b52ffd 80 00") + (300 << 20).to_bytes(4, "little")
    start, mark = sequences([at(1, INSTANT, named("m"))])
    with pytest.raises(tracereel.DamageError, match="claims to expand to more than 256 MiB"):
        opened(start, mark, packet((133, header)), strict=True)


def test_a_name_that_is_interned_late_holds_from_then_on():
    filler = packet(*at(2, INSTANT, named("x" * 3_000_000)))  # It ends the first block.
    late = packet((12, ((2, ((1, 1), (2, "late"))),)), *at(3, INSTANT, (10, 1)))
    names = opened(packet(*CLEAR, *at(1, INSTANT, (10, 1))) + filler + late).instants["name"]
    assert [names[0].as_py(), names[2].as_py()] == [None, "late"]
