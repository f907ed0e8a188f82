# Part of _reading.pyx: the contents of another process's texts and bytes.

cdef enum:
    LONGEST_TEXT = 1 << 16
    LONGEST_TABLE = 1 << 26

cdef dict ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}


cdef bytes bytes_at(uint64_t address, uint64_t size):
    """None if they cannot be read. A few are often in the snapshot already."""
    cdef uint64_t offset = address % BLOCK_SIZE
    cdef int number = find_block(address - offset)
    if number >= 0 and offset + size <= BLOCK_SIZE:
        return PyBytes_FromStringAndSize(&contents[number][offset], size)
    data = PyBytes_FromStringAndSize(NULL, size)
    cdef iovec local = iovec(PyBytes_AS_STRING(data), size), remote = iovec(<void *>address, size)
    return data if process_vm_readv(reading_pid, &local, 1, &remote, 1, 0) == <ssize_t>size else None


cdef bytes table_at(const Layout *at, uint64_t address):
    """The contents of a bytes object, or None if it is none."""
    cdef uint64_t length = word_at(address + at.object_body)
    return None if has_failed or length > LONGEST_TABLE else bytes_at(address + at.bytes_data, length)


cdef str text_at(const Layout *at, uint64_t address):
    """None if it is no text."""
    cdef uint64_t length = word_at(address + at.object_body), state = number_at(address + at.text_state, 4)
    cdef uint64_t width = state // (at.text_kind_bit or 1) & 7, characters
    if not state & at.text_compact_bit:  # A subclass of str keeps them apart.
        characters = word_at(address + at.text_compact_data)
    elif state & at.text_ascii_bit:
        characters = address + at.text_ascii_data
    else:
        characters = address + at.text_compact_data
    if has_failed or length > LONGEST_TEXT or width not in (1, 2, 4):
        return None
    data = bytes_at(characters, length * width)
    try:
        return None if data is None else data.decode(ENCODINGS[width], "surrogatepass")
    except UnicodeDecodeError:
        return None
