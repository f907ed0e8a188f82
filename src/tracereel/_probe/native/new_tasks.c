/* Under --budget: pinning the coroutine that an asyncio task is made of.
 *
 * A task's steps are noticed as that coroutine resumes. It may have been muted while it was only
 * awaited, and then no hook would hear of it.
 */
#include "muting.h"

static SHARED initproc plain_init;

static void pin_coroutine(PyObject *coroutine)
{
    ENTER(thread);
    PyObject *code = thread ? PyObject_GetAttrString(coroutine, "cr_code") : NULL;
    SiteLoad *load = code ? load_of((PyCodeObject *)code) : NULL;
    if (load && tag_flags(code_tag((PyCodeObject *)code)) & NEEDED_IN_TASKS)
        pin(load);
    Py_XDECREF(code);
    PyErr_Clear();
}

static int init_task(PyObject *task, PyObject *args, PyObject *keywords)
{
    if (probe.load_count && PyTuple_GET_SIZE(args) && PyCoro_CheckExact(PyTuple_GET_ITEM(args, 0)))
        pin_coroutine(PyTuple_GET_ITEM(args, 0));
    return plain_init(task, args, keywords);
}

/* The wrapper stays for good. */
void watch_new_tasks(void)
{
    if (plain_init)
        return;
    SavedError saved = error_save();
    PyObject *module = imported("_asyncio");
    PyObject *found = module && PyModule_Check(module) ? dict_get_named(PyModule_GetDict(module), "Task") : NULL;
    PyTypeObject *type = (PyTypeObject *)found;
    if (found && PyType_Check(found) && !strcmp(type->tp_name, "_asyncio.Task")) {
        Py_BEGIN_CRITICAL_SECTION(found);
        if (!plain_init) {
            plain_init = type->tp_init;
            type->tp_init = init_task;
        }
        Py_END_CRITICAL_SECTION();
    }
    Py_XDECREF(found);
    Py_XDECREF(module);
    error_restore(saved);
}
