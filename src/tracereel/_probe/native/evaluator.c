/* Python 3.11's hooks: the frame evaluator (PEP 523), and the profile hook that stands in for it.
 *
 * Under an evaluator each Python call takes C stack. Once a thread has used a quarter of its
 * stack, the evaluator steps aside until that call returns, and the profile hook records
 * meanwhile. It stays until the calls whose start it recorded have returned.
 */
#include "evaluation.h"

#if PY_VERSION_HEX < 0x030C0000

static enum { HOOK_NONE, HOOK_EVALUATOR, HOOK_PROFILE } chosen;
static bool profiling; /* chosen, or standing in */
static uint64_t newest_profiled_thread;

static int profile_hook(PyObject *unused, PyFrameObject *frame, int what, PyObject *argument);
static PyObject *evaluate(PyThreadState *state, _PyInterpreterFrame *frame, int throwing);
static PyObject *call_function(PyObject *callable, PyObject *const *args, size_t nargsf, PyObject *names);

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

COLD_PATH void record_unusual_call(Thread *thread, Frame *frame, PyObject *globals)
{
    record_call_slowly(&(Event){thread, frame, frame->f_code, frame_has_run(frame) ? RESUMES : STARTS}, globals);
}

COLD_PATH void record_unusual_return(Thread *thread, Frame *frame, PyObject *result)
{
    Event event = {thread, frame, frame->f_code, RETURNS, result};
    if (!result) {
        event.moment = RAISES;
        event.value = raised_exception(PyThreadState_Get());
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

COLD_PATH PyObject *evaluate_aside(Thread *thread, PyThreadState *state, _PyInterpreterFrame *frame, int throwing)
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

COLD_PATH PyObject *evaluate_in_full(PyThreadState *state, Frame *frame, int throwing)
{
    PyCodeObject *code = frame->f_code;
    ENTER(thread);
    if (!thread)
        return _PyEval_EvalFrameDefault(state, frame, throwing);
    /* Under another tool's evaluator, which calls this one, stepping aside saves nothing. */
    if (may_be_short_of_stack(thread) && is_short_of_stack(thread) && installed_evaluator() == evaluate)
        return evaluate_aside(thread, state, frame, throwing);
    if (state->c_profilefunc == profile_hook || tag_is_idle(code_tag(code)))
        return _PyEval_EvalFrameDefault(state, frame, throwing);
    record_call(thread, frame, code, frame->f_globals);
    PyObject *result = _PyEval_EvalFrameDefault(state, frame, throwing);
    follow_greenlets(thread);
    record_return(thread, frame, code, result);
    return result;
}

COLD_PATH void record_return_in_full(Thread *thread, Frame *frame, PyObject *result)
{
    follow_greenlets(thread);
    record_return(thread, frame, frame->f_code, result);
}

HOT_PATH PyObject *evaluate_frame(Thread *thread, PyThreadState *state, Frame *frame, int throwing)
{
    PyCodeObject *code = frame->f_code;
    if (unlikely(makes_generator(frame, code)))
        return _PyEval_EvalFrameDefault(state, frame, throwing);
    if (unlikely(!thread || may_be_short_of_stack(thread) || state->c_profilefunc)
        || may_have_switched_greenlets(thread, state))
        return evaluate_in_full(state, frame, throwing);
    uint64_t tag = code->co_flags & ANY_GENERATOR ? tag_for_call(thread, state, code_tag(code)) : code_tag(code);
    if (unlikely(!try_call(thread, frame, tag)))
        return tag_is_idle(tag) ? _PyEval_EvalFrameDefault(state, frame, throwing) : evaluate_in_full(state, frame, throwing);
    PyObject *result = _PyEval_EvalFrameDefault(state, frame, throwing);
    if (may_have_switched_greenlets(thread, state) || unlikely(!try_return(thread, frame, tag)))
        record_return_in_full(thread, frame, result);
    return result;
}

/* That of a class, perhaps. */
COLD_PATH PyObject *evaluate_body(PyThreadState *state, Frame *frame, int throwing)
{
    PyObject *result = evaluate_frame(this_python_thread, state, frame, throwing);
    if (result)
        subscripts_guard_members(frame->f_locals);
    return result;
}

static PyObject *evaluate(PyThreadState *state, _PyInterpreterFrame *frame, int throwing)
{
    PyFunctionObject *function = frame->f_func;
    if (unlikely(frame->f_locals) && SUBSCRIPTS_IGNORE_EVALUATOR)
        return evaluate_body(state, frame, throwing);
    if (function->vectorcall == _PyFunction_Vectorcall && has_plain_parameters(frame->f_code)) {
        function->vectorcall = call_function;
        if (SUBSCRIPTS_IGNORE_EVALUATOR && frame->f_code->co_argcount == 2 && frame->localsplus[0])
            subscripts_guard_class(Py_TYPE(frame->localsplus[0]));
    }
    return evaluate_frame(this_python_thread, state, frame, throwing);
}

/* A finalizer runs within the call, so an endless chain of them meets the recursion limit. */
COLD_PATH void drop_last_reference(PyThreadState *state, PyObject *object)
{
    state->recursion_remaining--;
    Py_DECREF(object);
    state->recursion_remaining++;
}

HOT_PATH void drop_reference(PyThreadState *state, PyObject *object)
{
    if (likely(Py_REFCNT(object) != 1))
        Py_DECREF(object);
    else
        drop_last_reference(state, object);
}

/* Undoes `push_frame`, unless the program has had a look at the frame. */
HOT_PATH void end_frame(PyThreadState *state, Frame *frame)
{
    if (unlikely(frame->frame_obj || frame->f_locals)) {
        let_interpreter_end_frame(state, frame);
        return;
    }
    for (Py_ssize_t i = 0, count = frame->stacktop; i < count; i++)
        if (frame->localsplus[i])
            drop_reference(state, frame->localsplus[i]);
    drop_reference(state, (PyObject *)frame->f_func);
    drop_reference(state, (PyObject *)frame->f_code);
    state->datastack_top = (PyObject **)frame;
}

static PyObject *call_function(PyObject *callable, PyObject *const *args, size_t nargsf, PyObject *names)
{
    PyFunctionObject *function = (PyFunctionObject *)callable;
    Py_ssize_t count = PyVectorcall_NARGS(nargsf);
    Thread *thread = this_python_thread;
    if (unlikely(*evaluator_field != evaluate && function->vectorcall == call_function))
        function->vectorcall = _PyFunction_Vectorcall;
    if (unlikely(!thread || *evaluator_field != evaluate))
        return _PyFunction_Vectorcall(callable, args, nargsf, names);
    PyThreadState *state = state_of(thread);
    if (!is_plain_call(state, function, count, names))
        return _PyFunction_Vectorcall(callable, args, nargsf, names);
    Frame *frame = push_frame(state, function, count);
    copy_arguments(frame, args, count);
    PyObject *result = evaluate_frame(thread, state, frame, 0);
    end_frame(state, frame);
    return result;
}

static PyObject *install_evaluator(PyObject *module, PyObject *unused)
{
    /* A tool that wrapped this evaluator may have put it back after the last recording. */
    if (installed_evaluator() != _PyEval_EvalFrameDefault && installed_evaluator() != evaluate)
        Py_RETURN_FALSE;
    chosen = HOOK_EVALUATOR;
    set_evaluator(evaluate);
    subscripts_guard_all();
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
    return stand_in_init(module) < 0 || subscripts_init() < 0 ? -1 : PyModule_AddFunctions(module, functions);
}

#endif
