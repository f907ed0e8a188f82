/* Python 3.11's hooks: the frame evaluator (PEP 523), and the profile hook that stands in for it.
 *
 * Under an evaluator each Python call takes C stack. Once a thread has used a quarter of its
 * stack, the evaluator steps aside until that call returns, and the profile hook records
 * meanwhile. It stays until the calls whose start it recorded have returned.
 */
#include "probe.h"

#if PY_VERSION_HEX < 0x030C0000

#include <pthread.h>

static enum { HOOK_NONE, HOOK_EVALUATOR, HOOK_PROFILE } chosen;
static bool profiling; /* chosen, or standing in */
static uint64_t newest_profiled_thread;

static int profile_hook(PyObject *unused, PyFrameObject *frame, int what, PyObject *argument);
static PyObject *evaluate(PyThreadState *state, _PyInterpreterFrame *frame, int throwing);

static _PyFrameEvalFunction installed_evaluator(void)
{
    return _PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get());
}

static void set_evaluator(_PyFrameEvalFunction evaluator)
{
    _PyInterpreterState_SetEvalFrameFunc(PyInterpreterState_Get(), evaluator);
}

static void set_profile(PyThreadState *state, Py_tracefunc hook)
{
    SavedError saved = error_save();
    _PyEval_SetProfile(state, hook, NULL);
    error_restore(saved);
}

/* Threads are listed newest first. False if another profiler holds the hook of one of them. */
static bool profile_new_threads(void)
{
    bool all = true;
    PyThreadState *newest = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
    uint64_t known = newest_profiled_thread;
    newest_profiled_thread = Py_MAX(known, newest->id);
    for (PyThreadState *state = newest; state && state->id > known; state = state->next) {
        if (!state->c_profilefunc)
            set_profile(state, profile_hook);
        all &= state->c_profilefunc == profile_hook;
    }
    return all;
}

static bool start_profiling(void)
{
    profiling = true;
    newest_profiled_thread = 0;
    return profile_new_threads();
}

static __attribute__((noinline)) void record_unusual_call(Thread *thread, Frame *frame, PyObject *globals)
{
    bool has_run = _PyInterpreterFrame_LASTI(frame) > frame->f_code->_co_firsttraceable;
    record_call_slowly(&(Event){thread, frame, frame->f_code, has_run ? RESUMES : STARTS}, globals);
}

static __attribute__((noinline)) void record_unusual_return(Thread *thread, Frame *frame, PyObject *result)
{
    Event event = {thread, frame, frame->f_code, RETURNS, result};
    if (!result) {
        PyThreadState *state = PyThreadState_Get();
        bool has_instance = state->curexc_value && PyExceptionInstance_Check(state->curexc_value);
        event.moment = RAISES;
        event.value = has_instance ? state->curexc_value : state->curexc_type;
    }
    else if (frame->owner == FRAME_OWNED_BY_GENERATOR && _PyFrame_GetGenerator(frame)->gi_frame_state == FRAME_SUSPENDED)
        event.moment = YIELDS;
    record_return_slowly(&event);
}

static inline void record_call(Thread *thread, Frame *frame, PyCodeObject *code, PyObject *globals)
{
    if (unlikely(!try_call(thread, frame, code_tag(code))))
        record_unusual_call(thread, frame, globals);
}

static inline void record_return(Thread *thread, Frame *frame, PyCodeObject *code, PyObject *result)
{
    if (unlikely(!try_return(thread, frame, code_tag(code))))
        record_unusual_return(thread, frame, result);
}

/* A call that the evaluator began also ends there. Only there is its exception known, for --args. */
static bool evaluator_reports_exception(const Calls *calls, Frame *frame)
{
    return chosen == HOOK_EVALUATOR && !calls->profiled_level && tag_flags(code_tag(frame->f_code)) & TAG_HAS_ARGS;
}

static int profile_hook(PyObject *unused, PyFrameObject *frame_object, int what, PyObject *argument)
{
    ENTER(thread);
    if (!thread)
        return 0;
    Frame *frame = frame_object->f_frame;
    Calls *calls = &thread->calls;
    /* Even once profiling is over: the call may have passed the evaluator before that. */
    if (what == PyTrace_CALL) {
        check_caller(thread, frame_id(frame), frame->previous);
        record_call(thread, frame, frame->f_code, NULL);
        if (!calls->profiled_level && is_innermost(calls, frame_id(frame)))
            calls->profiled_level = calls->level;
    }
    else if (what == PyTrace_RETURN && (argument || !evaluator_reports_exception(calls, frame)))
        record_return(thread, frame, frame->f_code, argument);
    else if (what >= PyTrace_C_CALL && what <= PyTrace_C_RETURN && profiling) {
        if (probe.c_calls)
            record_builtin(thread, frame, frame->f_code, argument, what != PyTrace_C_CALL);
        if (what == PyTrace_C_RETURN)
            profile_new_threads(); /* a thread that was just started has not had the GIL yet */
    }
    if (calls->level < calls->profiled_level || !probe.recording)
        calls->profiled_level = 0;
    if (!profiling && !calls->profiled_level)
        set_profile(PyThreadState_Get(), NULL);
    return 0;
}

static void measure_stack(Thread *thread)
{
    pthread_attr_t attributes;
    void *low;
    size_t size;
    thread->stack_guard = 0;
    if (pthread_getattr_np(pthread_self(), &attributes))
        return;
    if (!pthread_attr_getstack(&attributes, &low, &size)) {
        thread->stack_low = (uintptr_t)low;
        thread->stack_guard = size - Py_MIN(size / 4, 16 << 20);
    }
    pthread_attr_destroy(&attributes);
}

static inline bool past_guard(Thread *thread)
{
    return (uintptr_t)__builtin_frame_address(0) - thread->stack_low < thread->stack_guard;
}

static __attribute__((noinline)) PyObject *
evaluate_aside(Thread *thread, PyThreadState *state, _PyInterpreterFrame *frame, int throwing)
{
    uint64_t start = now();
    set_evaluator(_PyEval_EvalFrameDefault);
    bool complete = start_profiling();
    PyObject *result = _PyEval_EvalFrameDefault(state, frame, throwing);
    if (chosen == HOOK_EVALUATOR && installed_evaluator() == _PyEval_EvalFrameDefault) {
        profiling = false;
        set_evaluator(evaluate);
    }
    if (!complete) {
        follow_greenlets(thread);
        SavedError saved = error_save();
        note_send(thread, note_pack("sis", "unrecorded", (int64_t)start,
                                    "deep recursion while another profiler held the profile hook"));
        error_restore(saved);
    }
    return result;
}

static PyObject *evaluate(PyThreadState *state, _PyInterpreterFrame *frame, int throwing)
{
    PyCodeObject *code = frame->f_code;
    ENTER(thread);
    bool makes_generator = code->co_flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR)
                           && frame->owner != FRAME_OWNED_BY_GENERATOR;
    if (unlikely(makes_generator || !thread))
        return _PyEval_EvalFrameDefault(state, frame, throwing);
    if (unlikely(past_guard(thread))) {
        if (thread->stack_guard == UINTPTR_MAX)
            measure_stack(thread);
        /* Under another tool's evaluator, which calls this one, stepping aside saves nothing. */
        if (past_guard(thread) && installed_evaluator() == evaluate)
            return evaluate_aside(thread, state, frame, throwing);
    }
    if (unlikely(state->c_profilefunc == profile_hook || tag_is_idle(code_tag(code))))
        return _PyEval_EvalFrameDefault(state, frame, throwing);
    record_call(thread, frame, code, frame->f_globals);
    PyObject *result = _PyEval_EvalFrameDefault(state, frame, throwing);
    follow_greenlets(thread);
    record_return(thread, frame, code, result);
    return result;
}

/* An `x[i]` that was specialised before the evaluator came calls __getitem__ behind its back,
 * for as long as that function keeps its version. */
static void forget_getitem_versions(PyTypeObject *type)
{
    if (type->tp_flags & Py_TPFLAGS_HEAPTYPE) {
        PyObject *function = PyDict_GetItemString(type->tp_dict, "__getitem__");
        if (function && PyFunction_Check(function))
            ((PyFunctionObject *)function)->func_version = 0;
    }
    PyObject *reference;
    for (Py_ssize_t i = 0; type->tp_subclasses && PyDict_Next(type->tp_subclasses, &i, NULL, &reference);) {
        PyObject *subclass = PyWeakref_GET_OBJECT(reference);
        if (subclass != Py_None && ((PyTypeObject *)subclass)->tp_base == type)
            forget_getitem_versions((PyTypeObject *)subclass);
    }
}

static PyObject *install_evaluator(PyObject *module, PyObject *unused)
{
    /* A tool that wrapped this evaluator may have put it back after the last recording. */
    if (installed_evaluator() != _PyEval_EvalFrameDefault && installed_evaluator() != evaluate)
        Py_RETURN_FALSE;
    chosen = HOOK_EVALUATOR;
    set_evaluator(evaluate);
    forget_getitem_versions(&PyBaseObject_Type);
    Py_RETURN_TRUE;
}

static PyObject *install_profile_hook(PyObject *module, PyObject *unused)
{
    chosen = HOOK_PROFILE;
    return PyBool_FromLong(start_profiling());
}

static PyObject *hook_is_installed(PyObject *module, PyObject *unused)
{
    return PyBool_FromLong(profiling ? PyThreadState_Get()->c_profilefunc == profile_hook
                                     : installed_evaluator() == evaluate);
}

/* Each thread's profile hook removes itself when its recorded calls have returned. */
static PyObject *remove_hook(PyObject *module, PyObject *unused)
{
    if (installed_evaluator() == evaluate)
        set_evaluator(_PyEval_EvalFrameDefault);
    chosen = HOOK_NONE;
    profiling = false;
    Py_RETURN_NONE;
}

int hooks_init(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"install_evaluator", install_evaluator, METH_NOARGS, NULL},
        {"install_profile_hook", install_profile_hook, METH_NOARGS, NULL},
        {"hook_is_installed", hook_is_installed, METH_NOARGS, NULL},
        {"remove_hook", remove_hook, METH_NOARGS, NULL},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions);
}

#endif
