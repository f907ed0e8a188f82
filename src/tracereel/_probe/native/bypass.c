/* From Python 3.12: a frame evaluator that records ordinary code, and so spares it sys.monitoring.
 *
 * Dispatching two events costs more than all the rest of a recorded call. The callbacks stay
 * registered, and disable themselves in code that has TAG_BYPASSED. They record all other code: that
 * whose variables are read at its return, for one, since the evaluator gets its frame back empty.
 *
 * The bypass ends for the rest of the recording when a thread runs short of C stack, another tool
 * evaluates frames, a trace function is set, or another tool takes an id of sys.monitoring. The last
 * two would get other events than they do untraced. The callbacks then record everything.
 */
#include "evaluation.h"

#if CAN_BYPASS

#include <opcode.h>

#define BYPASSED ((uint64_t)TAG_BYPASSED << 32)
/* With these flags, nothing is read from a frame at its end. */
#define BYPASSABLE_FLAGS (TAG_NO_SITE | TAG_RENAMES_THREAD | TAG_RUNS_TASK | TAG_MAY_BEGIN_STEP)
/* What each run of the interpreter's loop takes from the allowance for recursion in C. */
#define LOOP_RECURSION_UNITS 2

static vectorcallfunc general_call; /* what a function's `vectorcall` is without us */
static int function_watcher = -1;
static PyObject *restart_events, *init_name;
static PyCFunctionObject *use_tool_id; /* NULL if the program has replaced it */
static PyMethodDef *plain_use_tool_id, watched_use_tool_id;

static PyObject *evaluate(PyThreadState *state, Frame *frame, int throwing);
static PyObject *call_function(PyObject *callable, PyObject *const *args, size_t nargsf, PyObject *names);

/* Untraced, a call from Python takes nothing from that allowance. The check of the stack stands in. */
HOT_PATH PyObject *run_frame(PyThreadState *state, Frame *frame, int throwing)
{
#if PY_VERSION_HEX < 0x030E0000
    state->c_recursion_remaining += LOOP_RECURSION_UNITS;
    PyObject *result = _PyEval_EvalFrameDefault(state, frame, throwing);
    state->c_recursion_remaining -= LOOP_RECURSION_UNITS;
    return result;
#else
    return _PyEval_EvalFrameDefault(state, frame, throwing);
#endif
}

/* Only once they are specialised do these instructions run a generator, a property or the like without
 * taking C stack. Under an evaluator that fails, and each failure doubles their wait for the next try. */
static bool may_inline(int opcode)
{
#ifdef BINARY_SUBSCR
    if (opcode == BINARY_SUBSCR)
        return true;
#endif
    return opcode == FOR_ITER || opcode == LOAD_ATTR || opcode == BINARY_OP || opcode == CALL;
}

void specialise_soon(PyCodeObject *code)
{
    SavedError saved = error_save();
    PyObject *plain = PyCode_GetCode(code); /* It has zeros for the counters, which could look like instructions. */
    const uint8_t *written = plain ? (uint8_t *)PyBytes_AS_STRING(plain) : NULL;
    uint8_t *running = (uint8_t *)code->co_code_adaptive;
    for (Py_ssize_t at = 0; plain && at < PyBytes_GET_SIZE(plain); at += 2)
        if (may_inline(written[at]) && running[at] == written[at])
            running[at + 2] = running[at + 3] = 0;
    Py_XDECREF(plain);
    error_restore(saved);
}

static int give_back(PyObject *object, void *last_code)
{
    PyFunctionObject *function = (PyFunctionObject *)object;
    if (PyFunction_Check(object) && function->vectorcall == call_function) {
        function->vectorcall = general_call;
        PyCodeObject *code = (PyCodeObject *)function->func_code;
        if (code != *(PyCodeObject **)last_code && code_tag(code)) /* Without a tag it has not run. */
            specialise_soon(code);
        *(PyCodeObject **)last_code = code;
    }
    return true;
}

static void withdraw(void)
{
    probe.is_bypassing = false;
    if (use_tool_id)
        use_tool_id->m_ml = plain_use_tool_id;
    if (installed_evaluator() == evaluate)
        set_evaluator(_PyEval_EvalFrameDefault);
    if (function_watcher < 0)
        return;
    PyFunction_ClearWatcher(function_watcher);
    function_watcher = -1;
    /* The interpreter inlines no call of an adopted function, so a long chain of closures would fill
     * the C stack. Those that `gc.freeze` hides are given back at their next call. */
    PyUnstable_GC_VisitObjects(give_back, &(PyCodeObject *){NULL});
}

static void hand_back_to_monitoring(void)
{
    SavedError saved = error_save();
    withdraw();
    /* Not through the object, whose check of recursion might fail just here. */
    Py_XDECREF(PyCFunction_GET_FUNCTION(restart_events)(PyCFunction_GET_SELF(restart_events), NULL));
    error_restore(saved);
}

/* Under an evaluator, that tool would get C_RETURN for Python functions, and no STOP_ITERATION. */
static PyObject *give_way_to_tool(PyObject *module, PyObject *const *args, Py_ssize_t count)
{
    PyObject *result = ((_PyCFunctionFast)(void *)plain_use_tool_id->ml_meth)(module, args, count);
    if (result && probe.is_bypassing)
        hand_back_to_monitoring();
    return result;
}

static void find_use_tool_id(PyObject *monitoring)
{
    PyObject *function = PyObject_GetAttrString(monitoring, "use_tool_id");
    if (!function || !PyCFunction_Check(function) || PyCFunction_GET_FLAGS(function) != METH_FASTCALL) {
        Py_XDECREF(function);
        PyErr_Clear();
        return;
    }
    use_tool_id = (PyCFunctionObject *)function;
    plain_use_tool_id = use_tool_id->m_ml;
    watched_use_tool_id = *plain_use_tool_id;
    watched_use_tool_id.ml_meth = (PyCFunction)(void *)give_way_to_tool;
}

/* Recording */

/* By now the frame is gone, and perhaps its code. */
COLD_PATH void record_unusual_return(Thread *thread, Frame *frame, uint64_t tag)
{
    follow_greenlets(thread);
    if (!probe.recording || !tag_is_current(tag) || try_return(thread, frame, tag ^ BYPASSED))
        return;
    SavedError saved = error_save();
    leave_call(thread, frame_id(frame), (uint32_t)tag);
    error_restore(saved);
}

/* For a call that `try_call` has recorded. */
HOT_PATH PyObject *run_recorded(Thread *thread, PyThreadState *state, Frame *frame, int throwing, uint64_t tag)
{
    PyObject *result = run_frame(state, frame, throwing);
    if (may_have_switched_greenlets(thread, state) || unlikely(!try_return(thread, frame, tag ^ BYPASSED)))
        record_unusual_return(thread, frame, tag);
    return result;
}

/* Python 3.13 enters a simple `__init__` from a call of its class without asking the evaluator. */
static bool may_run_behind_evaluator(Frame *frame)
{
    PyCodeObject *code = frame_code(frame);
    if (PY_MINOR_VERSION != 13 || !code->co_argcount || !has_plain_parameters(code) || code->co_flags & ANY_GENERATOR)
        return false;
    if (code->co_name == init_name)
        return true;
    PyObject *self = frame_slot(frame, 0), *initializer = self ? class_attribute(Py_TYPE(self), init_name) : NULL;
    bool is_initializer = initializer && PyFunction_Check(initializer) && PyFunction_GET_CODE(initializer) == (PyObject *)code;
    Py_XDECREF(initializer);
    return is_initializer;
}

/* Only for code of which the callbacks have begun no call, so that no call has an event from each. */
void classify_for_bypass(Frame *frame)
{
    PyCodeObject *code = frame_code(frame);
    SavedError saved = error_save();
    uint32_t flags = tag_flags(code_classify(code, frame->f_globals));
    if (!(flags & ~BYPASSABLE_FLAGS) && !may_run_behind_evaluator(frame))
        code_set_flags(code, flags | TAG_BYPASSED);
    error_restore(saved);
}

static PyObject *run_unusual(Thread *thread, PyThreadState *state, Frame *frame, int throwing)
{
    PyCodeObject *code = (PyCodeObject *)Py_NewRef(frame_code(frame));
    Event event = {thread, frame, code, frame_has_run(frame) ? RESUMES : STARTS};
    record_call_slowly(&event, frame->f_globals);
    PyObject *result = run_frame(state, frame, throwing);
    follow_greenlets(thread);
    event.moment = result ? RETURNS : RAISES;
    if (tag_flags(code_tag(code)) & TAG_BYPASSED) /* In a later recording it may be watched. */
        record_return_slowly(&event);
    Py_DECREF(code);
    return result;
}

COLD_PATH PyObject *evaluate_in_full(PyThreadState *state, Frame *frame, int throwing)
{
    ENTER(thread);
    if (!probe.is_bypassing) /* A tool that wrapped this evaluator may have put it back. */
        withdraw();
    else if (thread && (*evaluator_field != evaluate || state->c_tracefunc || is_short_of_stack(thread)))
        hand_back_to_monitoring();
    PyCodeObject *code = frame_code(frame);
    /* sys.monitoring does not report what another tool's callback calls, and so neither do we. */
    if (!probe.is_bypassing || !thread || !probe.recording || probe.awaiting_main || state->tracing
        || makes_generator(frame, code))
        return run_frame(state, frame, throwing);
    if (!tag_is_current(code_tag(code)))
        classify_for_bypass(frame);
    if (!(tag_flags(code_tag(code)) & TAG_BYPASSED))
        return run_frame(state, frame, throwing);
    return run_unusual(thread, state, frame, throwing);
}

HOT_PATH bool is_ready(const Thread *thread, const PyThreadState *state)
{
    return likely(!may_be_short_of_stack(thread)) && likely(!state->tracing) && likely(!state->c_tracefunc)
           && !may_have_switched_greenlets(thread, state);
}

/* Arguments. An inlined call takes them from its caller's stack, so one that the function lets go of
 * is freed at once. Through `vectorcall` the caller would keep it, so we take them ourselves. */

#if PY_VERSION_HEX >= 0x030E0000
#define object_of(reference) ((PyObject *)((reference).bits & ~STACK_REFERENCE_TAGS))
#define is_empty(reference) PyStackRef_IsNull(reference)
#define release(reference) PyStackRef_CLOSE(reference)
#define NONE_REFERENCE PyStackRef_None
#else
#define object_of(reference) (reference)
#define is_empty(reference) (!(reference))
#define release(reference) Py_DECREF(reference)
#define NONE_REFERENCE Py_None /* which is immortal */
#endif

/* Where the running instruction keeps the call's arguments. NULL if the call comes from C. */
HOT_PATH Reference *arguments_on_stack(PyThreadState *state, PyObject *function, PyObject *const *args, Py_ssize_t count,
                                       bool has_names)
{
    Frame *caller = current_frame(state);
    if (unlikely(!caller || caller->owner > FRAME_OWNED_BY_GENERATOR))
        return NULL;
#if PY_VERSION_HEX >= 0x030E0000
    /* `args` is a copy. The stack ends with the function, `self` or a gap, the others, and any names. */
    _Py_CODEUNIT instruction = *caller->instr_ptr;
    if (instruction.op.code != (has_names ? CALL_KW : CALL) || !caller->stackpointer)
        return NULL;
    Reference *call = caller->stackpointer - has_names - instruction.op.arg - 2;
    if (call < caller->localsplus || object_of(call[0]) != function || count != instruction.op.arg + !is_empty(call[1]))
        return NULL;
    Reference *first = call + 1 + is_empty(call[1]);
    for (Py_ssize_t i = 0; i < count; i++)
        if (object_of(first[i]) != args[i])
            return NULL;
    return first;
#else
    if ((uintptr_t)args - (uintptr_t)caller >= frame_size(frame_code(caller)) * sizeof *args)
        return NULL;
    /* A built-in may pass on some of its own, so these must be all that the instruction has. */
#if PY_VERSION_HEX >= 0x030D0000
    int written = caller->instr_ptr->op.arg;
    bool has_gap = count == written && args[-2] == function && !args[-1];
#else
    int written = caller->prev_instr->op.arg;
    bool has_gap = count == written && args[-1] == function && !args[-2];
#endif
    return has_gap || (count == written + 1 && args[-1] == function) ? (Reference *)args : NULL;
#endif
}

/* Python 3.14 has a copy of `self` in a variable of its own, so that one must stay. */
HOT_PATH Py_ssize_t staying_arguments(Reference *on_stack) { return PY_MINOR_VERSION >= 14 && !is_empty(on_stack[-1]); }

HOT_PATH void take_arguments(Frame *frame, Reference *on_stack, PyObject *const *args, Py_ssize_t count)
{
    Py_ssize_t i = staying_arguments(on_stack);
    copy_arguments(frame, args, i);
    for (; i < count; i++) {
        KEEP_LOOP_PLAIN(i);
        frame->localsplus[i] = on_stack[i];
        on_stack[i] = NONE_REFERENCE;
    }
}

/* For a call that is not plain, from its `vectorcall` until its frame is evaluated. */
static THREAD_LOCAL struct {
    Reference *on_stack;
    Py_ssize_t count;
} bound_arguments;

/* The new frame holds each of them by now. */
static void release_bound_arguments(void)
{
    Reference *on_stack = bound_arguments.on_stack;
    bound_arguments.on_stack = NULL;
    for (Py_ssize_t i = staying_arguments(on_stack); i < bound_arguments.count; i++) {
        Reference argument = on_stack[i];
        on_stack[i] = NONE_REFERENCE;
        release(argument);
    }
}

/* The entries */

static void adopt(PyFunctionObject *function)
{
    /* PyFunction_SetVectorcall would keep its calls from being specialised even after the recording. */
    if (function->vectorcall == general_call)
        function->vectorcall = call_function;
}

static int adopt_new_function(PyFunction_WatchEvent event, PyFunctionObject *function, PyObject *value)
{
    if (event == PyFunction_EVENT_CREATE)
        adopt(function);
    return 0;
}

HOT_PATH PyObject *evaluate_frame(Thread *thread, PyThreadState *state, Frame *frame, int throwing)
{
    PyCodeObject *code = frame_code(frame);
    if (unlikely(!is_ready(thread, state)))
        return evaluate_in_full(state, frame, throwing);
    if (unlikely(makes_generator(frame, code)))
        return run_frame(state, frame, throwing);
    uint64_t tag = code->co_flags & ANY_GENERATOR ? tag_for_call(thread, state, code_tag(code)) : code_tag(code);
    if (likely(try_call(thread, frame, tag ^ BYPASSED)))
        return run_recorded(thread, state, frame, throwing, tag);
    return evaluate_in_full(state, frame, throwing);
}

static PyObject *evaluate(PyThreadState *state, Frame *frame, int throwing)
{
    Thread *thread = this_python_thread;
    if (bound_arguments.on_stack)
        release_bound_arguments();
    else if (frame->owner == FRAME_OWNED_BY_THREAD && probe.is_bypassing && PyFunction_Check(object_of(frame->f_funcobj)))
        adopt((PyFunctionObject *)object_of(frame->f_funcobj)); /* It may be older than the recording. */
    if (unlikely(!thread || !probe.is_bypassing || *evaluator_field != evaluate))
        return evaluate_in_full(state, frame, throwing);
    return evaluate_frame(thread, state, frame, throwing);
}

COLD_PATH PyObject *call_in_general(PyObject *function, PyObject *const *args, size_t nargsf, PyObject *names)
{
    if (probe.is_bypassing && *evaluator_field != evaluate)
        hand_back_to_monitoring();
    if (!probe.is_bypassing) {
        if (((PyFunctionObject *)function)->vectorcall == call_function)
            ((PyFunctionObject *)function)->vectorcall = general_call;
        return general_call(function, args, nargsf, names);
    }
    bound_arguments.count = PyVectorcall_NARGS(nargsf) + (names ? PyTuple_GET_SIZE(names) : 0);
    bound_arguments.on_stack = arguments_on_stack(PyThreadState_Get(), function, args, bound_arguments.count, names);
    PyObject *result = general_call(function, args, nargsf, names);
    bound_arguments.on_stack = NULL; /* if they did not fit the parameters */
    return result;
}

static PyObject *call_function(PyObject *callable, PyObject *const *args, size_t nargsf, PyObject *names)
{
    PyFunctionObject *function = (PyFunctionObject *)callable;
    Py_ssize_t count = PyVectorcall_NARGS(nargsf);
    Thread *thread = this_python_thread;
    if (unlikely(!thread || !probe.is_bypassing || *evaluator_field != evaluate))
        return call_in_general(callable, args, nargsf, names);
    PyThreadState *state = state_of(thread);
    if (!is_plain_call(state, function, count, names))
        return call_in_general(callable, args, nargsf, names);
    Reference *on_stack = arguments_on_stack(state, callable, args, count, false);
    Frame *frame = push_frame(state, function, count);
    if (on_stack)
        take_arguments(frame, on_stack, args, count);
    else
        copy_arguments(frame, args, count);
    return evaluate_frame(thread, state, frame, 0);
}

/* False if another tool evaluates frames, or if sys.monitoring serves this recording better: only it
 * reports built-ins, and only under it does code that is left out cost nothing. */
static PyObject *begin_bypass(PyObject *module, PyObject *unused)
{
    if (probe.c_calls || !probe.tracing_calls || probe.include != Py_None || probe.exclude != Py_None)
        Py_RETURN_FALSE;
    if (installed_evaluator() != _PyEval_EvalFrameDefault && installed_evaluator() != evaluate)
        Py_RETURN_FALSE;
    if (function_watcher < 0 && (function_watcher = PyFunction_AddWatcher(adopt_new_function)) < 0) {
        PyErr_Clear();
        Py_RETURN_FALSE;
    }
    set_evaluator(evaluate);
    probe.is_bypassing = true;
    if (use_tool_id)
        use_tool_id->m_ml = &watched_use_tool_id;
    Py_RETURN_TRUE;
}

static PyObject *end_bypass(PyObject *module, PyObject *unused)
{
    withdraw();
    Py_RETURN_NONE;
}

/* The interpreter does not export it, but gives it to each new function. */
static vectorcallfunc find_general_call(PyObject *globals)
{
    PyObject *code = (PyObject *)PyCode_NewEmpty("", "", 0), *function = code ? PyFunction_New(code, globals) : NULL;
    vectorcallfunc call = function ? ((PyFunctionObject *)function)->vectorcall : NULL;
    Py_XDECREF(function);
    Py_XDECREF(code);
    return call;
}

int bypass_init(PyObject *module, PyObject *monitoring)
{
    static PyMethodDef functions[] = {
        {"begin_bypass", begin_bypass, METH_NOARGS, NULL},
        {"end_bypass", end_bypass, METH_NOARGS, NULL},
        {NULL},
    };
    find_use_tool_id(monitoring);
    bool failed = !(general_call = find_general_call(PyModule_GetDict(module)))
                  || !(init_name = PyUnicode_InternFromString("__init__"))
                  || !(restart_events = PyObject_GetAttrString(monitoring, "restart_events"));
    return failed ? -1 : PyModule_AddFunctions(module, functions);
}

#else

int bypass_init(PyObject *module, PyObject *monitoring) { return 0; }
void specialise_soon(PyCodeObject *code) {}
void classify_for_bypass(Frame *frame) {}

#endif
