/* Sending the sampled allocations and their frees. All threads share one stream, so a free always
 * comes after its allocation, and before the next use of its address. */
#include "allocations.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A free that found the pool full. If it were dropped, its block would look like a leak. */
typedef struct LateFree {
    uint64_t ticks;
    uint32_t tid;
    FreeEvent event;
    struct LateFree *next;
} LateFree;

uint8_t sampled_filter[FILTER_SIZE];
THREAD_LOCAL bool is_inside_malloc;

static THREAD_LOCAL uint32_t known_tid;
static pthread_mutex_t sending = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool is_following;
static Stream stream;
static LateFree *late_frees, **late_frees_end = &late_frees;

static void leave(void)
{
    pthread_mutex_unlock(&sending);
    is_inside_malloc = false;
}

/* False if there is nothing to do, or if the probe itself has called malloc. */
static bool enter(void)
{
    if (!is_following || is_inside_malloc)
        return false;
    is_inside_malloc = true;
    pthread_mutex_lock(&sending);
    if (is_following)
        return true;
    leave();
    return false;
}

static uint32_t this_tid(void) { return known_tid ? known_tid : (known_tid = (uint32_t)syscall(SYS_gettid)); }
static uint32_t this_greenlet(void) { return this_thread ? this_thread->greenlet.id : 0; }

static bool make_room(void)
{
    int cancel_state = hold_off_cancellation();
    bool has_chunk = stream_make_room(&stream, true);
    pthread_setcancelstate(cancel_state, NULL);
    return has_chunk;
}

static bool send_event(Slot head, const void *body, size_t size)
{
    size_t slots = 1 + (size + sizeof(Slot) - 1) / sizeof(Slot);
    if ((size_t)(stream.limit - stream.cursor) < slots && !make_room())
        return false;
    *stream.cursor = head;
    memcpy(stream.cursor + 1, body, size);
    stream_publish(&stream, stream.cursor + slots);
    return true;
}

static bool send_free(const LateFree *late)
{
    return send_event(make_slot(late->ticks, EVENT_FREE, late->tid, 0), &late->event, sizeof late->event);
}

static void drop_first_late_free(void)
{
    LateFree *first = late_frees;
    if (!(late_frees = first->next))
        late_frees_end = &late_frees;
    free(first);
}

static bool send_late_frees(void)
{
    while (late_frees && send_free(late_frees))
        drop_first_late_free();
    return !late_frees;
}

static void count_loss(void) { __atomic_fetch_add(&probe.pool->dropped_allocations, 1, __ATOMIC_RELAXED); }

/* A count that has reached its greatest value stays there. */
static void change_filter(uintptr_t address, int change)
{
    uint8_t *count = &sampled_filter[filter_index(address)];
    if (*count != UINT8_MAX)
        __atomic_store_n(count, (uint8_t)(*count + change), __ATOMIC_RELAXED);
}

static void end_block(uintptr_t address)
{
    if (!key_take(LIVE_BLOCKS, address))
        return;
    change_filter(address, -1);
    LateFree now_freed = {now(), this_tid(), {address, this_greenlet()}};
    if (send_late_frees() && send_free(&now_freed))
        return;
    if ((*late_frees_end = malloc(sizeof now_freed))) {
        **late_frees_end = now_freed;
        late_frees_end = &(*late_frees_end)->next;
    }
    else
        count_loss();
}

static bool begin_block(uintptr_t address, uint64_t size, uint64_t weight)
{
    static struct {
        AllocationEvent event;
        AllocationFrame frames[MOST_ALLOCATION_FRAMES];
    } body;
    body.event = (AllocationEvent){address, size, weight, this_greenlet()};
    int depth = send_late_frees() ? allocation_stack(body.frames) : -1;
    if (depth < 0 || !key_put(LIVE_BLOCKS, address, true))
        return false;
    size_t bytes = sizeof body.event + (size_t)depth * sizeof *body.frames;
    if (!send_event(make_slot(now(), EVENT_ALLOCATION, this_tid(), depth), &body, bytes)) {
        key_take(LIVE_BLOCKS, address);
        return false;
    }
    change_filter(address, 1);
    return true;
}

void allocation_made(uintptr_t address, uint64_t size, uint64_t weight)
{
    int error = errno;
    if (taking_marks() && !probe.awaiting_main && !is_for_trap(size) && enter()) {
        if (may_be_sampled((void *)address))
            end_block(address); /* Code that has no hook has freed it. */
        if (!begin_block(address, size, weight) && probe.recording)
            count_loss();
        leave();
    }
    errno = error;
}

void allocation_freed(uintptr_t address)
{
    int error = errno;
    if (enter()) {
        end_block(address);
        leave();
    }
    errno = error;
}

/* What is alive now counts as never freed. So this comes before the interpreter frees its modules. */
void allocations_stop(void)
{
    if (!enter())
        return;
    is_following = false;
    if (send_late_frees())
        send_event(make_slot(now(), EVENT_ALLOCATIONS_END, 0, 0), "", 0);
    for (; late_frees; drop_first_late_free())
        count_loss();
    stream_seal(&stream);
    key_table_clear(LIVE_BLOCKS);
    key_table_clear(CODE_SITES);
    leave();
}

/* Other libraries' handlers may call malloc in the child before ours has run. */
static void before_fork(void) { is_inside_malloc = true; }
static void after_fork_in_parent(void) { is_inside_malloc = false; }

static void after_fork_in_child(void)
{
    pthread_mutex_init(&sending, NULL);
    key_table_abandon(LIVE_BLOCKS);
    key_table_abandon(CODE_SITES);
    late_frees = NULL;
    late_frees_end = &late_frees;
    known_tid = 0;
    is_following = is_inside_malloc = false;
}

/* The code that is running has not been matched against --include and --exclude yet. */
static void classify_running_code(void)
{
    bool has_patterns = probe.tracing_calls && (probe.include != Py_None || probe.exclude != Py_None);
    for (Frame *frame = running_frame(); has_patterns && (frame = python_frame_from(frame)); frame = frame->previous)
        code_classify(frame_code(frame), frame->f_globals);
}

/* Returns whether it can. The probe has a pool. */
static PyObject *sample_allocations(PyObject *module, PyObject *unused)
{
    static bool has_run;
    if (!allocators_hook())
        Py_RETURN_FALSE;
    if (!probe.recording || is_following)
        Py_RETURN_TRUE;
    if (has_run) {
        memset(sampled_filter, 0, sizeof sampled_filter);
        allocation_stacks_forget();
    }
    else
        pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    has_run = true;
    if (!probe.awaiting_main)
        classify_running_code();
    stream = (Stream){.id = ALLOCATIONS_STREAM};
    is_following = true;
    Py_RETURN_TRUE;
}

static PyObject *unhook_allocators(PyObject *module, PyObject *unused)
{
    allocators_unhook();
    Py_RETURN_NONE;
}

int allocations_init(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"sample_allocations", sample_allocations, METH_NOARGS, NULL},
        {"unhook_allocators", unhook_allocators, METH_NOARGS, NULL},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions);
}
