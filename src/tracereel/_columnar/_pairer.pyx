"""The loops of pairing.py, which says what the columns mean."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free

from tracereel._util.hash_table cimport Table, take_value, value_at
from tracereel._util.native cimport Vector, clear_vectors, item_at, items_of

cdef enum:
    NONE = -1
    ANY_NAME = -1
    # The last lane of a group takes all that finds no free one.
    MOST_LANES = 1000


def pair(Py_ssize_t rows, stacks, names, begins, repair, columns, depths):
    """Fills `columns` with partners, parents and closed rows. Returns how many rows closed.

    `columns` has room for a fourth column, which is scratch space.
    """
    cdef const uint64_t *stack = <uint64_t *>items_of(stacks, rows, 8)
    cdef const int64_t *name = <int64_t *>items_of(names, rows, 8)
    cdef const uint8_t *is_begin = <uint8_t *>items_of(begins, rows, 1)
    cdef int32_t *depth = <int32_t *>items_of(depths, rows, 4)
    cdef int64_t *partner = <int64_t *>items_of(columns, 4 * rows, 8)
    cdef int64_t *parent = partner + rows
    cdef int64_t *closed_row = parent + rows
    # A stack is a linked list. A link is one more than a row, so that 0 is none.
    cdef int64_t *below = closed_row + rows
    cdef int reach = repair.reach
    cdef bint unwinds = repair.unwinds, falls_back = repair.falls_back_to_innermost
    cdef uint64_t key
    cdef Table tops = Table(NULL, 0, 0)
    cdef int64_t *top
    cdef int64_t *link
    cdef int64_t row, begin, inner, count = 0
    try:
        with nogil:
            for row in range(rows):
                key = stack[row] | 1ULL << 63  # The table takes no key of 0.
                top = value_at(&tops, key)
                partner[row], parent[row] = NONE, top[0] - 1
                depth[row] = depth[parent[row]] + 1 if top[0] else 0
                if is_begin[row]:
                    below[row], top[0] = top[0], row + 1
                    continue
                link = link_to_name(top, below, name, name[row], reach)
                if not link and falls_back:
                    link = top
                if not link or not link[0]:
                    continue
                begin = partner[row] = link[0] - 1
                if unwinds:
                    link = top
                inner = NONE
                while inner != begin:
                    inner = link[0] - 1
                    partner[inner], closed_row[count], link[0] = row, inner, below[inner]
                    count += 1
                if not top[0]:  # Where each stack is used once, this keeps the table small.
                    take_value(&tops, key)
    finally:
        free(tops.entries)
    return count


cdef inline int64_t *link_to_name(int64_t *link, int64_t *below, const int64_t *name,
                                  int64_t wanted, int reach) noexcept nogil:
    while link[0] and reach:
        if wanted == ANY_NAME or name[link[0] - 1] == wanted:
            return link
        link, reach = &below[link[0] - 1], reach - 1
    return NULL


def assign_lanes(Py_ssize_t rows, partners, parents, groups, lanes):
    """`partners` and `parents` must be as `pair` filled them."""
    cdef const int64_t *partner = <int64_t *>items_of(partners, rows, 8)
    cdef const int64_t *parent = <int64_t *>items_of(parents, rows, 8)
    cdef const int32_t *group = <int32_t *>items_of(groups, rows, 4)
    cdef int32_t *lane = <int32_t *>items_of(lanes, rows, 4)
    cdef Vector usage = Vector(NULL, 0, 0)  # for each group, a Vector of open zones per lane
    cdef int64_t row, begin
    try:
        with nogil:
            for row in range(rows):
                begin = partner[row]
                if group[row] != NONE:
                    if lane[row] == NONE and parent[row] != NONE:
                        lane[row] = lane[parent[row]]
                    if lane[row] == NONE:
                        lane[row] = free_lane(&usage, group[row])
                    users(&usage, group[row], lane[row])[0] += 1
                elif 0 <= begin < row and group[begin] != NONE:
                    users(&usage, group[begin], lane[begin])[0] -= 1
    finally:
        clear_vectors(&usage)


cdef inline int64_t *users(Vector *usage, int32_t group, int32_t lane) except NULL nogil:
    return <int64_t *>item_at(<Vector *>item_at(usage, group, sizeof(Vector)), lane, 8)


cdef inline int32_t free_lane(Vector *usage, int32_t group) except -1 nogil:
    cdef int32_t lane = 0
    while lane < MOST_LANES - 1 and users(usage, group, lane)[0]:
        lane += 1
    return lane
