# Part of _reading.pyx: another process's memory, read in blocks.
#
# A snapshot is the blocks that have been read since `forget`. One thread reads at a time, so there
# is one for all processes.
cdef char[MOST_BLOCKS][BLOCK_SIZE] contents
cdef uint64_t[MOST_BLOCKS] block_addresses
cdef bint[MOST_BLOCKS] is_used
cdef int block_count = 0
cdef int[1 << INDEX_BITS] block_index
cdef int reading_pid = 0
cdef bint has_failed = False


cdef inline void forget(int pid) noexcept:
    global block_count, reading_pid, has_failed
    block_count, reading_pid, has_failed = 0, pid, False


cdef inline int *index_entry(uint64_t block) noexcept:
    return &block_index[(block * 0x9E3779B97F4A7C15ULL) >> (64 - INDEX_BITS)]


cdef inline int find_block(uint64_t block) noexcept:
    """A block that another has pushed out of the index is simply read again."""
    cdef int number = index_entry(block)[0]
    return number if number < block_count and block_addresses[number] == block else -1


cdef void load(uint64_t *addresses, int count) noexcept:
    """Read the blocks that hold these addresses with one system call, up to the first bad one."""
    global block_count
    cdef iovec[MOST_REMEMBERED] remote
    cdef iovec local
    cdef int first = block_count, pieces = 0, i
    cdef uint64_t block
    for i in range(count):
        block = addresses[i] & ~<uint64_t>(BLOCK_SIZE - 1)
        if block_count == MOST_BLOCKS or pieces == MOST_REMEMBERED:
            break
        if not block or find_block(block) >= 0:
            continue
        if pieces and block == block_addresses[block_count - 1] + BLOCK_SIZE:
            remote[pieces - 1].iov_len += BLOCK_SIZE
        else:
            remote[pieces] = iovec(<void *>block, BLOCK_SIZE)
            pieces += 1
        block_addresses[block_count], is_used[block_count] = block, False
        index_entry(block)[0] = block_count
        block_count += 1
    if pieces:
        local = iovec(&contents[first][0], (block_count - first) * BLOCK_SIZE)
        block_count = first + max(0, process_vm_readv(reading_pid, &local, 1, remote, pieces, 0)) // BLOCK_SIZE


cdef uint64_t number_at(uint64_t address, int size) noexcept:
    """An aligned, unsigned number. If it cannot be read it is 0, and `has_failed` is set."""
    global has_failed
    cdef uint64_t offset = address % BLOCK_SIZE, value = 0
    cdef int number = find_block(address - offset)
    if number < 0:
        load(&address, 1)
        number = find_block(address - offset)
    if number < 0 or address % size:
        has_failed = True
        return 0
    is_used[number] = True
    memcpy(&value, &contents[number][offset], size)
    return value


cdef inline uint64_t word_at(uint64_t address) noexcept:
    return number_at(address, 8)


cdef inline int32_t int_at(uint64_t address) noexcept:
    return <int32_t>number_at(address, 4)
