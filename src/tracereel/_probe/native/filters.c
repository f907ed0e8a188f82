/* Matching code against --include, --exclude and --args, once for each code object. The patterns
 * come from _util/patterns.py. */
#include "probe.h"

#include <fnmatch.h>

enum { MODULES, PATHS };

static bool matches(PyObject *filter, int kind, const char *text)
{
    PyObject *patterns = filter != Py_None && text ? PyTuple_GetItem(filter, kind) : NULL;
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

/* Where a piece of code comes from. All but `path` may be NULL. */
typedef struct {
    const char *path, *real_path;
    const char *frozen_module;
} CodeSource;

static bool matches_source(PyObject *filter, PyObject *globals, const CodeSource *source)
{
    if (matches(filter, PATHS, source->path) || matches(filter, PATHS, source->real_path)
        || matches(filter, MODULES, source->frozen_module))
        return true;
    PyObject *name = dict_get_named(globals, "__name__");
    const char *module = text_of(name);
    bool is_main = module && (!strcmp(module, "__main__") || !strcmp(module, "__mp_main__"));
    bool found = is_main ? matches_main(filter, globals, source->path) : matches(filter, MODULES, module);
    Py_XDECREF(name);
    return found;
}

/* The file that a frozen module of the standard library was made from. The caller frees it. */
static char *source_of_frozen(const char *module)
{
    const char *library = text_of(PySys_GetObject("_stdlib_dir"));
    char path[PATH_MAX];
    int length = library ? snprintf(path, sizeof path, "%s/%s.py", library, module) : -1;
    if (length < 0 || (size_t)length >= sizeof path)
        return NULL;
    for (char *at = path + strlen(library); at < path + length - strlen(".py"); at++)
        *at = *at == '.' ? '/' : *at;
    return realpath(path, NULL);
}

bool code_matches(PyObject *filter, PyCodeObject *code, PyObject *globals)
{
    globals = globals ? globals : PyEval_GetGlobals();
    PyObject *file = PyUnicode_EncodeFSDefault(code->co_filename);
    const char *path = file ? PyBytes_AS_STRING(file) : "";
    /* A frozen module has no path, and may run under another name, as `_frozen_importlib` does. */
    char module[256];
    bool is_frozen = sscanf(path, "<frozen %255[^>]", module) == 1;
    char *real_path = NULL;
    if (PyTuple_Size(PyTuple_GetItem(filter, PATHS)) > 0)
        real_path = is_frozen ? source_of_frozen(module) : realpath(path, NULL);
    bool found = matches_source(filter, globals, &(CodeSource){path, real_path, is_frozen ? module : NULL});
    free(real_path);
    Py_XDECREF(file);
    PyErr_Clear();
    return found;
}

bool code_is_wanted(PyCodeObject *code, PyObject *globals)
{
    return (probe.include == Py_None || code_matches(probe.include, code, globals))
           && (probe.exclude == Py_None || !code_matches(probe.exclude, code, globals));
}

bool module_is_excluded(const char *name) { return matches(probe.exclude, MODULES, name); }
