/* Differences between CPython versions and C libraries. */
#ifndef TRACEREEL_COMPAT_H
#define TRACEREEL_COMPAT_H

#include <Python.h>
#include <stdint.h>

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
#include <internal/pycore_frame.h>
#endif

/* PyUnstable_Code_GetExtra, without its call and its checks. */
static inline uint64_t code_extra(PyCodeObject *code, Py_ssize_t index)
{
    struct {
        Py_ssize_t size;
        uintptr_t values[];
    } *extra = code->co_extra;
    return extra && index < extra->size ? extra->values[index] : 0;
}

/* A new reference to the running Python code, or NULL. Unlike PyEval_GetFrame, it does not
 * allocate a frame object. */
static inline PyCodeObject *running_code(int *offset)
{
#if PY_VERSION_HEX >= 0x030D0000
    struct _PyInterpreterFrame *frame = PyThreadState_Get()->current_frame;
#else
    struct _PyInterpreterFrame *frame = PyThreadState_Get()->cframe->current_frame;
#endif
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
