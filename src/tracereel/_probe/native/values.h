/* What the files of --args share. */
#ifndef TRACEREEL_VALUES_H
#define TRACEREEL_VALUES_H

#include "probe.h"

#pragma GCC visibility push(hidden)

/* After this many bytes no further member begins. The rest of `data` is for ending the last one. */
#define JSON_BUDGET 4000

/* The members of a JSON object, without its braces. `data` always ends with a NUL. */
typedef struct {
    size_t length;
    char data[2 * JSON_BUDGET];
} Json;

static inline void json_begin(Json *json) { json->data[json->length = 0] = 0; }
static inline bool json_is_full(const Json *json) { return json->length >= JSON_BUDGET; }

/* values.c. None of these runs the program's code, or leaves an error set. */

void json_add_argument(Json *json, PyObject *function_name, PyObject *name, PyObject *value);
void json_add_left_out(Json *json, Py_ssize_t count);
void json_add_result(Json *json, PyObject *function_name, PyObject *value);
/* `type` is NULL if the exception is not known. `value` need not be normalized. */
void json_add_exception(Json *json, PyObject *type, PyObject *value);

/* unwinding.c */

void unwinding_watch(const Event *event);
void unwinding_unwatch(const Event *event);
PyObject *unwinding_exception(void); /* borrowed, or NULL if it is not known */

#pragma GCC visibility pop

#endif
