"""The reordering writer, and converting traces to CTF."""

import itertools
import json
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from babeltrace_text import assert_babeltrace_agrees, babeltrace, needs_babeltrace
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, cli, program, python, record, rows, run, warnings_said, whole_trace

import tracereel
from tracereel._model.schemas import SCHEMAS
from tracereel.formats import ctf

ORACLE = Path(os.environ.get("TRACEREEL_CORPUS", "/"), "ctf/rocprofiler/reorder-oracle.json")
CASES = json.loads(ORACLE.read_text())["cases"] if ORACLE.exists() else []
FOLDERS = (f"trace{number}" for number in itertools.count())


def write(clocks, lengths=(), **options):
    """Each file's records as (clock, id), read with `struct`, which checks its packets too."""
    folder = next(FOLDERS)
    with ctf.Writer(folder, **options) as writer:
        mark = writer.stream_type("roctx").event_type("mark", {"id": "i64", "msg": "string"})
        for number, (clock, length) in enumerate(
            itertools.zip_longest(clocks, lengths, fillvalue=0)
        ):
            mark.add(clock, {"id": number, "msg": "x" * length})
    size = options.get("packet_size", 262_144)
    return {
        path.name: list(records_in(path.read_bytes(), size))
        for path in Path(folder).glob("roctx_*")
    }


def records_in(data, packet_size):
    while data:
        magic, _, begin, end, content, total = struct.unpack_from("<II4Q", data)
        offset, records = 40, []
        while offset < content // 8:
            records.append(struct.unpack_from("<Qq", data, offset + 4))
            offset = data.index(0, offset + 20) + 1
        assert (magic, begin, end) == (0xC1FC1FC1, records[0][0], records[-1][0])
        assert total == 8 * packet_size or (len(records) == 1 and total % (8 * packet_size) == 0)
        assert data[offset : total // 8] == bytes(total // 8 - offset)
        yield from records
        data = data[total // 8 :]


@pytest.mark.parametrize("case", [c for c in CASES if c["max_queue_size"]], ids=lambda c: c["name"])
def test_records_go_where_rocprofilers_writer_puts_them(case):
    sizes = {"packet_size": case["packet_size"], "queue_size": case["max_queue_size"]}
    files = write(case["input_clocks"], case.get("input_msg_lengths", ()), **sizes)
    assert sum(map(len, files.values())) == len(case["input_clocks"])
    kept = {
        name: [r for r in records if r[1] not in case["dropped_records"]]
        for name, records in files.items()
    }
    assert kept == {
        name: sorted(zip(stream["clocks"], stream["records"], strict=True))
        for name, stream in case["streams"].items()
    }


def test_a_late_record_opens_the_next_file():
    files = write([10, 30, 20, 50, 40, 5, 60, 25, 70, 4], queue_size=1, packet_size=128)
    assert {name: [clock for clock, _ in records] for name, records in files.items()} == {
        "roctx_0": [10, 20, 30, 40, 50, 60, 70],
        "roctx_1": [5, 25],
        "roctx_2": [4],
    }


@given(
    st.lists(
        st.tuples(st.integers(0, 20) | st.integers(0, 2**62), st.integers(0, 150)), max_size=80
    ),
    st.integers(0, 6) | st.just(200),
    st.integers(1, 5),
)
def test_every_record_comes_out_once_and_every_file_is_in_order(records, queue_size, most_files):
    clocks, lengths = zip(*records, strict=True) if records else ((), ())
    files = write(clocks, lengths, packet_size=128, queue_size=queue_size, most_files=most_files)
    assert sorted(itertools.chain(*files.values())) == sorted(zip(clocks, itertools.count()))
    assert all(found == sorted(found) for found in files.values())
    assert sorted(files) == [f"roctx_{number}" for number in range(len(files))]
    assert len(files) <= most_files + 1


def test_falling_input_is_sorted_into_one_more_file():
    files = write(range(100_000, 0, -1), packet_size=4096, queue_size=2)
    assert len(files) == 65
    assert files["roctx_64"] == [
        (clock, 100_000 - clock) for clock in range(1, 100_000 - 64 * 3 + 1)
    ]


FIELDS = {f"{sign}{bits}": f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64)}
FIELDS |= {"struct": "f32", "_d": "f64", "id": "bool", "timestamp": "ptr", "text": "string"}
FIELDS |= {"blob": "bytes", "numbers": "i16[]", "words": "string[]"}
ROWS = [
    {f"i{bits}": -(2 ** (bits - 1)) for bits in (8, 16, 32, 64)}
    | {f"u{bits}": 2**bits - 1 for bits in (8, 16, 32, 64)}
    | {
        "struct": 0.5 * n,
        "_d": -1e300,
        "id": True,
        "timestamp": 0xABC,
        "text": 'é "x"\n\\' * (n + 1),
    }
    | {"blob": b"\0\xff" * n, "numbers": [-1, 2][:n], "words": ["a", "bc"][:n]}
    for n in range(3)
]


def every_type(folder, as_batch):
    with ctf.Writer(folder, clock_offset_ns=-7, env={"note": 'a "b"\n', "n": -1}) as writer:
        event = writer.stream_type("s").event_type('odd "name"', FIELDS)
        if as_batch:
            unsigned = {"u64": pa.array([row["u64"] for row in ROWS], pa.uint64())}
            event.add_batch(
                [9, 8, 0], {name: [row[name] for row in ROWS] for name in FIELDS} | unsigned
            )
        for clock, row in zip([9, 8, 0], [] if as_batch else ROWS, strict=False):
            event.add(clock, row)
        writer.stream_type("s").event_type("bare").add_batch([20], {})
    return whole_trace(folder)


def test_every_type_by_row_and_by_batch():
    trace = every_type("rows", as_batch=False)
    every_type("batch", as_batch=True)
    assert Path("rows/s_0").read_bytes() == Path("batch/s_0").read_bytes()
    table = trace.events_of('odd "name"')
    assert table["ts_ns"].to_pylist() == [-7, 1, 2]
    assert table.select(list(FIELDS)).to_pylist() == [
        r | {"blob": list(r["blob"])} for r in ROWS[::-1]
    ]
    assert trace.metadata["env"]["note"] == 'a "b"\n'


@needs_babeltrace
def test_babeltrace_reads_what_the_writer_writes():
    assert_babeltrace_agrees(every_type("types", as_batch=True))
    with ctf.Writer("awkward", packet_size=64, queue_size=0, most_files=3) as writer:
        event = writer.stream_type("s").event_type("e", {"text": "string"})
        writer.stream_type("unused")
        for clock in (5, 9, 9, 4, 3, 2, 1, 1, 20):
            event.add(clock, {"text": "x" * clock**2})
    assert_babeltrace_agrees(whole_trace("awkward"))
    ctf.Writer("empty").close()
    assert babeltrace("empty") == ""


def test_threads_feed_it_at_once():
    def feed(thread):
        event = writer.stream_type("s").event_type(f"e{thread % 2}", {"n": "i64"})
        for start in range(thread * 10_000, (thread + 1) * 10_000, 100):
            numbers = np.arange(start, start + 99)
            event.add_batch(numbers % 10_000, {"n": numbers})
            event.add((start + 99) % 10_000, {"n": start + 99})

    with ctf.Writer("t", packet_size=4096) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(feed, range(4)))
    found = rows(
        whole_trace("t"), "select n, ts_ns from e0 union all select n, ts_ns from e1 order by n"
    )
    assert found == [(number, number % 10_000) for number in range(40_000)]


def test_a_writer_that_is_never_closed_leaves_its_whole_packets():
    event = ctf.Writer("t", packet_size=160, queue_size=5).stream_type("s").event_type("e")
    for clock in range(100):
        event.add(clock)
    assert whole_trace("t").events["ts_ns"].to_pylist() == list(range(90))


def test_what_is_refused_adds_nothing():
    with ctf.Writer("t") as writer:
        event = writer.stream_type("s").event_type("e", {"n": "u8", "text": "string"})
        for refused in (
            lambda: event.add(-1, {"n": 1, "text": ""}),
            lambda: event.add(1.5, {"n": 1, "text": ""}),
            lambda: event.add(1, {"n": 256, "text": ""}),
            lambda: event.add(1, {"n": 1, "text": "a\0"}),
            lambda: event.add(1, {"n": 1, "txet": ""}),
            lambda: event.add_batch([1], {"n": [256], "text": [""]}),
            lambda: event.add_batch([1], {"n": [1], "text": [None]}),
            lambda: event.add_batch([1, 2], {"n": [1], "text": [""]}),
            lambda: writer.stream_type("../s"),
            lambda: writer.stream_type("s").event_type("e", {"n": "u16"}),
            lambda: writer.stream_type("s").event_type("f", {"a b": "u8"}),
            lambda: writer.stream_type("s").event_type("f", {"a": "int"}),
            lambda: ctf.Writer("t"),
            lambda: ctf.Writer("u", packet_size=8),
        ):
            with pytest.raises(tracereel.UsageError):
                refused()
    with pytest.raises(tracereel.UsageError, match="closed"):
        event.add(1, {"n": 1, "text": ""})
    assert [str(path) for path in Path().rglob("*")] == ["t", "t/metadata"]


def awkward():
    with tracereel.Writer("awkward.reel") as writer:
        for start in (-50, -10, 30):
            writer.zone("async", "request", start, 100, text="", args={"id": start})
        for _ in range(3):
            writer.zone("a", 'é "x"', 5, 0)
        writer.zone("a", "open", 7, None)
        writer.instant("a", "mark", 900)
        writer.counter("a", "large", 1, 2**64 - 1)
    return "awkward.reel"


def recording():
    return record("--switches", "--metrics", program("work"), 70_000).path


SOURCES = {
    "awkward": awkward,
    "recording": recording,
    "tracy": lambda: DATA / "tracy/demo-0.14.0-crash.tracy",
    "samples": lambda: DATA / "tracy/demo-0.11.1-sampled.tracy",
    "ctf": lambda: DATA / "ctf/lttng-ust/cyg-profile",
}


def in_order(table):
    return table.sort_by([(f.name, "ascending") for f in table.schema if not f.type.num_fields])


@pytest.mark.parametrize("name", SOURCES)
def test_a_converted_trace_reads_back_the_same(name):
    old = whole_trace(SOURCES[name]())
    old.save("out", "ctf")  # A warning would fail the test.
    new = whole_trace("out")
    assert new.metadata == old.metadata
    assert new.zones.sort_by("track").equals(old.zones.sort_by("track"))
    for table in SCHEMAS.keys() - {"events"}:
        assert in_order(getattr(new, table)) == in_order(getattr(old, table)), table
    typed = new.events_by_name()
    for event, table in old.events_by_name().items():
        copy = typed[event].drop_columns("stream")
        assert in_order(copy) == in_order(table.drop_columns("stream")), event
    begins = typed["tracereel:zone_begin"].select(["name", "ts_ns"])
    assert in_order(begins).columns == in_order(old.zones.select(["name", "start_ns"])).columns


@needs_babeltrace
@pytest.mark.parametrize("name", ["tracy", "samples", "ctf"])
def test_babeltrace_reads_a_converted_trace(name):
    whole_trace(SOURCES[name]()).save("out", "ctf")
    assert_babeltrace_agrees(whole_trace("out"))


def test_convert_leaves_other_folders_alone_and_says_what_it_drops():
    os.mkdir("full")
    Path("full/mine").write_text("x")
    assert (
        "not an empty folder" in cli("convert", awkward(), "full", "--to", "ctf", status=2).stderr
    )
    with warnings_said() as said, tracereel.Writer("out", "ctf") as writer:
        writer.zone("t", "a\0b", 0, 1)
    assert "NUL" in said[0]
    assert (
        "part of the input"
        in cli("convert", "out", "out/metadata", "--to", "reel", status=2).stderr
    )
    assert sorted(os.listdir()) == ["awkward.reel", "full", "out"]


@needs_babeltrace
def test_babeltrace_reads_field_names_that_look_alike():
    fields = {"data": "bytes", "data_length": "u8", "_id": "u8", "id": "u8", "Bool": "u8"}
    values = {"data": b"x", "data_length": 1, "_id": 2, "id": 3, "Bool": 4}
    with ctf.Writer("alike", env={"hostname": 5}) as writer:
        stream = writer.stream_type("s")
        stream.event_type("e", fields).add(1, values)
        with pytest.raises(tracereel.UsageError, match="both"):
            stream.event_type("other", {"_int": "u8", "int": "u8"})
    assert "data_length = 1, _id = 2, id = 3, Bool = 4" in run("babeltrace2", "alike").stdout
    assert_babeltrace_agrees(whole_trace("alike"))


def test_a_writer_loses_nothing_to_a_move_or_to_the_exit():
    code = """import os; from tracereel.formats import ctf
ctf.Writer("open").stream_type("s").event_type("e", {"n": "u64"}).add_batch([1], {"n": [2**64 - 1]})
os.chdir("/")"""
    python("-c", code)
    assert whole_trace("open").events_of("e")["n"].to_pylist() == [2**64 - 1]


def test_a_stream_that_fails_does_not_take_the_others():
    writer = ctf.Writer("trace")
    for name in "ab":
        writer.stream_type(name).event_type(name).add(1)
    os.mkdir("trace/a_0")
    with pytest.raises(tracereel.FileError, match="a_0"):
        writer.close()
    assert whole_trace("trace").events["name"].to_pylist() == ["b"]


def test_converting_into_the_working_folder_and_losing_a_file():
    cli("convert", DATA / "version-1.reel", ".", "--to", "ctf")
    assert len(tracereel.open(".", strict=True).zones)
    for path in Path().glob("zones_*"):
        path.unlink()
    assert "zones are missing" in cli("check", ".", status=1).stdout
