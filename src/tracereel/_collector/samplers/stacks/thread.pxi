# Part of _reading.pyx: one thread, and its files in /proc.

cdef class ProcFile:
    """A small file in /proc. It is opened for each reading, unless it is given a descriptor."""

    cdef bytes path
    cdef int descriptor

    def __init__(self, bytes path, int descriptor):
        self.path, self.descriptor = path, descriptor

    def __dealloc__(self):
        if self.path is not None and self.descriptor >= 0:
            close(self.descriptor)

    cdef bint read(self, char *text, size_t size) noexcept:
        cdef int descriptor = self.descriptor
        if descriptor < 0:
            descriptor = open_file(PyBytes_AS_STRING(self.path), O_RDONLY | O_CLOEXEC)
        cdef ssize_t count = pread(descriptor, text, size - 1, 0)
        if self.descriptor < 0 <= descriptor:
            close(descriptor)
        text[max(0, count)] = 0
        return count > 0


cdef class Thread:
    """One thread state, and what the last look at it found. Without Python, its address is 0."""

    cdef readonly uint64_t address, serial
    #: As `threading.get_ident` and `get_native_id` give them in the process. 0 until it runs code.
    cdef public uint64_t ident, tid
    #: Its `schedstat`, which may be None; and its `syscall`, or else its `stat`.
    cdef public ProcFile times_file, state_file
    cdef readonly bint is_gone
    #: Whether its stack could be read, and when.
    cdef public bint is_known
    cdef readonly int64_t time_ns
    #: The system call that it is blocked in, with its first argument and its registers.
    cdef readonly int64_t call
    cdef readonly uint64_t argument, stack_pointer, program_counter
    #: Its fourth argument. That of a futex is its timeout, or 0.
    cdef readonly uint64_t fourth_argument
    #: The last call that a stop for `--native` interrupted. It may go on as `restart_syscall`.
    cdef public int64_t interrupted_call
    #: The time that it has had on a CPU, and has waited for one. The kernel adds to both late.
    cdef readonly int64_t running_ns, queued_ns
    #: How often it has been given a CPU. That is counted at once.
    cdef readonly int64_t turns
    #: Whether its wait has ended, and it has had no CPU since.
    cdef readonly bint has_only_been_woken

    #: Whether it may have more frames than were read.
    cdef readonly bint is_cut

    cdef tuple recalled_changes
    cdef Frame *frames  # outermost first
    cdef int frame_count, capacity
    cdef int unchanged  # since `take_changes`
    cdef bint has_moved
    cdef uint32_t code_count  # when its frames were last checked
    cdef uint64_t[MOST_REMEMBERED] blocks
    cdef int block_count

    def __init__(self, address, serial):
        self.address, self.serial, self.call = address, serial, RUNNING

    def __dealloc__(self):
        PyMem_Free(self.frames)

    def take_changes(self, bint everything):
        """How many of its outermost frames are as they were, and (stamp, offset) for the rest."""
        recalled, self.recalled_changes = self.recalled_changes, None
        if recalled is not None:
            return recalled
        cdef int first = 0 if everything else self.unchanged, i
        self.unchanged = self.frame_count
        return first, [(self.frames[i].stamp, self.frames[i].offset) for i in range(first, self.frame_count)]

    cdef tuple state(self, changes):
        return (changes, self.is_gone, self.is_known, self.is_cut, self.time_ns, self.call, self.argument,
                self.fourth_argument, self.running_ns, self.queued_ns, self.turns, self.has_only_been_woken)

    def recall(self, tuple state):
        """Be as at a look that was kept. Recalling all in their order ends at the present."""
        (self.recalled_changes, self.is_gone, self.is_known, self.is_cut, self.time_ns, self.call, self.argument,
         self.fourth_argument, self.running_ns, self.queued_ns, self.turns, self.has_only_been_woken) = state

    def frame(self, int depth):
        """A frame's address, that of its code, and whether the recording hides that."""
        if not 0 <= depth < self.frame_count:
            raise IndexError(depth)
        return self.frames[depth].address, self.frames[depth].code, self.frames[depth].is_hidden

    def has_run(self):
        """Since the last look. It is False if the kernel does not tell."""
        return self.times_file is not None and self.read_times() and self.turns != 0

    cdef bint read_times(self) noexcept:
        """Whether it may have run since they were last read."""
        cdef char[128] text
        cdef char *at = text
        cdef int64_t running_ns = self.running_ns, turns = self.turns
        if self.times_file is None or not self.times_file.read(text, sizeof(text)):
            return True
        self.running_ns = strtoll(at, &at, 10)
        self.queued_ns = strtoll(at, &at, 10)
        self.turns = strtoll(at, &at, 10)
        return not self.turns or self.turns != turns or self.running_ns != running_ns

    cdef void read_state(self) noexcept:
        cdef char[256] text
        cdef char *at = text
        cdef uint64_t value
        cdef int position = 1
        if self.state_file is None or not self.state_file.read(text, sizeof(text)):
            self.is_gone = True
        elif text[0] == b"r":
            self.call = RUNNING
        elif strrchr(text, b")"):
            self.call = RUNNING if strstr(strrchr(text, b")"), b") R") else UNKNOWN
        else:
            self.call = strtoll(at, &at, 10)
            if self.call == SYS_restart_syscall and self.interrupted_call:
                self.call = self.interrupted_call
            self.argument = self.program_counter = strtoull(at, &at, 16)
            while at[0] == b" ":
                value = strtoull(at + 1, &at, 16)
                self.stack_pointer, self.program_counter = self.program_counter, value
                position += 1
                if position == 4:
                    self.fourth_argument = value

    cdef void remember_blocks(self) noexcept:
        """Keep those that were used, in order, so that neighbours are read as one piece."""
        cdef int i, place
        self.block_count = 0
        for i in range(block_count):
            if is_used[i] and self.block_count < MOST_REMEMBERED:
                place = self.block_count
                while place and self.blocks[place - 1] > block_addresses[i]:
                    self.blocks[place] = self.blocks[place - 1]
                    place -= 1
                self.blocks[place] = block_addresses[i]
                self.block_count += 1

    cdef int make_room(self, int count) except -1:
        if count > self.capacity:
            frames = <Frame *>PyMem_Realloc(self.frames, 2 * count * sizeof(Frame))
            if not frames:
                raise MemoryError
            self.frames, self.capacity = frames, 2 * count
        return 0
