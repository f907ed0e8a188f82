/* Hearing of generators and coroutines on Python 3.11 under --budget.
 *
 * Their frames set off no trap. But they are resumed only through the C functions of a few types.
 * Those are wrapped, to put an evaluator in place for just as long as it takes to reach the frame.
 */
#include "muting.h"

#if PY_VERSION_HEX < 0x030C0000

#define Py_BUILD_CORE
#undef _PyGC_FINALIZED /* The public headers have another. */
#include <internal/pycore_interp.h>
#undef Py_BUILD_CORE

static _PyFrameEvalFunction displaced_evaluator; /* NULL for the interpreter's own */
static THREAD_LOCAL bool is_resuming;            /* inside a wrapper, and not in Python code that it runs */

static PyObject *evaluate(PyThreadState *state, Frame *frame, int throwing);

/* Returns what it was before. */
static bool set_resuming(PyInterpreterState *interpreter, bool now_resuming)
{
    if (now_resuming && interpreter->eval_frame != evaluate) {
        displaced_evaluator = interpreter->eval_frame;
        interpreter->eval_frame = evaluate;
    }
    else if (!now_resuming && interpreter->eval_frame == evaluate)
        interpreter->eval_frame = displaced_evaluator;
    bool was_resuming = is_resuming;
    is_resuming = now_resuming;
    return was_resuming;
}

static inline bool is_wanted(PyCodeObject *code)
{
    return trapped_interpreter && probe.recording && !is_muted(load_of(code)) && !tag_is_idle(code_tag(code));
}

static void record_end(PyThreadState *state, Thread *thread, Frame *frame, PyObject *result)
{
    Event event = {thread, frame, frame->f_code, RETURNS, result};
    if (!result) {
        event.moment = RAISES;
        event.value = raised_exception(state);
    }
    else if (_PyFrame_GetGenerator(frame)->gi_frame_state == FRAME_SUSPENDED)
        event.moment = YIELDS;
    follow_greenlets(thread);
    record_counted_return(&event);
}

static PyObject *evaluate(PyThreadState *state, Frame *frame, int throwing)
{
    bool was_resuming = set_resuming(state->interp, false);
    _PyFrameEvalFunction run = state->interp->eval_frame ? state->interp->eval_frame : _PyEval_EvalFrameDefault;
    PyCodeObject *code = frame->f_code;
    bool is_heard = frame->owner == FRAME_OWNED_BY_GENERATOR && is_wanted(code) && !state->tracing
                    && state->interp == trapped_interpreter;
    Thread *thread = is_heard ? thread_enter() : NULL;
    if (thread)
        record_counted_call(&(Event){thread, frame, code, frame_has_run(frame) ? RESUMES : STARTS}, frame->f_globals);
    PyObject *result = run(state, frame, throwing);
    if (thread && trapped_interpreter)
        record_end(state, thread, frame, result);
    set_resuming(state->interp, was_resuming);
    return result;
}

/* Where a wrapper cannot tell which frames will run, as with `throw`, the evaluator does. */
#define OWN_CODE_IS_WANTED is_wanted(((PyGenObject *)self)->gi_code)
#define ANY_CODE_IS_WANTED (trapped_interpreter != NULL)

#define WRAPPER(name, is_needed, Result, parameters, arguments)   \
    static Result(*plain_##name) parameters;                      \
    static __attribute__((noinline)) Result heard_##name parameters \
    {                                                             \
        PyInterpreterState *interpreter = PyInterpreterState_Get(); \
        bool was_resuming = set_resuming(interpreter, true);      \
        Result result = plain_##name arguments;                   \
        set_resuming(interpreter, was_resuming);                  \
        return result;                                            \
    }                                                             \
    static Result name parameters { return (is_needed) ? heard_##name arguments : plain_##name arguments; }

#define NEXT(name, is_needed) WRAPPER(name, is_needed, PyObject *, (PyObject * self), (self))
#define SEND_SLOT(name) \
    WRAPPER(name, OWN_CODE_IS_WANTED, PySendResult, (PyObject * self, PyObject * value, PyObject * *out), (self, value, out))
#define METHOD(name, is_needed) WRAPPER(name, is_needed, PyObject *, (PyObject * self, PyObject * value), (self, value))
#define THROW(name) \
    WRAPPER(name, ANY_CODE_IS_WANTED, PyObject *, (PyObject * self, PyObject *const *args, Py_ssize_t count), (self, args, count))
#define METHODS(type, is_needed) METHOD(type##_send, is_needed) THROW(type##_throw) METHOD(type##_close, ANY_CODE_IS_WANTED)

NEXT(generator_next, OWN_CODE_IS_WANTED)
NEXT(awaiter_next, ANY_CODE_IS_WANTED)
NEXT(asend_next, ANY_CODE_IS_WANTED)
NEXT(athrow_next, ANY_CODE_IS_WANTED)
SEND_SLOT(generator_send_slot)
SEND_SLOT(coroutine_send_slot)
METHODS(generator, OWN_CODE_IS_WANTED)
METHODS(coroutine, OWN_CODE_IS_WANTED)
METHODS(awaiter, ANY_CODE_IS_WANTED)
METHODS(asend, ANY_CODE_IS_WANTED)
METHODS(athrow, ANY_CODE_IS_WANTED)

static destructor plain_finalize; /* All three types have the same. */

static void finalize(PyObject *self)
{
    if (!trapped_interpreter || ((PyGenObject *)self)->gi_frame_state >= FRAME_COMPLETED) {
        plain_finalize(self);
        return;
    }
    PyInterpreterState *interpreter = PyInterpreterState_Get();
    bool was_resuming = set_resuming(interpreter, true);
    plain_finalize(self);
    set_resuming(interpreter, was_resuming);
}

/* Returns the function that it replaces. */
void *wrap_method(PyMethodDef *methods, const char *name, int flags, void *wrapper)
{
    for (PyMethodDef *method = methods; method->ml_name; method++)
        if (!strcmp(method->ml_name, name) && method->ml_flags == flags) {
            void *plain = method->ml_meth;
            method->ml_meth = wrapper;
            return plain;
        }
    return NULL;
}

static void wrap_special_method(PyTypeObject *type, const char *name, void *wrapper)
{
    PyObject *method = PyDict_GetItemString(type->tp_dict, name);
    if (method && Py_IS_TYPE(method, &PyWrapperDescr_Type))
        ((PyWrapperDescrObject *)method)->d_wrapped = wrapper;
}

static void wrap_finalize(PyTypeObject *type)
{
    wrap_special_method(type, "__del__", finalize);
    plain_finalize = type->tp_finalize;
    type->tp_finalize = finalize;
}

/* Returns the function that it replaces. */
static iternextfunc wrap_next(PyTypeObject *type, iternextfunc wrapper)
{
    wrap_special_method(type, "__next__", wrapper);
    iternextfunc plain = type->tp_iternext;
    type->tp_iternext = wrapper;
    return plain;
}

#define WRAP_METHODS(name, type)                                                               \
    plain_##name##_send = wrap_method(type.tp_methods, "send", METH_O, name##_send);           \
    plain_##name##_throw = wrap_method(type.tp_methods, "throw", METH_FASTCALL, name##_throw); \
    plain_##name##_close = wrap_method(type.tp_methods, "close", METH_NOARGS, name##_close)

/* The wrappers stay for good. */
void resumptions_watch(void)
{
    WRAP_METHODS(generator, PyGen_Type);
    WRAP_METHODS(coroutine, PyCoro_Type);
    WRAP_METHODS(awaiter, _PyCoroWrapper_Type);
    WRAP_METHODS(asend, _PyAsyncGenASend_Type);
    WRAP_METHODS(athrow, _PyAsyncGenAThrow_Type);
    plain_generator_next = wrap_next(&PyGen_Type, generator_next);
    plain_awaiter_next = wrap_next(&_PyCoroWrapper_Type, awaiter_next);
    plain_asend_next = wrap_next(&_PyAsyncGenASend_Type, asend_next);
    plain_athrow_next = wrap_next(&_PyAsyncGenAThrow_Type, athrow_next);
    plain_generator_send_slot = PyGen_Type.tp_as_async->am_send;
    PyGen_Type.tp_as_async->am_send = generator_send_slot;
    plain_coroutine_send_slot = PyCoro_Type.tp_as_async->am_send;
    PyCoro_Type.tp_as_async->am_send = coroutine_send_slot;
    wrap_finalize(&PyGen_Type);
    wrap_finalize(&PyCoro_Type);
    wrap_finalize(&PyAsyncGen_Type);
}

#endif
