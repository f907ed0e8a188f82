"""perf_event_open(2), which Python does not wrap, and the loop over its ring of records."""

import os

from libc.errno cimport errno
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

from tracereel._util.native cimport items_of


cdef extern from "<sys/syscall.h>":
    long SYS_perf_event_open

cdef extern from "<unistd.h>":
    long syscall(long number, ...)

cdef extern from "pool.h":
    int CLOCK_MONOTONIC
    uint64_t LOAD_ACQUIRE(uint64_t field)
    void STORE_RELEASE(uint64_t field, uint64_t value)

cdef extern from "<linux/perf_event.h>":
    enum:
        PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY, PERF_SAMPLE_TID, PERF_SAMPLE_TIME
        PERF_FLAG_FD_CLOEXEC, PERF_RECORD_LOST, PERF_RECORD_SWITCH
        PERF_RECORD_MISC_SWITCH_OUT, PERF_RECORD_MISC_SWITCH_OUT_PREEMPT

    struct perf_event_attr:
        uint32_t type, size, wakeup_watermark
        uint64_t config, sample_type
        bint disabled, inherit, exclude_kernel, exclude_hv, enable_on_exec, watermark
        bint sample_id_all, use_clockid, context_switch
        int clockid

    struct perf_event_mmap_page:
        uint64_t data_head, data_tail, data_offset, data_size

    struct perf_event_header:
        uint32_t type
        uint16_t misc, size


# A switch's record has its header, then the pid and the tid, then the time.
cdef enum:
    SWITCH_BYTES = 24


def open_event(int tid, int cpu, bint from_exec, uint32_t wake_bytes, *, bint idle=False):
    """Open an event that reports when a thread, or one that it starts, enters or leaves this CPU.

    An `idle` event reports nothing.
    """
    cdef perf_event_attr attr
    memset(&attr, 0, sizeof(attr))
    attr.type, attr.config, attr.size = PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY, sizeof(attr)
    attr.context_switch = attr.inherit = not idle
    attr.disabled, attr.enable_on_exec = from_exec or idle, from_exec
    attr.sample_id_all, attr.sample_type = True, PERF_SAMPLE_TID | PERF_SAMPLE_TIME
    attr.use_clockid, attr.clockid = True, CLOCK_MONOTONIC
    attr.watermark, attr.wakeup_watermark = True, wake_bytes
    attr.exclude_kernel = attr.exclude_hv = True  # which is why it needs no privileges
    cdef long descriptor = syscall(SYS_perf_event_open, &attr, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC)
    cdef int cause = errno
    if descriptor < 0:
        raise OSError(cause, os.strerror(cause))
    return descriptor


def read_ring(ring, int cpu):
    """Empty a ring. Returns its records, how many were lost before them, and whether it was full.

    A record is (time, tid, cpu, left, preempted). The kernel counts a loss only when it next writes
    to that ring.
    """
    cdef uint8_t *memory = <uint8_t *>items_of(ring, len(ring), 1)
    cdef perf_event_mmap_page *page = <perf_event_mmap_page *>memory
    cdef const uint8_t *data = memory + page.data_offset
    cdef uint64_t head = LOAD_ACQUIRE(page.data_head), tail = page.data_tail
    cdef uint64_t mask = page.data_size - 1, lost = 0
    cdef uint64_t first = tail
    cdef perf_event_header header
    records = []
    # A record may wrap round the ring's end, but none of its 8-byte words does.
    while tail < head:
        header = (<perf_event_header *>(data + (tail & mask)))[0]
        if header.type == PERF_RECORD_SWITCH:
            records.append((
                (<uint64_t *>(data + (tail + 16 & mask)))[0],
                (<uint32_t *>(data + (tail + 8 & mask)))[1],
                cpu,
                header.misc & PERF_RECORD_MISC_SWITCH_OUT != 0,
                header.misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0,
            ))
        elif header.type == PERF_RECORD_LOST:
            lost += (<uint64_t *>(data + (tail + 16 & mask)))[0]
        tail += max(header.size, 8)
        if tail >= head:  # It may fill up while it is read.
            head = LOAD_ACQUIRE(page.data_head)
    STORE_RELEASE(page.data_tail, head)
    return records, lost, head - first + SWITCH_BYTES >= page.data_size
