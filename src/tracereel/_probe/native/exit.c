/* Telling a collector that is not our parent the exit status, which Python's atexit never learns. */
#include "probe.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

/* The first bytes of the page that control.py describes. */
static volatile struct {
    uint8_t wants_to_stop, is_finished, has_status, status;
} *control;
static uint8_t stop_request; /* 0 if the program need not wait for the file */

static void wait_for_file(void)
{
    if (!control || !stop_request)
        return;
    control->wants_to_stop = stop_request;
    while (!control->is_finished && ring_collector())
        usleep(2000);
}

#ifdef __GLIBC__
static void tell_status(int status, void *unused)
{
    if (control) {
        control->status = (uint8_t)status;
        control->has_status = true;
    }
}
#endif

static void forget_in_child(void)
{
    control = NULL;
}

static PyObject *tell_exit(PyObject *module, PyObject *args)
{
    static Py_buffer page; /* never released: the handlers run after Python has gone */
    if (!PyArg_ParseTuple(args, "w*b", &page, &stop_request))
        return NULL;
    control = page.buf;
    pthread_atfork(NULL, NULL, forget_in_child);
    atexit(wait_for_file);
#ifdef __GLIBC__
    on_exit(tell_status, NULL); /* the last to be registered runs first */
#endif
    Py_RETURN_NONE;
}

int exit_init(PyObject *module)
{
    static PyMethodDef functions[] = {{"tell_exit", tell_exit, METH_VARARGS, NULL}, {NULL}};
    return PyModule_AddFunctions(module, functions);
}
