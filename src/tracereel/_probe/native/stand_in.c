/* Python 3.11: having the interpreter end a frame that we made.
 *
 * A frame object may outlive its call, in a traceback say, and must then get all that the frame
 * holds. The interpreter exports nothing for that, but does it at the end of each call that it makes.
 * So it is asked to call an empty function, whose frame takes the place of ours. In that call's
 * evaluation ours comes back, and is what the interpreter then finds.
 */
#include "evaluation.h"

#if PY_VERSION_HEX < 0x030C0000

/* It has no variables and no stack, so its frame fits wherever another did, and leaves
 * that one's variables alone. */
static PyObject *empty_function;

/* No other code runs until these have been put back. */
static struct {
    char frame_head[offsetof(Frame, localsplus)];
    PyObject **top;
    _PyFrameEvalFunction evaluator;
} set_aside;

int stand_in_init(PyObject *module)
{
    PyObject *code = (PyObject *)PyCode_NewEmpty("", "", 0);
    empty_function = code ? PyFunction_New(code, PyModule_GetDict(module)) : NULL;
    if (empty_function) {
        ((PyCodeObject *)code)->co_stacksize = 0; /* It never runs. */
        PyObject_GC_UnTrack(empty_function);      /* Else a budget would find it, and enlarge its frame. */
    }
    Py_XDECREF(code);
    return empty_function ? 0 : -1;
}

static PyObject *put_frame_back(PyThreadState *state, Frame *stand_in, int throwing)
{
    Py_DECREF(stand_in->f_func);
    Py_DECREF(stand_in->f_code);
    Py_XDECREF(stand_in->f_locals);
    memcpy(stand_in, set_aside.frame_head, sizeof set_aside.frame_head);
    state->datastack_top = set_aside.top;
    *evaluator_field = set_aside.evaluator;
    Py_RETURN_NONE;
}

/* The frame must be the thread's last. An exception that is on its way stays as it is. */
void let_interpreter_end_frame(PyThreadState *state, Frame *frame)
{
    memcpy(set_aside.frame_head, frame, sizeof set_aside.frame_head);
    set_aside.top = state->datastack_top;
    set_aside.evaluator = *evaluator_field;
    state->datastack_top = (PyObject **)frame;
    *evaluator_field = put_frame_back;
    Py_XDECREF(_PyFunction_Vectorcall(empty_function, NULL, 0, NULL));
}

#endif
