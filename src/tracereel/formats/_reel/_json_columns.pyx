"""Rows as the JSON of a rows chunk, which has an array for each column."""

from cpython.bytes cimport PyBytes_AS_STRING
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t, uint64_t
from libc.stdlib cimport free

from tracereel._util.native cimport Vector, append


cdef int add_bytes(Vector *out, bytes data) except -1:
    return append(out, PyBytes_AS_STRING(data), len(data))


cdef int add_digits(Vector *out, uint64_t number) except -1:
    cdef char[20] digits
    cdef int first = 20
    while number or first == 20:
        first -= 1
        digits[first] = c"0" + number % 10
        number //= 10
    return append(out, &digits[first], 20 - first)


cdef int add_value(Vector *out, value, dict texts, to_json) except -1:
    cdef long long number
    cdef int is_too_large
    if type(value) is int:
        number = PyLong_AsLongLongAndOverflow(value, &is_too_large)
        if number >= 0 and not is_too_large:
            return add_digits(out, number)
    elif type(value) is str:
        # Most columns repeat a few texts, and each is encoded only once.
        encoded = texts.get(value)
        if encoded is None:
            encoded = texts[value] = to_json(value).encode()
        return add_bytes(out, encoded)
    elif value is None:
        return add_bytes(out, b"null")
    elif type(value) is bool:
        return add_bytes(out, b"true" if value else b"false")
    return add_bytes(out, to_json(value).encode())


def json_columns(names, list rows not None, to_json):
    """Each row is a tuple that begins with a value for each name. `to_json` encodes one value."""
    cdef Vector out = Vector(NULL, 0, 0)
    cdef Py_ssize_t column, row
    cdef dict texts = {}
    try:
        add_bytes(&out, b"{")
        for column, name in enumerate(names):
            add_bytes(&out, b"," if column else b"")
            add_value(&out, name, texts, to_json)
            add_bytes(&out, b":[")
            for row in range(len(rows)):
                append(&out, b",", row > 0)
                add_value(&out, (<tuple?>rows[row])[column], texts, to_json)
            add_bytes(&out, b"]")
        add_bytes(&out, b"}")
        return (<char *>out.items)[:out.length]
    finally:
        free(out.items)


def time_range_of(list rows not None, Py_ssize_t start_column, Py_ssize_t dur_column):
    cdef int64_t first = INT64_MAX, last = INT64_MIN, start, dur
    cdef tuple row
    for row in rows:
        start, dur = row[start_column], row[dur_column]
        first, last = min(first, start), max(last, start + dur)
    return first, last
