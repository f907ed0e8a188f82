/* Calls of built-in functions and methods, for --c-calls. */
#include "probe.h"

#define CACHED_BUILTINS 4096

typedef struct {
    const PyMethodDef *method;
    uint32_t epoch, site;
    bool is_hidden;
} Builtin;

static struct {
    Builtin builtin;
    BriefLock lock;
} cache[CACHED_BUILTINS];

static const PyMethodDef *method_of(PyObject *callable)
{
    if (PyCFunction_Check(callable))
        return ((PyCFunctionObject *)callable)->m_ml;
    return Py_IS_TYPE(callable, &PyMethodDescr_Type) ? ((PyMethodDescrObject *)callable)->d_method : NULL;
}

/* The name of the module, or of the class that defines the method. NULL if there is neither. */
static const char *owner_of(PyObject *callable, const PyMethodDef *method)
{
    if (!PyCFunction_Check(callable))
        return PyDescr_TYPE(callable)->tp_name;
    PyObject *self = ((PyCFunctionObject *)callable)->m_self;
    PyObject *module = ((PyCFunctionObject *)callable)->m_module;
    if (module && PyUnicode_Check(module))
        return PyUnicode_AsUTF8(module);
    if (!self || PyModule_Check(self))
        return self ? PyModule_GetName(self) : NULL;
    PyTypeObject *types[] = {PyType_Check(self) ? (PyTypeObject *)self : Py_TYPE(self), Py_TYPE(self)};
    for (int i = 0; i < 2; i++)
        for (Py_ssize_t j = 0; types[i]->tp_mro && j < PyTuple_GET_SIZE(types[i]->tp_mro); j++) {
            PyTypeObject *base = (PyTypeObject *)PyTuple_GET_ITEM(types[i]->tp_mro, j);
            for (PyMethodDef *defined = base->tp_methods; defined && defined->ml_name; defined++)
                if (defined == method)
                    return base->tp_name;
        }
    return strcmp(method->ml_name, "__new__") ? types[0]->tp_name : "object";
}

static Builtin define_builtin(PyObject *callable, const PyMethodDef *method)
{
    SavedError saved = error_save();
    const char *owner = owner_of(callable, method);
    PyErr_Clear();
    Builtin builtin = {.method = method, .epoch = probe.epoch};
    builtin.is_hidden = owner && (!strncmp(owner, "tracereel.", 10) || module_is_excluded(owner));
    if (!builtin.is_hidden) {
        PyObject *name = PyUnicode_FromFormat("%s%s%s", owner ? owner : "", owner ? "." : "", method->ml_name);
        builtin.site = site_define_named(name, "builtin", NULL);
    }
    error_restore(saved);
    return builtin;
}

static inline Builtin look_up(PyObject *callable, const PyMethodDef *method)
{
    size_t index = ((uintptr_t)method * 0x9E3779B97F4A7C15u >> 40) % CACHED_BUILTINS;
    brief_lock(&cache[index].lock);
    Builtin builtin = cache[index].builtin;
    brief_unlock(&cache[index].lock);
    if (unlikely(builtin.method != method || builtin.epoch != probe.epoch || !(builtin.site || builtin.is_hidden))) {
        builtin = define_builtin(callable, method);
        brief_lock(&cache[index].lock);
        cache[index].builtin = builtin;
        brief_unlock(&cache[index].lock);
    }
    return builtin;
}

bool record_builtin(Thread *thread, Frame *frame, PyCodeObject *caller, PyObject *callable, bool is_return)
{
    if (!probe.recording || probe.awaiting_main)
        return true;
    uint64_t tag = code_tag(caller);
    if (unlikely(!tag_is_current(tag))) {
        SavedError saved = error_save();
        tag = code_classify(caller, NULL);
        error_restore(saved);
    }
    const PyMethodDef *method = method_of(callable);
    if (!method || tag_flags(tag) & TAG_HIDDEN)
        return !(tag_flags(tag) & TAG_HIDDEN);
    Builtin builtin = look_up(callable, method);
    if (builtin.is_hidden)
        return true;
    if (is_return) {
        leave_call(thread, builtin_id(frame), builtin.site);
        return true;
    }
    check_caller(thread, builtin_id(frame), frame);
    if (enter_call(thread, builtin_id(frame)))
        put_call(thread, builtin.site);
    return true;
}
