/* `workload N`: four threads emit N events in all. */
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "events.h"

#include <pthread.h>
#include <stdlib.h>

enum { THREADS = 4, EVENTS_PER_JOB = 4 };

static void *work(void *jobs) {
    static const char *names[] = {"decode", "resize", "classify", "store result"};
    int items[] = {3, -14, 159, -2653, 58979};
    for (long job = 0; job < *(long *)jobs; job++) {
        lttng_ust_tracepoint(app, work_begin, job, names[job % 4]);
        lttng_ust_tracepoint(app, reading, items + job % 5, job / 7.0);
        lttng_ust_tracepoint(app, batch, items, job % 6);
        lttng_ust_tracepoint(app, work_end, job, job % 97 == 0);
    }
    return NULL;
}

int main(int count, char **arguments) {
    long jobs = atol(arguments[count - 1]) / THREADS / EVENTS_PER_JOB;
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, &jobs);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}
