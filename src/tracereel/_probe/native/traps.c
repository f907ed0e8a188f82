/* Python 3.11's hook under --budget, which hears only of chosen functions.
 *
 * An evaluator or a profile hook slows every call, and 3.11 has no hook for single functions. But
 * it keeps frames in chunks, which come from an allocator that can be replaced. An armed function's
 * frame always needs a new chunk (arming.c), so the allocator is called as it starts and as it ends.
 * The frame is still empty at the first of those, so a profile hook is set for one event.
 */
#include "muting.h"

#if PY_VERSION_HEX < 0x030C0000

#define ORDINARY_CHUNK_SIZE (16 << 10)
#define ARENA_SIZE (1 << 20)
/* Each open trap takes a few pages of memory. Past this many, sites that have a crowd are muted. */
#define MOST_OPEN_TRAPS 5000
#define CROWD_OF_CALLS 32

/* Lies right after a chunk whose frame has started. The chunk's size is then no power of two. */
typedef struct {
    void *block;
    size_t block_size;
    uint64_t tag;        /* of its code at the start, or 0 if the call has no zone */
    PyFrameObject *held; /* keeps the variables of watched code alive until its return is handled */
} Trap;

PyInterpreterState *trapped_interpreter;

static PyObjectArenaAllocator next_allocator;
static _Atomic int open_traps;

/* Mapping a block takes a hundred times as long as the rest of a trap. There is a list for each
 * size, which is a power of two, linked through the blocks' first words. */
static void *spare_blocks[64];
static int spare_count;

/* A finalizer or a signal handler may run between a chunk's allocation and its frame's start. */
static THREAD_LOCAL int awaited_frames;
static THREAD_LOCAL Py_tracefunc displaced_profiler;

static int hear_start(PyObject *profiler, PyFrameObject *frame_object, int what, PyObject *argument);

static inline bool is_trap_size(size_t size) { return size > ORDINARY_CHUNK_SIZE && size != ARENA_SIZE; }
static inline bool has_started(size_t size) { return size & (size - 1); }
static inline Trap *trap_of(_PyStackChunk *chunk) { return (Trap *)((char *)chunk + chunk->size); }

bool is_for_trap(size_t allocated) { return awaited_frames && allocated > ORDINARY_CHUNK_SIZE; }

static void update_tracing(PyThreadState *state)
{
    state->cframe->use_tracing = !state->tracing && (state->c_profilefunc || state->c_tracefunc) ? 255 : 0;
}

static void await_frame(PyThreadState *state)
{
    awaited_frames++;
    if (state->c_profilefunc != hear_start) {
        displaced_profiler = state->c_profilefunc;
        state->c_profilefunc = hear_start;
        update_tracing(state);
    }
}

static void stop_awaiting(PyThreadState *state)
{
    if (awaited_frames && !--awaited_frames && state->c_profilefunc == hear_start) {
        state->c_profilefunc = displaced_profiler;
        update_tracing(state);
    }
}

static void *take_block(size_t size)
{
    void **spares = &spare_blocks[__builtin_ctzl(size)], *block = *spares;
    if (!block)
        return next_allocator.alloc(next_allocator.ctx, size);
    *spares = *(void **)block;
    spare_count--;
    return block;
}

static void keep_block(void *block, size_t size)
{
    void **spares = &spare_blocks[__builtin_ctzl(size)];
    *(void **)block = *spares;
    *spares = block;
    spare_count++;
}

static void *allocate(void *context, size_t size)
{
    if (!is_trap_size(size))
        return next_allocator.alloc(next_allocator.ctx, size);
    void *block = take_block(size);
    PyThreadState *state = _PyThreadState_UncheckedGet();
    if (block && state && state->interp == trapped_interpreter && !state->tracing)
        await_frame(state);
    return block;
}

/* A thread's first chunk is never freed, and begins with an unused slot. Moving its header over
 * that slot, with an empty chunk below, makes it like any other. NULL if there is no memory. */
static _PyStackChunk *put_empty_chunk_below(PyThreadState *state, _PyStackChunk *first)
{
    _PyStackChunk *empty = next_allocator.alloc(next_allocator.ctx, ORDINARY_CHUNK_SIZE);
    if (!empty)
        return NULL;
    *empty = (_PyStackChunk){.size = ORDINARY_CHUNK_SIZE, .top = 1};
    _PyStackChunk *moved = (_PyStackChunk *)((PyObject **)first + 1);
    moved->previous = empty;
    return state->datastack_chunk = moved;
}

/* NULL unless this frame is the first in a new chunk of a trap's size. */
static Trap *start_trap(PyThreadState *state, Frame *frame)
{
    _PyStackChunk *chunk = state->datastack_chunk;
    if (!chunk || (PyObject **)frame != &chunk->data[!chunk->previous] || !is_trap_size(chunk->size)
        || has_started(chunk->size))
        return NULL;
    stop_awaiting(state);
    Trap trap = {chunk, chunk->size};
    char *end = (char *)chunk + chunk->size - sizeof(Trap);
    if (!chunk->previous && !(chunk = put_empty_chunk_below(state, chunk)))
        return NULL;
    /* No other armed frame may fit into what is left. */
    end = Py_MIN(end, (char *)state->datastack_top + ORDINARY_CHUNK_SIZE);
    end -= has_started((size_t)(end - (char *)chunk)) ? 0 : sizeof(PyObject *);
    chunk->size = (size_t)(end - (char *)chunk);
    state->datastack_limit = (PyObject **)end;
    *trap_of(chunk) = trap;
    open_traps++;
    return trap_of(chunk);
}

static void record_start(Trap *trap, PyFrameObject *frame_object)
{
    Frame *frame = frame_object->f_frame;
    PyCodeObject *code = frame->f_code;
    ENTER(thread);
    if (!thread)
        return;
    SiteLoad *load = load_of(code);
    if (load && open_traps > MOST_OPEN_TRAPS && load->open_calls > CROWD_OF_CALLS)
        mute_at_once(load);
    if (!probe.recording || is_muted(load) || tag_is_idle(code_tag(code))) {
        disarm(code);
        remember_muted(code);
        return;
    }
    record_counted_call(&(Event){thread, frame, code, STARTS}, NULL);
    uint64_t tag = code_tag(code);
    if (tag_is_current(tag) && tag_flags(tag) & ~(TAG_HIDDEN | TAG_NO_SITE))
        trap->held = (PyFrameObject *)Py_NewRef(frame_object);
    else if (is_innermost(&thread->calls, frame_id(frame)))
        trap->tag = tag;
}

static int hear_start(PyObject *profiler, PyFrameObject *frame_object, int what, PyObject *argument)
{
    Py_tracefunc other = displaced_profiler;
    Trap *trap = what == PyTrace_CALL ? start_trap(PyThreadState_Get(), frame_object->f_frame) : NULL;
    if (trap && trapped_interpreter)
        record_start(trap, frame_object);
    return other ? other(profiler, frame_object, what, argument) : 0;
}

/* The frame object has taken the frame's references over, but the frame still shows them. Its
 * result is still at the bottom of its value stack. */
static void record_watched_return(PyThreadState *state, Thread *thread, Frame *frame)
{
    Event event = {thread, frame, frame->f_code, RETURNS, frame->localsplus[frame->f_code->co_nlocalsplus]};
    if (state->curexc_type) {
        event.moment = RAISES;
        event.value = raised_exception(state);
    }
    record_counted_return(&event);
}

static void record_return(PyThreadState *state, const Trap *trap, Frame *frame)
{
    ENTER(thread);
    if (thread && trapped_interpreter && trap->held)
        record_watched_return(state, thread, frame);
    else if (thread && trapped_interpreter && probe.recording && tag_is_current(trap->tag)) {
        if (!try_return(thread, frame, trap->tag)) {
            SavedError saved = error_save();
            leave_call(thread, frame_id(frame), (uint32_t)trap->tag);
            error_restore(saved);
        }
        count_return((uint32_t)trap->tag);
    }
}

static void release(void *context, void *block, size_t size)
{
    if (!is_trap_size(size)) {
        next_allocator.free(next_allocator.ctx, block, size);
        return;
    }
    _PyStackChunk *chunk = block;
    Trap trap = has_started(size) ? *trap_of(chunk) : (Trap){block, size};
    /* The chunks of a thread or a greenlet that is destroyed are freed too, perhaps without the GIL. */
    PyThreadState *state = _PyThreadState_UncheckedGet();
    bool is_popped = state && chunk->previous && state->datastack_chunk == chunk->previous;
    if (is_popped && !has_started(size) && !state->tracing)
        stop_awaiting(state);
    if (is_popped && (trap.tag || trap.held)) {
        /* The interpreter does this only afterwards, and finalizers may run here. */
        state->datastack_limit = (PyObject **)((char *)chunk->previous + chunk->previous->size);
        record_return(state, &trap, (Frame *)chunk->data);
        Py_XDECREF(trap.held);
    }
    if (has_started(size))
        open_traps--;
    if (is_popped && trapped_interpreter && trap.block_size < ARENA_SIZE && spare_count < MOST_OPEN_TRAPS)
        keep_block(trap.block, trap.block_size);
    else
        next_allocator.free(next_allocator.ctx, trap.block, trap.block_size);
}

/* False if new code could not be armed. The allocator stays for good, since frames that have started need it. */
static PyObject *install_traps(PyObject *module, PyObject *unused)
{
    int has_audit_hook = arming_add_audit_hook();
    if (has_audit_hook <= 0)
        return has_audit_hook < 0 ? NULL : Py_NewRef(Py_False);
    if (!next_allocator.alloc) {
        PyObject_GetArenaAllocator(&next_allocator);
        PyObject_SetArenaAllocator(&(PyObjectArenaAllocator){NULL, allocate, release});
        resumptions_watch();
    }
    /* A child of `fork` has all code armed but what its parent muted. */
    if (!trapped_interpreter && arming_begin() < 0)
        return NULL;
    trapped_interpreter = PyInterpreterState_Get();
    probe.has_traps = true;
    revive_all();
    Py_RETURN_TRUE;
}

static PyObject *remove_traps(PyObject *module, PyObject *unused)
{
    if (trapped_interpreter)
        arming_end();
    trapped_interpreter = NULL;
    probe.has_traps = false;
    Py_RETURN_NONE;
}

int muting_hooks_init(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"install_traps", install_traps, METH_NOARGS, NULL},
        {"remove_traps", remove_traps, METH_NOARGS, NULL},
        {NULL},
    };
    return PyModule_AddFunctions(module, functions);
}

#endif
