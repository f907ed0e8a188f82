/* Getting a thread of ours its turns with the GIL.
 *
 * A waiter asks for the GIL only if it has not been released for a whole switch interval. A busy event
 * loop releases it more often than that, and has it back before the waiter wakes, for ever. So a second
 * thread shortens the interval, for as long as that makes the GIL change hands. If it does not, native
 * code is keeping it, and a short interval would only take it from us again at once.
 *
 * _collector/attach/detour.h does the same while the probe is being loaded.
 */
#include "probe.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/prctl.h>

#define SHORT_INTERVAL_US 21
#define FIRST_WAIT_MS 10
#define TRIAL_MS 6
#define REST_MS 50
#define MOST_TRIALS 500

typedef struct {
    GilFields gil;
    sem_t finished;
} Hurry;

/* False if the work is done by then. */
static bool nap(Hurry *hurry, long milliseconds)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += milliseconds * 1000000;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    return sem_timedwait(&hurry->finished, &until) < 0;
}

static void *keep_hurrying(void *argument)
{
    Hurry *hurry = argument;
    int trials_left = MOST_TRIALS;
    for (bool is_needed = nap(hurry, FIRST_WAIT_MS); is_needed; is_needed = is_needed && nap(hurry, REST_MS)) {
        unsigned long usual = __atomic_exchange_n(hurry->gil.interval, SHORT_INTERVAL_US, __ATOMIC_SEQ_CST);
        unsigned long handovers, expected = SHORT_INTERVAL_US;
        do {
            handovers = LOAD_ACQUIRE(*hurry->gil.handovers);
            is_needed = nap(hurry, TRIAL_MS) && --trials_left;
        } while (is_needed && handovers != LOAD_ACQUIRE(*hurry->gil.handovers));
        /* One that the program has set meanwhile stays. */
        __atomic_compare_exchange_n(hurry->gil.interval, &expected, usual, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    }
    return NULL;
}

void run_with_gil(GilFields gil, void (*work)(void *), void *argument)
{
    /* Not on the stack, since an interpreter that is ending may end this thread. */
    Hurry *hurry = malloc(sizeof *hurry);
    pthread_t helper;
    prctl(PR_SET_TIMERSLACK, 1); /* The usual slack is longer than the short interval. */
    bool has_helper = false;
    if (hurry) {
        hurry->gil = gil;
        sem_init(&hurry->finished, 0, 0);
        has_helper = !pthread_create(&helper, NULL, keep_hurrying, hurry);
    }
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        bool was_collecting = PyGC_Disable(); /* The program's finalizers must not run on this thread. */
        work(argument);
        if (was_collecting)
            PyGC_Enable();
        PyGILState_Release(state);
    }
    if (has_helper) {
        sem_post(&hurry->finished);
        pthread_join(helper, NULL);
    }
    free(hurry);
}
