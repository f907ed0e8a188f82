/* The callbacks for sys.monitoring, from Python 3.12. */
#include "probe.h"

#if PY_VERSION_HEX >= 0x030C0000

#include <opcode.h>

/* Called straight through its vectorcall slot: a built-in function would add a recursion check,
 * which costs time and fails in a program at its recursion limit. */
typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
} Callback;

static PyObject *disable; /* sys.monitoring.DISABLE */

static inline bool is_event(PyObject *const *args, size_t nargsf, Py_ssize_t wanted)
{
    return likely(PyVectorcall_NARGS(nargsf) >= wanted && PyCode_Check(args[0]));
}

static inline bool try_start(Thread *thread, Frame *frame, uint64_t tag)
{
    Frame *caller = likely(frame) ? frame->previous : NULL;
    if (unlikely(!caller))
        return false;
    /* A call from C has a frame of the interpreter's own between it and its caller. */
    bool follows_on = is_innermost(&thread->calls, frame_id(caller))
                      || is_innermost(&thread->calls, frame_id(caller->previous));
    return likely(follows_on) && try_call(thread, frame, tag);
}

static void record_start(const Event *event)
{
    check_caller(event->thread, frame_id(event->frame), event->frame->previous);
    if (!try_call(event->thread, event->frame, code_tag(event->code)))
        record_call_slowly(event, NULL);
}

/* A callback that calls no function saves no registers, which is worth 2 ns of a recorded call. */
static inline bool needs_no_calls(const Thread *thread)
{
    return !FREE_THREADED && likely(thread) && likely(thread->state) && likely(!probe.has_greenlets)
           && likely(probe.use_cycles);
}

/* Code that the evaluator has recorded comes back to the callbacks if the bypass ends. */
static inline bool is_bypassed(PyCodeObject *code)
{
    uint64_t tag = code_tag(code);
    if (!CAN_BYPASS || !(tag_flags(tag) & TAG_BYPASSED) || !tag_is_current(tag))
        return false;
    if (!probe.is_bypassing) {
        code_set_flags(code, tag_flags(tag) & ~(uint32_t)TAG_BYPASSED);
        specialise_soon(code);
    }
    return probe.is_bypassing;
}

static inline bool has_value(Moment moment) { return moment != STARTS && moment != RESUMES; }

/* Code that is left out is not reported again, by the events that allow it. */
#define CALLBACK(name, moment, try_usual, record, may_disable)                                                  \
    static __attribute__((noinline)) PyObject *name##_in_full(PyObject *const *args)                            \
    {                                                                                                           \
        PyCodeObject *code = (PyCodeObject *)args[0];                                                           \
        ENTER(thread);                                                                                          \
        if (unlikely(!thread))                                                                                  \
            Py_RETURN_NONE;                                                                                     \
        if (is_bypassed(code)) {                                                                                \
            bool is_needed = has_value(moment) && earlier_calls_hear_return(thread, code);                      \
            return Py_NewRef(may_disable && !is_needed ? disable : Py_None);                                    \
        }                                                                                                       \
        Frame *frame = thread->state ? current_frame(*thread->state) : running_frame();                         \
        if (try_usual(thread, frame, code_tag(code)))                                                           \
            Py_RETURN_NONE;                                                                                     \
        if (may_disable && tag_is_idle(code_tag(code)))                                                         \
            return Py_NewRef(disable);                                                                          \
        if (frame) /* Code that is not Python's can fire events too. */                                         \
            record(&(Event){thread, frame, code, moment, has_value(moment) ? args[2] : NULL});                  \
        Py_RETURN_NONE;                                                                                         \
    }                                                                                                           \
                                                                                                                \
    static PyObject *name(PyObject *self, PyObject *const *args, size_t nargsf, PyObject *names)                \
    {                                                                                                           \
        if (!is_event(args, nargsf, has_value(moment) ? 3 : 1))                                                 \
            Py_RETURN_NONE;                                                                                     \
        PyCodeObject *code = (PyCodeObject *)args[0];                                                           \
        Thread *thread = this_python_thread;                                                                    \
        if (needs_no_calls(thread) && likely(try_usual(thread, current_frame(*thread->state), code_tag(code)))) \
            Py_RETURN_NONE;                                                                                     \
        return name##_in_full(args);                                                                            \
    }

CALLBACK(on_start, STARTS, try_start, record_start, true)
CALLBACK(on_resume, RESUMES, try_start, record_start, true)
CALLBACK(on_throw, RESUMES, try_start, record_start, false)
CALLBACK(on_yield, YIELDS, try_return, record_return_slowly, true)
CALLBACK(on_return, RETURNS, try_return, record_return_slowly, true)
CALLBACK(on_unwind, RAISES, try_return, record_return_slowly, false)

static bool passes_starred_arguments(PyCodeObject *code, PyObject *offset)
{
    PyObject *bytes = PyCode_GetCode(code);
    Py_ssize_t at = PyLong_AsSsize_t(offset);
    bool starred = bytes && at >= 0 && at < PyBytes_GET_SIZE(bytes)
                   && (uint8_t)PyBytes_AS_STRING(bytes)[at] == CALL_FUNCTION_EX;
    Py_XDECREF(bytes);
    PyErr_Clear();
    return starred;
}

static PyObject *on_c_call(PyObject *self, PyObject *const *args, size_t nargsf, PyObject *names)
{
    if (!is_event(args, nargsf, 3))
        Py_RETURN_NONE;
    ENTER(thread);
    if (!thread)
        Py_RETURN_NONE;
    PyCodeObject *code = (PyCodeObject *)args[0];
    PyObject *callable = args[2];
    /* The return of a bound method is reported as its function's, or with `*args` not at all. */
    if (PyMethod_Check(callable) && !PyFunction_Check(PyMethod_GET_FUNCTION(callable))
        && !passes_starred_arguments(code, args[1]))
        callable = PyMethod_GET_FUNCTION(callable);
    return Py_NewRef(record_builtin(thread, running_frame(), code, callable, false) ? Py_None : disable);
}

static PyObject *on_c_return(PyObject *self, PyObject *const *args, size_t nargsf, PyObject *names)
{
    if (!is_event(args, nargsf, 3))
        Py_RETURN_NONE;
    ENTER(thread);
    if (thread)
        record_builtin(thread, running_frame(), (PyCodeObject *)args[0], args[2], true);
    Py_RETURN_NONE;
}

static PyTypeObject CallbackType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "tracereel._probe._native.Callback",
    .tp_basicsize = sizeof(Callback),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Callback, call),
    .tp_call = PyVectorcall_Call,
};

static int add_callback(PyObject *module, const char *name, vectorcallfunc call)
{
    Callback *callback = PyObject_New(Callback, &CallbackType);
    if (!callback)
        return -1;
    callback->call = call;
    int result = PyModule_AddObjectRef(module, name, (PyObject *)callback);
    Py_DECREF(callback);
    return result;
}

int hooks_init(PyObject *module)
{
    PyObject *monitoring = PySys_GetObject("monitoring");
    disable = PyObject_GetAttrString(monitoring ? monitoring : Py_None, "DISABLE");
    bool failed = !disable || PyType_Ready(&CallbackType) < 0 || bypass_init(module, monitoring) < 0
                  || add_callback(module, "on_start", on_start) < 0
                  || add_callback(module, "on_resume", on_resume) < 0
                  || add_callback(module, "on_yield", on_yield) < 0
                  || add_callback(module, "on_throw", on_throw) < 0
                  || add_callback(module, "on_return", on_return) < 0
                  || add_callback(module, "on_unwind", on_unwind) < 0
                  || add_callback(module, "on_c_call", on_c_call) < 0
                  || add_callback(module, "on_c_return", on_c_return) < 0;
    return failed ? -1 : 0;
}

#endif
