/* Notes: the events of no fixed size. Packing one allocates nothing that the garbage collector
 * tracks, so it never runs the program's finalizers from inside a hook. */
#include "probe.h"

#include <pthread.h>

typedef struct {
    char tag;
    union {
        int64_t integer;
        uint64_t unsigned_integer;
        double real;
    } number; /* for text, its length */
    const char *text;
    PyObject *owner;
} Field;

#define MOST_FIELDS 12
#define SHORT_NOTE 1024

static pthread_mutex_t defining = PTHREAD_MUTEX_INITIALIZER;

void definitions_lock(void) { pthread_mutex_lock(&defining); }
bool definitions_try_to_lock(void) { return !pthread_mutex_trylock(&defining); }
void definitions_unlock(void) { pthread_mutex_unlock(&defining); }
void definitions_unlock_in_child(void) { pthread_mutex_init(&defining, NULL); }

static Field text_field(PyObject *text)
{
    Py_ssize_t size;
    Field field = {.tag = FIELD_TEXT, .text = PyUnicode_AsUTF8AndSize(text, &size)};
    if (!field.text) { /* lone surrogates, as in a file name that is not UTF-8 */
        PyErr_Clear();
        field.owner = PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace");
        if (!field.owner)
            return (Field){.tag = FIELD_NONE};
        field.text = PyBytes_AS_STRING(field.owner);
        size = PyBytes_GET_SIZE(field.owner);
    }
    field.number.integer = size;
    return field;
}

static Field integer_field(PyObject *value)
{
    int overflow;
    int64_t integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (!overflow)
        return (Field){.tag = FIELD_INT, .number.integer = integer};
    uint64_t large = PyLong_AsUnsignedLongLong(value);
    if (!PyErr_Occurred())
        return (Field){.tag = FIELD_UINT, .number.unsigned_integer = large};
    PyErr_Clear();
    double real = PyLong_AsDouble(value);
    if (PyErr_Occurred())
        real = overflow * Py_HUGE_VAL;
    PyErr_Clear();
    return (Field){.tag = FIELD_FLOAT, .number.real = real};
}

static Field object_field(PyObject *value)
{
    if (value && PyUnicode_Check(value))
        return text_field(value);
    if (value && PyLong_Check(value))
        return integer_field(value);
    if (value && PyFloat_Check(value))
        return (Field){.tag = FIELD_FLOAT, .number.real = PyFloat_AS_DOUBLE(value)};
    return (Field){.tag = FIELD_NONE};
}

static size_t text_size(const Field *field)
{
    return field->tag == FIELD_TEXT ? (size_t)field->number.integer : 0;
}

/* Fills `fields` from the arguments, and returns the size of the note. */
static size_t collect_fields(Field *fields, const char *format, va_list arguments)
{
    size_t size = 0;
    assert(strlen(format) <= MOST_FIELDS);
    for (Field *field = fields; *format; field++, format++) {
        if (*format == 's') {
            const char *text = va_arg(arguments, const char *);
            *field = (Field){FIELD_TEXT, {.integer = (int64_t)strlen(text)}, text, NULL};
        }
        else if (*format == 'i')
            *field = (Field){.tag = FIELD_INT, .number.integer = va_arg(arguments, int64_t)};
        else if (*format == 'd')
            *field = (Field){.tag = FIELD_FLOAT, .number.real = va_arg(arguments, double)};
        else
            *field = object_field(va_arg(arguments, PyObject *));
        size += field->tag == FIELD_NONE ? 1 : 9 + text_size(field);
    }
    return size;
}

static void write_fields(char *out, const Field *fields, size_t count)
{
    for (const Field *field = fields; field < fields + count; field++) {
        *out++ = field->tag;
        if (field->tag == FIELD_NONE)
            continue;
        memcpy(out, &field->number, 8);
        if (field->text)
            memcpy(out + 8, field->text, text_size(field));
        out += 8 + text_size(field);
    }
}

PyObject *note_pack(const char *format, ...)
{
    Field fields[MOST_FIELDS];
    size_t count = strlen(format);
    va_list arguments;
    va_start(arguments, format);
    PyObject *packed = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)collect_fields(fields, format, arguments));
    va_end(arguments);
    if (packed)
        write_fields(PyBytes_AS_STRING(packed), fields, count);
    for (size_t i = 0; i < count; i++)
        Py_XDECREF(fields[i].owner);
    PyErr_Clear();
    return packed;
}

static bool write_bytes(Stream *stream, const char *data, size_t left)
{
    for (int flags = NOTE_FIRST; left; flags = 0) {
        /* A short note is never split: one that reports a stall may come between pieces. */
        size_t wanted = 1 + (Py_MIN(left, SHORT_NOTE) + sizeof(Slot) - 1) / sizeof(Slot);
        if ((size_t)(stream->limit - stream->cursor) < wanted && !stream_make_room(stream, true))
            break;
        Slot *slot = stream->cursor;
        size_t size = Py_MIN(left, (size_t)(stream->limit - slot - 1) * sizeof(Slot));
        *slot = make_slot(now(), EVENT_NOTE, (uint32_t)size, size == left ? flags | NOTE_LAST : flags);
        memcpy(slot + 1, data, size);
        stream_publish(stream, slot + 1 + (size + sizeof(Slot) - 1) / sizeof(Slot));
        data += size;
        left -= size;
    }
    return !left;
}

bool note_write_plain(Stream *stream, const char *format, ...)
{
    Field fields[MOST_FIELDS];
    va_list arguments;
    va_start(arguments, format);
    size_t size = collect_fields(fields, format, arguments);
    va_end(arguments);
    char room[SHORT_NOTE], *data = size <= sizeof room ? room : malloc(size);
    if (!data)
        return false;
    write_fields(data, fields, strlen(format));
    bool is_written = write_bytes(stream, data, size);
    if (data != room)
        free(data);
    return is_written;
}

bool note_write(Stream *stream, PyObject *packed)
{
    return packed && write_bytes(stream, PyBytes_AS_STRING(packed), (size_t)PyBytes_GET_SIZE(packed));
}

/* Writes to the definitions. It takes over the reference to `packed`, which may be NULL. */
bool note_define(PyObject *packed)
{
    if (!packed)
        return false;
    definitions_lock();
    bool is_written = note_write(&probe.definitions, packed);
    definitions_unlock();
    Py_DECREF(packed);
    return is_written;
}

static bool send_or_drop(Thread *thread, PyObject *packed, uint64_t count)
{
    bool is_sent = false;
    if (probe.recording) {
        thread_look_for_name(thread);
        if (!(is_sent = thread_make_room(thread) && note_write(&thread->stream, packed)))
            thread_drop(thread, count);
    }
    Py_XDECREF(packed);
    return is_sent;
}

/* Writes to the calling thread's stream, or counts the note as dropped. It takes over `packed`. */
void note_send(Thread *thread, PyObject *packed) { send_or_drop(thread, packed, 1); }

/* The same for context. Dropping that makes a gap too, but a gap counts only zones and marks. */
bool note_try_to_send(Thread *thread, PyObject *packed) { return send_or_drop(thread, packed, 0); }
