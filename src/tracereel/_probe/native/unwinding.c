/* Which exception ends a call, for --args under Python 3.11's profile hook.
 *
 * That hook is told only that there is one. So while a chosen call runs, and no other tool traces
 * the thread, a trace function of ours follows its exceptions. `sys.gettrace` does not show it.
 */
#include "values.h"

#if PY_VERSION_HEX < 0x030C0000

static THREAD_LOCAL PyObject *latest; /* raised on the running line, or being handled */
static THREAD_LOCAL int open_calls;   /* chosen ones, of all the thread's greenlets */

static void stop_tracing(void);

static int follow_exceptions(PyObject *unused, PyFrameObject *frame, int what, PyObject *argument)
{
    bool is_unwinding = what == PyTrace_RETURN && !argument;
    if (!probe.recording)
        stop_tracing();
    else if (what == PyTrace_EXCEPTION)
        Py_XSETREF(latest, Py_NewRef(PyTuple_GET_ITEM(argument, 1)));
    else if (!is_unwinding) /* No event tells when `finally` raises this one again. */
        Py_XSETREF(latest, PyErr_GetHandledException());
    return 0;
}

static bool is_tracing(void) { return PyThreadState_Get()->c_tracefunc == follow_exceptions; }

static void stop_tracing(void)
{
    if (is_tracing())
        PyThreadState_Get()->c_tracefunc = NULL;
    open_calls = 0;
    Py_CLEAR(latest);
}

/* An evaluator acts while the caller runs. A trap sees the exception by itself. */
static bool is_in_profile_hook(const Event *event) { return running_frame() == event->frame && !probe.has_traps; }

void unwinding_watch(const Event *event)
{
    if (!is_in_profile_hook(event))
        return;
    open_calls++;
    if (!PyThreadState_Get()->c_tracefunc)
        PyThreadState_Get()->c_tracefunc = follow_exceptions;
}

void unwinding_unwatch(const Event *event)
{
    if (is_in_profile_hook(event) && --open_calls <= 0)
        stop_tracing();
}

PyObject *unwinding_exception(void)
{
    PyObject *exception = is_tracing() ? latest : NULL;
    /* One that only we still hold was caught within a handler, which has raised its own again. */
    while (exception && PyExceptionInstance_Check(exception) && Py_REFCNT(exception) == 1)
        exception = ((PyBaseExceptionObject *)exception)->context;
    return exception;
}

#else

void unwinding_watch(const Event *event) {}
void unwinding_unwatch(const Event *event) {}
PyObject *unwinding_exception(void) { return NULL; }

#endif
