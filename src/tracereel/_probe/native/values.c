/* Describing the program's values as JSON, for --args.
 *
 * Built-in types and their subclasses are read from their memory, and never through a slot that a
 * class could fill. Nothing is allocated that the garbage collector tracks, so no finalizer runs.
 */
#include "values.h"

#include <math.h>

#define MOST_TEXT_BYTES 200
#define MOST_ITEMS 20
#define MOST_DEPTH 4
/* So that one large argument leaves room for the others. */
#define VALUE_BUDGET 1000
#define MOST_INTEGER_BITS 256
#define MASKED "\"<masked>\""

/* How much more of a value may be written. */
typedef struct {
    size_t end;
    int depth;
    bool masks_texts;
} Room;

static void put_value(Json *json, PyObject *value, Room room);

static void put_bytes(Json *json, const char *bytes, size_t size)
{
    size = Py_MIN(size, sizeof json->data - 1 - json->length);
    memcpy(json->data + json->length, bytes, size);
    json->data[json->length += size] = 0;
}

static void put(Json *json, const char *text) { put_bytes(json, text, strlen(text)); }

static __attribute__((format(printf, 2, 3))) void put_format(Json *json, const char *format, ...)
{
    char text[64];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    put(json, text);
}

/* Texts */

/* The characters of a str, or the bytes of a bytes object. */
typedef struct {
    int kind;
    const void *data;
    Py_ssize_t length;
    bool is_binary;
} Text;

static bool is_text(PyObject *value) { return PyUnicode_Check(value) || PyBytes_Check(value); }

static Text binary_text(const char *data, Py_ssize_t length) { return (Text){PyUnicode_1BYTE_KIND, data, length, true}; }

static Text text_of(PyObject *value)
{
    if (PyBytes_Check(value))
        return binary_text(PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value));
#if PY_VERSION_HEX < 0x030C0000
    if (PyUnicode_READY(value) < 0) {
        PyErr_Clear();
        return binary_text("", 0);
    }
#endif
    return (Text){PyUnicode_KIND(value), PyUnicode_DATA(value), PyUnicode_GET_LENGTH(value), false};
}

static void put_character(Json *json, Py_UCS4 code, bool is_binary)
{
    if (code == '"' || code == '\\')
        put(json, code == '"' ? "\\\"" : "\\\\");
    else if (code >= ' ' && code < 0x7f)
        put_bytes(json, &(char){(char)code}, 1);
    else if (is_binary)
        put_format(json, "\\\\x%02x", code);
    else if (code < 0x80)
        put_format(json, code == '\n' ? "\\n" : "\\u%04x", code);
    else if (Py_UNICODE_IS_SURROGATE(code)) /* Spelled out, since many readers of JSON refuse one. */
        put_format(json, "\\\\u%04x", code);
    else {
        static const unsigned char first_bits[] = {[2] = 0xc0, [3] = 0xe0, [4] = 0xf0};
        size_t size = code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
        char utf8[4];
        for (size_t i = size - 1; i; i--, code >>= 6)
            utf8[i] = (char)(0x80 | (code & 0x3f));
        utf8[0] = (char)(first_bits[size] | code);
        put_bytes(json, utf8, size);
    }
}

/* For the inside of a JSON string. */
static void put_text(Json *json, Text text)
{
    size_t end = json->length + MOST_TEXT_BYTES;
    Py_ssize_t i = 0;
    for (; i < text.length && json->length < end; i++)
        put_character(json, PyUnicode_READ(text.kind, text.data, i), text.is_binary);
    if (i < text.length)
        put_format(json, "... (%zd %s)", text.length, text.is_binary ? "bytes" : "characters");
}

static void put_string(Json *json, Text text)
{
    put(json, text.is_binary ? "\"b'" : "\"");
    put_text(json, text);
    put(json, text.is_binary ? "'\"" : "\"");
}

static void put_type_name(Json *json, PyTypeObject *type)
{
    PyObject *name = PyType_GetName(type);
    if (name)
        put_text(json, text_of(name));
    Py_XDECREF(name);
}

/* Secrets */

/* The letter at that index, or a blank for anything else. */
static char letter_at(Text text, Py_ssize_t index)
{
    Py_UCS4 code = index >= 0 && index < text.length ? PyUnicode_READ(text.kind, text.data, index) : ' ';
    return code < 0x80 && Py_ISALPHA(code) ? (char)code : ' ';
}

/* As the P does in `dbPass` and in `DBPass`. */
static bool begins_camel_word(Text text, Py_ssize_t index)
{
    return Py_ISUPPER(letter_at(text, index))
           && (Py_ISLOWER(letter_at(text, index - 1)) || Py_ISLOWER(letter_at(text, index + 1)));
}

/* Case does not count, nor does what is between the words: `X-API-Key` has "apikey". */
static bool is_secret_name(PyObject *name)
{
    static const char *const parts[] = {"password",  "passwd", "passphrase", "secret",     "apikey",   "privatekey",
                                        "accesskey", "cookie", "credential", "authorization"};
    static const char *const words[] = {" pass ", " pwd ", " pw ", " auth ", " creds ", " jwt "};
    if (!is_text(name))
        return false;
    Text text = text_of(name);
    char joined[MOST_TEXT_BYTES + 1], spaced[2 * MOST_TEXT_BYTES + 3] = " ";
    size_t joined_length = 0, spaced_length = 1;
    /* Of a very long name, the end says what it is. */
    for (Py_ssize_t i = Py_MAX(0, text.length - MOST_TEXT_BYTES); i < text.length; i++) {
        char letter = (char)Py_TOLOWER(letter_at(text, i));
        if (begins_camel_word(text, i))
            spaced[spaced_length++] = ' ';
        spaced[spaced_length++] = letter;
        if (letter != ' ')
            joined[joined_length++] = letter;
    }
    joined[joined_length] = 0;
    memcpy(spaced + spaced_length, " ", 2);
    for (const char *found = joined; (found = strstr(found, "token")); found++)
        if (strncmp(found, "tokeniz", strlen("tokeniz")))
            return true;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(parts); i++)
        if (strstr(joined, parts[i]))
            return true;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(words); i++)
        if (strstr(spaced, words[i]))
            return true;
    return false;
}

/* Such as `class Password(str)`. */
static bool is_of_secret_type(PyObject *value)
{
    PyTypeObject *type = Py_TYPE(value);
    return PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) && is_secret_name(((PyHeapTypeObject *)type)->ht_name);
}

/* Numbers */

static void put_integer(Json *json, PyObject *value)
{
    int overflow;
    long long small = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (!overflow)
        return put_format(json, "%lld", small);
    size_t bits = (size_t)_PyLong_NumBits(value);
    PyObject *digits = bits <= MOST_INTEGER_BITS ? PyLong_Type.tp_repr(value) : NULL;
    if (digits)
        put_text(json, text_of(digits));
    else
        put_format(json, "\"<int of %zu bits>\"", bits);
    Py_XDECREF(digits);
}

static void put_float(Json *json, double value)
{
    if (!isfinite(value))
        return put(json, isnan(value) ? "\"NaN\"" : value > 0 ? "\"Infinity\"" : "\"-Infinity\"");
    char *digits = PyOS_double_to_string(value, 'r', 0, Py_DTSF_ADD_DOT_0, NULL);
    put(json, digits ? digits : "null");
    PyMem_Free(digits);
}

/* Containers */

/* A container's first items. They are references, since without the GIL it may change meanwhile. */
typedef struct {
    PyObject *keys[MOST_ITEMS], *values[MOST_ITEMS];
    Py_ssize_t taken, count;
    bool has_keys;
} Items;

static bool is_container(PyObject *value)
{
    return PyList_Check(value) || PyTuple_Check(value) || PyDict_Check(value) || PyAnySet_Check(value);
}

static void take_item(Items *items, PyObject *key, PyObject *value)
{
    items->keys[items->taken] = Py_XNewRef(key);
    items->values[items->taken++] = Py_NewRef(value ? value : Py_None);
}

/* A new reference to a named tuple's names, or NULL. They tell which fields to mask. */
static PyObject *field_names(PyObject *tuple)
{
    if (PyTuple_CheckExact(tuple) || !PyTuple_Check(tuple))
        return NULL;
    PyObject *key = PyUnicode_InternFromString("_fields");
    PyObject *names = key ? class_attribute(Py_TYPE(tuple), key) : NULL;
    Py_XDECREF(key);
    if (names && !(PyTuple_Check(names) && Py_SIZE(names) == Py_SIZE(tuple)))
        Py_CLEAR(names);
    return names;
}

static void take_items(Items *items, PyObject *container)
{
    PyObject *key, *value, *names = field_names(container);
    items->taken = 0;
    items->has_keys = names || PyDict_Check(container);
    Py_BEGIN_CRITICAL_SECTION(container);
    if (PyDict_Check(container)) {
        items->count = PyDict_GET_SIZE(container);
        for (Py_ssize_t at = 0; items->taken < MOST_ITEMS && PyDict_Next(container, &at, &key, &value);)
            take_item(items, key, value);
    }
    else if (PyAnySet_Check(container)) {
        PySetObject *set = (PySetObject *)container;
        items->count = set->used;
        for (Py_ssize_t at = 0; at <= set->mask && items->taken < Py_MIN(MOST_ITEMS, set->used); at++)
            if (set->table[at].key && set->table[at].hash != -1) /* That marks a removed one. */
                take_item(items, NULL, set->table[at].key);
    }
    else {
        items->count = Py_SIZE(container);
        for (Py_ssize_t at = 0; at < Py_MIN(MOST_ITEMS, items->count); at++)
            take_item(items, names ? PyTuple_GET_ITEM(names, at) : NULL, PySequence_Fast_ITEMS(container)[at]);
    }
    Py_END_CRITICAL_SECTION();
    Py_XDECREF(names);
}

static void put_key(Json *json, PyObject *key, Py_ssize_t position)
{
    if (is_text(key) && !is_of_secret_type(key))
        return put_string(json, text_of(key));
    size_t start = json->length;
    put_value(json, key, (Room){.depth = 0});
    bool is_string = json->data[start] == '"';
    if (is_string) { /* It is only a type's name, which other keys may share. */
        json->length--;
        return put_format(json, " #%zd\"", position + 1);
    }
    put(json, "\"\"");
    memmove(json->data + start + 1, json->data + start, json->length - start - 2);
    json->data[start] = '"';
}

static void put_member(Json *json, PyObject *key, Py_ssize_t position, PyObject *value, Room room)
{
    put_key(json, key, position);
    put(json, ": ");
    if (is_secret_name(key))
        put(json, MASKED);
    else
        put_value(json, value, room);
}

static void put_left_out(Json *json, Py_ssize_t count, bool has_keys)
{
    put_format(json, has_keys ? "\"...\": \"%zd more\"" : "\"... %zd more\"", count);
}

static void put_container(Json *json, PyObject *container, Room room)
{
    Items items;
    take_items(&items, container);
    room.depth--;
    /* Headers often come as pairs. */
    bool is_secret_pair = items.taken == 2 && !items.has_keys && !PyAnySet_Check(container)
                          && is_secret_name(items.values[0]);
    put(json, items.has_keys ? "{" : "[");
    Py_ssize_t shown = 0;
    for (; shown < items.taken && json->length < room.end; shown++) {
        put(json, shown ? ", " : "");
        if (items.has_keys)
            put_member(json, items.keys[shown], shown, items.values[shown], room);
        else if (is_secret_pair && shown)
            put(json, MASKED);
        else
            put_value(json, items.values[shown], room);
    }
    if (shown < items.count) {
        put(json, shown ? ", " : "");
        put_left_out(json, items.count - shown, items.has_keys);
    }
    put(json, items.has_keys ? "}" : "]");
    for (Py_ssize_t i = 0; i < items.taken; i++) {
        Py_XDECREF(items.keys[i]);
        Py_DECREF(items.values[i]);
    }
}

static void put_opaque(Json *json, PyObject *value)
{
    put(json, PyType_Check(value) ? "\"<class " : "\"<");
    put_type_name(json, PyType_Check(value) ? (PyTypeObject *)value : Py_TYPE(value));
    put(json, ">\"");
}

static void put_value(Json *json, PyObject *value, Room room)
{
    if (value == Py_None || PyBool_Check(value))
        put(json, value == Py_None ? "null" : value == Py_True ? "true" : "false");
    else if (is_of_secret_type(value))
        put_opaque(json, value);
    else if (PyLong_Check(value))
        put_integer(json, value);
    else if (is_text(value) && room.masks_texts)
        put(json, MASKED);
    else if (is_text(value))
        put_string(json, text_of(value));
    else if (PyFloat_Check(value))
        put_float(json, PyFloat_AS_DOUBLE(value));
    else if (room.depth && is_container(value))
        put_container(json, value, room);
    else
        put_opaque(json, value);
}

/* The members of a zone's args */

static Room begin_member(Json *json)
{
    put(json, json->length ? ", " : "");
    return (Room){.end = Py_MIN(json->length + VALUE_BUDGET, JSON_BUDGET), .depth = MOST_DEPTH};
}

void json_add_argument(Json *json, PyObject *function_name, PyObject *name, PyObject *value)
{
    Room room = begin_member(json);
    /* In `set_password(raw)`, only the function's name says what the text is. */
    room.masks_texts = (is_text(value) || is_container(value)) && is_secret_name(function_name);
    put_member(json, name, 0, value, room);
    PyErr_Clear();
}

void json_add_left_out(Json *json, Py_ssize_t count)
{
    begin_member(json);
    put_left_out(json, count, true);
}

void json_add_result(Json *json, PyObject *function_name, PyObject *value)
{
    Room room = begin_member(json);
    put(json, "\"return\": ");
    /* `new_token` returns a secret, and `check_password` does not. */
    if (value != Py_None && !PyBool_Check(value) && is_secret_name(function_name))
        put(json, MASKED);
    else
        put_value(json, value, room);
    PyErr_Clear();
}

/* For the inside of a JSON string: a text as it is, and any other value as its own JSON. */
static void put_as_text(Json *json, PyObject *value)
{
    if (PyUnicode_Check(value) && !is_of_secret_type(value))
        return put_text(json, text_of(value));
    Json inner;
    json_begin(&inner);
    put_value(&inner, value, (Room){.end = MOST_TEXT_BYTES, .depth = MOST_DEPTH});
    PyObject *text = PyUnicode_FromString(inner.data);
    if (text)
        put_text(json, text_of(text));
    Py_XDECREF(text);
}

/* The message is made of the exception's arguments, since its `__str__` may be the program's. */
static void put_message(Json *json, PyObject *type, PyObject *value)
{
    bool is_normalized = PyType_IsSubtype(Py_TYPE(value), (PyTypeObject *)type);
    PyObject *arguments = is_normalized ? ((PyBaseExceptionObject *)value)->args : value;
    if (!arguments || arguments == Py_None)
        return;
    bool has_several = PyTuple_Check(arguments);
    size_t end = json->length + VALUE_BUDGET;
    for (Py_ssize_t i = 0; i < (has_several ? Py_SIZE(arguments) : 1) && json->length < end; i++) {
        put(json, i ? ", " : ": ");
        put_as_text(json, has_several ? PyTuple_GET_ITEM(arguments, i) : arguments);
    }
    if (PyType_IsSubtype(Py_TYPE(value), (PyTypeObject *)PyExc_OSError) && ((PyOSErrorObject *)value)->filename) {
        put(json, ": ");
        put_as_text(json, ((PyOSErrorObject *)value)->filename);
    }
}

void json_add_exception(Json *json, PyObject *type, PyObject *value)
{
    begin_member(json);
    put(json, "\"exception\": \"");
    if (type && PyExceptionClass_Check(type)) {
        if (value && PyType_IsSubtype(Py_TYPE(value), (PyTypeObject *)type))
            type = (PyObject *)Py_TYPE(value);
        put_type_name(json, (PyTypeObject *)type);
        if (value)
            put_message(json, type, value);
    }
    else
        put(json, "<unknown>");
    put(json, "\"");
    PyErr_Clear();
}
