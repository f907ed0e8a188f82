"""Turning types into the decoder's operations, and into functions that build their arrays."""

import copy
from collections import ChainMap
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from tracereel.formats.ctf import _arrays
from tracereel.formats.ctf._arrays import ArrayBuilder, ColumnBytes
from tracereel.formats.ctf._decoder import Code, Flag
from tracereel.formats.ctf._types import (
    Array,
    BadMetadata,
    Location,
    Member,
    Number,
    Ranges,
    Role,
    Scope,
    Struct,
    Text,
    Type,
    Variant,
)

#: A Scope, and then the keys of the members that lead to a field.
_Path = tuple[Any, ...]
# The bytes in a code unit, where that is not one.
_UNITS = {"utf-16be": 2, "utf-16le": 2, "utf-32be": 4, "utf-32le": 4}


@dataclass(eq=False)
class Op:
    """An operation of _decoder.pyx. It first aligns, passes over a `gap` of bits, and makes sure
    that `size` more are left.

    An Op as `target` becomes a distance when the program is laid out.
    """

    code: int
    align: int = 1
    gap: int = 0
    size: int = 0
    flags: int = 0
    column: int = -1
    slot: int = 0
    role: int = 0
    target: "int | Op" = 0
    count: int = 0
    #: Of a SWITCH: the lowest and the highest value of each choice, and where it leads.
    choices: list[tuple[int, int, "Op"]] = field(default_factory=list)
    is_target: bool = False
    #: Of a SWITCH or a LOOP: slots that it may not fill, and that must not keep an old value.
    forgotten: set[int] = field(default_factory=set)


class _NumberField(NamedTuple):
    """A number that a later field may refer to, for its length or its option."""

    op: Op
    number: Number
    #: The switches and loops around it.
    within: tuple[Op, ...]


class Field(NamedTuple):
    name: str
    type: Type
    build: ArrayBuilder


def named_arrays(
    fields: list[Field], column_bytes: ColumnBytes, count: int
) -> list[tuple[str, pa.Array]]:
    """Build the fields' arrays. An enumeration has a second one, with its labels."""
    arrays = []
    for name, type_, build in fields:
        values = build(column_bytes, count)
        arrays.append((name, values))
        if isinstance(type_, Number) and type_.labels:
            arrays.append((f"{name}_label", _arrays.labels(values, type_)))
    return arrays


class Compiler:
    """Compiles scopes into `ops`. A number that others refer to is kept in a decoder's slot."""

    def __init__(self, big_endian: bool, new_columns: Callable[[int], int]) -> None:
        self.ops: list[Op] = []
        self.slot_count = len(Role)
        self.clock_name: str | None = None
        self._big_endian, self._new_columns = big_endian, new_columns
        self._numbers: ChainMap[_Path, list[_NumberField]] = ChainMap()
        self._slots: ChainMap[_Path, int] = ChainMap()
        self._path: _Path = ()
        self._within: tuple[Op, ...] = ()
        self._struct_paths: dict[int | None, _Path] = {}

    def branch(self) -> "Compiler":
        """A compiler for a later scope, which can refer to the fields so far."""
        other = copy.copy(self)
        other.ops = []
        other._numbers, other._slots = self._numbers.new_child(), self._slots.new_child()
        return other

    def scope(
        self, scope: Scope, struct: Struct | None, wanted: Container[str] = ()
    ) -> list[Field]:
        """Add the operations that read a scope, and return its wanted fields."""
        self._path = (scope,)
        fields = self._members(struct, wanted) if struct else []
        if scope <= Scope.EVENT_HEADER:
            # Each event has its own slots, and must find these in the same ones.
            for path in self._numbers:
                self._slot(path)
        return fields

    def recall(self, context: Struct, wanted: Container[str]) -> list[Field]:
        """The numbers in a packet's context, such as its CPU, as fields of each of its events."""
        fields = []
        for name, key, number, _ in context.members:
            if isinstance(number, Number) and not number.role and name in wanted:
                column, width = self._new_columns(1), _arrays.width_of(number)
                slot = self._slot((Scope.PACKET_CONTEXT, key))
                self._add(Code.RECALL, column=column, slot=slot, count=width)
                fields.append(Field(name, number, _arrays.numbers(column, number)))
        return fields

    def _add(self, code: int, **settings: Any) -> Op:
        self.ops.append(Op(code, **settings))
        return self.ops[-1]

    def _jump_target(self) -> Op:
        return Op(Code.SKIP, is_target=True)

    @contextmanager
    def _inside(self, op: Op) -> Iterator[None]:
        self._within += (op,)
        yield
        self._within = self._within[:-1]

    def _members(self, struct: Struct, wanted: Container[str]) -> list[Field]:
        self._add(Code.SKIP, align=struct.align)
        self._struct_paths[struct.number] = self._path
        builds = [(m, self._member(m, m.name in wanted)) for m in struct.members]
        return [Field(m.name, m.type, build) for m, build in builds if m.name in wanted]

    def _member(self, member: Member, keep: bool) -> ArrayBuilder:
        outer = self._path
        if member.key is not None:
            self._path += (member.key,)
        build = self._value(member.type, keep)
        self._path = outer
        return build

    def _value(self, type_: Type, keep: bool) -> ArrayBuilder:
        """Add the operations that read a value. The builder is of use only if `keep`."""
        if isinstance(type_, Number):
            return self._number(type_, keep)
        if isinstance(type_, Text):
            return self._text(type_, keep)
        if isinstance(type_, Array):
            return self._array(type_, keep)
        if isinstance(type_, Variant):
            return self._variant(type_, keep)
        assert isinstance(type_, Struct)
        fields = self._members(type_, [member.name for member in type_.members] if keep else ())
        return lambda column_bytes, count: _arrays.struct_of(
            named_arrays(fields, column_bytes, count), count
        )

    def _columns(self, count: int, keep: bool) -> int:
        return self._new_columns(count) if keep else -1

    def _role(self, type_: Type) -> Role:
        if self._path[0] <= Scope.EVENT_HEADER:
            return type_.role
        is_time = self.clock_name and isinstance(type_, Number) and type_.clock == self.clock_name
        return Role.CLOCK if is_time else Role.NONE

    def _is_big_endian(self, number: Number) -> bool:
        return self._big_endian if number.big_endian is None else number.big_endian

    def _number(self, number: Number, keep: bool) -> ArrayBuilder:
        role = self._role(number)
        is_set = {
            Flag.SIGNED: number.kind == "signed",
            Flag.IS_CLOCK: role == Role.CLOCK,
            Flag.BIG_ENDIAN: self._is_big_endian(number),
            Flag.REVERSED: number.reversed_bits,
        }
        op = self._add(
            Code.NUMBER if number.bits else Code.VARINT,
            align=number.align,
            size=number.bits,
            flags=sum(flag for flag in is_set if is_set[flag]),
            column=self._columns(1, keep),
            role=role,
            count=_arrays.width_of(number),
        )
        if role:
            for other in number.other_roles:
                self._add(Code.ASSIGN, slot=role, role=other)
        number_field = _NumberField(op, number, self._within)
        self._numbers[self._path] = [*self._numbers.get(self._path, ()), number_field]
        return _arrays.numbers(op.column, number)

    def _text(self, text: Text, keep: bool) -> ArrayBuilder:
        unit, column = _UNITS.get(text.encoding or "", 1), self._columns(2, keep)
        if text.length is None:
            self._add(Code.STRING, align=8, column=column, count=unit)
        else:
            flags = Flag.IS_TEXT | unit << 8 if text.encoding else 0
            self._bytes(text, text.length, 1, column).flags = flags
        return _arrays.texts(column, text.encoding)

    def _bytes(self, type_: Type, length: int | Location, unit: int, column: int) -> Op:
        role = Role.UUID if self._role(type_) == Role.UUID and length == 16 else Role.NONE
        op = self._add(Code.BYTES, align=type_.align, column=column, role=role, count=unit)
        if isinstance(length, Location):
            op.slot = self._resolve(length)[0]
        else:
            op.target = length
        return op

    def _array(self, array: Array, keep: bool) -> ArrayBuilder:
        element = array.element
        if isinstance(element, Number) and self._is_packed(element):
            column = self._columns(2, keep)
            self._bytes(array, array.length, element.bits // 8, column)
            return _arrays.packed_lists(column, element)
        loop = self._add(Code.LOOP, align=array.align, column=self._columns(1, keep))
        if isinstance(array.length, Location):
            loop.slot = self._resolve(array.length)[0]
        else:
            loop.count = array.length
        # A loop has no role. That field names the first of two slots for its state.
        loop.role, loop.target, first = self.slot_count, self._jump_target(), self._jump_target()
        self.slot_count += 2
        self.ops.append(first)
        with self._inside(loop):
            build = self._value(element, keep)
        self._add(Code.REPEAT, role=loop.role, target=first)
        self.ops.append(loop.target)
        return _arrays.lists(loop.column, build)

    def _is_packed(self, number: Number) -> bool:
        """Whether an array of these lies in the file as it would in Arrow."""
        is_plain = not (number.reversed_bits or (self._is_big_endian(number) and number.bits > 8))
        is_plain &= not self._role(number)
        return is_plain and number.bits in (8, 16, 32, 64) and 8 <= number.align <= number.bits

    def _variant(self, variant: Variant, keep: bool) -> ArrayBuilder:
        if not variant.selector:
            raise BadMetadata(1, f"the variant {self._path[-1]!r} has no tag")
        slot, selector = self._resolve(variant.selector)
        # The decoder compares unsigned numbers, so a signed selector is shifted up.
        bias, flags = (2**63, Flag.SIGNED) if selector.kind == "signed" else (0, 0)
        switch = self._add(Code.SWITCH, slot=slot, flags=flags)
        column, end, builds = self._columns(1, keep), self._jump_target(), []
        options = [*variant.options, None] if variant.is_optional else variant.options
        for number, option in enumerate(options):
            self.ops.append(start := self._jump_target())
            ranges = _ranges(option, selector, variant.selector) if option else ((-bias, 2**64),)
            for low, high in ranges:
                if (low := max(0, low + bias)) <= (high := min(2**64 - 1, high + bias)):
                    switch.choices.append((low, high, start))
            if keep:
                self._add(Code.TAG, column=column, target=number)
            if option:
                with self._inside(switch):
                    builds.append((option.name, self._member(option, keep)))
            if number < len(options) - 1:
                self._add(Code.JUMP, target=end)
        self.ops.append(end)
        return _arrays.options(column, builds, variant.is_optional)

    def _resolve(self, location: Location) -> tuple[int, Number]:
        """The slot and the type of the earlier number that a location names."""
        scope, steps = location.scope, location.path
        if scope is not None:
            starts = [(scope,)]
        elif location.owner in self._struct_paths:
            starts = [self._struct_paths[location.owner]]
        else:
            starts = [self._path[:length] for length in range(len(self._path) - 1, 0, -1)]
            starts += [(earlier,) for earlier in reversed(Scope) if earlier < self._path[0]]
        for start in starts:
            path: _Path = start
            for step in steps:
                path = path[:-1] if step is None else (*path, step)
            if found := [k for k in self._numbers.get(path, ()) if k.number.kind != "float"]:
                slot = self._slot(path)
                for number_field in found:
                    for op in number_field.within:
                        op.forgotten.add(slot)
                # Options share their paths. Inside one it is the last, and outside all must agree.
                return slot, found[-1].number
        name = ".".join(step or ".." for step in steps)
        raise BadMetadata(location.line, f"{name!r} is no integer field that comes before its use")

    def _slot(self, path: _Path) -> int:
        if path not in self._slots:
            self._slots[path] = self.slot_count
            self.slot_count += 1
        for number_field in self._numbers[path]:
            number_field.op.slot = self._slots[path]
        return self._slots[path]


def _ranges(option: Member, selector: Number, location: Location) -> Ranges:
    if option.ranges is not None:
        return option.ranges
    if selector.labels is None:
        raise BadMetadata(location.line, f"the tag {location.path[-1]!r} is not an enumeration")
    return selector.labels.get(option.key or "") or selector.labels.get(option.name, ())
