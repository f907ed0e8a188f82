"""The registers of x86-64, by their places in the list that ptrace gives."""

R15, R14, R13, R12, RBP, RBX, R11, R10, R9, R8, RAX, RCX, RDX, RSI, RDI = range(15)
#: The number of the system call that the thread has just left, or else NO_CALL.
CALL, NO_CALL = 15, 2**64 - 1
RIP, RSP = 16, 19

#: Those that hold a system call's arguments.
ARGUMENTS = (RDI, RSI, RDX, R10, R8, R9)
_DWARF_ORDER = (RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15, RIP)


def by_dwarf_number(values: list[int]) -> dict[int, int]:
    return {number: values[place] for number, place in enumerate(_DWARF_ORDER)}
