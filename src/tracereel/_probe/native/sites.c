/* Sites are defined once and then known by number. */
#include "probe.h"

/* Past this many, a site may be defined again. The collector still gives it one id. */
#define MOST_REMEMBERED 32768

static PyObject *known;   /* a site's packed note -> its number */
static PyObject *renamed; /* address -> code */

int sites_init(void) { return (known = PyDict_New()) && (renamed = PyDict_New()) ? 0 : -1; }

void sites_begin(void)
{
    probe.last_site = 0;
    PyDict_Clear(known);
}

static uint32_t send_site(PyObject *note)
{
    definitions_lock();
    uint32_t id = note_write(&probe.definitions, note) ? ++probe.last_site : 0;
    definitions_unlock();
    return id;
}

/* Returns the site's number, and defines it if it is new. Threads that come at once may each do so. */
uint32_t site_define(const Site *site)
{
    if (PyDict_GET_SIZE(known) >= MOST_REMEMBERED)
        PyDict_Clear(known);
    PyObject *note = note_pack("sOOOiiO", "site", site->name, site->function, site->file,
                               site->line, site->color, site->category);
    if (!note)
        return 0;
    uint32_t id = 0;
    PyObject *number = dict_get(known, note);
    if (number)
        id = (uint32_t)PyLong_AsUnsignedLong(number);
    else if ((id = send_site(note))) {
        number = PyLong_FromUnsignedLong(id);
        if (number)
            PyDict_SetItem(known, note, number);
    }
    Py_XDECREF(number);
    Py_DECREF(note);
    PyErr_Clear();
    return id;
}

/* Takes over the reference to `name`. `code`, if given, says where the site is. */
uint32_t site_define_named(PyObject *name, const char *category, PyCodeObject *code)
{
    Site site = {
        .name = name,
        .function = code ? code->co_qualname : name,
        .file = code ? code->co_filename : NULL,
        .category = category ? PyUnicode_FromString(category) : NULL,
        .line = code ? code->co_firstlineno : -1,
        .color = -1,
    };
    uint32_t id = name ? site_define(&site) : 0;
    Py_XDECREF(name);
    Py_XDECREF(site.category);
    PyErr_Clear();
    return id;
}

/* At a code object's death, CPython calls the free function of every slot that it has, used or
 * not, and another tool's may not expect that. So while no other tool has a slot on this code, the
 * tag lies in a block that claims to have none. */
static void code_store_tag(PyCodeObject *code, uint64_t tag)
{
    CodeExtra *extra = code->co_extra;
    if (!extra) {
        if (!(extra = PyMem_Malloc(sizeof *extra + sizeof *extra->values)))
            return;
        extra->size = 0;
        extra->values[0] = tag;
        STORE_RELEASE(code->co_extra, extra);
    }
    else if (!extra->size)
        STORE_RELEASE(extra->values[0], tag);
    else if (PyUnstable_Code_SetExtra((PyObject *)code, probe.code_slot, (void *)tag) < 0)
        PyErr_Clear();
}

/* If another thread has changed the tag since it was `old`, that one's stands: a call that has
 * been recorded must still find its site when it returns. */
static void code_replace_tag(PyCodeObject *code, uint64_t old, uint32_t flags, uint32_t site)
{
    uint64_t tag = (uint64_t)(probe.epoch | flags) << 32 | site;
    Py_BEGIN_CRITICAL_SECTION(code);
    if (code_tag(code) == old)
        code_store_tag(code, tag);
    Py_END_CRITICAL_SECTION();
}

static bool is_tracereel_code(PyCodeObject *code)
{
    return PyUnicode_Tailmatch(code->co_filename, probe.own_prefix, 0, PY_SSIZE_T_MAX, -1) == 1;
}

static bool is_thread_name_setter(PyCodeObject *code)
{
    return code->co_argcount == 2 && !PyUnicode_CompareWithASCIIString(code->co_qualname, "Thread.name");
}

/* Gives the code its flags, if it has none for this recording, and returns its tag. */
uint64_t code_classify(PyCodeObject *code, PyObject *globals)
{
    uint64_t tag = code_tag(code);
    if (tag_is_current(tag))
        return tag;
    if (probe.pool)
        __atomic_fetch_add(&probe.pool->code_count, 1, __ATOMIC_RELAXED);
    look_for_greenlets();
    bool is_wanted = probe.tracing_calls && !is_tracereel_code(code) && code_is_wanted(code, globals);
    uint32_t flags = is_wanted ? TAG_NO_SITE : TAG_HIDDEN;
    if (is_thread_name_setter(code))
        flags |= TAG_RENAMES_THREAD;
    if (probe.tasks && code->co_flags & CO_COROUTINE)
        flags |= TAG_RUNS_TASK;
    if (is_wanted && arguments_are_wanted(code, globals))
        flags |= TAG_HAS_ARGS;
    flags |= watch_flags(code, globals);
    code_replace_tag(code, tag, flags, 0);
    return code_tag(code);
}

void code_set_flags(PyCodeObject *code, uint32_t flags)
{
    uint64_t tag = code_tag(code);
    if (tag_is_current(tag))
        code_replace_tag(code, tag, flags, (uint32_t)tag);
}

void code_set_site(PyCodeObject *code, uint32_t site)
{
    uint64_t tag = code_tag(code);
    code_replace_tag(code, tag, tag_flags(tag) & ~(uint32_t)TAG_NO_SITE, site);
}

/* Renames the code's calls, since a decorator's zone has its name and their times would be added up. */
void code_give_up_name(PyCodeObject *code)
{
    PyObject *key = PyLong_FromVoidPtr(code);
    if (key)
        PyDict_SetItem(renamed, key, (PyObject *)code);
    Py_XDECREF(key);
    PyErr_Clear();
}

static PyObject *name_of(PyCodeObject *code)
{
    PyObject *key = PyLong_FromVoidPtr(code);
    bool is_renamed = key && PyDict_Contains(renamed, key) > 0;
    Py_XDECREF(key);
    return is_renamed ? PyUnicode_FromFormat("%U (running)", code->co_qualname) : Py_NewRef(code->co_qualname);
}

/* The site of code that has been classified. It is defined only once a call needs it. */
uint32_t code_site(PyCodeObject *code)
{
    if (tag_flags(code_tag(code)) & TAG_NO_SITE) {
        uint32_t site = site_define_named(name_of(code), NULL, code);
        if (site)
            code_set_site(code, site);
    }
    return tag_is_current(code_tag(code)) ? (uint32_t)code_tag(code) : 0;
}
