/* The pool: the file that one traced process and the collector both map.
 *
 *   | PoolHeader, padded to POOL_HEADER_SIZE | Chunk 0 | Chunk 1 | ... | with --budget, SiteLoads |
 *
 * Each thread writes one stream of 16-byte slots, cut into chunks. Stream 0 belongs to no thread
 * and carries the definitions, and the last stream has all threads' allocations.
 * A chunk goes round these states, each entered by one side only:
 *
 *   FREE -> CLAIMED -> WRITING -> SEALED -> DRAINED -> FREE
 *           '------- the probe -------'    '- the collector -'
 *
 * The collector reads WRITING chunks too, up to their published length. A DRAINED chunk keeps its
 * events until they are in the file, so that a dead collector loses none.
 */
#ifndef TRACEREEL_POOL_H
#define TRACEREEL_POOL_H

#include <stdint.h>
#include <time.h>

#include "layout.h"

#define POOL_MAGIC 0x316c6f6f70726c74ULL /* its last character is the layout's version */
#define POOL_HEADER_SIZE 4096
#define CHUNK_SLOTS 1020
#define DEFINITIONS_STREAM 0
#define ALLOCATIONS_STREAM UINT32_MAX

#define LOAD_ACQUIRE(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define STORE_RELEASE(field, value) __atomic_store_n(&(field), (value), __ATOMIC_RELEASE)

enum { CHUNK_FREE, CHUNK_CLAIMED, CHUNK_WRITING, CHUNK_SEALED, CHUNK_DRAINED };
enum { PROGRAM_RUNNING, PROGRAM_EXITING, PROGRAM_STOPPED };

/* A slot's `head` holds its kind in the low bits and a signed argument above them. */
#define KIND_BITS 4
enum {
    EVENT_CALL,       /* id: site; argument: the call's level in the thread's stack */
    EVENT_RETURN,     /* the same */
    EVENT_ZONE_BEGIN, /* id: site; argument: the zone object's token */
    EVENT_ZONE_END,   /* the same */
    EVENT_SPAN_BEGIN, /* the same, for a zone that goes straight to its task's track */
    EVENT_TASK,       /* id: the asyncio task of the zones that follow, or 0 */
    EVENT_GREENLET,   /* id: the greenlet of all that follows, or 0 for the thread's own */
    EVENT_NOTE,       /* id: the bytes in the slots that follow; argument: NOTE_FIRST, NOTE_LAST */
    EVENT_THREAD_END,
    EVENT_ROW_END, /* id: a row of context; argument: its status, or 0 */
    EVENT_ALLOCATION, /* id: the tid; argument: how many frames follow the AllocationEvent */
    EVENT_FREE,       /* id: the tid. A FreeEvent follows. */
    EVENT_ALLOCATIONS_END,
};

/* A note is a list of fields, the first of which names it. A long one is sent in pieces. */
enum { NOTE_FIRST = 1, NOTE_LAST = 2 };
enum {
    FIELD_NONE = 'n',
    FIELD_INT = 'i',   /* then 8 bytes */
    FIELD_UINT = 'u',  /* then 8 bytes */
    FIELD_FLOAT = 'f', /* then 8 bytes */
    FIELD_TEXT = 's',  /* then an 8-byte length, and UTF-8 */
};

typedef struct {
    uint64_t ticks;
    uint32_t id;
    int32_t head;
} Slot;

/* A block of this many bytes is always sampled. Smaller ones yield a sample for each such amount. */
#define ALLOCATION_INTERVAL 65536
#define MOST_ALLOCATION_FRAMES 512

typedef struct {
    uint64_t address, size;
    uint64_t weight; /* the bytes that it stands for */
    uint64_t greenlet;
} AllocationEvent;

typedef struct {
    uint32_t site;
    int32_t line;
} AllocationFrame;

typedef struct {
    uint64_t address, greenlet;
} FreeEvent;

typedef struct {
    uint32_t state;
    uint32_t length; /* slots published */
    uint32_t stream;
    uint32_t tid;
    uint64_t position; /* slots of this stream in earlier chunks */
    uint8_t padding[40];
    Slot slots[CHUNK_SLOTS];
} Chunk;

/* For a client's frame-rate display: in ticks, since the collector last took them. */
enum { FRAMES_BY_MARK, FRAMES_BY_ZONE, FRAME_SOURCES };
typedef struct {
    uint64_t total, count, longest;
} FrameTimes;

/* What --budget knows of a site. Only `limit` is the collector's to write. */
typedef struct {
    uint64_t calls;
    uint64_t limit; /* Its code is muted once it has this many calls. 0 is no limit. */
    uint32_t open_calls;
    uint8_t is_pinned; /* The probe cannot do without its calls. */
    uint8_t is_muted, was_revived;
} SiteLoad;

typedef struct {
    uint64_t magic;
    uint32_t pid;
    uint32_t program_state;
    uint64_t start_ticks;
    uint64_t dropped; /* zones and marks, including those that no "gap" note has reported yet */
    uint64_t orphaned_ticks; /* when the probe found its collector dead and gave up; else 0 */
    uint32_t holds_lock;     /* if so, an unlocked pool shows that its process has gone */
    uint32_t is_closed;      /* set by the collector when it has read the pool for the last time */
    uint32_t is_idle;        /* its process waits for a client, and sends only definitions */
    FrameTimes frames[FRAME_SOURCES];
    uint64_t pid_namespace; /* in which `pid` and the chunks' `tid` hold, or 0 if it is unknown */
    uint32_t takes_samples; /* not while it is paused, or before the program has begun */
    uint32_t code_count;    /* changes whenever a hook meets a new code object */
    Layout layout;
    uint64_t dropped_allocations;
    uint32_t load_count;      /* of the SiteLoads at the pool's end, which a site's number indexes */
    uint32_t limits_raised;   /* changed by the collector, when it wants muted code back */
    uint32_t limits_followed; /* what that was when the probe last looked */
    uint64_t watched_calls;   /* with --budget: calls that may have made a row of context */
} PoolHeader;

static inline uint64_t monotonic_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

static inline uint64_t read_ticks(int use_cycles)
{
#ifdef __x86_64__
    if (__builtin_expect(use_cycles, 1))
        return __builtin_ia32_rdtsc();
#endif
    (void)use_cycles;
    return monotonic_ns();
}

#endif
