# What the native loops share. Every pointer into a Python buffer is made here, checked for size.

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy, memset


cdef inline void *items_of(object owner, Py_ssize_t count, Py_ssize_t size) except? NULL:
    # The caller keeps `owner` alive, and its size unchanged, while it uses the pointer.
    cdef Py_buffer view
    PyObject_GetBuffer(owner, &view, PyBUF_SIMPLE)
    cdef void *items = view.buf
    cdef Py_ssize_t length = view.len
    PyBuffer_Release(&view)
    if count < 0 or length // size < count:
        raise ValueError("a column is shorter than its batch")
    return items


cdef struct Zones:
    Py_ssize_t rows
    int32_t *track
    int32_t *site
    int64_t *start
    int64_t *dur
    int64_t *self
    int32_t *depth
    uint8_t *finished


cdef inline Zones zones_of(object columns) except *:
    cdef Py_ssize_t rows = columns.rows
    return Zones(
        rows,
        <int32_t *>items_of(columns.track, rows, 4),
        <int32_t *>items_of(columns.site, rows, 4),
        <int64_t *>items_of(columns.start_ns, rows, 8),
        <int64_t *>items_of(columns.dur_ns, rows, 8),
        <int64_t *>items_of(columns.self_ns, rows, 8),
        <int32_t *>items_of(columns.depth, rows, 4),
        <uint8_t *>items_of(columns.finished, rows, 1),
    )


# The bounds-checked cursor through which a parser reads a file's bytes.
cdef struct Cursor:
    const uint8_t *at
    const uint8_t *end


cdef inline const uint8_t *take(Cursor *cursor, size_t size) except NULL nogil:
    if size > <size_t>(cursor.end - cursor.at):
        with gil:
            raise ValueError("it ends in the middle of a field")
    cursor.at += size
    return cursor.at - size


# A growing array. It starts all zero, and so do the items that it gains.
cdef struct Vector:
    void *items
    Py_ssize_t length
    Py_ssize_t capacity


cdef inline int grow(Vector *vector, Py_ssize_t capacity, size_t size) except -1 nogil:
    capacity = max(capacity, 2 * vector.capacity, 4)
    cdef char *items = <char *>realloc(vector.items, capacity * size)
    if not items:
        with gil:
            raise MemoryError()
    memset(items + vector.capacity * size, 0, (capacity - vector.capacity) * size)
    vector.items = items
    vector.capacity = capacity
    return 0


cdef inline void *push(Vector *vector, size_t size) except NULL nogil:
    # The item may hold what an earlier one left there.
    if vector.length == vector.capacity:
        grow(vector, vector.length + 1, size)
    vector.length += 1
    return <char *>vector.items + (vector.length - 1) * size


cdef inline int append(Vector *text, const void *data, Py_ssize_t size) except -1 nogil:
    if size > text.capacity - text.length:
        grow(text, text.length + size, 1)
    if size:
        memcpy(<char *>text.items + text.length, data, size)
    text.length += size
    return 0


cdef inline void *item_at(Vector *vector, Py_ssize_t index, size_t size) except NULL nogil:
    if <size_t>index >= <size_t>vector.length:
        if index < 0:
            with gil:
                raise ValueError("an id is negative")
        if index >= vector.capacity:
            grow(vector, index + 1, size)
        vector.length = index + 1
    return <char *>vector.items + index * size


cdef inline void clear_vectors(Vector *vectors) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(vectors.length):
        free((<Vector *>vectors.items)[i].items)
    free(vectors.items)
    vectors[0] = Vector(NULL, 0, 0)
