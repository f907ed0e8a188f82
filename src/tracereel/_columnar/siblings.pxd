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
    cdef Py_ssize_t top = stack.length - 1
    cdef int64_t is_parent, is_first
    if 0 <= top < stack.capacity - 1 and groups[max(0, top - 1)].depth <= depth:
        # At most one group ends. Whether it does is hard to predict, so this does not branch.
        is_parent = groups[top].depth > depth
        row += (groups[top].first - row) & -is_parent
        top -= is_parent
        is_first = groups[top].depth != depth
        groups[top + 1] = Siblings(row, depth)
        stack.length = top + 1 + is_first
        return row
    while stack.length and groups[stack.length - 1].depth > depth:
        stack.length -= 1
        row = groups[stack.length].first
    if not stack.length or groups[stack.length - 1].depth != depth:
        (<Siblings *>push(stack, sizeof(Siblings)))[0] = Siblings(row, depth)
    return row
