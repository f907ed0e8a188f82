# How much of a zone's time its children cover, which self time leaves out.

from libc.stdint cimport int64_t


# The time that some siblings cover. They come by their start, and may overlap.
cdef struct Cover:
    int64_t covered
    int64_t latest_end


cdef inline void cover(Cover *siblings, int64_t start, int64_t end) noexcept nogil:
    if end > siblings.latest_end:
        siblings.covered += end - max(start, siblings.latest_end)
        siblings.latest_end = end
