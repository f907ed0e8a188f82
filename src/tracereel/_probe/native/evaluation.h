/* What the frame evaluators share: evaluator.c on 3.11, and bypass.c on later versions.
 *
 * Under an evaluator the interpreter inlines no call. Each goes through its function's `vectorcall`,
 * whose general binding of arguments costs more than recording does. So functions get a
 * `vectorcall` of ours, which makes the frame of a *plain call* itself: one with only positional
 * arguments, of a function with only such parameters.
 */
#ifndef TRACEREEL_EVALUATION_H
#define TRACEREEL_EVALUATION_H

#include "probe.h"

#if PY_VERSION_HEX >= 0x030E0000
#define Py_BUILD_CORE
#undef _PyGC_FINALIZED /* The public headers have another. */
#include <internal/pycore_interpframe.h>
#undef Py_BUILD_CORE
#endif

#pragma GCC visibility push(hidden)

#define ANY_GENERATOR (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR)
#define HOT_PATH static inline __attribute__((always_inline))
#define COLD_PATH static __attribute__((noinline))

/* evaluation.c */

extern _PyFrameEvalFunction *evaluator_field; /* the interpreter's; NULL before `set_evaluator` */

_PyFrameEvalFunction installed_evaluator(void);
void set_evaluator(_PyFrameEvalFunction evaluator);
bool is_short_of_stack(Thread *thread);

/* subscripts.c */

#define SUBSCRIPTS_IGNORE_EVALUATOR (Py_Version < 0x030B0400)

int subscripts_init(void);
void subscripts_guard_all(void);
void subscripts_guard_class(PyTypeObject *type);
void subscripts_guard_members(PyObject *members);

/* stand_in.c */

int stand_in_init(PyObject *module);
void let_interpreter_end_frame(PyThreadState *state, Frame *frame);

/* Also true until `is_short_of_stack` has measured the thread's stack. */
HOT_PATH bool may_be_short_of_stack(const Thread *thread)
{
    char here;
    return (uintptr_t)&here - thread->stack_low < thread->stack_guard;
}

HOT_PATH bool may_have_switched_greenlets(const Thread *thread, const PyThreadState *state)
{
    return probe.has_greenlets && unlikely(state->context_ver != thread->context_version);
}

/* Such a frame only turns into a generator. Its code runs when that is resumed. */
HOT_PATH bool makes_generator(const Frame *frame, const PyCodeObject *code)
{
    return code->co_flags & ANY_GENERATOR && frame->owner != FRAME_OWNED_BY_GENERATOR;
}

HOT_PATH bool has_plain_parameters(const PyCodeObject *code)
{
    return (code->co_flags & (CO_OPTIMIZED | CO_VARARGS | CO_VARKEYWORDS)) == CO_OPTIMIZED && !code->co_kwonlyargcount;
}

/* Whether this many arguments and the defaults give each parameter a value. */
HOT_PATH bool fills_parameters(const PyFunctionObject *function, const PyCodeObject *code, Py_ssize_t count)
{
    size_t missing = (size_t)(code->co_argcount - count);
    return likely(!missing) || (function->func_defaults && missing <= (size_t)Py_SIZE(function->func_defaults));
}

/* In words. */
HOT_PATH size_t frame_size(const PyCodeObject *code)
{
#if PY_VERSION_HEX >= 0x030C0000
    return (size_t)code->co_framesize;
#else
    return (size_t)(code->co_nlocalsplus + code->co_stacksize) + FRAME_SPECIALS_SIZE;
#endif
}

HOT_PATH bool is_plain_call(const PyThreadState *state, const PyFunctionObject *function, Py_ssize_t count, PyObject *names)
{
    const PyCodeObject *code = (PyCodeObject *)function->func_code;
    return likely(!names) && likely(has_plain_parameters(code)) && likely(fills_parameters(function, code, count))
           && likely(frame_size(code) < (size_t)(state->datastack_limit - state->datastack_top));
}

/* How a frame holds an object. */
#if PY_VERSION_HEX >= 0x030E0000
typedef _PyStackRef Reference;
#define new_reference(object) PyStackRef_FromPyObjectNew(object)
#define NO_REFERENCE PyStackRef_NULL
#else
typedef PyObject *Reference;
#define new_reference(object) Py_NewRef(object)
#define NO_REFERENCE NULL
#endif

/* Keeps the compiler from making a short loop into vector code or a call of memset. */
#define KEEP_LOOP_PLAIN(index) __asm__("" : "+r"(index))

/* The frame of a plain call, whole but for its first `count` variables. */
HOT_PATH Frame *push_frame(PyThreadState *state, PyFunctionObject *function, Py_ssize_t count)
{
    PyCodeObject *code = (PyCodeObject *)function->func_code;
    Py_ssize_t parameters = code->co_argcount, variables = code->co_nlocalsplus;
#if PY_VERSION_HEX >= 0x030E0000
    Frame *frame = _PyFrame_PushUnchecked(state, new_reference(function), code->co_nlocalsplus, NULL);
#elif PY_VERSION_HEX >= 0x030C0000
    Frame *frame = _PyFrame_PushUnchecked(state, (PyFunctionObject *)Py_NewRef(function), INT_MAX);
#else
    Frame *frame = (Frame *)state->datastack_top;
    state->datastack_top += frame_size(code);
    _PyFrame_InitializeSpecials(frame, (PyFunctionObject *)Py_NewRef(function), NULL, (int)variables);
#endif
    Py_ssize_t i = count;
    for (; unlikely(i < parameters); i++) {
        PyTupleObject *defaults = (PyTupleObject *)function->func_defaults;
        frame->localsplus[i] = new_reference(defaults->ob_item[Py_SIZE(defaults) - parameters + i]);
    }
    for (; i < variables; i++) {
        KEEP_LOOP_PLAIN(i);
        frame->localsplus[i] = NO_REFERENCE;
    }
    return frame;
}

HOT_PATH void copy_arguments(Frame *frame, PyObject *const *args, Py_ssize_t count)
{
    for (Py_ssize_t i = 0; i < count; i++)
        frame->localsplus[i] = new_reference(args[i]);
}

#pragma GCC visibility pop

#endif
