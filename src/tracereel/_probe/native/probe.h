/* What the probe's files share. Everything runs under the GIL unless it says otherwise, or on a
 * free-threaded build under what locks.h puts in its place. */
#ifndef TRACEREEL_PROBE_H
#define TRACEREEL_PROBE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "compat.h"
#include "locks.h"
#include "pool.h"

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#pragma GCC visibility push(hidden)

/* The writing end of one stream of events; see pool.h. */
typedef struct {
    Slot *cursor, *limit; /* equal when there is no chunk or no room */
    Chunk *chunk;
    uint64_t position;
    uint32_t id, tid;
} Stream;

/* Tells the open calls apart. A built-in has no frame, and is known by its caller's. */
typedef uintptr_t FrameId;

static inline FrameId frame_id(const Frame *frame) { return (FrameId)frame; }
static inline FrameId builtin_id(const Frame *caller) { return (FrameId)caller + 1; }

typedef struct Scopes Scopes; /* see scopes.c */

/* A call that was already running when a capture began; see earlier_calls.c. */
typedef struct {
    const PyCodeObject *code; /* only compared: it may have been freed */
    uint32_t site;
} EarlierCall;

/* Where a thread, or one of its greenlets, is in its calls. Hidden code does not count. */
typedef struct {
    int32_t level;        /* open calls that began during this recording, or that it took in */
    int32_t capacity;
    FrameId *frames;      /* of those calls, outermost first */
    int32_t paused_level; /* calls up to this level began before pause number `pause` */
    uint32_t pause;
    int32_t profiled_level; /* of the outermost open call that the profile hook recorded, or 0 */
    int32_t above_earlier;  /* the open calls below this level are earlier ones; 0 if there are none */
    Scopes *scopes;         /* or NULL */
    EarlierCall *earlier;   /* outermost first, or NULL */
} Calls;

/* A time range in which a thread's events are dropped. Times are in ticks. */
typedef struct {
    uint64_t start, end; /* `start` is 0 when nothing is being dropped */
    uint64_t count;
    int32_t lowest_return; /* the lowest level that returned meanwhile */
    int32_t last_token;    /* the last zone that ended meanwhile, or -1 */
    int32_t level;         /* of the open calls at `end` */
    int32_t zones;         /* zones whose begin it dropped, less such zones that ended in it */
} Gap;

/* An asyncio task or a greenlet. Its address may be stale, which the id then shows. */
typedef struct {
    void *address;
    uint32_t id;
} TaskHandle;

/* One entering of a zone object. `epoch` is that of the recording that has its begin, 0 if none has
 * it, or `dropped_epoch()`. `owner` is what the thread's was then. */
typedef struct {
    int32_t token;
    uint32_t epoch;
    uintptr_t owner;
} Entry;

#define MOST_ENTRIES 64

/* A thread's state for tracereel.h. `open` has the zones of TRACEREEL_BEGIN that await their end. */
typedef struct {
    uint32_t epoch, depth, capacity;
    uint16_t last_token;
    uint64_t *open;
} NativeZones;

/* A token pairs a zone's begin with its end. 0 is gc's, the last ones are for tracereel.h, and zone
 * objects have those between. */
#define NATIVE_TOKENS (1 << 16)
#define FIRST_NATIVE_TOKEN ((1 << (31 - KIND_BITS)) - NATIVE_TOKENS)

/* Who holds a thread's lock. HELD_BY_PYTHON is the thread itself, while it is inside the probe on a
 * free-threaded build. */
enum { HELD_BY_NOBODY, HELD_BRIEFLY, HELD_BY_PYTHON };

typedef struct Thread {
    Stream stream;
    Calls calls;
    _Atomic uint32_t epoch; /* the recording that `stream` belongs to */
    int name_tries;         /* how many more events look for the name that `threading` gave it */
    PyThreadState **state;  /* its `state_variable()` */

    uint64_t context_version; /* changes with each step of a task and each switch of greenlets */
    uintptr_t owner;          /* tells the thread's tasks and greenlets apart, without asking them */
    TaskHandle task, greenlet;
    void *own_frames;     /* the `first_frame_block()` of the thread's own greenlet, or NULL */
    uint64_t own_state_id; /* of the thread state that had it */
    void *earlier_frames;  /* the same of the greenlet that has the earlier calls, or NULL */
    uint32_t reported_task; /* the task that the stream last named */
    bool task_is_stale;
    Calls thread_calls; /* the thread's own, kept here while a greenlet runs */

    Gap gap;

    uint8_t holder; /* a lock on `stream`, for when the GIL is not held; see extensions.c */
    int depth;      /* on a free-threaded build, how many times over it holds that lock itself */
    bool runs_python, is_main;
    uint32_t reserved_for; /* the tid of a thread that has not come for this yet, or 0 */
    NativeZones native;
    uint64_t frame_start; /* of its outermost zone, if a client may ask for frame times */

    unsigned long ident;
    _Atomic Py_hash_t name_hash;
    char *given_name; /* not a Python object: it is freed without the GIL */

    uintptr_t stack_low, stack_guard; /* the frame evaluator leaves this much C stack alone */

    int entry_count;
    Entry entries[MOST_ENTRIES]; /* the latest that are open; see entries.c */

    struct Thread *previous, *next;
} Thread;

typedef struct {
    SHARED uint32_t open_gate; /* equals `epoch` while calls may take the fast path */
    int use_cycles;
    Py_ssize_t code_slot;
    SHARED uint32_t epoch; /* numbers the pools, so that what was cached for an earlier one is stale */
    int32_t max_depth;
    uint32_t pauses;
    _Atomic bool recording;
    SHARED bool paused, awaiting_main, has_greenlets, has_late_ends;
    SHARED int is_listening, is_idle; /* it records only on request; it has no request now */
    SHARED uint32_t last_site;
    int tracing_calls, c_calls, tasks;
    unsigned long long longest_wait_ns; /* for room in the pool */
    bool is_bypassing;     /* see bypass.c */
    bool sees_every_await; /* else a zone in a task must be a span at once, in case it covers an await */
    PoolHeader *pool;
    size_t pool_size;
    int has_budget;
    bool has_traps;
    SiteLoad *loads;
    uint32_t load_count;
    Stream definitions;
    PyObject *own_prefix; /* the package's folder: calls into it are not recorded */
    PyObject *include, *exclude; /* each None, or shell patterns as (for modules, for paths) */
    PyObject *args;              /* a tuple; see `Reading` in _collector/arguments.py */
} Probe;

extern Probe probe;
extern THREAD_LOCAL Thread *this_thread;
extern THREAD_LOCAL Thread *this_python_thread; /* the same, but NULL until it has run Python code */

static inline uint64_t now(void) { return read_ticks(probe.use_cycles); }

/* extensions.c */

int extensions_init(void);
void extensions_update(void);

/* Call this after any change of whether events are recorded. */
static inline void update_gate(void)
{
    bool open = probe.recording && !probe.paused && !probe.awaiting_main;
    probe.open_gate = open ? probe.epoch : UINT32_MAX;
    if (probe.pool)
        STORE_RELEASE(probe.pool->takes_samples, open);
    extensions_update();
}

/* allocations.c; allocations.h has what its own files share. */

extern THREAD_LOCAL bool is_inside_malloc;

int allocations_init(PyObject *module);
void allocations_stop(void);

/* doorbell.c */

bool ring_collector(void);
bool collector_is_there(void);

/* stream.c: chunks, waiting and dropping. A thread that holds its own lock needs no GIL here. */

int pool_attach(const char *path, uint64_t pid_namespace);
void pool_detach(void);
void stream_seal(Stream *stream);
bool stream_make_room(Stream *stream, bool may_wait);
bool thread_make_room(Thread *thread);
void thread_drop(Thread *thread, uint64_t count);
void thread_report_gap(Thread *thread);
void thread_drop_zone(Thread *thread);
void thread_end_dropped_zone(Thread *thread);

/* Stands for the recording of a zone whose begin was dropped. No epoch is odd. */
static inline uint32_t dropped_epoch(void) { return probe.epoch + 1; }

static inline void stream_publish(Stream *stream, Slot *end)
{
    stream->cursor = end;
    STORE_RELEASE(stream->chunk->length, (uint32_t)(end - stream->chunk->slots));
}

static inline Slot make_slot(uint64_t ticks, int kind, uint32_t id, int32_t argument)
{
    return (Slot){ticks, id, (int32_t)((uint32_t)argument << KIND_BITS | (uint32_t)kind)};
}

/* The caller has made sure of room. */
static inline void stream_put(Stream *stream, int kind, uint32_t id, int32_t argument)
{
    Slot *slot = stream->cursor;
    *slot = make_slot(now(), kind, id, argument);
    stream_publish(stream, slot + 1);
}

static inline bool has_room(const Thread *thread)
{
    return thread->stream.cursor < thread->stream.limit;
}

static inline void thread_end_zone(Thread *thread, uint32_t site, int32_t token)
{
    if (likely(has_room(thread)) || thread_make_room(thread))
        stream_put(&thread->stream, EVENT_ZONE_END, site, token);
    else {
        thread_drop(thread, 0);
        thread->gap.last_token = token;
    }
}

/* notes.c: everything that is not a call or a zone. In a format, `s` is a C string, `i` an
 * int64_t, `d` a double, and `O` a str, int, float, None or NULL. These raise nothing. */

PyObject *note_pack(const char *format, ...);
bool note_write(Stream *stream, PyObject *packed);
bool note_define(PyObject *packed);
void note_send(Thread *thread, PyObject *packed);
bool note_try_to_send(Thread *thread, PyObject *packed);

/* These need no GIL, and their `O` must be NULL. Sites are numbered in the order of their notes. */

bool note_write_plain(Stream *stream, const char *format, ...);
void definitions_lock(void);
bool definitions_try_to_lock(void);
void definitions_unlock(void);
void definitions_unlock_in_child(void);

/* imported.c. Each gives a new reference to a module, or NULL and no error. */

int imported_init(void);
PyObject *imported(const char *name);
PyObject *imported_as(PyObject *name);

/* state_variable.c */

void state_variable_init(void);
PyThreadState **state_variable(void); /* the calling thread's, or NULL if it was not found */

static inline PyThreadState *state_of(const Thread *thread)
{
    return likely(thread->state) ? *thread->state : PyThreadState_Get();
}

/* threads.c */

extern Thread *threads;

/* Guards the list and the pool's lifetime against threads that end, which hold no GIL. */
void lock_threads(void);
void unlock_threads(void);

void threads_init(void);
Thread *thread_create(bool runs_python);
Thread *thread_find(unsigned long ident);
Thread *thread_find_or_reserve(unsigned long ident, uint32_t tid);
void thread_join_recording(Thread *thread);
void thread_join_recording_as(Thread *thread, uint32_t tid);
void threads_seal(void);
void threads_forget_calls(void);
void threads_leave_pool(void);
bool threads_are_inside(void);

static inline bool thread_try_to_hold(Thread *thread, uint8_t holder)
{
    uint8_t nobody = HELD_BY_NOBODY;
    return __atomic_compare_exchange_n(&thread->holder, &nobody, holder, false, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
}

static inline void thread_hold(Thread *thread, uint8_t holder)
{
    while (unlikely(!thread_try_to_hold(thread, holder)))
        sched_yield();
}

static inline void thread_release(Thread *thread) { STORE_RELEASE(thread->holder, HELD_BY_NOBODY); }

static inline void thread_release_own(Thread *thread)
{
    if (!FREE_THREADED || !--thread->depth)
        thread_release(thread);
}

/* thread_names.c */

void thread_keep_name(Thread *thread, const char *name);
void thread_look_for_name(Thread *thread);
int thread_set_name(Thread *thread, PyObject *name);
void threads_refresh_names(void);

/* exclusion.c. A thread steps outside to run the program's code, as it might lose the GIL there. */

extern _Atomic bool is_excluding;

void thread_wait_to_enter(Thread *thread);
int exclusion_begin(void);
void exclusion_end(const int *depth);
void exclusion_end_in_child(void);

static inline int step_outside(void)
{
    int depth = FREE_THREADED && this_thread ? this_thread->depth : 0;
    if (depth) {
        this_thread->depth = 0;
        thread_release(this_thread);
    }
    return depth;
}

static inline void step_inside(int depth)
{
    if (!FREE_THREADED || !depth)
        return;
    Thread *thread = this_thread;
    thread_hold(thread, HELD_BY_PYTHON);
    thread->depth = depth;
    if (unlikely(is_excluding))
        thread_wait_to_enter(thread);
}

/* tasks.c: asyncio's tasks, and greenlets */

int tasks_init(void);
void tasks_begin(void);
void tasks_end_done(void);
void look_for_greenlets(void);
void context_changed(Thread *thread);
uint32_t current_task(Thread *thread);
void task_was_running(Thread *thread);

static inline void follow_context(Thread *thread)
{
    if (unlikely(PyThreadState_Get()->context_ver != thread->context_version))
        context_changed(thread);
}

static inline void follow_greenlets(Thread *thread)
{
    if (unlikely(probe.has_greenlets))
        follow_context(thread);
}

/* The start and the end of a block with ENTER; see locks.h. */

static inline Thread *thread_enter(void)
{
    Thread *thread = this_python_thread;
    if (unlikely(!thread) && !(thread = thread_create(true)))
        return NULL;
    if (FREE_THREADED && !thread->depth++)
        step_inside(1);
    follow_greenlets(thread);
    return thread;
}

static inline void thread_leave(Thread *const *thread)
{
    if (likely(*thread))
        thread_release_own(*thread);
}

/* filters.c */

bool code_matches(PyObject *filter, PyCodeObject *code, PyObject *globals);
bool code_is_wanted(PyCodeObject *code, PyObject *globals);
bool module_is_excluded(const char *name);

/* sites.c: names and source locations. Site 0 means that none could be defined. */

typedef struct {
    PyObject *name, *function, *file, *category;
    int64_t line, color; /* a colour of -1 is none */
} Site;

uint32_t site_define(const Site *site);
uint32_t site_define_named(PyObject *name, const char *category, PyCodeObject *code);
int sites_init(void);
void sites_begin(void);

/* A code object's tag: its epoch and flags in the high half, its site in the low one. */
enum {
    TAG_HIDDEN = 1,
    TAG_NO_SITE = 2,
    TAG_RENAMES_THREAD = 4,
    TAG_RUNS_TASK = 8,
    TAG_MAY_BEGIN_STEP = 16, /* of a task that belongs to a request */
    TAG_HAS_ARGS = 32,
    TAG_BYPASSED = 64,       /* The evaluator records it, and not sys.monitoring; see bypass.c. */
    TAG_FIRST_WATCH = 128,   /* The flags' highest bits are the number of the code's watch, or 0. */
    EPOCH_STEP = 16384,
    TAG_CONTEXT = TAG_MAY_BEGIN_STEP | (EPOCH_STEP - TAG_FIRST_WATCH),
    MOST_WATCHES = EPOCH_STEP / TAG_FIRST_WATCH - 1,
};

uint64_t code_classify(PyCodeObject *code, PyObject *globals);
uint32_t code_site(PyCodeObject *code);
void code_give_up_name(PyCodeObject *code);
void code_set_flags(PyCodeObject *code, uint32_t flags);
void code_set_site(PyCodeObject *code, uint32_t site);

/* PyUnstable_Code_GetExtra, without its call and its checks. sites.c explains the size of 0. */
static inline uint64_t code_tag(PyCodeObject *code)
{
    CodeExtra *extra = FREE_THREADED ? LOAD_ACQUIRE(code->co_extra) : code->co_extra;
    if (unlikely(!extra))
        return 0;
    uintptr_t *tag = extra->values;
    if (unlikely(extra->size)) {
        if (probe.code_slot >= extra->size)
            return 0;
        tag += probe.code_slot;
    }
    return FREE_THREADED ? LOAD_ACQUIRE(*tag) : *tag;
}

static inline uint32_t tag_flags(uint64_t tag) { return (uint32_t)(tag >> 32) % EPOCH_STEP; }

static inline bool tag_is_current(uint64_t tag)
{
    return (uint32_t)(tag >> 32) - tag_flags(tag) == probe.epoch;
}

/* Whether a hook has nothing at all to do for this code. */
static inline bool tag_is_idle(uint64_t tag) { return tag >> 32 == (probe.epoch | TAG_HIDDEN); }

/* frames.c */

bool calls_make_room(Calls *calls);
void calls_clear(Calls *calls);
void calls_move(Calls *to, Calls *from);
bool calls_return_to(Calls *calls, FrameId frame);
void calls_drop_ended(Calls *calls, FrameId starting, Frame *caller);

static inline bool is_innermost(const Calls *calls, FrameId frame)
{
    return likely(calls->level) && likely(calls->frames[calls->level - 1] == frame);
}

/* Closes the calls whose return the hook has missed. The evaluator misses none. */
static inline void check_caller(Thread *thread, FrameId starting, Frame *caller)
{
    if (!is_innermost(&thread->calls, frame_id(caller)))
        calls_drop_ended(&thread->calls, starting, caller);
}

/* earlier_calls.c and end_notices.c */

void earlier_calls_check(Thread *thread, FrameId ignored);
void earlier_calls_end_frame(Thread *thread, FrameId ending);
bool earlier_calls_hear_return(Thread *thread, PyCodeObject *code);
void earlier_calls_release(void);
int end_notices_init(void);
void end_notice_add(Frame *frame);
void end_notice_remove(Frame *frame);

/* Whether the innermost open call is an earlier one, or the last of those has just returned. */
static inline bool is_in_earlier_call(const Calls *calls) { return unlikely(calls->level < calls->above_earlier); }

static inline bool is_earlier_call(const Calls *calls, int32_t level, const Frame *frame)
{
    return calls->frames[level - 1] == frame_id(frame) && calls->earlier[level - 1].code == frame_code(frame);
}

/* The usual case of `earlier_calls_check`: the innermost one makes this call. It may lie behind the
 * starting frame, and behind one of the interpreter's own. */
static inline bool is_called_by_earlier(const Thread *thread, const Frame *starting)
{
    const Calls *calls = &thread->calls;
    const Frame *frame = thread->state && calls->level + 1 == calls->above_earlier ? current_frame(*thread->state) : NULL;
    if (frame && frame == starting)
        frame = frame->previous;
    if (frame && frame_id(frame) != calls->frames[calls->level - 1])
        frame = frame->previous;
    return frame && is_earlier_call(calls, calls->level, frame);
}

/* calls.c: where all hooks meet. `globals` is NULL if the code's frame is the current one. */

typedef enum { STARTS, RESUMES, YIELDS, RETURNS, RAISES } Moment;

/* What a hook reports. The frame's variables can be read at every moment. */
typedef struct {
    Thread *thread;
    Frame *frame;
    PyCodeObject *code;
    Moment moment;
    /* Borrowed: what it yields, returns or raises. On 3.11 an exception may be just its class, and
     * under the profile hook it is NULL. */
    PyObject *value;
} Event;

void record_call_slowly(const Event *event, PyObject *globals);
void record_return_slowly(const Event *event);
bool enter_call(Thread *thread, FrameId frame);
void put_call(Thread *thread, uint32_t site);
void leave_call(Thread *thread, FrameId frame, uint32_t site);

/* The fast paths. They return false unless it is the usual case. `tag` is that of the frame's code. */

static inline bool try_call(Thread *thread, Frame *frame, uint64_t tag)
{
    int32_t level = thread->calls.level + 1;
    if (unlikely(tag >> 32 != probe.open_gate) || unlikely(!has_room(thread)) || unlikely(thread->name_tries)
        || unlikely(level > thread->calls.capacity)
        || (is_in_earlier_call(&thread->calls) && !is_called_by_earlier(thread, frame)))
        return false;
    thread->calls.frames[level - 1] = frame_id(frame);
    thread->calls.level = level;
    if (likely(level <= probe.max_depth))
        stream_put(&thread->stream, EVENT_CALL, (uint32_t)tag, level);
    return true;
}

static inline bool try_return(Thread *thread, Frame *frame, uint64_t tag)
{
    if (unlikely(tag >> 32 != probe.open_gate) || unlikely(!has_room(thread))
        || !is_innermost(&thread->calls, frame_id(frame)))
        return false;
    int32_t level = thread->calls.level--;
    if (likely(level <= probe.max_depth))
        stream_put(&thread->stream, EVENT_RETURN, (uint32_t)tag, level);
    return true;
}

/* Context. watch.h has what its own files share. */

uint32_t watch_flags(PyCodeObject *code, PyObject *globals);
void watch_outside_zone(const Event *event, uint32_t flags);
void watch_inside_zone(const Event *event, uint32_t flags);
bool step_may_begin(const Thread *thread, const PyThreadState *state);
bool has_scope(const Thread *thread, const Frame *frame);
void scopes_switch_out(Thread *thread);
void scopes_switch_in(Thread *thread, const Scopes *left);
void send_late_ends(Thread *thread);
void end_unread_requests(Thread *thread);

/* Of a server's coroutines, only the outermost of a task's step concerns context. For the others,
 * these give the tag of ordinary code, which the fast paths take. */

#define STEP_BIT ((uint64_t)TAG_MAY_BEGIN_STEP << 32)

static inline uint64_t tag_for_call(const Thread *thread, const PyThreadState *state, uint64_t tag)
{
    return unlikely(tag & STEP_BIT) && !step_may_begin(thread, state) ? tag ^ STEP_BIT : tag;
}

static inline uint64_t tag_for_return(const Thread *thread, const Frame *frame, uint64_t tag)
{
    return unlikely(tag & STEP_BIT) && !has_scope(thread, frame) ? tag ^ STEP_BIT : tag;
}

/* arguments.c */

bool arguments_are_wanted(PyCodeObject *code, PyObject *globals);
void arguments_on_entry(const Event *event);
void arguments_on_exit(const Event *event, const SavedError *error);

/* builtins.c. Returns false if `caller` is hidden, and with it its calls of built-ins. */

bool record_builtin(Thread *thread, Frame *frame, PyCodeObject *caller, PyObject *callable, bool is_return);

/* bypass.c */

void specialise_soon(PyCodeObject *code);
void classify_for_bypass(Frame *frame);

/* Each of these adds its names to the module. */

int hooks_init(PyObject *module); /* evaluator.c on 3.11, monitoring.c from 3.12 */
int muting_init(PyObject *module);
int muting_hooks_init(PyObject *module); /* traps.c on 3.11, mutable_monitoring.c from 3.12 */
int bypass_init(PyObject *module, PyObject *monitoring);
int earlier_calls_init(PyObject *module);
int zone_init(PyObject *module);
int spans_init(PyObject *module);
int marks_init(PyObject *module);
int switching_init(PyObject *module);
int collections_init(PyObject *module);
int watcher_init(PyObject *module);
int doorbell_init(PyObject *module);
int exit_init(PyObject *module);
int layout_init(PyObject *module);
int shared_memory_init(PyObject *module);
int watches_init(PyObject *module);
void watches_forget_work(void);

/* muting.c; muting.h has what the files of --budget share. */

bool muting_has_news(void);
void muting_follow_limits(void);
bool is_for_trap(size_t allocated); /* whether it is the frame object that a trap causes */

/* gil.c, for a thread that does not hold the GIL */

typedef struct {
    unsigned long *interval, *handovers;
} GilFields;

void run_with_gil(GilFields gil, void (*work)(void *), void *argument);

/* layout.c */

GilFields find_gil_fields(void);
void layout_publish(Layout *layout);

/* listening.c */

void time_frame(int source, uint64_t start);
void time_marked_frame(PyObject *name);

/* marks.c */

PyObject *as_number(PyObject *value);

/* Whether a new call, zone or mark is recorded now. */
static inline bool taking_marks(void) { return probe.recording && !probe.paused && !probe.is_idle; }

/* entries.c */

Entry *entry_find(Thread *thread, int32_t token);
void entry_forget(Thread *thread, Entry *entry);

/* switching.c */

extern PyObject *SHARED switched_off; /* a set of names, or NULL while there are none */

bool is_switched_off(PyObject *name);

#pragma GCC visibility pop

#endif
