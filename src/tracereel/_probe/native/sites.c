/* Sites are defined once and then known by number. */
#include "probe.h"

/* Past this many, a site may be defined again. The collector still gives it one id. */
#define MOST_REMEMBERED 32768

static PyObject *known; /* a site's packed note -> its number */
static uint32_t last_site;

int sites_begin(void)
{
    last_site = 0;
    Py_XSETREF(known, PyDict_New());
    return known ? 0 : -1;
}

uint32_t site_define(const Site *site)
{
    if (PyDict_GET_SIZE(known) >= MOST_REMEMBERED)
        PyDict_Clear(known);
    PyObject *note = note_pack("sOOOiiO", "site", site->name, site->function, site->file,
                               site->line, site->color, site->category);
    if (!note)
        return 0;
    uint32_t id = 0;
    PyObject *number = PyDict_GetItem(known, note);
    if (number)
        id = (uint32_t)PyLong_AsUnsignedLong(number);
    else if (note_define(Py_NewRef(note))) {
        id = ++last_site;
        number = PyLong_FromUnsignedLong(id);
        if (number)
            PyDict_SetItem(known, note, number);
        Py_XDECREF(number);
    }
    Py_DECREF(note);
    PyErr_Clear();
    return id;
}

void code_set_tag(PyCodeObject *code, uint32_t flags, uint32_t site)
{
    uint64_t tag = (uint64_t)(probe.epoch | flags) << 32 | site;
    if (PyUnstable_Code_SetExtra((PyObject *)code, probe.code_slot, (void *)tag) < 0)
        PyErr_Clear();
}

static bool is_own_code(PyCodeObject *code)
{
    return PyUnicode_Tailmatch(code->co_filename, probe.own_prefix, 0, PY_SSIZE_T_MAX, -1) == 1;
}

static bool is_thread_name_setter(PyCodeObject *code)
{
    return code->co_argcount == 2 && !PyUnicode_CompareWithASCIIString(code->co_qualname, "Thread.name");
}

/* The code's tag, which is not current if its definition had to be dropped. */
uint64_t code_define(PyCodeObject *code)
{
    if (tag_is_current(code_tag(code)))
        return code_tag(code);
    if (is_own_code(code))
        code_set_tag(code, TAG_HIDDEN, 0);
    else {
        uint32_t site = site_define(&(Site){
            .name = code->co_qualname,
            .function = code->co_qualname,
            .file = code->co_filename,
            .line = code->co_firstlineno,
            .color = -1,
        });
        if (site)
            code_set_tag(code, is_thread_name_setter(code) ? TAG_RENAMES_THREAD : 0, site);
    }
    return code_tag(code);
}
