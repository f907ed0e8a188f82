"""The loops of unwinding. They take the usual steps, and leave every other to unwinding.py."""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

cdef enum:
    RBX = 3
    RBP = 6
    RSP = 7
    RIP = 16


cdef class Step:
    """A rule whose base is RSP or RBP plus a number, and that saves registers near that base."""

    cdef bint is_from_rbp
    cdef int64_t base_offset
    cdef int64_t rip_offset, rbp_offset, rbx_offset  # 0 if it is not saved

    def __init__(self, int base_register, int64_t base_offset, dict saved):
        self.is_from_rbp, self.base_offset = base_register == RBP, base_offset
        self.rip_offset = saved[RIP]
        self.rbp_offset, self.rbx_offset = saved.get(RBP, 0), saved.get(RBX, 0)


cdef bint read_word(tuple pieces, uint64_t address, uint64_t *word) except -1:
    cdef uint64_t start
    cdef bytes data
    for start, data in pieces:
        if len(data) >= 8 and address - start <= <uint64_t>len(data) - 8:
            memcpy(word, <const char *>data + (address - start), 8)
            return True
    return False


def take_steps(location, dict registers, dict known, tuple pieces, uint64_t last_address,
               list locations, list bases, Py_ssize_t most_frames):
    """Add frames while their callers are `known`. Returns the next location, with its registers."""
    cdef bint has_rbp = RBP in registers, has_rbx = RBX in registers
    cdef uint64_t sp = registers[RSP], rbp = registers.get(RBP, 0), rbx = registers.get(RBX, 0)
    cdef uint64_t base, rip = 0, saved_rbp, saved_rbx
    cdef Py_ssize_t before = len(locations)
    cdef Step step
    while len(locations) < most_frames:
        step = location.step
        if step is None or (step.is_from_rbp and not has_rbp):
            break
        base = (rbp if step.is_from_rbp else sp) + step.base_offset
        saved_rbp, saved_rbx = rbp, rbx
        if base <= sp or sp <= last_address < base or not read_word(pieces, base + step.rip_offset, &rip):
            break
        if step.rbp_offset and not read_word(pieces, base + step.rbp_offset, &saved_rbp):
            break
        if step.rbx_offset and not read_word(pieces, base + step.rbx_offset, &saved_rbx):
            break
        caller = known.get(rip - 1)
        if caller is None:
            break
        locations.append(location)
        bases.append(base)
        location, sp, rbp, rbx = caller, base, saved_rbp, saved_rbx
        has_rbp, has_rbx = has_rbp or step.rbp_offset, has_rbx or step.rbx_offset
    if len(locations) > before:
        registers = {RSP: sp}
        if has_rbp:
            registers[RBP] = rbp
        if has_rbx:
            registers[RBX] = rbx
    return location, registers


def find_word_in(bytes ranges not None, bytes data not None, Py_ssize_t offset):
    """The offset of the next word whose value is in one of the ranges, or -1.

    `ranges` has each one's start and end as words, in order.
    """
    cdef const uint64_t *bounds = <const uint64_t *><const char *>ranges
    cdef const char *words = data
    cdef Py_ssize_t count = len(ranges) // 8, low, high, middle
    cdef uint64_t word
    while count and 0 <= offset <= len(data) - 8:
        memcpy(&word, words + offset, 8)
        if bounds[0] <= word < 1ULL << 47:  # Else it is no address of a program's.
            low, high = 0, count
            while low < high:
                middle = (low + high) // 2
                if bounds[middle] <= word:
                    low = middle + 1
                else:
                    high = middle
            if low % 2:
                return offset
        offset += 8
    return -1
