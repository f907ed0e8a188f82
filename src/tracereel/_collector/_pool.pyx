"""The collector's side of a pool: its chunks, and the clock of its events."""

from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport isfinite

cdef extern from "pool.h":
    enum: DEFINITIONS_STREAM


def read_clocks(bint use_cycles):
    """The probe's ticks and the monotonic clock at one moment: the tightest of a few tries."""
    cdef uint64_t before, after, ns, best = <uint64_t>-1, best_ticks = 0, best_ns = 0
    if not use_cycles:
        ns = monotonic_ns()
        return ns, ns
    for _ in range(5):
        before, ns, after = read_ticks(True), monotonic_ns(), read_ticks(True)
        if after - before < best:
            best, best_ticks, best_ns = after - before, before + (after - before) // 2, ns
    return best_ticks, best_ns


cdef class TickConverter:
    """Converts the probe's ticks to nanoseconds, by a straight line through one known moment."""

    def __init__(self, ticks, ns, slope):
        self.ticks, self.ns, self.slope = ticks, ns, slope
        if not (0 <= self.ns < max_ns() and isfinite(self.slope)):
            raise ValueError("a clock is out of range")

    def to_ns(self, uint64_t ticks):
        return ns_at(self, ticks)


class NotAPool(Exception):
    """The memory does not start with the header that this release's probe writes."""


cdef class Pool:
    """A mapped pool. Nothing in it is trusted: the program may have written anywhere."""

    def __init__(self, memory):
        self.frame_source = FRAME_SOURCES
        PyObject_GetBuffer(memory, &self.view, PyBUF_WRITABLE)
        self.header = <PoolHeader *>self.view.buf
        if self.view.len < POOL_HEADER_SIZE or self.header.magic != POOL_MAGIC:
            raise NotAPool("it is not a pool of this release")
        self.chunks = <Chunk *>(<char *>self.view.buf + POOL_HEADER_SIZE)
        cdef Py_ssize_t loads_start = self.view.len - <Py_ssize_t>(self.header.load_count * sizeof(SiteLoad))
        if loads_start < POOL_HEADER_SIZE:
            loads_start = self.view.len
        self.loads = memoryview(memory)[loads_start:]
        self.count = (loads_start - POOL_HEADER_SIZE) // sizeof(Chunk)

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    @property
    def chunk_count(self):
        return self.count

    @property
    def pid(self):
        return self.header.pid

    @property
    def pid_namespace(self):
        return self.header.pid_namespace

    @property
    def start_ticks(self):
        return self.header.start_ticks

    @property
    def dropped(self):
        return self.header.dropped

    @property
    def orphaned_ticks(self):
        return self.header.orphaned_ticks

    @property
    def is_leaving_in_order(self):
        return LOAD_ACQUIRE(self.header.program_state) != PROGRAM_RUNNING

    @property
    def has_stopped(self):
        return LOAD_ACQUIRE(self.header.program_state) == PROGRAM_STOPPED

    @property
    def holds_lock(self):
        return self.header.holds_lock != 0

    @property
    def is_closed(self):
        return self.header.is_closed != 0

    @property
    def is_idle(self):
        return self.header.is_idle != 0

    @property
    def takes_samples(self):
        return LOAD_ACQUIRE(self.header.takes_samples) != 0

    @property
    def watched_calls(self):
        return self.header.watched_calls

    def announce_raised_limits(self):
        STORE_RELEASE(self.header.limits_raised, self.header.limits_raised + 1)

    def take_dropped_allocations(self):
        """How many samples of allocations found no room since the last call."""
        return exchange(&self.header.dropped_allocations, 0, 0)

    def take_frame_ticks(self):
        """The longest and the mean frame since the last call, or None.

        Once the program has marked a frame, only its marks count.
        """
        cdef FrameTimes *times
        for source in range(FRAME_SOURCES):
            times = &self.header.frames[source]
            count, total = exchange(&times.count, 0, 0), exchange(&times.total, 0, 0)
            if count:
                self.frame_source = min(self.frame_source, source)
                if source == self.frame_source:
                    return exchange(&times.longest, 0, 0), total // count
        return None

    def close(self):
        """Tell the probe that nothing more will be read."""
        STORE_RELEASE(self.header.is_closed, 1)

    def mark_stopped(self):
        """For a pool without a probe: its process is sampled no longer."""
        self.header.program_state, self.header.takes_samples = PROGRAM_STOPPED, False

    def scan(self, bint drained_too, bint of_definitions):
        """(stream, position, index, length, sealed, tid) for each chunk that holds events.

        It gives either the chunks of the stream of definitions, or those of all others.
        """
        cdef Py_ssize_t index
        cdef Chunk *chunk
        cdef uint32_t state
        found = []
        for index in range(self.count):
            chunk = &self.chunks[index]
            state = LOAD_ACQUIRE(chunk.state)
            if state in (CHUNK_WRITING, CHUNK_SEALED) or (drained_too and state == CHUNK_DRAINED):
                if (chunk.stream == DEFINITIONS_STREAM) == of_definitions:
                    length = min(LOAD_ACQUIRE(chunk.length), <uint32_t>CHUNK_SLOTS)
                    sealed = state != CHUNK_WRITING
                    found.append((chunk.stream, chunk.position, index, length, sealed, chunk.tid))
        return found

    def mark_drained(self, Py_ssize_t index):
        STORE_RELEASE(self.chunk_at(index).state, CHUNK_DRAINED)

    def release(self, indexes):
        for index in indexes:
            STORE_RELEASE(self.chunk_at(index).state, CHUNK_FREE)

    cdef Chunk *chunk_at(self, Py_ssize_t index) except NULL:
        if not 0 <= index < self.count:
            raise IndexError(index)
        return &self.chunks[index]


def pool_without_probe(uint32_t pid, uint64_t pid_namespace, uint64_t start_ticks, Layout layout):
    """One that has only a header, for sampling a process that sends no events."""
    cdef bytearray memory = bytearray(POOL_HEADER_SIZE)
    cdef PoolHeader *header = <PoolHeader *><char *>memory
    header.magic, header.pid, header.pid_namespace = POOL_MAGIC, pid, pid_namespace
    header.start_ticks, header.layout, header.takes_samples = start_ticks, layout, True
    return Pool(memory)
