/* Tells the collector how to read this interpreter's stacks; see layout.h. */
#include "probe.h"

#include <opcode.h>
#include <sys/prctl.h>
#include <unistd.h>

#define Py_BUILD_CORE
#undef _PyGC_FINALIZED /* The public headers have another. */
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#undef Py_BUILD_CORE

/* The interpreter's structure may change in a patch release. From 3.13 it describes itself. */
static void find_threads_and_gil(Layout *layout, PyThreadState *state)
{
    char *interpreter = (char *)state->interp;
#if PY_VERSION_HEX >= 0x030D0000
    layout->first_thread = (uintptr_t)interpreter + _PyRuntime.debug_offsets.interpreter_state.threads_head;
    struct _gil_runtime_state *gil = *(void **)(interpreter + _PyRuntime.debug_offsets.interpreter_state.ceval_gil);
#else
    layout->first_thread = (uintptr_t)interpreter + offsetof(PyInterpreterState, threads.head);
#if PY_VERSION_HEX >= 0x030C0000
    struct _gil_runtime_state *gil = state->interp->ceval.gil;
#else
    struct _gil_runtime_state *gil = &_PyRuntime.ceval.gil;
#endif
#endif
    layout->gil = (uintptr_t)gil;
    layout->gil_end = (uintptr_t)(gil + 1);
    layout->gil_is_locked = (uintptr_t)&gil->locked;
    layout->gil_holder = (uintptr_t)&gil->last_holder;
}

GilFields find_gil_fields(void)
{
    Layout layout;
    find_threads_and_gil(&layout, PyThreadState_Get());
    struct _gil_runtime_state *gil = (void *)layout.gil;
    return (GilFields){&gil->interval, &gil->switch_number};
}

static void describe_threads(Layout *layout)
{
    layout->thread_next = offsetof(PyThreadState, next);
    layout->thread_serial = offsetof(PyThreadState, id);
    layout->thread_ident = offsetof(PyThreadState, thread_id);
    layout->thread_tid = offsetof(PyThreadState, native_thread_id);
#if PY_VERSION_HEX >= 0x030D0000
    layout->thread_frame = offsetof(PyThreadState, current_frame);
#else
    layout->has_cframes = true;
    layout->thread_frame = offsetof(PyThreadState, cframe);
    layout->cframe_frame = offsetof(_PyCFrame, current_frame);
#endif
}

static void describe_frames(Layout *layout)
{
#if PY_VERSION_HEX >= 0x030D0000
    layout->frame_code = offsetof(Frame, f_executable);
    layout->frame_instruction = offsetof(Frame, instr_ptr);
#else
    layout->frame_code = offsetof(Frame, f_code);
    layout->frame_instruction = offsetof(Frame, prev_instr);
#endif
    layout->frame_previous = offsetof(Frame, previous);
    layout->frame_owner = offsetof(Frame, owner);
    layout->frame_slots = offsetof(Frame, localsplus);
    layout->generator_owner = FRAME_OWNED_BY_GENERATOR;
    layout->first_internal_owner = FRAME_OWNED_BY_FRAME_OBJECT + 1;
#if PY_VERSION_HEX < 0x030E0000
    layout->frame_stack_top = offsetof(Frame, stacktop);
#elif defined(Py_GIL_DISABLED)
    layout->frame_bytecode_copy = offsetof(Frame, tlbc_index);
    layout->code_bytecode_copies = offsetof(PyCodeObject, co_tlbc);
#endif
}

static void describe_code(Layout *layout)
{
    layout->code_class = (uintptr_t)&PyCode_Type;
    layout->code_name = offsetof(PyCodeObject, co_qualname);
    layout->code_file = offsetof(PyCodeObject, co_filename);
    layout->code_first_line = offsetof(PyCodeObject, co_firstlineno);
    layout->code_line_table = offsetof(PyCodeObject, co_linetable);
    layout->code_exception_table = offsetof(PyCodeObject, co_exceptiontable);
    layout->code_first_traceable = offsetof(PyCodeObject, _co_firsttraceable);
    layout->code_variable_count = offsetof(PyCodeObject, co_nlocalsplus);
    layout->code_stack_size = offsetof(PyCodeObject, co_stacksize);
    layout->code_extra = offsetof(PyCodeObject, co_extra);
    layout->code_bytecode = offsetof(PyCodeObject, co_code_adaptive);
    layout->return_opcodes = RETURN_VALUE;
#if PY_VERSION_HEX >= 0x030C0000
    layout->code_version = offsetof(PyCodeObject, co_version);
    layout->return_opcodes |= (uint64_t)INSTRUMENTED_RETURN_VALUE << 8;
#endif
#ifdef RETURN_CONST
    layout->return_opcodes |= (uint64_t)RETURN_CONST << 16 | (uint64_t)INSTRUMENTED_RETURN_CONST << 24;
#endif
    layout->tag_slot = (uint64_t)probe.code_slot;
    layout->hidden_tag = probe.epoch | TAG_HIDDEN;
    /* A recording without calls hides all code, but not from its samples. */
    layout->hidden_tag_mask = probe.tracing_calls ? ~(uint32_t)(EPOCH_STEP - 1) | TAG_HIDDEN : 0;
}

static uint64_t state_bits(PyASCIIObject text)
{
    uint32_t bits;
    memcpy(&bits, &text.state, sizeof bits);
    return bits;
}

static void describe_objects(Layout *layout)
{
    layout->object_class = offsetof(PyObject, ob_type);
    layout->object_body = sizeof(PyObject);
    layout->bytes_data = offsetof(PyBytesObject, ob_sval);
    layout->text_state = offsetof(PyASCIIObject, state);
    layout->text_ascii_data = sizeof(PyASCIIObject);
    layout->text_compact_data = sizeof(PyCompactUnicodeObject);
    layout->text_kind_bit = state_bits((PyASCIIObject){.state.kind = 1});
    layout->text_compact_bit = state_bits((PyASCIIObject){.state.compact = 1});
    layout->text_ascii_bit = state_bits((PyASCIIObject){.state.ascii = 1});
}

void layout_publish(Layout *layout)
{
    find_threads_and_gil(layout, PyThreadState_Get());
    describe_threads(layout);
    describe_frames(layout);
    describe_code(layout);
    describe_objects(layout);
}

/* Yama lets only a process's ancestors read it, unless it names another. Without Yama this fails. */
static PyObject *allow_reading_by(PyObject *module, PyObject *pid)
{
    long reader = PyLong_AsLong(pid);
    if (reader == -1 && PyErr_Occurred())
        return NULL;
    if (reader != getppid())
        prctl(PR_SET_PTRACER, reader, 0, 0, 0);
    Py_RETURN_NONE;
}

int layout_init(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"allow_reading_by", allow_reading_by, METH_O, NULL},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions);
}
