# Finding the first row under each zone, whose own row comes after those of its children.

from libc.stdint cimport int32_t, int64_t

from tracereel._util.native cimport Vector, push


# Finished siblings that wait for their parent's row. `first` numbers the first row under them.
cdef struct Siblings:
    int64_t first
    int32_t depth


cdef inline int64_t join_siblings(Vector *stack, int32_t depth, int64_t row) except -1 nogil:
    # Adds a zone to its siblings. Returns the number of the first row under it, or its own.
    cdef Siblings *groups = <Siblings *>stack.items
    while stack.length and groups[stack.length - 1].depth > depth:
        stack.length -= 1
        row = groups[stack.length].first
    if not stack.length or groups[stack.length - 1].depth != depth:
        (<Siblings *>push(stack, sizeof(Siblings)))[0] = Siblings(row, depth)
    return row
