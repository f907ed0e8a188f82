"""How to find a frame's caller, from a library's `.eh_frame`, which stripping leaves in place.

pyelftools decodes the rules. It is given one function at a time, since a whole library would take
it from a second to minutes.
"""

import bisect
import functools
import io
import struct
from typing import Any, NamedTuple

from tracereel._collector.samplers.native._stepping import Step
from tracereel._collector.samplers.native.elf_file import ElfFile

#: DWARF's numbers for the registers of x86-64.
RBX, RBP, RSP, RIP = 3, 6, 7, 16
#: Each operation's name and arguments.
Expression = tuple[tuple[str, tuple[int, ...]], ...]

# Version 1; a relative 32-bit pointer; a 32-bit count; 32-bit entries, relative to the index.
_USUAL_INDEX = b"\x01\x1b\x03\x3b"
_INDEX_HEADER = struct.Struct("<4siI")
_ENTRY_HEADER = struct.Struct("<II")
# It does not change the rules, and pyelftools 0.33 fails on it.
_GNU_ARGS_SIZE = 0x2E


class Rule(NamedTuple):
    """Holds for a range of instructions. A frame's base is its caller's stack pointer."""

    base_register: int
    base_offset: int
    #: If there is one, it gives the base instead.
    base_expression: Expression | None
    #: For each of the caller's registers that was saved: its offset from the base, or an
    #: expression for its address.
    saved: tuple[tuple[int, int | Expression], ...]
    #: For each that was moved: the register that has it now.
    moved: tuple[tuple[int, int], ...]
    #: Whether it is a thread's first function.
    is_outermost: bool
    #: Whether the "caller" was interrupted by a signal, so that its RIP follows no call.
    is_signal_frame: bool

    def as_step(self) -> Step | None:
        """None unless it is of the usual kind."""
        offsets = {register: place for register, place in self.saved if isinstance(place, int)}
        is_odd = self.base_expression or self.moved or self.is_signal_frame
        if is_odd or self.base_register not in (RSP, RBP) or len(offsets) < len(self.saved):
            return None
        are_small = all(0 < abs(number) < 2**31 for number in (self.base_offset, *offsets.values()))
        is_usual = are_small and RIP in offsets
        return Step(self.base_register, self.base_offset, offsets) if is_usual else None


class FunctionRules(NamedTuple):
    start: int
    end: int
    addresses: list[int]
    rules: list[Rule]

    def rule_at(self, address: int) -> Rule:
        return self.rules[bisect.bisect_right(self.addresses, address) - 1]


class FrameRules:
    def __init__(self, file: ElfFile) -> None:
        self._file = file
        self._functions: dict[int, FunctionRules | None] = {}
        index = file.frame_index
        self._index_address = index.address if index else 0
        data = file.image.read_at(index.offset, index.size) if index else b""
        count = _INDEX_HEADER.unpack_from(data.ljust(_INDEX_HEADER.size))[2]
        pairs = memoryview(data)[_INDEX_HEADER.size :][: 8 * count]
        if not data.startswith(_USUAL_INDEX) or len(pairs) != 8 * count:
            pairs = pairs[:0]
        self._starts, self._entries = pairs.cast("i")[::2], pairs.cast("i")[1::2]

    def function_at(self, address: int) -> FunctionRules | None:
        number = bisect.bisect_right(self._starts, address - self._index_address) - 1
        if number < 0:
            return None
        if number not in self._functions:
            start, entry = self._starts[number], self._entries[number]
            section = self._section_with(self._index_address + entry)
            self._functions[number] = _decode(section, self._index_address + start)
        function = self._functions[number]
        return function if function and address < function.end else None

    def _section_with(self, address: int) -> bytes:
        """An `.eh_frame` that has only this function's entry, after the common one that it uses."""
        length, distance = self._entry_header(address)
        common_address = address + 4 - distance
        common = self._file.read_address(common_address, 4 + self._entry_header(common_address)[0])
        body = self._file.read_address(address + _ENTRY_HEADER.size, length - 4)
        return common + _ENTRY_HEADER.pack(length, len(common) + 4) + body

    def _entry_header(self, address: int) -> tuple[int, ...]:
        data = self._file.read_address(address, _ENTRY_HEADER.size)
        return _ENTRY_HEADER.unpack(data.ljust(_ENTRY_HEADER.size, b"\0"))


@functools.cache
def _parsers() -> tuple[Any, Any]:
    """For sections, and for expressions. See elf_file.py on importing late."""
    from elftools.dwarf.callframe import CallFrameInfo
    from elftools.dwarf.dwarf_expr import DWARFExprParser
    from elftools.dwarf.structs import DWARFStructs

    structs: Any = DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)
    sections = functools.partial(CallFrameInfo, address=0, base_structs=structs, for_eh_frame=True)
    return sections, DWARFExprParser(structs)


def _decode(section: bytes, start: int) -> FunctionRules | None:
    parse_section = _parsers()[0]
    try:
        info = parse_section(io.BytesIO(section), len(section))
        common, entry = info.get_entries()
        entry.instructions = [i for i in entry.instructions if i.opcode != _GNU_ARGS_SIZE]
        rows = entry.get_decoded().table
        shift, end = start - entry["initial_location"], start + entry["address_range"]
        is_signal_frame = b"S" in common["augmentation"]
        rules = [_rule_of(row, is_signal_frame) for row in rows]
    except Exception:  # On damaged input, pyelftools raises nearly every kind of exception.
        return None
    return FunctionRules(start, end, [row["pc"] + shift for row in rows], rules) if rows else None


def _rule_of(row: dict[Any, Any], is_signal_frame: bool) -> Rule:
    saved: list[tuple[int, int | Expression]] = []
    moved = []
    # Compilers keep a caller's base in no other register.
    for register in (RIP, RBP, RBX):
        if register not in row:
            continue
        kind, argument = row[register].type, row[register].arg
        if kind == "OFFSET":
            saved.append((register, argument))
        elif kind == "EXPRESSION":
            saved.append((register, _parse_expression(argument)))
        elif kind == "REGISTER":
            moved.append((register, argument))
    base = row["cfa"]
    expression = _parse_expression(base.expr) if base.expr else None
    kinds = RIP in row and row[RIP].type == "UNDEFINED", is_signal_frame
    return Rule(base.reg, base.offset or 0, expression, tuple(saved), tuple(moved), *kinds)


def _parse_expression(code: list[int]) -> Expression:
    operations = _parsers()[1].parse_expr(code)
    return tuple((op.op_name.removeprefix("DW_OP_"), tuple(op.args)) for op in operations)
