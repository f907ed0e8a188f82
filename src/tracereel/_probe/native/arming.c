/* Which code sets off a trap when it is called; see traps.c.
 *
 * Armed code claims a value stack so large that its frame fits into no chunk that is in use. All
 * code is armed before it first runs, and muting disarms it. A generator's frame lies in no chunk.
 */
#include "muting.h"

#if PY_VERSION_HEX < 0x030C0000

#define Py_BUILD_CORE
#undef _PyGC_FINALIZED /* The public headers have another. */
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#undef Py_BUILD_CORE

#define SMALLEST_PADDING 2100

/* More slots than an ordinary chunk has, and than the code could use, since it has fewer
 * instructions. So armed code is known by its size alone, even in a copy. The steps keep a chunk
 * from having the size of an arena of objects. */
int padding(PyCodeObject *code)
{
    if (Py_SIZE(code) < SMALLEST_PADDING)
        return SMALLEST_PADDING;
    int slots = 8192;
    while (slots <= Py_SIZE(code) && slots < INT_MAX / 16)
        slots *= 4;
    return slots;
}

bool is_armed(PyCodeObject *code) { return code->co_stacksize >= padding(code); }

void arm(PyCodeObject *code)
{
    if (!is_armed(code) && !(code->co_flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR)))
        code->co_stacksize += padding(code);
}

void disarm(PyCodeObject *code)
{
    if (is_armed(code))
        code->co_stacksize -= padding(code);
}

bool can_revive(void) { return trapped_interpreter != NULL; }

void revive(PyCodeObject *code)
{
    if (can_revive())
        arm(code);
}

/* Muted code was remembered when a trap disarmed it. A template may run it again at every node. */
static void arm_unless_muted(PyCodeObject *code)
{
    if (!tag_is_idle(code_tag(code)) && !is_muted(load_of(code)))
        arm(code);
}

static void with_nested_code(PyObject *code, void (*apply)(PyCodeObject *))
{
    if (!code || !PyCode_Check(code))
        return;
    apply((PyCodeObject *)code);
    PyObject *constants = ((PyCodeObject *)code)->co_consts;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(constants); i++)
        with_nested_code(PyTuple_GET_ITEM(constants, i), apply);
}

static void with_code_in(PyGC_Head *list, void (*apply)(PyCodeObject *))
{
    for (PyGC_Head *head = _PyGCHead_NEXT(list); head != list; head = _PyGCHead_NEXT(head))
        if (PyFunction_Check((PyObject *)(head + 1)))
            with_nested_code(PyFunction_GET_CODE((PyObject *)(head + 1)), apply);
}

/* `gc.get_objects` would leave out frozen objects, and write to every page of a forked heap. */
static void with_all_code(void (*apply)(PyCodeObject *))
{
    struct _gc_runtime_state *collector = &PyInterpreterState_Get()->gc;
    for (int generation = 0; generation < NUM_GENERATIONS; generation++)
        with_code_in(&collector->generations[generation].head, apply);
    with_code_in(&collector->permanent_generation.head, apply);
}

/* An evaluator for one frame. That frame was made before its code could be armed, so it is left
 * unused, and the code runs in a new one. */
static PyObject *run_program_armed(PyThreadState *state, Frame *frame, int throwing)
{
    if (state->tracing) /* another audit hook */
        return _PyEval_EvalFrameDefault(state, frame, throwing);
    _PyInterpreterState_SetEvalFrameFunc(state->interp, _PyEval_EvalFrameDefault);
    if (!trapped_interpreter || current_frame(state) || frame->f_locals != frame->f_globals)
        return _PyEval_EvalFrameDefault(state, frame, throwing);
    with_nested_code((PyObject *)frame->f_code, arm);
    return PyEval_EvalCode((PyObject *)frame->f_code, frame->f_globals, frame->f_locals);
}

/* A .pyc that is given as the program is read by C, and then run without the event "exec". */
static void notice_compiled_program(const char *event)
{
    PyInterpreterState *interpreter = PyInterpreterState_Get();
    bool is_read = !strncmp(event, "marshal.load", strlen("marshal.load")) && !running_frame();
    bool has_evaluator = _PyInterpreterState_GetEvalFrameFunc(interpreter) != _PyEval_EvalFrameDefault;
    if (is_read && interpreter == trapped_interpreter && !has_evaluator)
        _PyInterpreterState_SetEvalFrameFunc(interpreter, run_program_armed);
}

/* These events are the ways in which new code gets to run. The code is their last argument. */
static int arm_new_code(const char *event, PyObject *args, void *unused)
{
    if (event[0] == 'm' && probe.awaiting_main)
        notice_compiled_program(event);
    if (event[0] != 'e' && event[0] != 'f' && event[0] != 'o')
        return 0;
    bool has_code = !strcmp(event, "exec") || !strcmp(event, "function.__new__") || !strcmp(event, "object.__setattr__");
    if (has_code && PyTuple_GET_SIZE(args) && trapped_interpreter == PyInterpreterState_Get())
        with_nested_code(PyTuple_GET_ITEM(args, PyTuple_GET_SIZE(args) - 1), arm_unless_muted);
    return 0;
}

static PyCFunction audited_id;

/* Any audit hook would double the cost of `id`, which `copy` and `pickle` call for each object. */
static PyObject *id_without_audit(PyObject *module, PyObject *object)
{
    const _Py_AuditHookEntry *first = _PyRuntime.audit_hook_head;
    bool is_audited = !first || first->next || first->hookCFunction != arm_new_code || PyInterpreterState_Get()->audit_hooks;
    return is_audited ? audited_id(module, object) : PyLong_FromVoidPtr(object);
}

static void spare_id_the_audit(void)
{
    PyObject *function = dict_get_named(PyEval_GetBuiltins(), "id");
    PyMethodDef *definition = function && PyCFunction_Check(function) ? ((PyCFunctionObject *)function)->m_ml : NULL;
    if (definition && definition->ml_flags == METH_O && !strcmp(definition->ml_name, "id")) {
        audited_id = definition->ml_meth;
        definition->ml_meth = id_without_audit;
    }
    Py_XDECREF(function);
}

/* 1 if we have our audit hook, 0 if another has refused it, or -1 with an error. */
int arming_add_audit_hook(void)
{
    static bool has_asked;
    if (!has_asked && PySys_AddAuditHook(arm_new_code, NULL) < 0) {
        if (!PyErr_ExceptionMatches(PyExc_Exception))
            return -1;
        PyErr_Clear();
    }
    has_asked = true;
    /* A refusal by RuntimeError is reported as success. */
    for (const _Py_AuditHookEntry *entry = _PyRuntime.audit_hook_head; entry; entry = entry->next)
        if (entry->hookCFunction == arm_new_code)
            return 1;
    return 0;
}

int arming_begin(void)
{
    static bool is_prepared;
    if (!is_prepared) {
        if (hide_padding() < 0)
            return -1;
        spare_id_the_audit();
        is_prepared = true;
    }
    with_all_code(arm);
    return 0;
}

void arming_end(void) { with_all_code(disarm); }

#endif
