/* Statements, outgoing HTTP calls and imports. Of the layers that one passes, the outermost records it. */
#include "watch.h"

static RowNumber row_if_sent(const Event *event, RowNumber row, PyObject *packed)
{
    return note_try_to_send(event->thread, packed) ? row : 0;
}

/* The row that begins at this event, or that the resuming frame had begun. */
static RowNumber row_of_frame(const Watch *watch, const Event *event, RowNumber (*begin)(const Watch *, const Event *))
{
    if (event->moment == RESUMES)
        return row_open_at(frame_id(event->frame));
    RowNumber row = taking_marks() ? begin(watch, event) : 0;
    row_keep_open(event->thread, frame_id(event->frame), row);
    return row;
}

static void end_row_of_frame(const Watch *watch, const Event *event)
{
    RowNumber row = row_take(frame_id(event->frame));
    if (row)
        row_end(event->thread, row, field_number(watch, FIELD_STATUS, event));
}

/* Statements. The collector masks their literals. */

/* A template string keeps its values apart from the tuple of its texts. */
static PyObject *statement_text(PyObject *statement)
{
    if (!PyTuple_CheckExact(statement))
        return bounded_text(statement);
    PyObject *mask = PyUnicode_FromString("?"), *joined = mask ? PyUnicode_Join(mask, statement) : NULL;
    PyObject *text = bounded_text(joined);
    Py_XDECREF(joined);
    Py_XDECREF(mask);
    return text;
}

static RowNumber begin_query(const Watch *watch, const Event *event)
{
    Scope scope = current_scope(event->thread);
    PyObject *statement = scope.query ? NULL : field_value(watch, FIELD_STATEMENT, event);
    if (!statement)
        return 0;
    PyObject *text = statement_text(statement); /* If it is no text, describe_query may find one. */
    Origin origin = own_origin(event);
    RowNumber row = row_next_number();
    PyObject *packed = note_pack("siiOiO", "query", (int64_t)row, (int64_t)current_request(&scope), origin.file,
                                 (int64_t)origin.line, text);
    Py_XDECREF(text);
    Py_DECREF(statement);
    return row_if_sent(event, row, packed);
}

void run_query(const Watch *watch, const Event *event)
{
    if (is_ending(event)) {
        end_row_of_frame(watch, event);
        return;
    }
    Scope scope = current_scope(event->thread);
    if ((scope.query = row_of_frame(watch, event, begin_query)))
        scope_enter(event->thread, event->frame, scope);
}

void end_query(const Watch *watch, const Event *event)
{
    Scope scope = current_scope(event->thread);
    if (scope.query)
        row_end(event->thread, row_take(scope.frame), 0);
}

void describe_query(const Watch *watch, const Event *event)
{
    Scope scope = current_scope(event->thread);
    PyObject *text = scope.query && !scope.drives_greenlet ? field_text(watch, FIELD_STATEMENT, event) : NULL;
    if (text)
        note_try_to_send(event->thread, note_pack("siO", "statement", (int64_t)scope.query, text));
    Py_XDECREF(text);
}

/* HTTP calls. The collector takes the query string and the credentials out. */

static RowNumber begin_http_call(const Watch *watch, const Event *event)
{
    Scope scope = current_scope(event->thread);
    if (scope.is_in_http_call)
        return 0;
    PyObject *method = field_text(watch, FIELD_METHOD, event), *scheme = field_text(watch, FIELD_SCHEME, event);
    PyObject *host = field_text(watch, FIELD_HOST, event), *path = field_text(watch, FIELD_PATH, event);
    RowNumber row = 0;
    if (method && host && path) {
        Origin origin = own_origin(event);
        row = row_next_number();
        row = row_if_sent(event, row,
                          note_pack("siiOiOOiOiO", "http_call", (int64_t)row, (int64_t)current_request(&scope),
                                    origin.file, (int64_t)origin.line, method, scheme,
                                    (int64_t)field_number(watch, FIELD_SCHEME, event), host,
                                    (int64_t)field_number(watch, FIELD_PORT, event), path));
    }
    Py_XDECREF(method);
    Py_XDECREF(scheme);
    Py_XDECREF(host);
    Py_XDECREF(path);
    return row;
}

void make_http_call(const Watch *watch, const Event *event)
{
    if (is_ending(event)) {
        end_row_of_frame(watch, event);
        return;
    }
    Scope scope = current_scope(event->thread);
    if ((scope.is_in_http_call = row_of_frame(watch, event, begin_http_call)))
        scope_enter(event->thread, event->frame, scope);
}

/* A call that takes several functions belongs to its connection, until one awaits its response. */

void open_http_call(const Watch *watch, const Event *event)
{
    uintptr_t connection = field_address(watch, FIELD_KEY, event);
    if (connection)
        row_keep_open(event->thread, connection, taking_marks() ? begin_http_call(watch, event) : 0);
}

void await_http_response(const Watch *watch, const Event *event)
{
    if (is_ending(event))
        end_row_of_frame(watch, event);
    else
        row_keep_open(event->thread, frame_id(event->frame), row_take(field_address(watch, FIELD_KEY, event)));
}

void close_http_call(const Watch *watch, const Event *event)
{
    row_end(event->thread, row_take(field_address(watch, FIELD_KEY, event)), 0);
}

/* Imports */

static RowNumber begin_import(const Watch *watch, const Event *event)
{
    PyObject *name = field_text(watch, FIELD_MODULE, event);
    PyObject *loaded = imported_as(name); /* `import_module` asks for those too. */
    RowNumber row = 0;
    if (name && (!loaded || loaded == Py_None)) {
        Origin origin = import_origin(event);
        row = row_next_number();
        row = row_if_sent(event, row, note_pack("siOiO", "import", (int64_t)row, origin.file, (int64_t)origin.line, name));
    }
    Py_XDECREF(loaded);
    Py_XDECREF(name);
    return row;
}

void run_import(const Watch *watch, const Event *event)
{
    if (is_ending(event))
        end_row_of_frame(watch, event);
    else
        row_of_frame(watch, event, begin_import);
}
