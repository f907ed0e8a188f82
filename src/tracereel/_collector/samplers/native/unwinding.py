"""From a thread's registers and a copy of its stack to its native frames."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from tracereel._collector.samplers.native._stepping import find_word_in, take_steps
from tracereel._collector.samplers.native.address_space import AddressSpace, Location
from tracereel._collector.samplers.native.call_sites import leads_to, stack_pointer_keeper
from tracereel._collector.samplers.native.expressions import evaluate
from tracereel._collector.samplers.native.frame_rules import RBP, RBX, RIP, RSP, Rule

_WORD = struct.Struct("Q")
_MOST_FRAMES = 2048
_LARGEST_FRAME = 1 << 26
_MOST_GUESSES = 8
# What a function saves before it moves the stack pointer far.
_SAVED_BYTES = 256

#: By DWARF's numbers. One that is not known is absent.
Registers = dict[int, int]


class StackCopy(NamedTuple):
    time_ns: int
    registers: Registers
    #: Addresses, and the bytes from there on.
    pieces: tuple[tuple[int, bytes], ...]
    #: An address in the outermost frame that is wanted, or 0 for all frames.
    last_address: int = 0

    def bytes_at(self, address: int, size: int) -> bytes:
        """Fewer, or none, outside the copy."""
        for start, data in self.pieces:
            if 0 <= (offset := address - start) < len(data):
                return data[offset : offset + size]
        return b""

    @property
    def size(self) -> int:
        return sum(len(data) for _, data in self.pieces)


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
        known, pieces = self._space.locations, self._copy.pieces
        last_address = self._copy.last_address
        # A return address may be the first of the next function, so the call itself is looked up.
        location = self._space.locate(registers[RIP] - is_caller)
        while location and len(locations) < _MOST_FRAMES:
            location, registers = take_steps(
                location, registers, known, pieces, last_address, locations, bases, _MOST_FRAMES
            )
            locations.append(location)
            rule, sp, caller = location.rule, registers[RSP], None
            if rule:
                try:
                    base = self._base(rule, registers)
                    if sp <= last_address < base or rule.is_outermost:
                        return Unwound(locations, [*bases, base], True)
                    # A signal's handler may have another stack.
                    is_plausible = 0 <= base - sp < _LARGEST_FRAME or rule.is_signal_frame
                    if is_plausible and 0 <= base < 2**63:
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
        for slot, address in self._likely_return_addresses(location, sp):
            is_its_call = leads_to(self._space, address, location)
            if is_its_call is False:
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
                saved = self._copy.bytes_at(slot - _WORD.size, _WORD.size)
                registers[RBP] = int.from_bytes(saved, "little")
            rest = self.follow(registers, may_guess=RBP not in registers, is_caller=True)
            if rest.is_whole and (is_its_call or self._was_called_from_its_caller(rest)):
                return Unwound(rest.locations, [base, *rest.bases], True)
        return None

    def _was_called_from_its_caller(self, found: Unwound) -> bool:
        """Not if its innermost frame is left over from an earlier call by the same caller."""
        callee, *callers = found.locations
        return not callers or leads_to(self._space, callers[0].address + 1, callee) is not False

    def _likely_return_addresses(self, location: Location, sp: int) -> Iterator[tuple[int, int]]:
        """A large frame is full of old ones, but its function keeps its start in a register."""
        registers = self._copy.registers
        if sp == registers[RSP]:
            kept = registers.get(stack_pointer_keeper(self._space, location), 0)
            if kept > sp:
                yield from self._code_addresses(kept, self._copy.bytes_at(kept, _SAVED_BYTES))
        for start, data in self._copy.pieces:
            yield from self._code_addresses(start, data, max(0, sp - start))

    def _code_addresses(self, start: int, data: bytes, at: int = 0) -> Iterator[tuple[int, int]]:
        """Each with the address of its slot."""
        while (at := find_word_in(self._space.code_bounds, data, at)) >= 0:
            yield start + at, _WORD.unpack_from(data, at)[0]
            at += _WORD.size

    def _word_at(self, address: int) -> int:
        word: int | None
        for start, data in self._copy.pieces:
            if 0 <= address - start <= len(data) - _WORD.size:
                word = _WORD.unpack_from(data, address - start)[0]
                break
        else:  # Beyond the copy are the outer frames, which change least.
            word = self._space.read_pointer(address)
        if word is None:
            raise LookupError
        return word
