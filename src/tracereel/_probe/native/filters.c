/* Matching code against --include and --exclude, once for each code object. The patterns come
 * from _collector/patterns.py. */
#include "probe.h"

#include <fnmatch.h>

enum { MODULES, PATHS };

static bool matches(PyObject *filter, int part, const char *text)
{
    PyObject *patterns = filter != Py_None && text ? PyTuple_GetItem(filter, part) : NULL;
    for (Py_ssize_t i = 0; patterns && i < PyTuple_Size(patterns); i++) {
        const char *pattern = PyBytes_AsString(PyTuple_GET_ITEM(patterns, i));
        if (pattern && !fnmatch(pattern, text, FNM_NOESCAPE))
            return true;
    }
    return false;
}

static const char *text_of(PyObject *text)
{
    const char *utf8 = text && PyUnicode_Check(text) ? PyUnicode_AsUTF8(text) : NULL;
    PyErr_Clear();
    return utf8;
}

/* The main module also answers to the name under which it would be imported. */
static bool matches_main(PyObject *filter, PyObject *globals, const char *path)
{
    PyObject *spec = dict_get_named(globals, "__spec__");
    PyObject *name = spec ? PyObject_GetAttrString(spec, "name") : NULL;
    const char *file = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    char stem[NAME_MAX + 1];
    snprintf(stem, sizeof stem, "%.*s", (int)strcspn(file, "."), file);
    const char *imported_as = text_of(name);
    bool found = matches(filter, MODULES, "__main__")
                 || matches(filter, MODULES, imported_as ? imported_as : stem);
    Py_XDECREF(name);
    Py_XDECREF(spec);
    return found;
}

static bool matches_code(PyObject *filter, PyObject *globals, const char *path, const char *real_path)
{
    if (matches(filter, PATHS, path) || matches(filter, PATHS, real_path))
        return true;
    PyObject *name = dict_get_named(globals, "__name__");
    const char *module = text_of(name);
    bool is_main = module && (!strcmp(module, "__main__") || !strcmp(module, "__mp_main__"));
    bool found = is_main ? matches_main(filter, globals, path) : matches(filter, MODULES, module);
    Py_XDECREF(name);
    return found;
}

bool code_is_wanted(PyCodeObject *code, PyObject *globals)
{
    if (probe.include == Py_None && probe.exclude == Py_None)
        return true;
    globals = globals ? globals : PyEval_GetGlobals();
    PyObject *file = PyUnicode_EncodeFSDefault(code->co_filename);
    const char *path = file ? PyBytes_AS_STRING(file) : "";
    char *real_path = realpath(path, NULL);
    bool wanted = (probe.include == Py_None || matches_code(probe.include, globals, path, real_path))
                  && (probe.exclude == Py_None || !matches_code(probe.exclude, globals, path, real_path));
    free(real_path);
    Py_XDECREF(file);
    PyErr_Clear();
    return wanted;
}

bool module_is_excluded(const char *name) { return matches(probe.exclude, MODULES, name); }
