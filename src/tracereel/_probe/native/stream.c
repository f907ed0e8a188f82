/* Getting chunks from the pool, and what happens when it has none. */
#include "probe.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#define LONGEST_WAIT_NS 5000000000ULL
#define NAP_NS 100000
#define MOST_NAPS_AT_ONCE 1000
#define RINGS_PER_POOL 4

static Chunk *chunks;
static uint32_t chunk_count;
/* Atomic, since threads also claim and seal without the GIL. */
static _Atomic uint32_t next_chunk, claims, chunks_held, waiters;
static _Atomic bool gave_up_waiting;
static _Atomic uint64_t last_ring_ns;

/* Else each page's first fault is charged to one of the program's functions. */
static void fault_in(char *memory, size_t size)
{
    if (!madvise(memory, size, MADV_POPULATE_WRITE))
        return;
    for (size_t offset = 0, page = (size_t)getpagesize(); offset < size; offset += page)
        ((volatile char *)memory)[offset] = 0; /* The kernel is older than 5.14. */
}

int pool_attach(int fd, size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return -1;
    /* The mapping keeps the lock after the descriptor is closed, until exit or exec. */
    ((PoolHeader *)memory)->holds_lock = !flock(fd, LOCK_EX | LOCK_NB);
    fault_in(memory, size);
    chunks = (Chunk *)((char *)memory + POOL_HEADER_SIZE);
    chunk_count = (uint32_t)((size - POOL_HEADER_SIZE) / sizeof(Chunk));
    next_chunk = claims = chunks_held = 0;
    gave_up_waiting = false;
    probe.pool_size = size;
    probe.pool = memory;
    probe.pool->pid = (uint32_t)getpid();
    probe.pool->is_idle = (uint32_t)probe.is_idle;
    probe.pool->start_ticks = now();
    STORE_RELEASE(probe.pool->magic, POOL_MAGIC);
    return 0;
}

void pool_detach(void)
{
    if (probe.pool)
        munmap(probe.pool, probe.pool_size);
    probe.pool = NULL;
    waiters = 0; /* In a child of fork, the parent's are gone. */
    probe.definitions = (Stream){.id = DEFINITIONS_STREAM};
}

/* Opened by name each time: programs close descriptors that they do not know. */
static int open_in_folder(const char *name, int flags)
{
    char path[PATH_MAX + 16];
    snprintf(path, sizeof path, "%s/%s", probe.folder, name);
    return open(path, flags | O_CLOEXEC, 0600);
}

/* The first process to create "told" speaks for all of them. */
static void tell_user_once(void)
{
    int told = open_in_folder("told", O_WRONLY | O_CREAT | O_EXCL);
    if (told < 0)
        return;
    close(told);
    char message[2 * PATH_MAX];
    int source = open_in_folder("failure", O_RDONLY);
    ssize_t size = source < 0 ? 0 : read(source, message, sizeof message);
    if (source >= 0)
        close(source);
    if (size > 0 && write(STDERR_FILENO, message, (size_t)size) < 0)
        return; /* there is nowhere else to say it */
}

/* Wakes the collector. False if it is gone, which shows as a FIFO without a reader. */
bool ring_collector(void)
{
    int check = open_in_folder("doorbell", O_WRONLY | O_NONBLOCK);
    if (check < 0) {
        if (errno != ENXIO && errno != ENOENT)
            return true;
        tell_user_once();
        return false;
    }
    close(check);
    /* Being a reader too rules out SIGPIPE. */
    int bell = open_in_folder("doorbell", O_RDWR | O_NONBLOCK);
    if (bell >= 0) {
        ssize_t ignored = write(bell, "", 1); /* a full FIFO has been rung already */
        (void)ignored;
        close(bell);
    }
    return true;
}

void stream_seal(Stream *stream)
{
    if (!stream->chunk)
        return;
    stream->position += (uint64_t)(stream->cursor - stream->chunk->slots);
    STORE_RELEASE(stream->chunk->state, CHUNK_SEALED);
    stream->chunk = NULL;
    stream->cursor = stream->limit = NULL;
    chunks_held--;
}

static bool claim_chunk(Stream *stream)
{
    for (uint32_t tried = 0, index = next_chunk; tried < chunk_count; tried++) {
        Chunk *chunk = &chunks[index];
        index = index + 1 == chunk_count ? 0 : index + 1;
        uint32_t expected = CHUNK_FREE;
        if (LOAD_ACQUIRE(chunk->state) != CHUNK_FREE
            || !__atomic_compare_exchange_n(&chunk->state, &expected, CHUNK_CLAIMED, false,
                                            __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
            continue;
        chunk->length = 0;
        chunk->stream = stream->id;
        chunk->tid = stream->tid;
        chunk->position = stream->position;
        STORE_RELEASE(chunk->state, CHUNK_WRITING);
        stream->chunk = chunk;
        stream->cursor = chunk->slots;
        stream->limit = chunk->slots + CHUNK_SLOTS;
        next_chunk = index;
        chunks_held++;
        return true;
    }
    return false;
}

/* Searching a full pool for each dropped event would cost more than recording it. */
static bool time_to_search_again(void)
{
    uint64_t time = monotonic_ns();
    if (time - last_ring_ns < 200000)
        return false;
    last_ring_ns = time;
    return true;
}

/* A process that outlives the recording runs on without one. */
static bool stop_if_closed(void)
{
    if (LOAD_ACQUIRE(probe.pool->is_closed)) {
        probe.recording = false;
        update_gate();
    }
    return !probe.recording;
}

/* Without the GIL, hundreds may wait at once. Together they look no more often than one would, or
 * they would starve the collector. */
static bool nap_until_chunk(Stream *stream)
{
    static _Atomic unsigned naps;
    uint64_t deadline = monotonic_ns() + LONGEST_WAIT_NS;
    for (bool must_ring = true;;) {
        if (stop_if_closed())
            return false;
        if (must_ring && !ring_collector()) {
            probe.pool->orphaned_ticks = now();
            probe.recording = false;
            update_gate();
            return false;
        }
        if (!probe.wait_when_full || gave_up_waiting || monotonic_ns() > deadline) {
            gave_up_waiting = true;
            return false;
        }
        nanosleep(&(struct timespec){.tv_nsec = NAP_NS * Py_MIN(waiters, MOST_NAPS_AT_ONCE)}, NULL);
        if (claim_chunk(stream))
            return true;
        if ((must_ring = ++naps % 64 == 0))
            threads_seal(); /* The last try may have found the list of threads locked. */
    }
}

static bool wait_for_chunk(Stream *stream)
{
    waiters++;
    bool has_chunk = nap_until_chunk(stream);
    waiters--;
    return has_chunk;
}

/* Moves on to a new chunk. With `may_wait` unset it takes no lock. */
bool stream_make_room(Stream *stream, bool may_wait)
{
    stream_seal(stream);
    if (!may_wait)
        return claim_chunk(stream);
    if (!probe.recording || stop_if_closed() || (gave_up_waiting && !time_to_search_again()))
        return false;
    /* Thousands of idle threads must not hold the whole pool. */
    if (chunks_held > chunk_count / 2)
        threads_seal();
    if (!claim_chunk(stream)) {
        uint64_t start = now();
        if (!wait_for_chunk(stream))
            return false;
        note_write_plain(stream, "si", "stall", (int64_t)start);
    }
    gave_up_waiting = false;
    if (++claims % (chunk_count / RINGS_PER_POOL) == 0)
        ring_collector();
    return true;
}

static void begin_gap(Thread *thread, uint64_t start)
{
    if (thread->gap.start)
        return;
    stream_seal(&thread->stream); /* so that the next event reports the gap */
    thread->gap = (Gap){.start = start, .end = start, .lowest_return = INT32_MAX, .last_token = -1};
}

/* A thread in a gap has no chunk, so the one that it has now is new, and has room for this. */
void thread_report_gap(Thread *thread)
{
    Gap *gap = &thread->gap;
    if (!gap->start)
        return;
    note_write_plain(&thread->stream, "siiiiii", "gap", (int64_t)gap->start, (int64_t)gap->count,
                     (int64_t)gap->lowest_return, (int64_t)gap->last_token, (int64_t)gap->end,
                     (int64_t)gap->level);
    gap->start = 0;
    thread->told_task = UINT32_MAX;
    if (probe.has_greenlets)
        stream_put(&thread->stream, EVENT_GREENLET, thread->greenlet.id, 0);
}

/* True if the thread can take one more slot. Reports a gap that ends here. */
bool thread_make_room(Thread *thread)
{
    if (likely(has_room(thread)))
        return true;
    thread_join_recording(thread);
    uint64_t start = thread->gap.start ? 0 : now();
    if (stream_make_room(&thread->stream, true)) {
        thread_report_gap(thread);
        return true;
    }
    if (probe.recording)
        begin_gap(thread, start); /* A wait that was in vain is a part of it. */
    return false;
}

/* The thread's level already counts the event that is dropped. */
void thread_drop(Thread *thread, uint64_t count)
{
    if (!probe.recording)
        return;
    thread_join_recording(thread);
    uint64_t ticks = now();
    begin_gap(thread, ticks);
    thread->gap.end = ticks;
    thread->gap.level = Py_MIN(thread->calls.level, probe.max_depth);
    thread->gap.count += count;
    __atomic_fetch_add(&probe.pool->dropped, count, __ATOMIC_RELAXED);
}
