"""Pairing sampled allocations with their frees, and merging a flood of short-lived ones."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

from tracereel._collector._pool cimport (
    CHUNK_SLOTS, EVENT_NOTE, KIND_BITS, Pool, Slot, TickConverter, ns_at,
)
from tracereel._util.native cimport items_of


cdef extern from "pool.h" nogil:
    enum:
        EVENT_ALLOCATION, EVENT_FREE, EVENT_ALLOCATIONS_END, MOST_ALLOCATION_FRAMES

    ctypedef struct AllocationEvent:
        uint64_t address, size, weight, greenlet

    ctypedef struct AllocationFrame:
        uint32_t site
        int32_t line

    ctypedef struct FreeEvent:
        uint64_t address, greenlet


# No machine has a block this large, and sums of smaller ones fit into 64 bits.
cdef uint64_t SIZE_LIMIT = 1ULL << 48


@cython.final
@cython.no_gc
cdef class Block:
    cdef public uint64_t address
    cdef public int64_t size, weight, start_ns, end_ns
    #: The weights of the blocks that were merged into it, and how many blocks those stand for.
    cdef readonly int64_t merged_bytes
    cdef readonly double merged_count
    #: A site and a line for each frame, as int32, innermost first.
    cdef public bytes frames
    #: A thread's inner id, or a greenlet's number, negated.
    cdef readonly int64_t owner, freer
    #: None until the end of its first round.
    cdef public object track
    #: The numbers of its two events. The second is 0 while it lives.
    cdef int64_t made_at, freed_at


cdef inline int64_t owner_of(const Slot *slot, uint64_t greenlet) noexcept:
    return -<int64_t><uint32_t>greenlet if greenlet else slot.id


cdef inline Py_ssize_t slots_for(size_t size) noexcept:
    return (size + sizeof(Slot) - 1) // sizeof(Slot)


@cython.final
cdef class Blocks:
    """One process's sampled blocks."""

    #: By address.
    cdef readonly dict live
    cdef readonly int64_t time_ns
    #: Whether the probe has stopped following them.
    cdef readonly bint has_stopped
    #: Events that made no sense.
    cdef public int64_t faults
    # Those of this round.
    cdef list made, freed
    cdef dict shared_frames
    # Weights are counted from the round's start, and so is the number of the peak's event.
    cdef int64_t event_count, live_bytes, peak_bytes, peak_at

    def __init__(self):
        self.live, self.made, self.freed, self.shared_frames = {}, [], [], {}

    def feed(self, Pool pool not None, Py_ssize_t index, Py_ssize_t first, Py_ssize_t end,
             sites, TickConverter line not None):
        """Take a chunk's slots from `first` on, until `end` or a note.

        Returns where that note starts and ends, which is `end` twice if there is none.
        """
        cdef const Slot *slots = pool.chunk_at(index).slots
        cdef size_t site_count = len(sites)
        cdef const int32_t *site_of = <int32_t *>items_of(sites, site_count, 4)
        cdef Slot slot
        cdef int32_t kind, depth
        cdef Py_ssize_t count
        if first < 0 or end > CHUNK_SLOTS:
            raise IndexError(end)
        while first < end:
            slot = slots[first]
            kind, depth = slot.head & ((1 << KIND_BITS) - 1), slot.head >> KIND_BITS
            if kind == EVENT_NOTE:
                return first, min(end, first + 1 + slots_for(slot.id))
            first += 1
            count = -1
            if kind == EVENT_ALLOCATION and 0 <= depth <= MOST_ALLOCATION_FRAMES:
                count = slots_for(sizeof(AllocationEvent) + depth * sizeof(AllocationFrame))
            elif kind == EVENT_FREE:
                count = slots_for(sizeof(FreeEvent))
            elif kind == EVENT_ALLOCATIONS_END:
                count = 0
            if not 0 <= count <= end - first:
                self.faults += 1
                break
            self.time_ns = max(self.time_ns, ns_at(line, slot.ticks))
            self.event_count += 1
            if kind == EVENT_ALLOCATION:
                self.begin(&slot, (<AllocationEvent *>(slots + first))[0], self.frames_of(
                    <AllocationFrame *>(<AllocationEvent *>(slots + first) + 1), depth, site_of,
                    site_count))
            elif kind == EVENT_FREE:
                self.end((<FreeEvent *>(slots + first)).address,
                         owner_of(&slot, (<FreeEvent *>(slots + first)).greenlet))
            else:
                self.has_stopped = True
            first += count
        return end, end

    def end_round(self, Py_ssize_t most_brief):
        """The blocks that the round made and has not freed, and those that it freed.

        Of those that it both made and freed, about `most_brief` stay. The others are merged into
        ones of the same stack, unless they were alive at the round's peak.
        """
        cdef Block block
        cdef list kept = [], brief = []
        for block in self.freed:
            is_brief = block.track is None and not block.made_at <= self.peak_at < block.freed_at
            (brief if is_brief else kept).append(block)
        kept += brief if len(brief) <= most_brief else merge(brief, 1 + len(brief) // most_brief)
        survivors = [block for block in self.made if not block.freed_at]
        self.made, self.freed, self.shared_frames = [], [], {}
        self.event_count = self.live_bytes = self.peak_bytes = self.peak_at = 0
        return survivors, kept

    cdef bytes frames_of(self, const AllocationFrame *stored, int32_t depth,
                         const int32_t *site_of, size_t site_count):
        cdef AllocationFrame[MOST_ALLOCATION_FRAMES] frames
        cdef int32_t index
        memcpy(frames, stored, depth * sizeof(AllocationFrame))
        for index in range(depth):
            if not 0 < frames[index].site < site_count or frames[index].line < 0:
                self.faults += 1
                return b""
            frames[index].site = site_of[frames[index].site]
        cdef bytes packed = (<char *>frames)[:depth * sizeof(AllocationFrame)]
        return self.shared_frames.setdefault(packed, packed)

    cdef int begin(self, const Slot *slot, AllocationEvent event, bytes frames) except -1:
        if event.size >= SIZE_LIMIT or event.weight >= SIZE_LIMIT:
            self.faults += 1
            return 0
        cdef Block block = Block.__new__(Block)
        block.address, block.size, block.weight = event.address, event.size, event.weight
        block.start_ns, block.made_at = self.time_ns, self.event_count
        block.frames, block.owner = frames, owner_of(slot, event.greenlet)
        self.end(event.address, block.owner)  # Its last free may be among lost events.
        self.live[event.address] = block
        self.made.append(block)
        self.live_bytes += block.weight
        if self.live_bytes > self.peak_bytes:
            self.peak_bytes, self.peak_at = self.live_bytes, self.event_count
        return 0

    cdef int end(self, uint64_t address, int64_t freer) except -1:
        cdef Block block = self.live.pop(address, None)
        if block is not None:
            block.end_ns, block.freed_at = max(self.time_ns, block.start_ns), self.event_count
            block.freer = freer
            self.live_bytes -= block.weight
            self.freed.append(block)
        return 0


cdef list merge(list blocks, Py_ssize_t group_size):
    """One block for every `group_size` of the same owner and stack: the largest.

    Those that were recorded exactly stay apart from samples of small ones, as do their counts.
    """
    cdef Block block, largest
    cdef dict groups = {}
    cdef list alike, kept = []
    cdef Py_ssize_t start
    for block in blocks:
        key = block.owner, block.frames, block.weight > block.size
        (<list>groups.setdefault(key, [])).append(block)
    for alike in groups.values():
        for start in range(0, len(alike), group_size):
            largest = alike[start]
            for block in alike[start + 1 : start + group_size]:
                if block.size > largest.size:
                    largest, block = block, largest
                    largest.merged_bytes = block.merged_bytes
                    largest.merged_count = block.merged_count
                largest.merged_bytes += block.weight
                largest.merged_count += <double>block.weight / max(block.size, 1)
            kept.append(largest)
    return kept
