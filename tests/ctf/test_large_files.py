"""One large file is surveyed and decoded in parts. Here small files count as large."""

import struct
import warnings
from pathlib import Path

import pytest

import tracereel
from tracereel.formats.ctf import _events, _survey

MAGIC = struct.pack("<I", 0xC1FC1FC1)
METADATA = """/* CTF 1.8 */
typealias integer { size = 32; align = 8; } := u32;
typealias integer { size = 16; align = 8; map = clock.c.value; } := time16;
typealias integer { size = 64; align = 8; map = clock.c.value; } := time64;
trace { major = 1; minor = 8; byte_order = le; packet.header := struct { u32 magic; }; };
clock { name = c; };
stream {
    packet.context := struct { u32 content_size; u32 packet_size; %s };
    event.header := struct { time16 timestamp; };
};
event { name = "e"; fields := struct { u32 n; string text; }; };
"""
PACKETS, PER_PACKET = 40, 10


def event(number, value):
    """The times outgrow their 16 bits, and the texts are of 0 to 11 bytes."""
    return number * 1000, value, "x" * (number % 12)


def write(has_begin, value_of=lambda number: number):
    events = [event(n, value_of(n)) for n in range(PACKETS * PER_PACKET)]
    packets = []
    for first in range(0, len(events), PER_PACKET):
        body = struct.pack("<Q", events[first][0]) if has_begin else b""
        for time, value, text in events[first : first + PER_PACKET]:
            body += struct.pack("<HI", time % 2**16, value) + text.encode() + b"\0"
        bits = 8 * (12 + len(body))
        packets.append(MAGIC + struct.pack("<II", bits, bits) + body)
    Path("trace").mkdir()
    Path("trace/metadata").write_text(METADATA % ("time64 timestamp_begin;" if has_begin else ""))
    Path("trace/stream").write_bytes(b"".join(packets))
    return events, packets


def read():
    table = tracereel.open("trace").events_of("e")
    return list(zip(*(table[name].to_pylist() for name in ("ts_ns", "n", "text")), strict=True))


@pytest.fixture(autouse=True)
def whole_passes(monkeypatch):
    """The names of the files that had to be surveyed in one pass."""
    monkeypatch.setattr(_survey, "_LEAST_PART_BYTES", 100)
    monkeypatch.setattr(_survey, "core_count", lambda: 3)
    monkeypatch.setattr(_events, "_EVENTS_PER_BATCH", 25)
    names, survey_file = [], _survey._survey_file

    def noting(name, *more):
        names.append(name)
        return survey_file(name, *more)

    monkeypatch.setattr(_survey, "_survey_file", noting)
    return names


def test_parts_give_every_event_in_order(whole_passes):
    events, _ = write(has_begin=True)
    assert read() == events
    assert whole_passes == []


def test_a_clock_that_goes_on_from_packet_to_packet(whole_passes):
    events, _ = write(has_begin=False)
    assert read() == events
    assert whole_passes == ["stream"]


def test_events_that_look_like_the_start_of_a_packet():
    events, _ = write(has_begin=True, value_of=lambda number: 0xC1FC1FC1)
    assert read() == events


@pytest.mark.parametrize("number", [0, 13, 14, 39])
def test_a_damaged_packet_loses_only_its_own_events(number):
    events, packets = write(has_begin=True)
    packets[number] = packets[number][:-1] + b"x"  # Its last text has no end.
    Path("trace/stream").write_bytes(b"".join(packets))
    del events[number * PER_PACKET : (number + 1) * PER_PACKET]
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert read() == events
    assert [warning.category for warning in caught] == [tracereel.TraceWarning]
