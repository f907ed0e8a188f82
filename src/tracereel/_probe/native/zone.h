/* A zone made by hand. zone_type.c makes them, zone.c records them, and spans.c has begin and end. */
#ifndef TRACEREEL_ZONE_H
#define TRACEREEL_ZONE_H

#include "probe.h"

#pragma GCC visibility push(hidden)

typedef struct {
    PyObject_HEAD
    PyObject *name, *category, *file, *text, *value; /* each may be NULL */
    PyCodeObject *code;                              /* where it was made, or what it decorates */
    int offset;                                      /* in `code`; -1 for its first line */
    int64_t line, color;                             /* -1 if not given */
    PyObject *module;   /* of the function whose call it replaces; else NULL */
    bool covers_awaits; /* it decorates a coroutine, whose wrapper no hook sees */
    int32_t token;      /* pairs its begins with its ends, wherever those happen */

    /* Threads can share a zone object, as all callers of a decorated function do. */
    BriefLock lock; /* for changing these */
    SHARED bool was_in_task;
    SHARED uint32_t epoch, site; /* `site` and `open` hold for this recording only */
    SHARED uint32_t open;        /* recorded begins that await their end */
    PyObject *open_spans;        /* if it came from begin(): its thread's dict of such spans */
} Zone;

#define ZONE_SIGNATURE \
    "(name=None, *, color=None, category=None, text=None, value=None, file=None, line=None)\n--\n\n"

extern PyTypeObject ZoneType;

Zone *zone_make(PyObject *const *args, Py_ssize_t count, PyObject *keywords);
PyObject *zone_enter(Zone *zone, PyObject *unused);
PyObject *zone_exit(Zone *zone, PyObject *const *args, Py_ssize_t count);
void zone_add_detail(Zone *zone, const char *kind, PyObject *detail);

static inline bool zone_is_open(Zone *zone)
{
    return zone->epoch == probe.epoch && zone->open && probe.recording;
}

#pragma GCC visibility pop

#endif
