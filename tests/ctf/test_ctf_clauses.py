"""Clauses of the CTF specifications that common tracers do not use. Sections are those of 1.8.3."""

import struct

import pytest
from babeltrace_text import babeltrace, needs_babeltrace
from support import whole_trace
from test_layouts import fragments, make, times, tsdl, values

import tracereel

CLOCKS = """clock { name = c; freq = 1000000000; }; clock { name = d; freq = 1000000000; };
typealias integer { size = 8; map = clock.c.value; } := c8;
typealias integer { size = 64; map = clock.c.value; } := c64;
typealias integer { size = 8; map = clock.d.value; } := d8;
"""


def timed(fields, stream, header="c8 timestamp;", context=""):
    scopes = f"event.header := struct {{ {header} }}; packet.context := struct {{ {context} }};"
    return tsdl(fields, stream, more=f"{CLOCKS} stream {{ {scopes} }};")


def clock_in_payload():
    return timed("c8 until;", bytes([10, 5, 20, 30]))


def test_a_payloads_field_moves_the_clock_on():
    """Section 8: the 5 is below the 10 before it, so the clock has wrapped."""
    assert times(clock_in_payload()) == [10, 256 + 20]
    assert times(timed("d8 until;", bytes([10, 5, 20, 30]))) == [10, 20]


@needs_babeltrace
def test_babeltrace_moves_it_alike():
    lines = babeltrace(clock_in_payload()).splitlines()
    assert [line.split()[0] for line in lines] == ["[0.000000010]", "[0.000000276]"]


def test_a_packets_times_are_known_by_the_ends_of_their_names():
    """Section 8."""
    stream = struct.pack("<2Q2B", 0x1000, 0x2000, 7, 0)
    assert times(timed("u8 x;", stream, context="c64 ccnt_begin; c64 ccnt_end;")) == [0x1007]


def test_a_defined_type_refers_to_the_fields_around_its_definition():
    """Section 4.2.2: the inner `n` is of no account."""
    fields = "u8 n; typedef u8 row[n]; struct { u8 n; row r; u8 own[n]; } inner;"
    assert values(tsdl(fields, bytes([2, 1, 7, 8, 9]))) == [
        {"n": 2, "inner": {"n": 1, "r": [7, 8], "own": [9]}}
    ]


def test_the_rarer_forms_of_the_grammar():
    """Section 7.4 and appendix C.1."""
    more = r"""env { a = '\n'; b = L"\?\x9\u00e9\U0001F600"; };;
        typealias u8 := struct page *; typealias u8 := pair[2];"""
    trace = whole_trace(tsdl("; struct page *p;; pair two;", b"\1\2\3", more=more))
    assert trace.metadata["env"] == {"a": "\n", "b": "?\té😀"}
    assert values("t") == [{"p": 1, "two": [2, 3]}]


def test_what_is_not_read_is_named():
    with pytest.raises(tracereel.FormatError, match="line 5: C's bit fields are not read"):
        tracereel.open(tsdl("u8 a:3;"))
    with pytest.raises(tracereel.FormatError, match=r"several clocks: \['c', 'd'\]"):
        tracereel.open(timed("", b"", header="c8 a; d8 b;"))


def test_an_event_without_a_clock_has_no_time_wherever_it_lies():
    metadata = """typealias integer { size = 8; } := u8;
        trace { byte_order = le; packet.header := struct { u8 stream_id; }; };
        struct sized { u8 packet_size; };
        stream { id = 0; packet.context := struct sized;
            event.header := struct { u8 timestamp; }; };
        stream { id = 1; packet.context := struct sized; };
        event { name = e; stream_id = 0; };
        event { name = f; stream_id = 1; fields := struct { u8 x; }; };"""
    assert times(make(metadata, bytes([0, 24, 5, 1, 24, 9]))) == [5, None]


@pytest.mark.parametrize(
    ("kind", "last", "value"), [("unsigned", 0x01, 2**63), ("signed", 0x7F, -(2**63))]
)
def test_leb128_has_64_bits_and_more_is_damage(kind, last, value):
    member = "n", {"type": f"variable-length-{kind}-integer"}
    assert values(fragments(member, stream=b"\x80" * 9 + bytes([last]))) == [{"n": value}]
    with pytest.raises(tracereel.DamageError, match="impossibly long"):
        tracereel.open(fragments(member, stream=b"\x80" * 9 + b"\x03"), strict=True)
