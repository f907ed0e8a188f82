"""Putting one stream type's records in order of time, and into packets."""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from tracereel._util.native cimport Vector, grow, items_of, push


cdef packed struct PacketHeader:
    uint32_t magic, stream_id
    uint64_t begin, end, content_bits, packet_bits


PACKET_HEADER_SIZE = sizeof(PacketHeader)


cdef struct Record:
    uint64_t clock, arrival
    uint8_t *data
    size_t size


cdef struct File:
    Vector heap  # of Records
    uint64_t last_written
    Vector output  # whole packets, and from `packet` on the open one
    Py_ssize_t packet


cdef inline bint is_earlier(const Record *a, const Record *b) noexcept nogil:
    return (a.clock < b.clock) | (a.clock == b.clock) & (a.arrival < b.arrival)


cdef inline uint8_t *extend(Vector *vector, size_t size) except NULL nogil:
    if vector.length + <Py_ssize_t>size > vector.capacity:
        grow(vector, vector.length + size, 1)
    vector.length += size
    return <uint8_t *>vector.items + vector.length - size


cdef bytes take_bytes(Vector *vector, Py_ssize_t size):
    data = (<char *>vector.items)[:size * vector.length] if vector.length else b""
    vector.length = 0
    return data


cdef class Queues:
    """Each file has a queue, which writes its earliest record when it is full.

    A record goes to the first file that has written nothing later. If there is none, and no more
    files are allowed, it is spilled.
    """

    cdef Vector files
    cdef Vector spilled_clocks, spilled_ends, spilled_data
    cdef uint32_t stream_id
    cdef Py_ssize_t packet_size, queue_size, max_files
    cdef uint64_t arrivals
    #: Whether there is something to take.
    cdef readonly bint has_output

    def __init__(self, stream_id, packet_size, queue_size, max_files):
        self.stream_id, self.packet_size = stream_id, packet_size
        self.queue_size, self.max_files = queue_size, max_files

    def __dealloc__(self):
        cdef File *files = <File *>self.files.items
        cdef Py_ssize_t i, j
        for i in range(self.files.length):
            for j in range(files[i].heap.length):
                free((<Record *>files[i].heap.items)[j].data)
            free(files[i].heap.items)
            free(files[i].output.items)
        free(files)
        free(self.spilled_clocks.items)
        free(self.spilled_ends.items)
        free(self.spilled_data.items)

    def add(self, uint64_t clock, bytes record):
        self.enqueue(clock, record, len(record))

    def add_all(self, Py_ssize_t rows, clocks, offsets, data):
        cdef const uint64_t *clock = <uint64_t *>items_of(clocks, rows, 8)
        cdef const int64_t *offset = <int64_t *>items_of(offsets, rows + 1, 8)
        cdef const uint8_t *records = <uint8_t *>items_of(data, offset[rows], 1)
        cdef Py_ssize_t row
        with nogil:
            for row in range(rows):
                self.enqueue(clock[row], records + offset[row], offset[row + 1] - offset[row])

    def drain(self):
        """Write all that is queued, and close the packets."""
        cdef File *file
        cdef Py_ssize_t i
        for i in range(self.files.length):
            file = <File *>self.files.items + i
            while file.heap.length:
                self.write_earliest(file)
            self.close_packet(file)

    def take_packets(self):
        """Each file's number and its whole packets, if it has any."""
        cdef File *file
        cdef Py_ssize_t i
        taken = []
        for i in range(self.files.length):
            file = <File *>self.files.items + i
            if file.packet:
                taken.append((i, (<char *>file.output.items)[:file.packet]))
                rest = (<char *>file.output.items)[file.packet:file.output.length]
                memcpy(file.output.items, <char *>rest, len(rest))
                file.output.length, file.packet = len(rest), 0
        self.has_output = False
        return taken

    def take_spilled(self):
        """The records that no file took, as bytes: their clocks, their end offsets, their data."""
        clocks, ends = take_bytes(&self.spilled_clocks, 8), take_bytes(&self.spilled_ends, 8)
        return clocks, ends, take_bytes(&self.spilled_data, 1)

    cdef int enqueue(self, uint64_t clock, const uint8_t *data, size_t size) except -1 nogil:
        cdef Py_ssize_t index = 0
        while index < self.files.length and clock < (<File *>self.files.items)[index].last_written:
            index += 1
        if index == self.max_files:
            return self.spill(clock, data, size)
        if index == self.files.length:
            push(&self.files, sizeof(File))
        cdef File *file = <File *>self.files.items + index
        cdef Record record = Record(clock, self.arrivals, <uint8_t *>malloc(size), size)
        if not record.data:
            with gil:
                raise MemoryError()
        memcpy(record.data, data, size)
        self.arrivals += 1
        index = file.heap.length
        push(&file.heap, sizeof(Record))
        cdef Record *heap = <Record *>file.heap.items
        while index and is_earlier(&record, &heap[(index - 1) // 2]):
            heap[index] = heap[(index - 1) // 2]
            index = (index - 1) // 2
        heap[index] = record
        if file.heap.length > self.queue_size:
            self.write_earliest(file)
        return 0

    cdef int spill(self, uint64_t clock, const uint8_t *data, size_t size) except -1 nogil:
        memcpy(extend(&self.spilled_data, size), data, size)
        (<uint64_t *>push(&self.spilled_clocks, 8))[0] = clock
        (<int64_t *>push(&self.spilled_ends, 8))[0] = self.spilled_data.length
        self.has_output |= self.spilled_data.length > 1 << 20
        return 0

    cdef int write_earliest(self, File *file) except -1 nogil:
        cdef Record *heap = <Record *>file.heap.items
        self.write(file, heap)
        free(heap.data)
        file.heap.length -= 1
        cdef Record moved = heap[file.heap.length]
        cdef Py_ssize_t index = 0, child = 1
        while child < file.heap.length:
            child += child + 1 < file.heap.length and is_earlier(&heap[child + 1], &heap[child])
            if not is_earlier(&heap[child], &moved):
                break
            heap[index] = heap[child]
            index, child = child, 2 * child + 1
        heap[index] = moved
        return 0

    cdef inline int write(self, File *file, const Record *record) except -1 nogil:
        if file.output.length - file.packet + <Py_ssize_t>record.size > self.packet_size:
            self.close_packet(file)
        if file.output.length == file.packet:
            (<PacketHeader *>extend(&file.output, sizeof(PacketHeader)))[0] = PacketHeader(
                0xC1FC1FC1U, self.stream_id, record.clock, 0, 0, 0
            )
        memcpy(extend(&file.output, record.size), record.data, record.size)
        file.last_written = record.clock
        if file.output.length - file.packet >= self.packet_size:
            self.close_packet(file)
        return 0

    cdef int close_packet(self, File *file) except -1 nogil:
        # A record that is larger than a packet gets a multiple of the size.
        cdef Py_ssize_t content = file.output.length - file.packet
        cdef Py_ssize_t padding = (self.packet_size - content % self.packet_size) % self.packet_size
        if not content:
            return 0
        memset(extend(&file.output, padding), 0, padding)
        cdef PacketHeader *header = <PacketHeader *>(<uint8_t *>file.output.items + file.packet)
        header.end = file.last_written
        header.content_bits, header.packet_bits = 8 * content, 8 * (content + padding)
        file.packet, self.has_output = file.output.length, True
        return 0
