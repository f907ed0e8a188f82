# Cython's declarations of native.h, which says what each is for.

from libc.stdint cimport int32_t, int64_t, uint8_t


cdef extern from "tracereel/_util/native.h":
    ctypedef struct Zones:
        Py_ssize_t rows
        int32_t *track
        int32_t *site
        int64_t *start
        int64_t *dur
        int64_t *self
        int32_t *depth
        uint8_t *finished

    ctypedef struct Cursor:
        const uint8_t *at
        const uint8_t *end

    ctypedef struct Vector:
        void *items
        Py_ssize_t length, capacity

    void *items_of(object owner, Py_ssize_t count, Py_ssize_t size) except? NULL
    Zones zones_of(object columns) except *
    const uint8_t *take(Cursor *cursor, size_t size) except NULL nogil
    int grow(Vector *vector, Py_ssize_t capacity, size_t size) except -1 nogil
    void *push(Vector *vector, size_t size) except NULL nogil
    int append(Vector *bytes, const void *data, Py_ssize_t size) except -1 nogil
    void *item_at(Vector *vector, Py_ssize_t index, size_t size) except NULL nogil
    void clear_vectors(Vector *vectors) noexcept nogil
