"""Each of these would outlast the tests' time limit if its time grew with its size squared."""

import zlib
from pathlib import Path

import pytest
from support import DATA, warnings_said

import tracereel
from tracereel.formats._reel import layout

MANY = 400_000
EVENT = '{"ph": "X", "ts": 1, "dur": 1, "name": "kept"}'
REPORT = "SubDeviceId,QueryBeginTime,\n0,1,\n"


def read(data):
    Path("trace").write_bytes(data if isinstance(data, bytes) else data.encode())
    with warnings_said() as said:
        return tracereel.open("trace"), said


def test_chunk_headers_that_all_claim_the_same_bytes():
    header = layout.Chunk(layout.Kind.ROWS, 0, 0, "", 0, 0, 0, 0, 0, 8 << 20, zlib.crc32(b""))
    _, said = read(layout.file_header() + header.pack() * 100_000 + bytes(8 << 20))
    assert "sound up to byte 16," in said[0]


@pytest.mark.parametrize(
    "rest",
    ["]" + " " * MANY + "x", ',{"' * MANY + '"ph":', ',{"ph":"X","name":"' + '\\"}' * 60_000],
    ids=["spaces", "objects", "quotes"],
)
def test_what_follows_an_event_of_chrome(rest):
    trace, said = read(f"[{EVENT}{rest}")
    assert trace.zones["name"].to_pylist() == ["kept"]
    assert "broken" in said[0]


@pytest.mark.parametrize("piece", ["SubDeviceId,", 'Thread 1 Device 0 : "', "1"])
def test_a_line_of_a_report(piece):
    trace, _ = read(REPORT + piece * MANY + "x\n")
    assert trace.counters["ts_ns"].to_pylist() == [1]


def test_a_line_of_a_metric_list():
    Path("metric-list.txt").write_text("Metric 0: a" + " (" * MANY + "]\n")
    with pytest.raises(tracereel.FormatError, match="not what `oneprof --metric-list` prints"):
        read(REPORT)


def test_a_line_of_a_switch_log():
    Path("log").write_text("1 2 3" + " " * MANY + "x\n")
    trace = tracereel.open(DATA / "version-1.reel")
    with pytest.raises(tracereel.FormatError, match="line 1 is not TIME"):
        trace.save("with.reel", switch_log="log")


def tsdl(text):
    Path("metadata").write_text("/* CTF 1.8 */ trace { byte_order = le; };\n" + text)
    return tracereel.open("metadata")


def test_quotes_in_an_open_string_of_tsdl():
    with pytest.raises(tracereel.FormatError, match="line 2: a string has no closing quote"):
        tsdl('env { a = "' + '\\"' * MANY)


def test_streams_that_share_a_large_header():
    doubling = (f"typedef struct {{ t{n} a, b; }} t{n + 1};" for n in range(15))
    streams = (f"stream {{ id = {n}; event.header := t15; }};" for n in range(1000))
    with pytest.raises(tracereel.FormatError, match="streams have more than 100,000 fields"):
        tsdl("".join(["typedef integer { size = 8; } t0;", *doubling, *streams]))
