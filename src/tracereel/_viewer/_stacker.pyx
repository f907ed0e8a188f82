"""Finding a row on the screen for each zone where zones overlap, for overlaps.py."""

from libc.stdint cimport int32_t, int64_t

from tracereel._util.native cimport Vector, Zones, clear_vectors, item_at, push, zones_of


cdef class Stacker:
    cdef Vector tracks  # of Vectors of int64: when each row's newest zone ends

    def __dealloc__(self):
        clear_vectors(&self.tracks)

    def assign_rows(self, columns):
        """Take zones by their start, parents first, and write each one's row over its depth.

        That is the first free row under all the zones that hold it.
        """
        cdef Zones zones = zones_of(columns)
        cdef Py_ssize_t zone
        cdef Vector *rows
        cdef int64_t *ends
        cdef int64_t start, end
        cdef int32_t row, free_row
        with nogil:
            for zone in range(zones.rows):
                rows = <Vector *>item_at(&self.tracks, zones.track[zone], sizeof(Vector))
                ends = <int64_t *>rows.items
                start, end = zones.start[zone], zones.start[zone] + zones.dur[zone]
                while rows.length and ends[rows.length - 1] <= start:
                    rows.length -= 1
                free_row = rows.length
                for row in range(rows.length - 1, -1, -1):
                    if ends[row] <= start:
                        free_row = row
                    elif ends[row] >= end:
                        break
                if free_row == rows.length:
                    push(rows, 8)
                (<int64_t *>rows.items)[free_row] = end
                zones.depth[zone] = free_row
