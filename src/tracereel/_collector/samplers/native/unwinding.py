"""From a thread's registers and a copy of its stack to its native frames."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from tracereel._collector.samplers.native.address_space import AddressSpace, Location
from tracereel._collector.samplers.native.call_sites import may_lead_to
from tracereel._collector.samplers.native.expressions import evaluate
from tracereel._collector.samplers.native.frame_rules import RBP, RBX, RIP, RSP, Rule

_WORD = struct.Struct("Q")
_MOST_FRAMES = 2048
_LARGEST_FRAME = 1 << 26
_MOST_SEARCHED_BYTES = 1 << 16
_MOST_GUESSES = 8

#: By DWARF's numbers. One that is not known is absent.
Registers = dict[int, int]


class StackCopy(NamedTuple):
    time_ns: int
    registers: Registers
    start: int
    data: bytes
    #: An address in the outermost frame that is wanted, or 0 for all frames.
    last_address: int = 0

    def bytes_at(self, address: int, size: int) -> bytes:
        """Fewer, or none, outside the copy."""
        offset = address - self.start
        return self.data[offset : offset + size] if offset >= 0 else b""


class Unwound(NamedTuple):
    #: Innermost first.
    locations: list[Location]
    #: For each of them, as far as is known: the address at which its frame ends.
    bases: list[int]
    #: Whether it has all the frames that were wanted.
    is_whole: bool


def unwind(space: AddressSpace, copy: StackCopy, is_blocked: bool) -> Unwound:
    """The mappings are read again if the frames suggest that they have changed."""
    unwinder = _Unwinder(space, copy)
    found = unwinder.follow(copy.registers, may_guess=True)
    regions = {location.region for location in found.locations}
    is_stale = not all(space.is_current(region, copy.time_ns) for region in regions)
    # A blocked thread's stack may stand for hours.
    is_stale |= not found.locations or (is_blocked and unwinder.has_met_unknown_code)
    if (is_stale or unwinder.has_met_unknown_code) and space.reread(copy.time_ns, is_stale):
        found = _Unwinder(space, copy).follow(copy.registers, may_guess=True)
    return found


class _Unwinder:
    def __init__(self, space: AddressSpace, copy: StackCopy) -> None:
        self._space, self._copy = space, copy
        self._guesses = 0
        #: Whether a new library may be why it could not go on somewhere.
        self.has_met_unknown_code = False

    def follow(self, registers: Registers, may_guess: bool, is_caller: bool = False) -> Unwound:
        locations: list[Location] = []
        bases: list[int] = []
        known, last_address = self._space.locations, self._copy.last_address
        # A return address may be the first of the next function, so the call itself is looked up.
        location = self._space.locate(registers[RIP] - is_caller)
        while location and len(locations) < _MOST_FRAMES:
            locations.append(location)
            rule, sp, caller = location.rule, registers[RSP], None
            if rule:
                try:
                    base = self._base(rule, registers)
                    if sp <= last_address < base or rule.is_outermost:
                        return Unwound(locations, [*bases, base], True)
                    if sp <= base < sp + _LARGEST_FRAME or rule.is_signal_frame:
                        registers = self._caller(rule, registers, base)
                        address = registers[RIP] - (not rule.is_signal_frame)
                        caller = known.get(address) or self._space.locate(address)
                        self.has_met_unknown_code |= not caller
                except LookupError:
                    pass
            if caller:
                bases.append(registers[RSP])
            elif may_guess and (rest := self._guess_callers(location, sp)):
                return Unwound(locations + rest.locations, bases + rest.bases, True)
            else:
                self.has_met_unknown_code = True
            location = caller
        return Unwound(locations, bases, False)

    def _base(self, rule: Rule, registers: Registers) -> int:
        if rule.base_expression:
            return evaluate(rule.base_expression, registers, self._word_at)
        return registers[rule.base_register] + rule.base_offset

    def _caller(self, rule: Rule, registers: Registers, base: int) -> Registers:
        caller = {RSP: base}
        if RBP in registers:
            caller[RBP] = registers[RBP]
        if RBX in registers:
            caller[RBX] = registers[RBX]
        for register, place in rule.saved:
            if isinstance(place, int):
                caller[register] = self._word_at(base + place)
            else:
                caller[register] = self._word_at(evaluate(place, registers, self._word_at, base))
        for register, holder in rule.moved:
            caller[register] = registers[holder]
        return caller

    def _guess_callers(self, location: Location, sp: int) -> Unwound | None:
        """The frame's base, and all its callers, where the rules do not give them.

        A blocked thread's frame pointer is not known, and hand-written assembly often has no
        rules. So the stack is searched for a return address whose call may lead here. It counts
        only if the rules then lead all the way out.
        """
        for slot, address in self._code_addresses_from(sp):
            if not may_lead_to(self._space, address, location):
                continue
            self._guesses += 1
            if self._guesses > _MOST_GUESSES:
                break
            base = slot + _WORD.size
            if sp <= self._copy.last_address < base:
                return Unwound([], [base], True)
            # With a frame pointer, the caller's lies next to the return address.
            registers = {RIP: address, RSP: base}
            rule = location.rule
            if rule and rule.base_register == RBP and slot > sp:
                registers[RBP] = self._word_at(slot - _WORD.size)
            rest = self.follow(registers, may_guess=RBP not in registers, is_caller=True)
            if rest.is_whole:
                return Unwound(rest.locations, [base, *rest.bases], True)
        return None

    def _code_addresses_from(self, sp: int) -> Iterator[tuple[int, int]]:
        data = self._copy.bytes_at(sp, _MOST_SEARCHED_BYTES)
        code_at = self._space.code_at
        for number, word in enumerate(memoryview(data)[: len(data) & -_WORD.size].cast("Q")):
            if 0xFFFF < word < 1 << 47 and code_at(word):
                yield sp + number * _WORD.size, word

    def _word_at(self, address: int) -> int:
        offset, data = address - self._copy.start, self._copy.data
        word: int | None
        if 0 <= offset <= len(data) - _WORD.size:
            word = _WORD.unpack_from(data, offset)[0]
        else:  # Beyond the copy are the outer frames, which change least.
            word = self._space.read_pointer(address)
        if word is None:
            raise LookupError
        return word
