# `append` is public, so it needs a signature. It is also faster to call on a subclass this way.
# cython: binding=True
"""The fast path of MetricStorage.append: a copy into a buffer, with other threads kept out."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongAndOverflow
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from tracereel._util.native cimport Vector, grow

# From this size on, a copy costs more than a write of its own.
cdef enum:
    LARGE = 1 << 16


cdef class Buffers:
    """A buffer for each file. What does not fit goes to the subclass's `_write_through`."""

    cdef Vector *buffers
    cdef Py_ssize_t count, size

    def __dealloc__(self):
        self.release()

    def append(self, data, storage_id=0):
        """Add any bytes-like object to the end of one file. Any thread may call it."""
        cdef Py_buffer view
        cdef int overflowed
        cdef long index = -1
        if type(storage_id) is int:
            index = PyLong_AsLongAndOverflow(storage_id, &overflowed)  # -1 if it does not fit
        try:
            PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
        except (BufferError, ValueError, TypeError):
            return self._write_through(data, storage_id)
        try:
            if self.copy(&view, index):
                return None
        finally:
            PyBuffer_Release(&view)
        return self._write_through(data, storage_id)

    @cython.final
    @cython.critical_section
    cdef bint copy(self, Py_buffer *view, Py_ssize_t index) except -1:
        cdef Vector *buffer = self.buffers + index if 0 <= index < self.count else NULL
        if not buffer or view.len >= LARGE or buffer.length + view.len > self.size:
            return False
        if buffer.length + view.len > buffer.capacity:
            grow(buffer, buffer.length + view.len, 1)
        if view.len:
            memcpy(<char *>buffer.items + buffer.length, view.buf, view.len)
        buffer.length += view.len
        return True

    @cython.critical_section
    def _make_buffers(self, Py_ssize_t count, Py_ssize_t size):
        self.release()
        self.buffers = <Vector *>calloc(count, sizeof(Vector))
        if not self.buffers:
            raise MemoryError
        self.count, self.size = count, size

    @cython.critical_section
    def _stop_buffering(self):
        self.size = -1

    @cython.critical_section
    def _take(self, Py_ssize_t index):
        if not 0 <= index < self.count:
            return b""
        cdef Vector *buffer = &self.buffers[index]
        data = PyBytes_FromStringAndSize(<char *>buffer.items, buffer.length)
        buffer.length = 0
        return data

    @cython.critical_section
    def _free_buffers(self):
        self.release()

    @cython.final
    cdef void release(self) noexcept:
        for index in range(self.count):
            free(self.buffers[index].items)
        free(self.buffers)
        self.buffers, self.count = NULL, 0
