"""The plan for one pass over some traces: the arrays that the decoder runs."""

from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tracereel._errors import FormatError
from tracereel.formats.ctf._compiler import Compiler, Field, Op
from tracereel.formats.ctf._decoder import OP_FIELDS, Code, Flag
from tracereel.formats.ctf._folders import Trace
from tracereel.formats.ctf._types import BadMetadata, Clock, EventClass, Role, Scope, StreamClass

_MOST_FIELDS = 1_000_000
_MORE_BITS_THAN_A_PACKET = 1 << 60
# The plan's arrays, with the fields in a row of each, as in the structs of _decoder.pyx.
_WIDTHS = {
    "ops": len(OP_FIELDS),
    "choices": 3,
    "traces": 5,
    "stream_classes": 8,
    "event_classes": 4,
}


class Kind(NamedTuple):
    """An event class, and where it belongs. Its number counts through all traces."""

    number: int
    trace: int
    stream: StreamClass
    event: EventClass


class Fields(NamedTuple):
    context: list[Field]
    payload: list[Field]


class _Everything:
    def __contains__(self, name: object) -> bool:
        return True


EVERYTHING = _Everything()


def kinds_of(traces: Sequence[Trace]) -> list[Kind]:
    kinds: list[Kind] = []
    for number, trace in enumerate(traces):
        weight = 0
        for stream in trace.declared.streams.values():
            shared = (trace.declared.packet_header, stream.packet_context, stream.event_header)
            weight += sum(struct.weight for struct in shared if struct)
            for event in stream.events.values():
                kinds.append(Kind(len(kinds), number, stream, event))
                scopes = (stream.event_context, event.context, event.payload)
                weight += sum(struct.weight for struct in scopes if struct)
        if weight > _MOST_FIELDS:
            raise FormatError(f"{trace.metadata_path}: it has more than {_MOST_FIELDS:,} fields")
    return kinds


class Plan:
    """The decoder's programs, and for each kind the `fields` that build its arrays."""

    def __init__(
        self, traces: Sequence[Trace], present: Container[int], wanted: Mapping[int, Container[str]]
    ) -> None:
        """`present` are the kinds that can occur. `wanted` has, for some, the fields to keep."""
        self.column_count, self.slot_count = 0, len(Role)
        self.fields: dict[int, Fields] = {}
        self._present, self._wanted = present, wanted
        self._rows: dict[str, list[Sequence[int]]] = {name: [] for name in _WIDTHS}
        for trace in traces:
            try:
                self._add_trace(trace)
            except BadMetadata as error:
                raise FormatError(f"{trace.metadata_path}: {error}") from None
        self.ops, self.choices, self.traces, self.stream_classes, self.event_classes = (
            np.array(self._rows[name], np.uint64 if name == "choices" else np.int64).reshape(-1, n)
            for name, n in _WIDTHS.items()
        )

    def _new_columns(self, count: int) -> int:
        self.column_count += count
        return self.column_count - count

    def _add_trace(self, trace: Trace) -> None:
        declared, number = trace.declared, len(self._rows["traces"])
        compiler = Compiler(declared.big_endian, self._new_columns)
        compiler.scope(Scope.PACKET_HEADER, declared.packet_header)
        # A scope's program is added after those that follow it, since their references change it.
        for stream_id, stream in declared.streams.items():
            packets = compiler.branch()
            packets.clock_name = stream.clock_name
            packets.scope(Scope.PACKET_CONTEXT, stream.packet_context)
            headers = packets.branch()
            headers.scope(Scope.EVENT_HEADER, stream.event_header)
            for event_id, event in stream.events.items():
                self._add_event(headers, stream, event_id, event)
            programs = self._add_program(packets), self._add_program(headers)
            first_event, clock = min(stream.events, default=0), stream.clock or Clock(frequency=0)
            self._rows["stream_classes"].append((number, stream_id, *programs, first_event, *clock))
        uuid = np.frombuffer((declared.uuid or b"").ljust(16, b"\0"), np.int64, 2)
        program, first_stream = self._add_program(compiler), min(declared.streams, default=0)
        self._rows["traces"].append((program, first_stream, bool(declared.uuid), *uuid))

    def _add_event(
        self, headers: Compiler, stream: StreamClass, event_id: int, event: EventClass
    ) -> None:
        number, start = len(self._rows["event_classes"]), -1
        if number in self._present:
            compiler, wanted = headers.branch(), self._wanted.get(number, ())
            context = (
                compiler.recall(stream.packet_context, wanted) if stream.packet_context else []
            )
            context += compiler.scope(Scope.COMMON_CONTEXT, stream.event_context, wanted)
            context += compiler.scope(Scope.SPECIFIC_CONTEXT, event.context, wanted)
            payload = compiler.scope(Scope.PAYLOAD, event.payload, wanted)
            self.fields[number], start = Fields(context, payload), self._add_program(compiler)
        row = len(self._rows["stream_classes"]), event_id, start, number in self._wanted
        self._rows["event_classes"].append(row)

    def _add_program(self, compiler: Compiler) -> int:
        """Add a compiler's operations as a program, and return where that starts."""
        self.slot_count = max(self.slot_count, compiler.slot_count)
        ops, positions = _optimise([*compiler.ops, Op(Code.END)])
        if ops[0].align == 8 and all(map(_is_flat, ops)):
            ops[0].flags |= Flag.BEGINS_FLAT
        start, choices = len(self._rows["ops"]), self._rows["choices"]
        for position, op in enumerate(ops):
            if op.code == Code.SWITCH:
                op.target, op.count = len(choices), len(op.choices)
                choices += [(low, high, positions[to] - position) for low, high, to in op.choices]
            elif isinstance(op.target, Op):
                op.target = positions[op.target] - position
            self._rows["ops"].append([getattr(op, name) for name in OP_FIELDS])
        return start


def _optimise(ops: list[Op]) -> tuple[list[Op], dict[Op, int]]:
    """Fewer and cheaper operations that do the same, and where each jump target falls."""
    kept: list[Op] = []
    positions: dict[Op, int] = {}
    pending_align, may_join = 1, False
    copies, copies_at = ops[0], 0  # The first of a run of copies, which does them all.
    for op in ops:
        _simplify(op)
        if op.code == Code.SKIP and not op.size and not op.is_target:
            pending_align = max(pending_align, op.align)
            continue
        if op.is_target:
            if pending_align > 1:
                kept.append(Op(Code.SKIP, pending_align))
            positions[op], pending_align, may_join = len(kept), 1, False
            continue
        kept += [Op(Code.FORGET, slot=slot) for slot in op.forgotten]
        op.align, pending_align = max(op.align, pending_align), 1
        last = kept[-1] if may_join else None
        if last and last.code == Code.SKIP and _leaves_aligned(last, op.align):
            op.align, op.gap = last.align, min(last.gap + last.size, _MORE_BITS_THAN_A_PACKET)
            kept.pop()
        elif last and last.code == op.code == Code.COPY and _leaves_aligned(copies, op.align):
            copies.size += op.size
            copies.target = len(kept) - copies_at
            kept.append(op)
            continue
        copies, copies_at = op, len(kept)
        kept.append(op)
        may_join = True
    return kept, positions


def _is_flat(op: Op) -> bool:
    is_plain = op.code in (Code.COPY, Code.PLAIN_NUMBER, Code.END)
    is_text = op.code == Code.STRING and op.count == 1
    return (is_plain or is_text) and op.align <= 8 and op.gap % 8 == 0


def _leaves_aligned(op: Op, align: int) -> bool:
    return not (op.align | op.gap + op.size) % align


def _simplify(op: Op) -> None:
    """Skip a value that nothing needs, and copy one that needs no conversion."""
    is_whole_bytes = op.code == Code.NUMBER and op.align >= 8 and op.size == 8 * op.count
    if op.slot or op.role:
        if is_whole_bytes and op.column < 0 and not op.flags & ~int(Flag.IS_CLOCK):
            op.code = Code.PLAIN_NUMBER
        return
    if op.code == Code.BYTES and op.column < 0 and isinstance(op.target, int):
        op.code, op.size = Code.SKIP, 8 * op.count * op.target
    elif op.code == Code.NUMBER and op.column < 0:
        op.code = Code.SKIP
    elif is_whole_bytes:
        op.code = Code.NUMBER if op.flags & ~int(Flag.SIGNED) else Code.COPY
