"""The path of a small append: a copy, during which other threads are kept out."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from tracereel._model.native cimport Vector, grow

# From this size on, a copy costs more than a write of its own.
cdef enum:
    LARGE = 1 << 16


cdef class Buffers:
    cdef Vector *buffers
    cdef Py_ssize_t count, size

    def __dealloc__(self):
        self.release()

    @cython.critical_section
    def append(self, data, storage_id=0):
        """Add any bytes-like object to the end of one file. Any thread may call it."""
        cdef Py_buffer view
        cdef Vector *buffer
        cdef Py_ssize_t index = storage_id if type(storage_id) is int and 0 <= storage_id < 65_536 else -1
        if 0 <= index < self.count:
            try:
                PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
            except (BufferError, ValueError, TypeError):
                return self._write_through(data, storage_id)
            try:
                buffer = self.buffers + index if index < self.count else NULL
                if buffer and view.len < LARGE and buffer.length + view.len <= self.size:
                    if buffer.length + view.len > buffer.capacity:
                        grow(buffer, buffer.length + view.len, 1)
                    if view.len:
                        memcpy(<char *>buffer.items + buffer.length, view.buf, view.len)
                    buffer.length += view.len
                    return None
            finally:
                PyBuffer_Release(&view)
        return self._write_through(data, storage_id)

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
        data = PyBytes_FromStringAndSize(<char *>self.buffers[index].items, self.buffers[index].length)
        self.buffers[index].length = 0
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
