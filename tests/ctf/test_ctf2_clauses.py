"""Clauses of CTF2-SPEC-2.0 that common tracers do not use, by their sections."""

import itertools

import pytest
from support import warnings_said, whole_trace
from test_layouts import fragments, times, trace_of, values

import tracereel


def byte(*roles, kind="unsigned-integer", length=8):
    number = {"type": f"fixed-length-{kind}", "length": length, "byte-order": "little-endian"}
    return number | ({"roles": roles} if roles else {})


def structure(**members):
    classes = [{"name": name, "field-class": given} for name, given in members.items()]
    return {"type": "structure", "member-classes": classes}


def variant(selector, *options):
    """Each option is a value of the selector, and a class."""
    return {
        "type": "variant",
        "selector-field-location": {"path": selector},
        "options": [
            {"name": f"is{value}", "selector-field-ranges": [[value, value]], "field-class": given}
            for value, given in options
        ],
    }


def blob(*path):
    return {"type": "dynamic-length-blob", "length-field-location": {"path": path}}


def packets(stream, context, header=None, extensions=None, payload=None):
    """Events of the classes 0 and 7 have a header, by default a byte of the time."""
    parts = [
        {"type": "preamble", "version": 2, "extensions": extensions or {}},
        {"type": "clock-class", "id": "c", "frequency": 10**9},
        {
            "type": "data-stream-class",
            "default-clock-class-id": "c",
            "packet-context-field-class": context,
            "event-record-header-field-class": structure(
                at=header or byte("default-clock-timestamp")
            ),
        },
        {"type": "event-record-class", "name": "zero", "payload-field-class": payload},
        {"type": "event-record-class", "name": "seven", "id": 7},
    ]
    return trace_of(parts, bytes(stream))


def discarded(folder):
    return tracereel.open(folder).losses["count"].to_pylist()


SIZE = byte("packet-total-length", "packet-content-length")


def test_a_packets_field_has_all_its_roles():
    """6.1."""
    both = byte("default-clock-timestamp", "packet-end-default-clock-timestamp", length=16)
    assert times(packets([32, 5, 1, 5], structure(size=SIZE, at=both))) == [0x105]

    both = byte("packet-content-length", "discarded-event-record-counter-snapshot")
    assert discarded(packets([16, 1, 24, 2, 3], structure(n=both))) == [16, 8]


def test_an_events_field_has_all_its_roles():
    """6.2."""
    header = byte("event-record-class-id", "default-clock-timestamp")
    events = whole_trace(packets([0, 7, 0], structure(), header)).events
    assert events["name"].to_pylist() == ["zero", "seven", "zero"]
    assert events["ts_ns"].to_pylist() == [0, 7, 256]


@pytest.mark.parametrize(
    "nested", [lambda n: structure(n=n), lambda n: variant(["size"], (24, n))], ids=["in", "option"]
)
def test_a_narrow_counter_wraps_however_deep_it_lies(nested):
    """5.8.1."""
    context = structure(size=SIZE, lost=nested(byte("discarded-event-record-counter-snapshot")))
    assert discarded(packets([24, 250, 1, 24, 4, 2], context)) == [250, 10]


def test_a_counter_of_several_widths_invents_no_loss():
    counters = [byte("discarded-event-record-counter-snapshot", length=n) for n in (8, 16)]
    context = structure(size=SIZE, lost=variant(["size"], *zip((24, 32), counters, strict=True)))
    assert discarded(packets([24, 250, 1, 24, 4, 2], context)) == [250]


def test_a_location_finds_the_field_of_its_own_option():
    """6.4.2: an earlier option has fields of the same names, and of other types."""
    first = structure(n=byte(kind="floating-point-number", length=16), tag=byte())
    second = structure(
        n=byte(),
        tag=byte(kind="signed-integer"),
        data=blob("n"),
        choice=variant(["tag"], (-1, byte())),
    )
    members = ("n", byte()), ("v", variant(["n"], (0, first), (1, second)))
    (event,) = values(fragments(*members, stream=b"\1\2\xffab\x09"))
    assert event["v"]["is1"] == {"n": 2, "tag": -1, "data": b"ab", "choice": {"is-1": 9}}


def test_a_length_may_be_in_whichever_option_was_chosen():
    """6.4.2."""
    options = (0, structure(n=byte())), (1, structure(n=byte(length=16), own=blob("n")))
    inner = structure(data=blob(None, "v", "n"))
    members = ("tag", byte()), ("v", variant(["tag"], *options)), ("inner", inner)
    events = values(fragments(*members, stream=b"\0\1a" + b"\1\2\0xybc"))
    assert [event["inner"]["data"] for event in events] == [b"a", b"bc"]


SOMETIMES = variant(["tag"], (0, structure()), (1, structure(n=byte())))


@pytest.mark.parametrize(
    "holder",
    [
        SOMETIMES,
        {
            "type": "dynamic-length-array",
            "length-field-location": {"path": ["tag"]},
            "element-field-class": structure(n=byte()),
        },
    ],
)
def test_a_length_that_the_event_lacks_is_not_an_earlier_events(holder):
    """6.4.2."""
    members = ("tag", byte()), ("v", holder), ("data", blob("v", "n"))
    assert values(fragments(*members, stream=b"\1\2ab"))[0]["data"] == b"ab"
    with pytest.raises(tracereel.DamageError, match="at byte 4"):
        tracereel.open(fragments(*members, stream=b"\1\2ab" + b"\0cd"), strict=True)


def test_a_length_that_the_packet_lacks_is_not_an_earlier_packets():
    data = blob() | {"length-field-location": {"origin": "packet-context", "path": ["v", "n"]}}
    context = structure(size=SIZE, tag=byte(), v=SOMETIMES)
    folder = packets([40, 1, 1, 5, 65, 32, 0, 6, 66], context, payload=structure(data=data))
    with warnings_said() as said:
        assert tracereel.open(folder).events_of("zero")["data"].to_pylist() == [b"A"]
    assert "damaged at byte 7" in said[0]


def hundreds_of(given, *counts, scopes=("payload",)):
    """Aliases multiply a class, by each count in turn."""
    parts = [{"type": "preamble", "version": 2}]
    for count in counts:
        parts.append({"type": "field-class-alias", "name": str(len(parts)), "field-class": given})
        given = structure(**{f"f{n}": parts[-1]["name"] for n in range(count)})
    classes = {f"{scope}-field-class": structure(n=byte(), many=given) for scope in scopes}
    event = {"type": "event-record-class", "name": "e"}
    return [*parts, {"type": "data-stream-class"} | classes, event | classes]


def test_fields_without_bytes_count_towards_a_batchs_size():
    parts = hundreds_of({"type": "static-length-blob", "length": 0}, 100, 20)
    sizes = [b.nbytes for b in tracereel.open(trace_of(parts, bytes(10_000))).event_batches("e")]
    assert sum(sizes) > 10_000 * 2000 * 4
    assert max(sizes) < 20 << 20


def test_fields_of_more_than_2_to_the_63_bits_are_damage():
    element = byte(length=64) | {"alignment": 8}
    huge = {"type": "static-length-array", "length": 2**40 - 1, "element-field-class": element}
    scopes = "event-record-common-context", "specific-context", "payload"
    with pytest.raises(tracereel.DamageError, match="runs past the packet's end"):
        tracereel.open(trace_of(hundreds_of(huge, 220, 220, scopes=scopes), b"x"), strict=True)


def test_only_a_declared_extension_is_refused():
    """5.4."""
    assert times(packets([3], structure(), extensions={"a.tracer": {}})) == [3]
    with pytest.raises(tracereel.FormatError, match="extension"):
        tracereel.open(packets([3], structure(), extensions={"a.tracer": {"x": None}}))


@pytest.mark.parametrize("other", [[], ["data-stream-id"]])
def test_a_number_cannot_be_the_uuid(other):
    """5.6.1. The decoder would take its value for the place of one."""
    header = structure(uuid=byte("metadata-stream-uuid", *other, length=64))
    parts = [
        {"type": "preamble", "version": 2, "uuid": [1] * 16},
        {"type": "trace-class", "packet-header-field-class": header},
        {"type": "data-stream-class"},
    ]
    with pytest.raises(tracereel.FormatError, match=r"line 2: .* a UUID must be a BLOB"):
        tracereel.open(trace_of(parts, b"\x40" * 8))


ROLES = [
    "packet-magic-number",
    "metadata-stream-uuid",
    "data-stream-class-id",
    "data-stream-id",
    "packet-total-length",
    "packet-content-length",
    "packet-sequence-number",
    "event-record-class-id",
    "discarded-event-record-counter-snapshot",
    "default-clock-timestamp",
    "packet-end-default-clock-timestamp",
]
CLASSES = [
    *(byte(kind=kind, length=64) for kind in ("signed-integer", "boolean", "bit-array")),
    byte(length=64),
    byte(kind="floating-point-number", length=64),
    {"type": "variable-length-unsigned-integer"},
    {"type": "null-terminated-string"},
    *({"type": "static-length-blob", "length": length} for length in (0, 16)),
    {"type": "static-length-array", "length": 16, "element-field-class": byte()},
    blob("n"),
]


@pytest.mark.parametrize(
    "scope", ["packet-header", "packet-context", "event-record-header", "payload"]
)
def test_no_role_in_a_wrong_place_crashes(scope):
    outcomes = set()
    for role, given in itertools.product(ROLES, CLASSES):
        own = {f"{scope}-field-class": structure(n=byte(), odd=given | {"roles": [role]})}
        parts = [
            {"type": "preamble", "version": 2, "uuid": [1] * 16},
            {"type": "trace-class"} | own,
            {"type": "clock-class", "id": "c", "frequency": 1},
            {"type": "data-stream-class", "default-clock-class-id": "c"} | own,
            {"type": "event-record-class", "specific-context-field-class": structure(n=byte())}
            | own,
        ]
        try:
            tracereel.open(
                trace_of(parts, b"\x10" + b"\xc0" * 7 + b"\x40" + bytes(9)), strict=True
            ).events_by_name()
            outcomes.add("read")
        except tracereel.TraceError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
