/* Getting chunks from the pool, and what happens when it has none. */
#include "probe.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAP_NS 100000
#define MOST_NAPS_AT_ONCE 1000
#define LOADS_SHARE 4 /* They take this fraction of a pool. */
#define RINGS_PER_POOL 4

static Chunk *chunks;
static uint32_t chunk_count;
/* Atomic, since threads also claim and seal without the GIL. */
static _Atomic uint32_t next_chunk, claims, chunks_held, waiters;
static _Atomic bool gave_up_waiting;
static _Atomic uint64_t last_ring_ns;

/* Touches each page now, or its first fault would be charged to one of the program's functions. */
static void fault_in(char *memory, size_t size)
{
    if (!madvise(memory, size, MADV_POPULATE_WRITE))
        return;
    for (size_t offset = 0, page = (size_t)getpagesize(); offset < size; offset += page)
        ((volatile char *)memory)[offset] = 0; /* The kernel is older than 5.14. */
}

/* Most file systems let a mapping keep the lock of a closed descriptor, until exit or exec.
 * overlayfs does not. */
static bool is_still_locked(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool is_locked = flock(fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK;
    close(fd);
    return is_locked;
}

int pool_attach(const char *path, uint64_t pid_namespace)
{
    struct stat status;
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return -1;
    size_t size = fstat(fd, &status) < 0 ? 0 : (size_t)status.st_size;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    int error = errno;
    flock(fd, LOCK_EX | LOCK_NB);
    close(fd);
    if (memory == MAP_FAILED) {
        errno = error;
        return -1;
    }
    fault_in(memory, size);
    chunks = (Chunk *)((char *)memory + POOL_HEADER_SIZE);
    probe.load_count = probe.has_budget ? (uint32_t)(size / LOADS_SHARE / sizeof(SiteLoad)) : 0;
    probe.loads = (SiteLoad *)((char *)memory + size) - probe.load_count;
    chunk_count = (uint32_t)(((char *)probe.loads - (char *)chunks) / sizeof(Chunk));
    next_chunk = claims = chunks_held = 0;
    gave_up_waiting = false;
    probe.pool_size = size;
    probe.pool = memory;
    probe.pool->holds_lock = is_still_locked(path);
    probe.pool->load_count = probe.load_count;
    probe.pool->pid = (uint32_t)getpid();
    probe.pool->pid_namespace = pid_namespace;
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

/* Stops recording once the collector has read the pool for the last time. True if it has stopped. */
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
    uint64_t deadline = monotonic_ns() + probe.longest_wait_ns;
    for (bool must_ring = true;;) {
        if (stop_if_closed())
            return false;
        if (must_ring && !ring_collector()) {
            probe.pool->orphaned_ticks = now();
            probe.recording = false;
            update_gate();
            return false;
        }
        if (!probe.longest_wait_ns || gave_up_waiting || monotonic_ns() > deadline) {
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

/* Ends the thread's gap, if it has one. There is room for that, since its chunk is then new. */
void thread_report_gap(Thread *thread)
{
    Gap *gap = &thread->gap;
    if (!gap->start)
        return;
    note_write_plain(&thread->stream, "siiiiiii", "gap", (int64_t)gap->start, (int64_t)gap->count,
                     (int64_t)gap->lowest_return, (int64_t)gap->last_token, (int64_t)gap->end,
                     (int64_t)gap->level, (int64_t)gap->zones);
    gap->start = 0;
    thread->reported_task = UINT32_MAX;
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
        begin_gap(thread, start); /* A wait that was in vain belongs to the gap. */
    return false;
}

/* Counts dropped events, and begins or extends the gap. The thread's level has them already. */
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

/* Drops a zone's begin. The time until `thread_end_dropped_zone` is not the outer zone's own. */
void thread_drop_zone(Thread *thread)
{
    thread_drop(thread, 1);
    thread->gap.zones++;
}

void thread_end_dropped_zone(Thread *thread)
{
    if (!probe.recording
        || (thread_make_room(thread) && note_write_plain(&thread->stream, "s", "dropped_zone_end")))
        return;
    thread_drop(thread, 0);
    thread->gap.zones--;
}
