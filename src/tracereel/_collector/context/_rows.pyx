"""What happens to most rows of context: each begins as a copy of an earlier one, and ends."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from tracereel._collector._pool cimport FIELD_INT, FIELD_TEXT

from tracereel.formats._reel.running_rows import BEGIN_COLUMNS

cdef enum:
    FIELD_SIZE = 9  # a number, or the head of a text
    LONGEST_NOTE = 8192
    MOST_REMEMBERED_BYTES = 1 << 20

#: Where all tables have their track, their start, and the column that a row is nothing without.
cdef enum:
    TRACK, START, ESSENTIAL

# The notes that go on with a row's number and a request's, and whose other fields decide the rest.
cdef frozenset REPEATABLE_KINDS = frozenset([b"request", b"work", b"query", b"http_call"])
cdef dict REQUEST_COLUMN = {
    table: list(columns).index("id" if table == "requests" else "request")
    for table, columns in BEGIN_COLUMNS.items()
    if table != "imports"
}


cdef class EarlierRows:
    """Recent rows, by their notes without the numbers. All processes share them."""

    cdef dict rows
    cdef Py_ssize_t size

    def __init__(self):
        self.rows = {}

    cdef int add(self, bytes key, tuple row) except -1:
        self.size += len(key) + 256  # about what its objects take
        if self.size > MOST_REMEMBERED_BYTES:
            self.rows, self.size = {}, 0
        self.rows[key] = row
        return 0


cdef class RowLoops:
    """The base of `OpenRows`, which gives it `request_id` and `end_later`."""

    #: By the probe's number: a table, and the values of its `BEGIN_COLUMNS`.
    cdef readonly dict running
    cdef object tables
    cdef EarlierRows earlier
    cdef uint64_t last_request
    cdef object last_request_id
    # Of the note that `begin_again` did not know.
    cdef bytes unknown_key
    cdef uint64_t unknown_number

    def __init__(self, tables):
        self.running, self.tables, self.earlier = {}, tables, tables.earlier_rows

    def begin_again(self, bytes note not None, track, time_ns):
        """Begin a row if an earlier one had the same note but for its numbers. False if not."""
        cdef const char *data = note
        cdef uint64_t size = len(note), kind_size, number, request
        self.unknown_key = None
        if not 3 * FIELD_SIZE <= size <= LONGEST_NOTE or data[0] != FIELD_TEXT:
            return False
        memcpy(&kind_size, data + 1, 8)
        if kind_size > size - 3 * FIELD_SIZE:
            return False
        cdef const char *numbers = data + FIELD_SIZE + kind_size
        memcpy(&number, numbers + 1, 8)
        memcpy(&request, numbers + FIELD_SIZE + 1, 8)
        if numbers[0] != FIELD_INT or numbers[FIELD_SIZE] != FIELD_INT or number >> 32 or request >> 62:
            return False
        cdef bytes key = PyBytes_FromStringAndSize(data, size)
        memset(PyBytes_AS_STRING(key) + (numbers - data), 0, 2 * FIELD_SIZE)
        row = self.earlier.rows.get(key)
        if row is None:
            if data[FIELD_SIZE:FIELD_SIZE + kind_size] in REPEATABLE_KINDS:
                self.unknown_key, self.unknown_number = key, number
            return False
        if request != self.last_request:
            self.last_request, self.last_request_id = request, self.request_id(request)
        table, earlier_values = <tuple>row
        values = list(<tuple>earlier_values)
        values[<int>TRACK], values[<int>START] = track, time_ns
        values[REQUEST_COLUMN[table]] = self.last_request_id
        self.running[number] = table, tuple(values)
        return True

    def remember_begun(self):
        """The note that `begin_again` did not know has now been dealt with, and was sound."""
        if self.unknown_key is not None:
            self.earlier.add(self.unknown_key, self.running[self.unknown_number])
            self.unknown_key = None

    def end(self, number, int64_t time_ns, int status, bint is_finished=True):
        row = self.running.pop(number, None)
        if row is None:
            self.end_later(number, time_ns, status)
            return
        cdef tuple values
        table, values = <tuple>row
        if values[<int>ESSENTIAL] is not None:
            ending = max(0, time_ns - <int64_t>values[<int>START]), is_finished, <object>status or None
            self.tables.context_rows[table].append(values + ending)
