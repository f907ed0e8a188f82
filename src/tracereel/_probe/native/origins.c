/* Finding the line that caused a statement, an HTTP call or an import. */
#include "watch.h"

#define ANY_COROUTINE (CO_COROUTINE | CO_ASYNC_GENERATOR)
#define REMEMBERED_TASKS 8192
#define REMEMBERED_FUNCTIONS 1024
#define REMEMBERED_LINES 256

static PyObject *library_folders; /* a tuple of texts that end in a slash */
static PyObject *own_files, *library_files; /* each name -> itself. These keep an Origin's file alive. */
static PyObject *main_name, *importlib_name;

/* Who started the latest tasks that run a library's coroutine, by a hash of the coroutine's frame. */
static struct {
    const Frame *frame;
    const PyCodeObject *code;
    Origin origin;
} tasks[REMEMBERED_TASKS];
static BriefLock tasks_lock;

/* Most statements come the same way as the last few, so these two remember what a walk has found.
 * They hold the objects by which they know a function, whose addresses thus stay unique. */

typedef struct {
    PyObject *file, *name;
    PyObject *own_file; /* as `own_file_named` gives it */
    bool may_be_landmark;
} KnownFunction;

typedef struct {
    PyObject *line_table;
    int first_line, offset, line;
} KnownLine;

static KnownFunction known_functions[REMEMBERED_FUNCTIONS];
static KnownLine known_lines[REMEMBERED_LINES];

static size_t index_for(uintptr_t key, size_t count) { return (key * 0x9E3779B97F4A7C15u >> 40) % count; }

int origins_init(void)
{
    bool is_done = (main_name = PyUnicode_InternFromString("__main__"))
                   && (importlib_name = PyUnicode_InternFromString("importlib"));
    return is_done && (own_files = PyDict_New()) && (library_files = PyDict_New()) ? 0 : -1;
}

/* A new table of watches comes with them. */
void origins_set_library_folders(PyObject *folders)
{
    Py_XSETREF(library_folders, Py_NewRef(folders));
    for (KnownFunction *known = known_functions; known < known_functions + REMEMBERED_FUNCTIONS; known++)
        if (known->name)
            Py_CLEAR(known->name);
}

static bool is_library_file(PyObject *file)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(library_folders); i++)
        if (PyUnicode_Tailmatch(file, PyTuple_GET_ITEM(library_folders, i), 0, PY_SSIZE_T_MAX, -1) == 1)
            return true;
    const char *path = PyUnicode_AsUTF8(file);
    PyErr_Clear();
    return path && (strstr(path, "/site-packages/") || strstr(path, "/dist-packages/"));
}

/* Puts an exact str into one of the dicts of files, for good. Returns it borrowed, or NULL. */
static PyObject *keep_file(PyObject *files, PyObject *file)
{
    PyObject *kept = PyDict_SetDefault(files, file, file);
    if (!kept)
        PyErr_Clear();
    return kept;
}

/* The kept twin of an exact str if that names a file of the user's project, and else NULL. */
PyObject *own_file_named(PyObject *file)
{
    if (!PyUnicode_GET_LENGTH(file) || PyUnicode_READ_CHAR(file, 0) == '<' || PyDict_Contains(library_files, file))
        return NULL;
    if (PyDict_Contains(own_files, file) || !is_library_file(file))
        return keep_file(own_files, file);
    keep_file(library_files, file);
    return NULL;
}

/* The frame's file if it runs own code, and else NULL. */
static PyObject *own_file_of(Frame *frame)
{
    PyObject *file = frame_code(frame)->co_filename;
    if (!PyUnicode_CheckExact(file) || !PyUnicode_GET_LENGTH(file))
        return NULL;
    /* Libraries make code with `exec` too, so a name such as `<string>` does not tell. */
    if (PyUnicode_READ_CHAR(file, 0) == '<')
        return is_in_module(frame->f_globals, main_name) ? keep_file(own_files, file) : NULL;
    return own_file_named(file);
}

/* NULL if the answers depend on more than the code's names, or other threads could change them. */
static const KnownFunction *known_function(PyCodeObject *code)
{
    PyObject *file = code->co_filename, *name = code->co_qualname;
    /* Each has two places, or two functions of one stack would often keep driving each other out. */
    size_t index = index_for((uintptr_t)name + 3 * (uintptr_t)file, REMEMBERED_FUNCTIONS);
    KnownFunction *known = &known_functions[index], *earlier = &known_functions[index ^ 1];
    if (likely(known->name == name && known->file == file))
        return known;
    if (earlier->name == name && earlier->file == file)
        return earlier;
    if (FREE_THREADED || !PyUnicode_CheckExact(file) || !PyUnicode_CheckExact(name) || !PyUnicode_GET_LENGTH(file)
        || PyUnicode_READ_CHAR(file, 0) == '<')
        return NULL;
    KnownFunction dropped = *earlier;
    *earlier = *known;
    *known = dropped;
    Py_XSETREF(known->file, Py_NewRef(file));
    Py_XSETREF(known->name, Py_NewRef(name));
    known->own_file = own_file_named(file);
    known->may_be_landmark = is_landmarks_name(name);
    return known;
}

/* The interpreter finds a line by decoding the function's table from its start. */
static int line_at(PyCodeObject *code, int offset)
{
    PyObject *table = code->co_linetable;
    if (FREE_THREADED || !PyBytes_CheckExact(table))
        return PyCode_Addr2Line(code, offset);
    KnownLine *known = &known_lines[index_for((uintptr_t)table + (uintptr_t)offset, REMEMBERED_LINES)];
    if (known->line_table != table || known->first_line != code->co_firstlineno || known->offset != offset) {
        Py_XDECREF(known->line_table);
        *known = (KnownLine){Py_NewRef(table), code->co_firstlineno, offset, PyCode_Addr2Line(code, offset)};
    }
    return known->line;
}

static Origin origin_at(Frame *frame, PyObject *file)
{
    int line = line_at(frame_code(frame), frame_offset(frame));
    return (Origin){file, Py_MAX(line, 0)};
}

static size_t task_index(const Frame *frame) { return index_for((uintptr_t)frame, REMEMBERED_TASKS); }

static Origin origin_of_task(Frame *frame)
{
    size_t index = task_index(frame);
    brief_lock(&tasks_lock);
    bool is_known = tasks[index].frame == frame && tasks[index].code == frame_code(frame);
    Origin origin = is_known ? tasks[index].origin : (Origin){0};
    brief_unlock(&tasks_lock);
    return origin;
}

/* Above a task's outermost coroutine lies the event loop, and then whatever line started the loop. */
static bool is_outermost_of_task(Frame *frame, Frame *caller)
{
    return frame_code(frame)->co_flags & ANY_COROUTINE
           && !(caller && frame_code(caller)->co_flags & (ANY_COROUTINE | CO_GENERATOR));
}

/* The innermost running line of own code or landmark, or else the one that sent the running work here. */
Origin own_origin(const Event *event)
{
    Scope scope = current_scope(event->thread);
    bool has_sender = scope.sender.file || scope.sender.is_handed_on;
    Frame *frame = event->frame;
    for (Frame *caller = caller_of(event);; frame = caller, caller = python_frame_from(caller->previous)) {
        if (is_outermost_of_task(frame, caller))
            return origin_of_task(frame);
        if (!caller || (frame_id(frame) == scope.sent_frame && has_sender))
            return scope.sender;
        Origin origin = {0};
        const KnownFunction *known = known_function(frame_code(caller));
        if ((!known || known->may_be_landmark) && landmark_origin(caller, &origin))
            return origin;
        PyObject *file = known ? known->own_file : own_file_of(caller);
        if (file) {
            origin = origin_at(caller, file);
            correct_template_line(caller, &origin);
            return origin;
        }
    }
}

void note_task_origin(const Watch *watch, const Event *event)
{
    PyObject *coroutine = field_value(watch, FIELD_KEY, event);
    Frame *frame = coroutine ? frame_of_coroutine(coroutine) : NULL;
    if (frame && !own_file_of(frame)) {
        Origin origin = own_origin(event);
        size_t index = task_index(frame);
        brief_lock(&tasks_lock);
        tasks[index].frame = frame;
        tasks[index].code = frame_code(frame);
        tasks[index].origin = origin;
        brief_unlock(&tasks_lock);
    }
    Py_XDECREF(coroutine);
}

static bool is_import_machinery(Frame *frame)
{
    const char *file = PyUnicode_AsUTF8(frame_code(frame)->co_filename);
    PyErr_Clear();
    return (file && !strncmp(file, "<frozen importlib._bootstrap", 28)) || is_in_module(frame->f_globals, importlib_name);
}

/* The importing statement, whoever wrote it. Its file is borrowed from its frame. */
Origin import_origin(const Event *event)
{
    Frame *frame = caller_of(event);
    while (frame && is_import_machinery(frame))
        frame = python_frame_from(frame->previous);
    return frame ? origin_at(frame, frame_code(frame)->co_filename) : (Origin){0};
}
