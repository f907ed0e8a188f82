"""Reading x86-64 code, to find a return address on the stack where no rule says where it is."""

import re

from tracereel._collector.samplers.native.address_space import AddressSpace, Location
from tracereel._collector.samplers.native.frame_rules import RBP, RBX, RSP

_LONGEST_CALL = 7
_DIRECT_CALL = 0xE8
# `call *` with each way of giving its operand.
_INDIRECT_CALL = re.compile(
    rb"\xff([\xd0-\xd7\x10-\x13\x16\x17]|[\x14\x50-\x53\x55-\x57].|\x54..|[\x90-\x93\x95-\x97].{4}"
    rb"|[\x14\x94].{5}|\x15.{4})\Z",
    re.DOTALL,
)
# A stub that jumps to another library: perhaps `endbr64` and `bnd`, and then `jmp *`.
_STUB = re.compile(rb"(\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(.{4})", re.DOTALL)
_LONGEST_STUB = 11
# `mov %rsp, %rbx` and `mov %rsp, %rbp`.
_KEEPING_MOVES = {b"\x48\x89\xe3": RBX, b"\x48\x89\xe5": RBP}
_LONGEST_PROLOGUE = 64


def stack_pointer_keeper(space: AddressSpace, function: Location) -> int:
    """The register into which a function copies the stack pointer as it begins. Else RSP."""
    start = function.start or function.address
    prologue = space.read_code(start, min(function.address - start, _LONGEST_PROLOGUE))
    return next((register for move, register in _KEEPING_MOVES.items() if move in prologue), RSP)


def leads_to(space: AddressSpace, return_address: int, callee: Location) -> bool | None:
    """Whether the call before this address calls this function. None if it calls a pointer."""
    key = return_address, callee.start or callee.region
    if key not in space.known_calls:
        space.known_calls[key] = _leads_to(space, return_address, callee)
    return space.known_calls[key]


def _leads_to(space: AddressSpace, return_address: int, callee: Location) -> bool | None:
    call = space.read_code(return_address - _LONGEST_CALL, _LONGEST_CALL)
    if len(call) < _LONGEST_CALL:
        return False
    if call[-5] == _DIRECT_CALL:
        target = return_address + _signed(call[-4:])
        if stub := _STUB.match(space.read_code(target, _LONGEST_STUB)):
            return _points_to(space, target + stub.end() + _signed(stub[2]), callee)
        if space.code_at(target):
            return _may_be(space, target, callee)
    if call[-6:-4] == b"\xff\x15":
        return _points_to(space, return_address + _signed(call[-4:]), callee)
    return None if _INDIRECT_CALL.search(call) else False


def _points_to(space: AddressSpace, pointer: int, callee: Location) -> bool:
    target = space.read_pointer(pointer)
    return target is not None and _may_be(space, target, callee)


def _may_be(space: AddressSpace, target: int, callee: Location) -> bool:
    """Whether calling this address may get there, perhaps by a jump at the end of a wrapper."""
    if callee.start is None:
        return space.code_at(target) == callee.region.mapping
    return target == callee.start or _jumps_to(space, target, callee.start)


def _jumps_to(space: AddressSpace, wrapper: int, start: int) -> bool:
    code = space.read_code(wrapper, 64)
    jumps = re.finditer(rb"\xe9(?=(.{4}))|\xeb(?=(.))", code, re.DOTALL)
    distances = ((jump.end(), jump[1] or jump[2]) for jump in jumps)
    return any(wrapper + at + len(bytes_) + _signed(bytes_) == start for at, bytes_ in distances)


def _signed(data: bytes) -> int:
    return int.from_bytes(data, "little", signed=True)
