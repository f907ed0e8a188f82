"""The loop of pairing.py."""

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport free

from tracereel._util.hash_table cimport Table, value_at
from tracereel._util.native cimport Vector, clear_vectors, item_at, items_of

cdef enum:
    IS_END = -2
    # An end looks this far down its stack for a begin of its name.
    FURTHEST = 256
    # The last lane of a group takes all that finds no free one.
    MOST_LANES = 1000


def pair(Py_ssize_t rows, keys, names, groups, lanes, ends):
    """Rows are in time order. Those with one key, which is not 0, form a stack.

    `ends` has -1 for a begin and -2 for an end; a begin gets the row of its end. In a group, which
    is not negative, a begin whose lane is -1 gets that of its stack, or else the first free one.
    """
    cdef const uint64_t *key = <uint64_t *>items_of(keys, rows, 8)
    cdef const int64_t *name = <int64_t *>items_of(names, rows, 8)
    cdef const int32_t *group = <int32_t *>items_of(groups, rows, 4)
    cdef int32_t *lane = <int32_t *>items_of(lanes, rows, 4)
    cdef int64_t *end = <int64_t *>items_of(ends, rows, 8)
    links = bytearray(8 * rows)
    # A link is one more than a row, so that 0 is none.
    cdef int64_t *below = <int64_t *>items_of(links, rows, 8)
    cdef Table tops = Table(NULL, 0, 0)
    cdef Vector usage = Vector(NULL, 0, 0)  # for each group, a Vector of open zones per lane
    cdef int64_t *link
    cdef int64_t row, begin
    try:
        with nogil:
            for row in range(rows):
                link = value_at(&tops, key[row])
                begin = link[0] - 1
                if end[row] != IS_END:
                    below[row], link[0] = link[0], row + 1
                    if group[row] < 0:
                        continue
                    if lane[row] < 0:
                        lane[row] = lane[begin] if begin >= 0 else free_lane(&usage, group[row])
                    users(&usage, group[row], lane[row])[0] += 1
                elif begin >= 0:
                    link = link_to_name(link, below, name, name[row])
                    begin = link[0] - 1
                    end[begin], link[0] = row, below[begin]
                    if group[begin] >= 0:
                        users(&usage, group[begin], lane[begin])[0] -= 1
    finally:
        free(tops.entries)
        clear_vectors(&usage)


cdef inline int64_t *link_to_name(int64_t *top, int64_t *below, const int64_t *name,
                                  int64_t wanted) noexcept nogil:
    cdef int64_t *link = top
    cdef int steps = FURTHEST if wanted else 0
    while link[0] and steps:
        if name[link[0] - 1] == wanted:
            return link
        link, steps = &below[link[0] - 1], steps - 1
    return top


cdef inline int64_t *users(Vector *usage, int32_t group, int32_t lane) except NULL nogil:
    return <int64_t *>item_at(<Vector *>item_at(usage, group, sizeof(Vector)), lane, 8)


cdef inline int32_t free_lane(Vector *usage, int32_t group) except -1 nogil:
    cdef int32_t lane = 0
    while lane < MOST_LANES - 1 and users(usage, group, lane)[0]:
        lane += 1
    return lane
