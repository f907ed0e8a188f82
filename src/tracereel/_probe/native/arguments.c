/* --args: choosing functions, and sending what their calls take and give. The patterns come from
 * _collector/arguments.py, which also puts the notes on their zones. */
#include "values.h"
#include "watch.h"

#include <fnmatch.h>

#define LOCALS ".<locals>"

/* Whether the pattern matches the dotted name, or what follows one of its dots. */
static bool matches_an_end(const char *pattern, const char *name)
{
    for (const char *end = name; end; end = strchr(end, '.') ? strchr(end, '.') + 1 : NULL)
        if (!fnmatch(pattern, end, FNM_NOESCAPE))
            return true;
    return false;
}

/* A function answers to its qualified name, with or without `<locals>`, and a method also to its class's. */
static bool matches_function(const char *pattern, const char *qualified_name)
{
    if (matches_an_end(pattern, qualified_name))
        return true;
    char name[512];
    snprintf(name, sizeof name, "%s", qualified_name);
    char *last_dot = strrchr(name, '.');
    bool is_method = last_dot && last_dot > name && last_dot[-1] != '>';
    for (char *found; (found = strstr(name, LOCALS));)
        memmove(found, found + strlen(LOCALS), strlen(found + strlen(LOCALS)) + 1);
    if (matches_an_end(pattern, name))
        return true;
    if (!is_method || !(last_dot = strrchr(name, '.')))
        return false;
    *last_dot = 0;
    return matches_an_end(pattern, name);
}

/* Not the body of a module or a class, nor a comprehension. */
static bool is_function(PyCodeObject *code)
{
    bool is_made_up = PyUnicode_GET_LENGTH(code->co_name) && PyUnicode_READ_CHAR(code->co_name, 0) == '<';
    return code->co_flags & CO_OPTIMIZED && (!is_made_up || !PyUnicode_CompareWithASCIIString(code->co_name, "<lambda>"));
}

/* Each pattern that matches is reported, so that the collector can warn of the others. */
bool arguments_are_wanted(PyCodeObject *code, PyObject *globals)
{
    bool may_match = PyTuple_GET_SIZE(probe.args) && is_function(code);
    const char *name = may_match ? PyUnicode_AsUTF8(code->co_qualname) : NULL;
    int last_matched = -1;
    for (Py_ssize_t i = 0; name && i < PyTuple_GET_SIZE(probe.args); i++) {
        int number;
        const char *function;
        PyObject *place;
        if (PyArg_ParseTuple(PyTuple_GET_ITEM(probe.args, i), "iOy", &number, &place, &function)
            && number != last_matched && matches_function(function, name)
            && (place == Py_None || code_matches(place, code, globals))) {
            last_matched = number;
            note_define(note_pack("si", "args_matched", (int64_t)number));
        }
    }
    PyErr_Clear();
    return last_matched >= 0;
}

static void send_members(Thread *thread, const Json *json)
{
    note_send(thread, note_pack("sis", "args", (int64_t)thread->calls.level, json->data));
}

/* Variables are stored in this order: positional, keyword-only, `*args`, `**kwargs`. */
static int variable_of_parameter(const PyCodeObject *code, int position)
{
    int starred = code->co_argcount + code->co_kwonlyargcount;
    if (!(code->co_flags & CO_VARARGS) || position < code->co_argcount || position > starred)
        return position;
    return position == code->co_argcount ? starred : position - 1;
}

static __attribute__((noinline)) void send_arguments(const Event *event)
{
    PyCodeObject *code = event->code;
    int count = code->co_argcount + code->co_kwonlyargcount + !!(code->co_flags & CO_VARARGS)
                + !!(code->co_flags & CO_VARKEYWORDS);
    Json json;
    json_begin(&json);
    int position = 0;
    for (; position < count && !json_is_full(&json); position++) {
        int index = variable_of_parameter(code, position);
        PyObject *value = frame_local(event->frame, index);
        if (value)
            json_add_argument(&json, code->co_name, PyTuple_GET_ITEM(code->co_localsplusnames, index), value);
        Py_XDECREF(value);
    }
    if (position < count)
        json_add_left_out(&json, count - position);
    if (json.length)
        send_members(event->thread, &json);
}

/* A compiled function can report events too, but the running frame is then not its own. */
static bool has_own_frame(const Event *event) { return frame_code(event->frame) == event->code; }

/* Just after a chosen function's zone has begun. */
void arguments_on_entry(const Event *event)
{
    if (!has_own_frame(event))
        return;
    unwinding_watch(event);
    /* Not the moment: a generator may also begin with an exception that is thrown into it. */
    if (frame_offset(event->frame) <= 2 * event->code->_co_firsttraceable)
        send_arguments(event);
}

static __attribute__((noinline)) void send_outcome(const Event *event, const SavedError *error)
{
    Json json;
    json_begin(&json);
    if (event->moment == RETURNS)
        json_add_result(&json, event->code->co_name, event->value);
    else if (event->value && PyExceptionInstance_Check(event->value))
        json_add_exception(&json, (PyObject *)Py_TYPE(event->value), event->value);
    else if (error->type)
        json_add_exception(&json, error->type, error->value);
    else {
        PyObject *exception = unwinding_exception();
        json_add_exception(&json, exception ? (PyObject *)Py_TYPE(exception) : NULL, exception);
    }
    send_members(event->thread, &json);
}

/* Just before it ends. `error` is what the hook has set aside. */
void arguments_on_exit(const Event *event, const SavedError *error)
{
    Calls *calls = &event->thread->calls;
    if (!has_own_frame(event) || !calls_return_to(calls, frame_id(event->frame)) || calls->level > probe.max_depth)
        return;
    if (event->moment != YIELDS)
        send_outcome(event, error);
    unwinding_unwatch(event);
}
