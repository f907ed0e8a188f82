/* Library frames that tell where in the user's project a statement or an HTTP call comes from.
 *
 * A *landmark* is a watch that has no moment. Its function's calls are recorded like any other's,
 * and its frame is looked at only when origins.c walks the stack.
 */
#include "watch.h"

#include <opcode.h>

static struct {
    const Watch *watch;
    Locator *locate;
} landmarks[MOST_WATCHES];
static int landmark_count;
static uint64_t name_lengths; /* A bit for the length of each landmark's name rules most frames out. */
static PyObject *module_key, *file_key, *first_line_key;

int landmarks_init(void)
{
    bool is_done = (module_key = PyUnicode_InternFromString("__module__"))
                   && (file_key = PyUnicode_InternFromString("__file__"))
                   && (first_line_key = PyUnicode_InternFromString("__firstlineno__"));
    return is_done ? 0 : -1;
}

void landmarks_clear(void)
{
    landmark_count = 0;
    name_lengths = 0;
}

static uint64_t length_bit(PyObject *name) { return (uint64_t)1 << PyUnicode_GET_LENGTH(name) % 64; }

void landmarks_add(const Watch *watch, Locator *locate)
{
    landmarks[landmark_count].watch = watch;
    landmarks[landmark_count++].locate = locate;
    name_lengths |= length_bit(watch->function);
}

bool is_landmarks_name(PyObject *name)
{
    for (int i = 0; name_lengths & length_bit(name) && i < landmark_count; i++)
        if (is_same_text(name, landmarks[i].watch->function))
            return true;
    return false;
}

/* Whether the frame settles the origin, which it then sets. */
bool landmark_origin(Frame *frame, Origin *origin)
{
    PyObject *name = frame_code(frame)->co_qualname;
    if (!(name_lengths & length_bit(name)))
        return false;
    for (int i = 0; i < landmark_count; i++) {
        const Watch *watch = landmarks[i].watch;
        if (is_same_text(name, watch->function) && is_in_module(frame->f_globals, watch->module))
            return landmarks[i].locate(watch, &(Event){.frame = frame}, origin);
    }
    return false;
}

bool locate_nowhere(const Watch *watch, const Event *event, Origin *origin)
{
    *origin = (Origin){.is_handed_on = true};
    return true;
}

/* It takes over the reference to `name`, which may be NULL or anything. */
static bool locate_in_own_file(PyObject *name, int line, Origin *origin)
{
    PyObject *text = bounded_text(name);
    *origin = (Origin){text ? own_file_named(text) : NULL, line};
    Py_XDECREF(text);
    Py_XDECREF(name);
    return origin->file;
}

bool locate_by_fields(const Watch *watch, const Event *event, Origin *origin)
{
    return locate_in_own_file(field_value(watch, FIELD_FILE, event), field_number(watch, FIELD_LINE, event), origin);
}

/* A new reference to the `__file__` of the module that defines the class, or NULL. */
static PyObject *file_of_class(PyTypeObject *type)
{
    PyObject *name = dict_get(type->tp_dict, module_key);
    PyObject *module = name && PyUnicode_CheckExact(name) ? imported_as(name) : NULL;
    PyObject *file = module && PyModule_Check(module) ? dict_get(PyModule_GetDict(module), file_key) : NULL;
    Py_XDECREF(module);
    Py_XDECREF(name);
    return file;
}

/* Only the class's own dict counts, since a base's line may be one of another file. */
static int line_of_class(PyTypeObject *type)
{
    PyObject *value = dict_get(type->tp_dict, first_line_key);
    int overflow;
    long line = value && PyLong_Check(value) ? PyLong_AsLongAndOverflow(value, &overflow) : 0;
    Py_XDECREF(value);
    return 0 < line && line <= INT_MAX ? (int)line : 0;
}

bool locate_by_class(const Watch *watch, const Event *event, Origin *origin)
{
    PyObject *object = field_value(watch, FIELD_KEY, event);
    if (!object)
        return false;
    bool is_found = locate_in_own_file(file_of_class(Py_TYPE(object)), line_of_class(Py_TYPE(object)), origin);
    Py_DECREF(object);
    return is_found;
}

/* Compiled templates. Their frames have the template's file, but the lines of the generated code. */

/* Whether the running line goes on to a plain `yield`, and not to a `yield from` or an `await`. */
static bool is_about_to_yield(Frame *frame, int line)
{
    PyObject *bytecode = PyCode_GetCode(frame_code(frame));
    if (!bytecode)
        return false;
    const uint8_t *opcodes = (const uint8_t *)PyBytes_AS_STRING(bytecode);
    int size = (int)PyBytes_GET_SIZE(bytecode), at = Py_MAX(frame_offset(frame), 2);
    while (at < size && opcodes[at] != YIELD_VALUE)
        at += 2;
    int before = at - 2;
    while (before > 0 && opcodes[before] == CACHE)
        before -= 2;
    bool is_yield = at < size && opcodes[before] != SEND && PyCode_Addr2Line(frame_code(frame), at) == line;
    Py_DECREF(bytecode);
    return is_yield;
}

/* `pairs` has only the first generated line for each line of the template. A later one may come from
 * a tag that Jinja2 does not note, such as `with`. It does note all output, which it yields. */
static int line_in_template(const char *pairs, Frame *frame, int running_line)
{
    long found = 0;
    for (char *end; *pairs; pairs = end + (*end == '&')) {
        long template_line = strtol(pairs, &end, 10);
        if (*end != '=' || template_line < 0 || template_line > INT_MAX)
            return 0;
        long generated_line = strtol(end + 1, &end, 10);
        if (generated_line == running_line)
            return (int)template_line;
        if (generated_line > running_line)
            break;
        found = template_line;
    }
    return is_about_to_yield(frame, running_line) ? (int)found : 0;
}

/* It is given a frame of own code, and that frame's origin. */
bool locate_in_template(const Watch *watch, const Event *event, Origin *origin)
{
    PyObject *template = field_value(watch, FIELD_KEY, event);
    if (!template)
        return false;
    PyObject *lines = field_value(watch, FIELD_LINE, event);
    const char *pairs = lines && PyUnicode_Check(lines) ? PyUnicode_AsUTF8(lines) : NULL;
    origin->line = pairs ? line_in_template(pairs, event->frame, origin->line) : 0;
    PyErr_Clear();
    Py_XDECREF(lines);
    Py_DECREF(template);
    return true;
}

/* Corrects the origin of a frame of own code, if that was compiled from a template. A template that
 * was written out as a module has a name, and its frames have the file that their lines are in. */
void correct_template_line(Frame *frame, Origin *origin)
{
    PyObject *module_name = module_name_in(frame->f_globals);
    for (int i = 0; !module_name && i < landmark_count; i++)
        if (landmarks[i].locate == locate_in_template
            && locate_in_template(landmarks[i].watch, &(Event){.frame = frame}, origin))
            break;
    Py_XDECREF(module_name);
}
