"""The meaning of TSDL's blocks. In CTF 1.8, a field has its role by its name."""

import dataclasses
import uuid
from typing import Any

from tracereel.formats.ctf._tsdl_syntax import Block, Parser, byte_order
from tracereel.formats.ctf._types import (
    MOST_FIELDS,
    Array,
    BadMetadata,
    Clock,
    EventClass,
    Number,
    Role,
    StreamClass,
    Struct,
    TraceClass,
    Type,
    Variant,
    make_clock,
)

_PACKET_HEADER = {
    "magic": Role.MAGIC,
    "uuid": Role.UUID,
    "stream_id": Role.STREAM_CLASS,
    "stream_instance_id": Role.STREAM,
}
_PACKET_CONTEXT = {
    "timestamp_begin": Role.CLOCK,
    "timestamp_end": Role.END_CLOCK,
    "packet_size": Role.TOTAL_SIZE,
    "content_size": Role.CONTENT_SIZE,
    "packet_seq_num": Role.SEQUENCE,
    "events_discarded": Role.DISCARDED,
}
_EVENT_HEADER = {"id": Role.EVENT_CLASS, "timestamp": Role.CLOCK}


def parse_tsdl(text: str) -> TraceClass:
    blocks = Parser(text).blocks()

    def of_kind(kind: str) -> list[Block]:
        return [block for block in blocks if block.kind == kind]

    if len(of_kind("trace")) != 1:
        line = of_kind("trace")[-1].line if of_kind("trace") else text.rstrip().count("\n") + 1
        raise BadMetadata(line, f"there must be one trace block, not {len(of_kind('trace'))}")
    trace = _trace(of_kind("trace")[0])
    for block in of_kind("env"):
        trace.env |= {k: v for k, v in block.entries.items() if not isinstance(v, Type)}
    clocks = {block.entries.get("name"): _clock(block) for block in of_kind("clock")}
    # An alias makes a large type cheap to name, and each use of it here is walked.
    shared = (value for block in of_kind("stream") for value in block.entries.values())
    if sum(value.weight for value in shared if isinstance(value, Type)) > MOST_FIELDS:
        raise BadMetadata(1, f"its streams have more than {MOST_FIELDS:,} fields")
    for block in of_kind("stream") or [Block("stream", 1, {})]:
        trace.add_stream(block.line, block.entries.get("id", 0), _stream(block, clocks))
    for block in of_kind("event"):
        if not isinstance(name := block.entries.get("name"), str):
            raise BadMetadata(block.line, "an event has no name")
        event = EventClass(name, _struct(block, "context"), _struct(block, "fields"))
        stream = block.entries.get("stream_id", min(trace.streams))
        trace.add_event(block.line, stream, block.entries.get("id", 0), event)
    return trace


def _trace(block: Block) -> TraceClass:
    big_endian = byte_order(block.line, block.entries.get("byte_order", "native"))
    if big_endian is None:
        raise BadMetadata(block.line, "the trace block needs a byte_order of le or be")
    if block.entries.get("major", 1) not in (0, 1):
        raise BadMetadata(block.line, f"TSDL has no major version {block.entries['major']!r}")
    try:
        key = uuid.UUID(str(block.entries["uuid"])).bytes if "uuid" in block.entries else None
    except ValueError:
        raise BadMetadata(block.line, "the trace's uuid is malformed") from None
    header = _with_roles(_struct(block, "packet.header"), _PACKET_HEADER, [])
    return TraceClass("1.8", big_endian, key, header)


def _clock(block: Block) -> Clock:
    get = block.entries.get
    return make_clock(block.line, get("freq", 10**9), get("offset_s", 0), get("offset", 0))


def _stream(block: Block, clocks: dict[Any, Clock]) -> StreamClass:
    timestamps: list[Number] = []
    stream = StreamClass(
        _with_roles(_struct(block, "packet.context"), _PACKET_CONTEXT, timestamps),
        _with_roles(_struct(block, "event.header"), _EVENT_HEADER, timestamps),
        _struct(block, "event.context"),
    )
    names = sorted({number.clock for number in timestamps if number.clock})
    if len(names) > 1:
        raise BadMetadata(block.line, f"the stream's times are of several clocks: {names}")
    if names:
        if (name := names[0]) not in clocks:
            cause = f"the stream's times are of a clock {name!r}, which is not declared"
            raise BadMetadata(block.line, cause)
        stream.clock, stream.clock_name = clocks[name], name
    if timestamps and not stream.clock:
        stream.clock = next(iter(clocks.values()), Clock())
    return stream


def _struct(block: Block, key: str) -> Struct | None:
    found = block.entries.get(key)
    if found is not None and not isinstance(found, Struct):
        raise BadMetadata(block.line, f"{key} must be a struct")
    return found


def _with_roles(
    type_: Any, roles: dict[str, Role], timestamps: list[Number], name: str = ""
) -> Any:
    """A copy of a type whose fields have the roles of their names. Times go into `timestamps`."""
    if isinstance(type_, Struct | Variant):
        field = "members" if isinstance(type_, Struct) else "options"
        members = (
            member._replace(type=_with_roles(member.type, roles, timestamps, member.name))
            for member in getattr(type_, field)
        )
        changes: dict[str, Any] = {field: tuple(members)}
        return dataclasses.replace(type_, **changes)
    role = roles.get(name, Role.NONE)
    if role == Role.UUID:
        is_uuid = isinstance(type_, Array) and type_.length == 16
        return dataclasses.replace(type_, role=role) if is_uuid else type_
    if not isinstance(type_, Number) or type_.kind == "float":
        return type_
    if type_.clock and roles is _EVENT_HEADER:
        role = Role.CLOCK
    if type_.clock and roles is _PACKET_CONTEXT:
        role = roles.get(f"timestamp_{name.rpartition('_')[2]}", role)
    if role == Role.CLOCK:
        timestamps.append(type_)
    return dataclasses.replace(type_, role=role)
