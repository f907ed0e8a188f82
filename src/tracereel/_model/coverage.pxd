# The part of a zone's time that its children cover, which self time leaves out.

from libc.stdint cimport int64_t


# Time that a run of siblings covers. They come by their start, and may overlap.
cdef struct Cover:
    int64_t covered
    int64_t reach


cdef inline void cover(Cover *siblings, int64_t start, int64_t end) noexcept nogil:
    if end > siblings.reach:
        siblings.covered += end - max(start, siblings.reach)
        siblings.reach = end
