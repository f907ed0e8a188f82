/* A mapped file as a buffer. Python's mmap would hold a descriptor for as long as it lives, which
 * the program would see, and of which the collector has too few for all pools. */
#include "probe.h"

#include <sys/stat.h>

typedef struct {
    PyObject_HEAD
    void *memory;
    size_t size;
} SharedMemory;

static int get_buffer(PyObject *self, Py_buffer *view, int flags)
{
    SharedMemory *shared = (SharedMemory *)self;
    return PyBuffer_FillInfo(view, self, shared->memory, (Py_ssize_t)shared->size, 0, flags);
}

static void unmap(PyObject *self)
{
    munmap(((SharedMemory *)self)->memory, ((SharedMemory *)self)->size);
    PyObject_Free(self);
}

static PyTypeObject SharedMemoryType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "tracereel._probe._native.SharedMemory",
    .tp_basicsize = sizeof(SharedMemory),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = unmap,
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = get_buffer},
};

/* map_file(fd, is_copy=False): a memoryview of the whole file. Changes to a copy stay here. */
static PyObject *map_file(PyObject *module, PyObject *args)
{
    int fd, is_copy = false;
    struct stat status;
    if (!PyArg_ParseTuple(args, "i|p", &fd, &is_copy))
        return NULL;
    if (fstat(fd, &status) < 0)
        return PyErr_SetFromErrno(PyExc_OSError);
    size_t size = (size_t)status.st_size;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, is_copy ? MAP_PRIVATE : MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return PyErr_SetFromErrno(PyExc_OSError);
    SharedMemory *shared = PyObject_New(SharedMemory, &SharedMemoryType);
    if (!shared) {
        munmap(memory, size);
        return NULL;
    }
    shared->memory = memory;
    shared->size = size;
    PyObject *view = PyMemoryView_FromObject((PyObject *)shared);
    Py_DECREF(shared);
    return view;
}

int shared_memory_init(PyObject *module)
{
    static PyMethodDef functions[] = {{"map_file", map_file, METH_VARARGS, NULL}, {NULL}};
    return PyType_Ready(&SharedMemoryType) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
