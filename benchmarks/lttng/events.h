#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER app
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "events.h"

#if !defined(EVENTS_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define EVENTS_H
#include <lttng/tracepoint.h>

LTTNG_UST_TRACEPOINT_EVENT(app, work_begin, LTTNG_UST_TP_ARGS(long, id, const char *, name),
    LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(long, id, id) lttng_ust_field_string(name, name)))

LTTNG_UST_TRACEPOINT_EVENT(app, work_end, LTTNG_UST_TP_ARGS(long, id, int, status),
    LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(long, id, id)
                        lttng_ust_field_integer(int, status, status)))

LTTNG_UST_TRACEPOINT_EVENT(app, reading, LTTNG_UST_TP_ARGS(void *, sensor, double, value),
    LTTNG_UST_TP_FIELDS(lttng_ust_field_integer_hex(unsigned long, sensor, (unsigned long)sensor)
                        lttng_ust_field_float(double, value, value)))

LTTNG_UST_TRACEPOINT_EVENT(app, batch, LTTNG_UST_TP_ARGS(int *, items, unsigned, count),
    LTTNG_UST_TP_FIELDS(lttng_ust_field_sequence(int, items, items, unsigned, count)))

#endif
#include <lttng/tracepoint-event.h>
