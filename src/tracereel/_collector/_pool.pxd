# The layout of a pool, and the classes of _pool.pyx that _drain.pyx uses too.

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t


cdef extern from "pool.h" nogil:
    const uint64_t POOL_MAGIC
    enum:
        POOL_HEADER_SIZE, CHUNK_SLOTS, FRAME_SOURCES, KIND_BITS, NOTE_FIRST, NOTE_LAST
        CHUNK_FREE, CHUNK_WRITING, CHUNK_SEALED, CHUNK_DRAINED
        PROGRAM_RUNNING, PROGRAM_STOPPED
        EVENT_CALL, EVENT_RETURN, EVENT_ZONE_BEGIN, EVENT_ZONE_END, EVENT_SPAN_BEGIN
        EVENT_TASK, EVENT_GREENLET, EVENT_NOTE, EVENT_THREAD_END, EVENT_ROW_END
        FIELD_NONE, FIELD_INT, FIELD_UINT, FIELD_FLOAT, FIELD_TEXT

    ctypedef struct Slot:
        uint64_t ticks
        uint32_t id
        int32_t head

    ctypedef struct Chunk:
        uint32_t state, length, stream, tid
        uint64_t position
        Slot *slots

    ctypedef struct FrameTimes:
        uint64_t total, count, longest

    ctypedef struct Layout:
        uint64_t first_thread, gil, gil_end, gil_is_locked, gil_holder, code_class
        uint64_t thread_next, thread_serial, thread_ident, thread_tid
        uint64_t thread_frame, cframe_frame
        uint64_t has_cframes
        uint64_t frame_code, frame_previous, frame_instruction, frame_owner, frame_slots
        uint64_t frame_stack_top
        uint64_t frame_bytecode_copy
        uint64_t generator_owner, first_internal_owner
        uint64_t code_name, code_file, code_first_line, code_line_table, code_exception_table
        uint64_t code_first_traceable, code_variable_count, code_stack_size, code_version
        uint64_t code_extra, code_bytecode, code_bytecode_copies
        uint64_t return_opcodes
        uint64_t tag_slot, hidden_tag, hidden_tag_mask
        uint64_t object_class, object_body, bytes_data
        uint64_t text_state, text_ascii_data, text_compact_data
        uint64_t text_kind_bit, text_compact_bit, text_ascii_bit

    ctypedef struct SiteLoad:
        pass

    ctypedef struct PoolHeader:
        uint64_t watched_calls
        uint32_t load_count, limits_raised
        uint64_t magic, start_ticks, dropped, orphaned_ticks, pid_namespace, dropped_allocations
        uint32_t pid, program_state, holds_lock, is_closed, is_idle, takes_samples, code_count
        Layout layout
        FrameTimes *frames

    uint32_t LOAD_ACQUIRE(uint32_t field)
    void STORE_RELEASE(uint32_t field, uint32_t value)
    uint64_t exchange "__atomic_exchange_n"(uint64_t *field, uint64_t value, int order)
    uint64_t monotonic_ns()
    uint64_t read_ticks(int use_cycles)


# Reading the clock takes longer than this. Finer digits are noise, and a fifth of a file's size.
cdef enum:
    RESOLUTION_NS = 10


cdef class TickConverter:
    cdef readonly uint64_t ticks
    cdef readonly int64_t ns
    cdef readonly double slope


cdef class Pool:
    cdef Py_buffer view
    cdef PoolHeader *header
    cdef Chunk *chunks
    cdef Py_ssize_t count
    cdef int frame_source
    #: The SiteLoads, as bytes.
    cdef readonly object loads

    cdef Chunk *chunk_at(self, Py_ssize_t index) except NULL


cdef inline double max_ns() noexcept:
    # Twice this is within the model's limit on times, whatever ticks a pool has.
    return 2.3e18


cdef inline int64_t ns_at(TickConverter line, uint64_t ticks) noexcept:
    cdef double since = <int64_t>(ticks - line.ticks) * line.slope
    cdef int64_t ns = line.ns + <int64_t>min(max(since, -max_ns()), max_ns())
    return <uint64_t>(max(ns, 0) + RESOLUTION_NS // 2) // RESOLUTION_NS * RESOLUTION_NS
