/* The class tracereel.zone. */
#include "zone.h"

/* Arguments */

static int parse_color(PyObject *value, int64_t *color)
{
    const char *text = PyUnicode_Check(value) ? PyUnicode_AsUTF8(value) : NULL;
    *color = -1;
    if (text && text[0] == '#' && strlen(text) == 7 && strspn(text + 1, "0123456789abcdefABCDEF") == 6)
        *color = strtol(text + 1, NULL, 16);
    else if (PyLong_Check(value))
        *color = PyLong_AsLongLong(value);
    if (*color >= 0 && *color <= 0xFFFFFF)
        return 0;
    PyErr_Clear();
    PyErr_Format(PyExc_ValueError, "color must be 0xRRGGBB or '#rrggbb', not %R", value);
    return -1;
}

static int parse_line(PyObject *value, int64_t *line)
{
    *line = PyLong_AsLongLong(value);
    if (*line >= 0 && *line <= INT32_MAX)
        return 0;
    if (!PyErr_Occurred())
        PyErr_Format(PyExc_ValueError, "line must be a line number, not %R", value);
    return -1;
}

static int parse_string(PyObject *value, const char *what, PyObject **field)
{
    if (!PyUnicode_Check(value)) {
        PyErr_Format(PyExc_TypeError, "%s must be a str, not %s", what, Py_TYPE(value)->tp_name);
        return -1;
    }
    Py_XSETREF(*field, Py_NewRef(value));
    return 0;
}

static int parse_keyword(Zone *zone, PyObject *keyword, PyObject *value)
{
    const char *key = PyUnicode_AsUTF8(keyword);
    bool none = value == Py_None;
    if (!key)
        return -1;
    if (!strcmp(key, "color"))
        return none ? 0 : parse_color(value, &zone->color);
    if (!strcmp(key, "category"))
        return none ? 0 : parse_string(value, key, &zone->category);
    if (!strcmp(key, "text"))
        return none || (zone->text = PyObject_Str(value)) ? 0 : -1;
    if (!strcmp(key, "value"))
        return none || (zone->value = as_number(value)) ? 0 : -1;
    if (!strcmp(key, "file"))
        return none || PyUnicode_FSDecoder(value, &zone->file) ? 0 : -1;
    if (!strcmp(key, "line"))
        return none ? 0 : parse_line(value, &zone->line);
    if (!strcmp(key, "name") && !zone->name)
        return none ? 0 : parse_string(value, key, &zone->name);
    PyErr_Format(PyExc_TypeError, "unexpected keyword argument %R", keyword);
    return -1;
}

static Zone *zone_allocate(void)
{
    static SHARED uint32_t last_token;
    Zone *zone = PyObject_New(Zone, &ZoneType);
    if (zone) {
        *zone = (Zone){.ob_base = zone->ob_base, .line = -1, .color = -1};
        zone->token = (int32_t)(last_token++ % (FIRST_NATIVE_TOKEN - 1)) + 1;
    }
    return zone;
}

Zone *zone_make(PyObject *const *args, Py_ssize_t count, PyObject *keywords)
{
    if (count > 1) {
        PyErr_SetString(PyExc_TypeError, "only the name can be given by position");
        return NULL;
    }
    Zone *zone = zone_allocate();
    if (!zone)
        return NULL;
    zone->code = running_code(&zone->offset);
    int failed = count && args[0] != Py_None && parse_string(args[0], "name", &zone->name);
    for (Py_ssize_t i = 0; keywords && !failed && i < PyTuple_GET_SIZE(keywords); i++)
        failed = parse_keyword(zone, PyTuple_GET_ITEM(keywords, i), args[count + i]);
    if (failed)
        Py_CLEAR(zone);
    return zone;
}

/* The type */

static PyObject *decorate(PyObject *self, PyObject *args, PyObject *keywords)
{
    PyObject *function;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O:zone", (char *[]){"", NULL}, &function))
        return NULL;
    PyObject *module = PyImport_ImportModule("tracereel._probe.decorator");
    PyObject *wrapper = module ? PyObject_CallMethod(module, "decorate", "OO", self, function) : NULL;
    Py_XDECREF(module);
    return wrapper;
}

static PyObject *zone_new(PyObject *type, PyObject *const *args, size_t nargsf, PyObject *keywords)
{
    Py_ssize_t count = PyVectorcall_NARGS(nargsf);
    if (likely(count != 1 || PyUnicode_Check(args[0]) || args[0] == Py_None))
        return (PyObject *)zone_make(args, count, keywords);
    PyObject *zone = (PyObject *)zone_make(args + 1, 0, keywords);
    PyObject *wrapper = zone ? PyObject_CallOneArg(zone, args[0]) : NULL;
    Py_XDECREF(zone);
    return wrapper;
}

static PyObject *zone_new_from_tuple(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    return PyVectorcall_Call((PyObject *)type, args, keywords);
}

static void zone_dealloc(Zone *zone)
{
    Py_XDECREF(zone->name);
    Py_XDECREF(zone->category);
    Py_XDECREF(zone->file);
    Py_XDECREF(zone->text);
    Py_XDECREF(zone->value);
    Py_XDECREF(zone->code);
    Py_XDECREF(zone->module);
    Py_XDECREF(zone->open_spans);
    PyObject_Free(zone);
}

static PyObject *attach_detail(Zone *zone, const char *kind, PyObject *detail)
{
    if (!detail)
        return NULL;
    zone_add_detail(zone, kind, detail);
    Py_DECREF(detail);
    Py_RETURN_NONE;
}

static PyObject *zone_text(Zone *zone, PyObject *text)
{
    return zone_is_open(zone) ? attach_detail(zone, "text", PyObject_Str(text)) : Py_NewRef(Py_None);
}

static PyObject *zone_value(Zone *zone, PyObject *value)
{
    return attach_detail(zone, "value", as_number(value));
}

/* _for_function(name, code, module, covers_awaits): this zone as the decorator of one function.
 * `module` is None unless the zone could stand for the function's own call. */
static PyObject *zone_for_function(Zone *zone, PyObject *args)
{
    PyObject *name, *code, *module;
    int covers_awaits;
    bool parsed = PyArg_ParseTuple(args, "UOOp", &name, &code, &module, &covers_awaits);
    Zone *copy = parsed ? zone_allocate() : NULL;
    if (!copy)
        return NULL;
    bool has_code = PyCode_Check(code);
    copy->name = Py_NewRef(zone->name ? zone->name : name);
    copy->category = Py_XNewRef(zone->category);
    copy->file = Py_XNewRef(zone->file);
    copy->text = Py_XNewRef(zone->text);
    copy->value = Py_XNewRef(zone->value);
    copy->code = (PyCodeObject *)Py_XNewRef(has_code ? code : (PyObject *)zone->code);
    copy->offset = has_code ? -1 : zone->offset;
    copy->line = zone->line;
    copy->color = zone->color;
    copy->covers_awaits = covers_awaits;
    if (has_code && !PyUnicode_Compare(copy->name, copy->code->co_qualname)) {
        bool resumes = copy->code->co_flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR);
        if (!resumes && PyUnicode_CheckExact(module) && !zone->text && !zone->value)
            copy->module = Py_NewRef(module);
        else
            code_give_up_name(copy->code);
    }
    return (PyObject *)copy;
}

static PyMethodDef zone_methods[] = {
    {"__enter__", (PyCFunction)zone_enter, METH_NOARGS, NULL},
    {"__exit__", _PyCFunction_CAST(zone_exit), METH_FASTCALL, NULL},
    {"text", (PyCFunction)zone_text, METH_O,
     "text($self, text, /)\n--\n\nAdd a line of text to the running zone."},
    {"value", (PyCFunction)zone_value, METH_O,
     "value($self, value, /)\n--\n\nAttach a number to the running zone."},
    {"_for_function", (PyCFunction)zone_for_function, METH_VARARGS, NULL},
    {NULL},
};

PyTypeObject ZoneType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "tracereel.zone",
    .tp_doc = "zone" ZONE_SIGNATURE "A named stretch of time: a context manager or a decorator.",
    .tp_basicsize = sizeof(Zone),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = zone_new_from_tuple,
    .tp_vectorcall = zone_new,
    .tp_dealloc = (destructor)zone_dealloc,
    .tp_call = decorate,
    .tp_methods = zone_methods,
};

int zone_init(PyObject *module) { return PyModule_AddType(module, &ZoneType); }
