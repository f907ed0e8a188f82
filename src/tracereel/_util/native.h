/* What the Cython loops share: checked pointers into buffers, a cursor, and a growing array.
 *
 * It is C so that the rare paths can stay out of line. Written in Cython, they would be copied
 * into every call, which makes the modules slow to compile. native.pxd declares it for Cython.
 * A function that fails sets a Python exception, whether or not its caller holds the GIL.
 */
#pragma once

#include <Python.h>
#include <stdint.h>

/* Not `cold`, with which GCC takes the loops around such a call for cold too. */
#define OUT_OF_LINE static __attribute__((noinline, unused))
#define RARELY(condition) __builtin_expect(!!(condition), 0)

OUT_OF_LINE void set_error(PyObject *type, const char *message)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    if (message)
        PyErr_SetString(type, message);
    else
        PyErr_SetNone(type);
    PyGILState_Release(gil);
}

/* The memory of a buffer that must hold `count` items of `size` bytes. An empty one may be NULL.
 * The caller keeps `owner` alive, and its size unchanged, while it uses the pointer. */
OUT_OF_LINE void *items_of(PyObject *owner, Py_ssize_t count, Py_ssize_t size)
{
    Py_buffer view;
    if (PyObject_GetBuffer(owner, &view, PyBUF_SIMPLE) < 0)
        return NULL;
    void *items = view.buf;
    Py_ssize_t length = view.len;
    PyBuffer_Release(&view);
    if (count >= 0 && length / size >= count)
        return items;
    set_error(PyExc_ValueError, "a column is shorter than its batch");
    return NULL;
}

/* The columns of a ZoneColumns. */
typedef struct {
    Py_ssize_t rows;
    int32_t *track, *site;
    int64_t *start, *dur, *self;
    int32_t *depth;
    uint8_t *finished;
} Zones;

OUT_OF_LINE void *column_of(PyObject *columns, const char *name, Py_ssize_t rows, Py_ssize_t size)
{
    PyObject *column = PyErr_Occurred() ? NULL : PyObject_GetAttrString(columns, name);
    void *items = column ? items_of(column, rows, size) : NULL;
    Py_XDECREF(column);
    return items;
}

OUT_OF_LINE Zones zones_of(PyObject *columns)
{
    PyObject *number = PyObject_GetAttrString(columns, "rows");
    Py_ssize_t rows = number ? PyNumber_AsSsize_t(number, PyExc_OverflowError) : -1;
    Py_XDECREF(number);
    return (Zones){
        rows,
        column_of(columns, "track", rows, 4),
        column_of(columns, "site", rows, 4),
        column_of(columns, "start_ns", rows, 8),
        column_of(columns, "dur_ns", rows, 8),
        column_of(columns, "self_ns", rows, 8),
        column_of(columns, "depth", rows, 4),
        column_of(columns, "finished", rows, 1),
    };
}

/* The bounds-checked cursor through which a parser reads a file's bytes. */
typedef struct {
    const uint8_t *at, *end;
} Cursor;

static inline const uint8_t *take(Cursor *cursor, size_t size)
{
    if (RARELY(size > (size_t)(cursor->end - cursor->at))) {
        set_error(PyExc_ValueError, "it ends in the middle of a field");
        return NULL;
    }
    cursor->at += size;
    return cursor->at - size;
}

/* A growing array. It starts all zero, and so do the items that it gains. */
typedef struct {
    void *items;
    Py_ssize_t length, capacity;
} Vector;

OUT_OF_LINE int grow(Vector *vector, Py_ssize_t capacity, size_t size)
{
    capacity = Py_MAX(capacity, Py_MAX(2 * vector->capacity, 4));
    char *items = realloc(vector->items, capacity * size);
    if (!items) {
        set_error(PyExc_MemoryError, NULL);
        return -1;
    }
    memset(items + vector->capacity * size, 0, (capacity - vector->capacity) * size);
    vector->items = items;
    vector->capacity = capacity;
    return 0;
}

/* Adds an item, which may hold what an earlier one left there. */
static inline void *push(Vector *vector, size_t size)
{
    if (RARELY(vector->length == vector->capacity) && grow(vector, vector->length + 1, size) < 0)
        return NULL;
    return (char *)vector->items + vector->length++ * size;
}

/* Adds to a vector of bytes. */
static inline int append(Vector *bytes, const void *data, Py_ssize_t size)
{
    if (RARELY(size > bytes->capacity - bytes->length) && grow(bytes, bytes->length + size, 1) < 0)
        return -1;
    if (size)
        memcpy((char *)bytes->items + bytes->length, data, size);
    bytes->length += size;
    return 0;
}

OUT_OF_LINE int lengthen_to_hold(Vector *vector, Py_ssize_t index, size_t size)
{
    if (index < 0) {
        set_error(PyExc_ValueError, "an id is negative");
        return -1;
    }
    if (index >= vector->capacity && grow(vector, index + 1, size) < 0)
        return -1;
    vector->length = index + 1;
    return 0;
}

/* The item at `index`. The vector grows to hold it. */
static inline void *item_at(Vector *vector, Py_ssize_t index, size_t size)
{
    if (RARELY((size_t)index >= (size_t)vector->length) && lengthen_to_hold(vector, index, size) < 0)
        return NULL;
    return (char *)vector->items + index * size;
}

/* Frees a vector of vectors. */
static inline void clear_vectors(Vector *vectors)
{
    for (Py_ssize_t i = 0; i < vectors->length; i++)
        free(((Vector *)vectors->items)[i].items);
    free(vectors->items);
    *vectors = (Vector){0};
}
