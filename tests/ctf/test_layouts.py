"""Traces that are put together here: rare layouts, bad metadata and damage."""

import gzip
import json
import random
import shutil
import struct
from collections import Counter
from pathlib import Path

import pytest
from babeltrace_text import assert_babeltrace_agrees, needs_babeltrace
from support import DATA, cli, rows, run, warnings_said, whole_trace

import tracereel
from tracereel.formats import ctf

HEAD = """/* CTF 1.8 */
typealias integer { size = 8; } := u8;
typealias integer { size = 64; } := unsigned long;
trace { major = 1; minor = 8; byte_order = %s; };
"""
TYPES = DATA / "ctf/lttng-ust/field-types"


def make(metadata, stream=b"", folder="t"):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "metadata").write_text(metadata)
    Path(folder, "stream").write_bytes(stream)
    return folder


def tsdl(fields, stream=b"", order="le", more=""):
    return make(
        HEAD % order + more + f"event {{ name = e; fields := struct {{ {fields} }}; }};\n", stream
    )


def trace_of(parts, stream):
    return make("".join(f"\x1e{json.dumps(part)}\n" for part in parts), stream)


def fragments(*members, stream=b""):
    payload = {
        "type": "structure",
        "member-classes": [{"name": n, "field-class": c} for n, c in members],
    }
    parts = [{"type": "preamble", "version": 2}, {"type": "data-stream-class"}]
    parts.append({"type": "event-record-class", "name": "e", "payload-field-class": payload})
    return trace_of(parts, stream)


def values(folder):
    return whole_trace(folder).events_of("e").drop_columns(["ts_ns", "stream"]).to_pylist()


def times(folder):
    return whole_trace(folder).events["ts_ns"].to_pylist()


def bit_fields(order):
    numbers, sizes = [5, 2**64 - 2, -3, 1], [3, 64, 12, 1]
    bits = [f"{number % 2**size:0{size}b}" for number, size in zip(numbers, sizes, strict=True)]
    data = int("".join(bits if order == "be" else bits[::-1]), 2)
    fields = (
        f"integer {{ size = {s}; align = 1; signed = {int(n < 0)}; }} f{s};"
        for n, s in zip(numbers, sizes, strict=True)
    )
    return tsdl(
        " ".join(fields), data.to_bytes(10, "big" if order == "be" else "little"), order
    ), numbers


@pytest.mark.parametrize("order", ["le", "be"])
def test_a_field_of_64_bits_can_touch_nine_bytes(order):
    folder, numbers = bit_fields(order)
    assert list(values(folder)[0].values()) == numbers


def nested_types():
    fields = """enum : u8 { A, B = 5 ... 7, "B" = 9, C = 7 } tag; u8 n;
        typedef integer { size = 16; align = 16; } u16;
        struct { variant <tag> { string A; struct { u16 x[n]; } B; } v; } items[2];
        floating_point { exp_dig = 8; mant_dig = 24; byte_order = be; } grid[2][event.fields.n];"""
    first = b"\0\0" + b"a\0" + b"bc\0"
    second = b"\x09\1" + b"\0" + struct.pack("<2H", 300, 400) + struct.pack(">2f", 0.5, -2)
    return tsdl(fields, first + second)


def test_variants_and_sequences_refer_outwards():
    first, second = values(nested_types())
    assert first["items"] == [{"v": {"A": text, "B": None}} for text in ("a", "bc")]
    assert second["items"] == [{"v": {"A": None, "B": {"x": [x]}}} for x in (300, 400)]
    assert (first["grid"], second["grid"], second["tag_label"]) == ([[], []], [[0.5], [-2]], "B")


@needs_babeltrace
def test_babeltrace_reads_those_alike():
    for order in ("le", "be"):
        assert_babeltrace_agrees(whole_trace(bit_fields(order)[0]))


def test_a_narrow_clock_wraps_and_is_scaled_in_integers():
    more = """clock { name = c; freq = 3; offset_s = 1700000000; offset = -4; };
    stream { event.header := struct { integer { size = 8; map = clock.c.value; } t; }; };"""
    folder = tsdl("u8 _ts_ns; u8 stream;", bytes([250, 0, 0, 3, 0, 0, 3, 0, 0, 2, 1, 2]), more=more)
    table = whole_trace(folder).events_of("e")
    assert table["ts_ns"].to_pylist() == [
        17 * 10**17 + (c - 4) * 10**9 // 3 for c in (250, 259, 259, 514)
    ]
    assert table.column_names == ["ts_ns", "stream_file", "payload_ts_ns", "stream"]


def test_the_types_that_ctf_2_adds():
    byte = {"length": 8, "byte-order": "little-endian"}
    folder = fragments(
        ("has", {"type": "fixed-length-boolean"} | byte),
        ("n", {"type": "variable-length-unsigned-integer"}),
        (
            "maybe",
            {
                "type": "optional",
                "selector-field-location": {"path": ["has"]},
                "field-class": {"type": "variable-length-signed-integer"},
            },
        ),
        (
            "blob",
            {
                "type": "dynamic-length-blob",
                "length-field-location": {"origin": "event-record-payload", "path": ["n"]},
            },
        ),
        ("wide", {"type": "null-terminated-string", "encoding": "utf-16be"}),
        (
            "_half",
            {
                "type": "fixed-length-floating-point-number",
                "length": 16,
                "byte-order": "big-endian",
            },
        ),
        (
            "mirrored",
            {"type": "fixed-length-unsigned-integer", "bit-order": "last-to-first"} | byte,
        ),
        stream=b"\2\x81\0\x80\x7f"
        + b"\xff"
        + "é𝄞\0".encode("utf-16be")
        + struct.pack(">e", 1.5)
        + b"\1"
        + b"\0\0"
        + b"\0\0"
        + b"\0\0"
        + b"\x0f",
    )
    assert [list(row.values()) for row in values(folder)] == [
        [True, 1, -128, b"\xff", "é𝄞", 1.5, 128],
        [False, 0, None, b"", "", 0.0, 240],
    ]


def test_text_that_is_not_utf8_and_metadata_as_editors_save_it():
    folder = tsdl("string s;", b"caf\xe9\0\x1b[2J\0")
    text = Path(folder, "metadata").read_text()
    Path(folder, "metadata").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert values(folder) == [{"s": "caf\\xe9"}, {"s": "\x1b[2J"}]
    assert "\x1b" not in cli("events", folder).stdout


DOUBLING = "typedef u8 t0;" + "".join(
    f"typedef struct {{ t{n} a; t{n} b; }} t{n + 1};" for n in range(40)
)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("u8 a", "expected ';', and found '}'"),
        ("nonesuch a;", "no type 'nonesuch'"),
        ("u8 a; u8 a;", "two fields named 'a'"),
        ("u8 a[later]; u8 later;", "'later' is no integer field"),
        ("integer { size = 65; } a;", "1 to 64 bits, not 65"),
        ("integer { size = 8; align = 3; } a;", "power of two"),
        ("u8 t; variant <t> { u8 a; } v;", "not an enumeration"),
        ("u8 a[99999999999999];", "a length must be"),
        pytest.param("struct { " * 5000, "nested more than 64", id="deep"),
        pytest.param("u8 a" + "[1]" * 5000 + ";", "nested more than 64", id="dimensions"),
        pytest.param(DOUBLING, "more than 100,000 fields", id="doubling"),
    ],
)
def test_bad_metadata_is_refused_with_its_line(fields, cause):
    with pytest.raises(tracereel.FormatError, match="t/metadata: line 7: ") as caught:
        tracereel.open(tsdl(f"\n/* two\nlines */ {fields}"))
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("field_class", "cause"),
    [
        ({"type": "cat"}, "no type of field class 'cat'"),
        ({"type": "static-length-string"}, "'length' is missing"),
        ({"type": "structure", "member-classes": 4}, "wrong type"),
    ],
)
def test_bad_fragments_are_refused_with_their_line(field_class, cause):
    with pytest.raises(tracereel.FormatError) as caught:
        tracereel.open(fragments(("a", field_class)))
    (line,) = str(caught.value).splitlines()
    assert "t/metadata: line 3: " in line
    assert cause in line


@pytest.mark.parametrize(
    "element", ["u8", "string", "struct { }", "struct { struct { } e[4000]; }"]
)
def test_a_huge_length_is_damage(element):
    stream = bytes(8) + struct.pack("<Q", 4000 if "4000" in element else 2**62)
    with pytest.warns(tracereel.TraceWarning, match="stream is cut or damaged at byte 8"):
        trace = tracereel.open(tsdl(f"unsigned long n; {element} items[n];", stream))
    assert trace.events_of("e")["n"].to_pylist() == [0]


def ten_packets():
    """Of 256 bytes, each with 13 events that are numbered on."""
    with ctf.Writer("t", packet_size=256) as writer:
        event = writer.stream_type("s").event_type("e", {"n": "u32"})
        for number in range(130):
            event.add(number, {"n": number})
    return bytearray(Path("t/s_0").read_bytes())


@pytest.mark.parametrize(
    ("place", "new", "cause"),
    [
        (0, b"\0", "magic number"),
        (4, b"\7", "stream class"),
        (24, b"\xff\xff", "sizes make no sense"),
        (24 + 5, b"\1" + bytes(7) + b"\2", "its size is wrong"),
        (40 + 5 * 16, b"\x63", "id is not in the metadata"),
    ],
)
def test_damage_costs_one_packet(place, new, cause):
    data = ten_packets()
    data[3 * 256 + place : 3 * 256 + place + len(new)] = new
    Path("t/s_0").write_bytes(data)
    with pytest.warns(tracereel.TraceWarning, match=f"t: s_0 .*{cause}"):
        found = tracereel.open("t").events_of("e")["n"].to_pylist()
    assert found == [number for number in range(130) if number // 13 != 3]
    with pytest.raises(tracereel.DamageError):
        tracereel.open("t", strict=True)


@pytest.mark.parametrize("size", [600, 1 << 40])
def test_a_packet_that_claims_too_much_padding_hides_no_other(size):
    data = ten_packets()
    data[32:40] = struct.pack("<Q", 8 * size)
    Path("t/s_0").write_bytes(data)
    with pytest.warns(tracereel.TraceWarning, match="byte 0 has a wrong size"):
        assert len(tracereel.open("t").events) == 130


def test_a_cut_anywhere_keeps_the_packets_before_it():
    data = ten_packets()
    for cut in range(257, 513, 5):
        Path("t/s_0").write_bytes(data[:cut])
        with warnings_said() as said:
            assert len(tracereel.open("t").events) == 13 * (1 + (cut >= 256 + 248))
        assert len(said) == (cut != 512)
    Path("t/s_0").write_bytes(gzip.compress(data))
    assert "gzip" in cli("check", "t", status=1).stdout


def test_changed_bytes_never_crash():
    shutil.copytree(TYPES, "t")
    generator, outcomes = random.Random(1), Counter()
    for _ in range(120):
        path = generator.choice(
            sorted(p for p in Path("t").rglob("*") if p.is_file() and "idx" not in p.name)
        )
        sound = path.read_bytes()
        place = generator.randrange(min(len(sound), 4000))
        path.write_bytes(sound[:place] + generator.randbytes(3) + sound[place + 3 :])
        try:
            with warnings_said() as said:
                for table in tracereel.open("t").events_by_name().values():
                    table.validate(full=True)
            outcomes["warned" if said else "read"] += 1
        except tracereel.FormatError:
            outcomes["refused"] += 1
        path.write_bytes(sound)
    assert len(outcomes) == 3


def lttng_like(events, **types):
    with ctf.Writer("t") as writer:
        for clock, name, fields in events:
            declared = {
                f: types.get(f, "string" if isinstance(v, str) else "u64")
                for f, v in fields.items()
            }
            writer.stream_type("s").event_type(name, declared).add(clock, fields)
    return "t"


def test_unmatched_halves():
    entry, exit_ = (f"lttng_ust_cyg_profile:func_{half}" for half in ("entry", "exit"))
    steps = [(exit_, 9), (entry, 1), (entry, 2), (entry, 3), (exit_, 3), (exit_, 1), (entry, 4)]
    trace = tracereel.open(
        lttng_like((10 * n, name, {"addr": a}) for n, (name, a) in enumerate(steps))
    )
    assert rows(trace, "select name, start_ns, dur_ns, self_ns, depth, finished from zones") == [
        ("0x3", 30, 10, 10, 2, True),
        ("0x2", 20, 30, 20, 1, False),
        ("0x1", 10, 40, 10, 0, True),
        ("0x4", 60, 0, 0, 0, False),
    ]
    assert trace.losses["count"].to_pylist() == [1]


@pytest.mark.parametrize("batch_size", [1, 2, 1000])
def test_self_times_and_lost_ends_do_not_depend_on_the_batches(monkeypatch, batch_size):
    monkeypatch.setattr("tracereel.formats.ctf._events._EVENTS_PER_BATCH", batch_size)
    names = {"+": "lttng_ust_cyg_profile:func_entry", "-": "lttng_ust_cyg_profile:func_exit"}
    steps = enumerate(["+1", "+2", "-2", "+3", "+4", "-3", "-9", "+5", "+6", "-6"])
    trace = tracereel.open(lttng_like((n, names[s[0]], {"addr": int(s[1])}) for n, s in steps))
    assert rows(trace, "select name, dur_ns, self_ns, depth, finished from zones") == [
        ("0x2", 1, 1, 1, True),
        ("0x4", 1, 1, 2, False),
        ("0x3", 2, 1, 1, True),
        ("0x6", 1, 1, 2, True),
        ("0x5", 2, 1, 1, False),
        ("0x1", 9, 4, 0, False),
    ]
    assert trace.losses["count"].to_pylist() == [1]


def test_pairs_by_a_key_overlap_and_outlast_a_batch():
    count = 100_000
    with ctf.Writer("t") as writer:
        fields = {"request": "u32", "vtid": "u32"}
        for name, tid, delay in (("sent", 1, 0), ("answered", 2, 25)):
            batch = {"request": [n % 50 for n in range(count)], "vtid": [tid] * count}
            writer.stream_type(name).event_type(name, fields).add_batch(
                range(delay, delay + 10 * count, 10), batch
            )
    trace = tracereel.open("t", pair=[("sent", "answered")], pair_key="request")
    query = """select count(*), min(dur_ns), max(dur_ns), any_value(tid)
               from zones join tracks on id = track"""
    assert rows(trace, query) == [(count, 25, 25, 1)]


@pytest.mark.parametrize("flags", [("-fPIE", "-pie"), ("-no-pie",)])
def test_symbols_from_a_binary(flags):
    Path("app.c").write_text(
        'static int leaf(void) { return 0; }\nint method(void) __asm__("_ZN5Shape4areaEi");\n'
        "int method(void) { return leaf(); }\nint main(void) { return method(); }\n"
    )
    run("cc", *flags, "-o", "app", "app.c")
    listed = {words[-1]: words[0] for words in map(str.split, run("nm", "app").stdout.splitlines())}
    base = 0x5555_0000_0000 * ("-pie" in flags)
    events = [
        (0, "lttng_ust_statedump:bin_info", {"baddr": base, "memsz": 1 << 24, "path": "/bin/app"})
    ]
    for clock, name in enumerate(("main", "_ZN5Shape4areaEi", "leaf"), 1):
        address = {"addr": base + int(listed[name], 16)}
        events.append((clock, "lttng_ust_cyg_profile_fast:func_entry", address))
        events.append((10 - clock, "lttng_ust_cyg_profile_fast:func_exit", {}))
    trace = tracereel.open(lttng_like(events), symbols="app")
    assert rows(trace, "select name, dur_ns from zones") == [
        ("leaf", 4),
        ("Shape::area(int)", 6),
        ("main", 8),
    ]
    if base:
        shutil.copy("app", "other")
        with pytest.warns(tracereel.TraceWarning, match="where other was loaded"):
            tracereel.open("t", symbols="other")
        assert f"app+{int(listed['main'], 16):#x}" in tracereel.open("t").sites["name"].to_pylist()
