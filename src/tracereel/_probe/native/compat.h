/* Differences between CPython versions and C libraries. */
#ifndef TRACEREEL_COMPAT_H
#define TRACEREEL_COMPAT_H

#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>

_Static_assert(sizeof(void *) == 8, "tracereel needs a 64-bit platform");

/* The default model costs a function call per access. Only glibc has room for this one in a
 * library that is loaded at run time. */
#ifdef __GLIBC__
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
#else
#define THREAD_LOCAL __thread
#endif

#if PY_VERSION_HEX < 0x030C0000
#define PyUnstable_Eval_RequestCodeExtraIndex _PyEval_RequestCodeExtraIndex
#define PyUnstable_Code_SetExtra _PyCode_SetExtra
#endif

#define Py_BUILD_CORE
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe_structs.h>
#else
#include <internal/pycore_frame.h>
#endif
#undef Py_BUILD_CORE

/* The interpreter's own frame. Unlike a frame object, it exists without being asked for. */
typedef struct _PyInterpreterFrame Frame;

/* From 3.14, the low bits of a reference in a frame say how it is counted. */
#define STACK_REFERENCE_TAGS ((uintptr_t)3)

/* bypass.c knows how these versions make frames and pass arguments. */
#if PY_VERSION_HEX >= 0x030C0000 && PY_VERSION_HEX < 0x030F0000 && !defined(Py_GIL_DISABLED) && !defined(Py_DEBUG)
#define CAN_BYPASS 1
#else
#define CAN_BYPASS 0
#endif

/* Linux 5.14 has this, but the headers of glibc before 2.35, which wheels are built on, do not. */
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

#if PY_VERSION_HEX < 0x030D0000
#define Py_IsFinalizing _Py_IsFinalizing
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }
#endif

/* Each of these three gives a new reference, or NULL and no error. Without the GIL, another thread
 * could free a borrowed one. The container may be NULL, or not be a dict. */

static inline PyObject *dict_get(PyObject *dict, PyObject *key)
{
    if (!dict || !key || !PyDict_Check(dict))
        return NULL;
#if PY_VERSION_HEX >= 0x030D0000
    PyObject *value;
    if (PyDict_GetItemRef(dict, key, &value) < 0)
        PyErr_Clear();
    return value;
#else
    return Py_XNewRef(PyDict_GetItem(dict, key));
#endif
}

static inline PyObject *dict_get_named(PyObject *dict, const char *name)
{
    PyObject *key = PyUnicode_FromString(name), *value = dict_get(dict, key);
    if (!key)
        PyErr_Clear();
    Py_XDECREF(key);
    return value;
}

/* What a code object's `co_extra` points to. */
typedef struct {
    Py_ssize_t size;
    uintptr_t values[];
} CodeExtra;

static inline Frame *current_frame(PyThreadState *state)
{
#if PY_VERSION_HEX >= 0x030D0000
    return state->current_frame;
#else
    return state->cframe->current_frame;
#endif
}

/* It lasts as long as its thread state, and each greenlet has another. NULL before the first call. */
static inline void *first_frame_block(const PyThreadState *state)
{
    _PyStackChunk *block = state->datastack_chunk;
    while (block && block->previous)
        block = block->previous;
    return block;
}

static inline Frame *running_frame(void) { return current_frame(PyThreadState_Get()); }

/* A new reference to the running Python code, or NULL. */
static inline PyCodeObject *running_code(int *offset)
{
    Frame *frame = running_frame();
    if (!frame)
        return NULL;
#if PY_VERSION_HEX >= 0x030C0000
    PyObject *code = PyUnstable_InterpreterFrame_GetCode(frame);
    if (!PyCode_Check(code)) { /* a frame that stands for a call from C */
        Py_DECREF(code);
        return NULL;
    }
    *offset = PyUnstable_InterpreterFrame_GetLasti(frame);
    return (PyCodeObject *)code;
#else
    *offset = _PyInterpreterFrame_LASTI(frame) * (int)sizeof(_Py_CODEUNIT);
    return (PyCodeObject *)Py_NewRef(frame->f_code);
#endif
}

/* Borrowed. The frame must be one of Python code, as `python_frame_from` gives. */
static inline PyCodeObject *frame_code(const Frame *frame)
{
#if PY_VERSION_HEX >= 0x030E0000
    return (PyCodeObject *)(frame->f_executable.bits & ~STACK_REFERENCE_TAGS);
#elif PY_VERSION_HEX >= 0x030D0000
    return (PyCodeObject *)frame->f_executable;
#else
    return frame->f_code;
#endif
}

/* Of the running instruction, in bytes. */
static inline int frame_offset(Frame *frame)
{
#if PY_VERSION_HEX >= 0x030E0000
    return PyUnstable_InterpreterFrame_GetLasti(frame);
#else
    return _PyInterpreterFrame_LASTI(frame) * (int)sizeof(_Py_CODEUNIT);
#endif
}

/* Whether a frame that is about to be evaluated resumes, and does not start. */
static inline bool frame_has_run(Frame *frame)
{
#if PY_VERSION_HEX >= 0x030C0000
    return frame_offset(frame) > 2 * frame_code(frame)->_co_firsttraceable;
#else
    return _PyInterpreterFrame_LASTI(frame) > frame->f_code->_co_firsttraceable;
#endif
}

/* Borrowed, or NULL: what the frame holds for the variable with this index in `co_localsplusnames`. */
static inline PyObject *frame_slot(const Frame *frame, int index)
{
#if PY_VERSION_HEX >= 0x030E0000
    return (PyObject *)(frame->localsplus[index].bits & ~STACK_REFERENCE_TAGS);
#else
    return frame->localsplus[index];
#endif
}

static inline bool local_has_cell(const PyCodeObject *code, int index)
{
    enum { CELL = 0x40, FREE = 0x80 };
    return PyBytes_AS_STRING(code->co_localspluskinds)[index] & (CELL | FREE);
}

/* The interpreter also has frames of its own, for calls from C and around `__init__`. */
static inline bool is_python_frame(Frame *frame)
{
#if PY_VERSION_HEX >= 0x030E0000
    if (frame->owner >= FRAME_OWNED_BY_INTERPRETER)
        return false;
#elif PY_VERSION_HEX >= 0x030C0000
    if (frame->owner == FRAME_OWNED_BY_CSTACK)
        return false;
#endif
    PyCodeObject *code = frame_code(frame);
    return PyCode_Check(code)
           && (frame->owner == FRAME_OWNED_BY_GENERATOR || frame_offset(frame) >= 2 * code->_co_firsttraceable);
}

/* This frame or the nearest of its callers that runs Python code, or NULL. */
static inline Frame *python_frame_from(Frame *frame)
{
    while (frame && !is_python_frame(frame))
        frame = frame->previous;
    return frame;
}

/* NULL for any other object, and for a coroutine that is running or has ended. */
static inline Frame *frame_of_coroutine(PyObject *object)
{
    if (!PyCoro_CheckExact(object) || ((PyCoroObject *)object)->cr_frame_state >= 0)
        return NULL;
    return (Frame *)&((PyCoroObject *)object)->cr_iframe;
}

/* A new reference to what a class or its bases hold under this name, or NULL. It runs no code. */
static inline PyObject *class_attribute(PyTypeObject *type, PyObject *name)
{
#if PY_VERSION_HEX >= 0x030D0000
    return _PyType_LookupRef(type, name);
#else
    return Py_XNewRef(_PyType_Lookup(type, name));
#endif
}

/* PyObject_GenericGetAttr, without the cost of an AttributeError. */
static inline PyObject *instance_attribute(PyObject *object, PyObject *name)
{
    return _PyObject_GenericGetAttrWithDict(object, name, NULL, 1);
}

/* On 3.11 any allocation may start a collection, whose finalizers are the program's code. */

static inline bool hold_off_collections(void) { return PY_VERSION_HEX < 0x030C0000 && PyGC_Disable(); }

static inline void allow_collections(bool were_held_off)
{
    if (were_held_off)
        PyGC_Enable();
}

#if PY_VERSION_HEX < 0x030C0000
/* Borrowed: the exception that is being raised, or its class if it has no instance yet. */
static inline PyObject *raised_exception(const PyThreadState *state)
{
    bool has_instance = state->curexc_value && PyExceptionInstance_Check(state->curexc_value);
    return has_instance ? state->curexc_value : state->curexc_type;
}
#endif

/* Hooks run while an exception travels. It is set aside, and errors of our own are dropped. */
typedef struct {
    PyObject *type, *value, *traceback;
} SavedError;

static inline SavedError error_save(void)
{
    SavedError saved;
    PyErr_Fetch(&saved.type, &saved.value, &saved.traceback);
    return saved;
}

static inline void error_restore(SavedError saved)
{
    PyErr_Restore(saved.type, saved.value, saved.traceback);
}

#endif
