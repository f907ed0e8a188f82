"""Reading another process's threads while they run. Nothing that is read is trusted."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_SetFromErrno
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.errno cimport EFAULT, errno
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport strtoll, strtoull
from libc.string cimport memcpy, strrchr, strstr
from posix.fcntl cimport O_CLOEXEC, O_RDONLY, open as open_file
from posix.time cimport clock_gettime, timespec
from posix.uio cimport iovec
from posix.unistd cimport close, pread

from tracereel._collector._pool cimport Layout, Pool, monotonic_ns

cdef extern from "<sys/uio.h>":
    ssize_t process_vm_readv(int, iovec *, unsigned long, iovec *, unsigned long, unsigned long)

cdef extern from "<sys/syscall.h>":
    long SYS_futex, SYS_restart_syscall

cdef enum:
    BLOCK_SIZE = 512
    MOST_BLOCKS = 4096
    INDEX_BITS = 13
    MOST_REMEMBERED = 384  # blocks that are read together, which must be fewer than IOV_MAX
    MOST_FRAMES = 1024
    MOST_THREADS = 65536
    MOST_CORRECTIONS = 32
    MOST_KEPT_LOOKS = 1000
    KNOWN_SIZES = 1024
    LOOKS_PER_EPOCH = 500
    TRIES = 6
    LONGEST_READ_NS = 300_000
    RUNNING = -2  # in the place of a system call's number, as -1 is for a wait outside any
    UNKNOWN = -3

NOT_BLOCKED, UNKNOWN_CALL = RUNNING, UNKNOWN


ctypedef struct Frame:
    uint64_t address, code, instruction
    uint64_t bytecode_copy
    uint64_t stamp  # tells the code from any other that has had its address
    int64_t offset  # of the instruction, in bytes; negative before the call has begun
    bint is_hidden


ctypedef struct KnownSize:
    uint64_t code, epoch, slots


cdef Frame[MOST_FRAMES] walked

include "snapshot.pxi"
include "objects.pxi"
include "thread.pxi"


cdef inline uint64_t mix(uint64_t stamp, uint64_t value) noexcept:
    stamp = (stamp ^ value) * 0x9E3779B97F4A7C15ULL
    return stamp ^ stamp >> 29


cdef class Interpreter:
    """The memory of one traced process, and where its interpreter keeps things."""

    cdef int pid
    cdef Pool pool
    cdef Layout at
    cdef uint32_t code_count
    cdef uint64_t[2] newest_thread
    cdef int64_t idle_cpu_ns  # 0 unless all threads were blocked at the last look
    #: The address of the thread state that had it last, when the list of threads was checked.
    cdef readonly uint64_t gil_holder
    cdef readonly bint is_gil_locked
    cdef list threads, kept_looks
    cdef dict known_codes, kept_codes
    cdef bint checks_sleepers
    cdef uint64_t look_count
    cdef KnownSize[KNOWN_SIZES] sizes

    def __init__(self, int pid, Pool pool):
        self.pid, self.pool, self.at = pid, pool, pool.header.layout
        self.kept_looks, self.kept_codes = [], {}

    @property
    def layout(self):
        return self.at

    def read(self, uint64_t address, Py_ssize_t size):
        """None if the process has no such memory. OSError if it has gone, or may not be read."""
        data = PyBytes_FromStringAndSize(NULL, size)
        cdef iovec local = iovec(PyBytes_AS_STRING(data), size), remote = iovec(<void *>address, size)
        cdef ssize_t count = process_vm_readv(self.pid, &local, 1, &remote, 1, 0)
        if count < 0 and errno != EFAULT:
            PyErr_SetFromErrno(OSError)
        return data if count == size else None

    def words(self, addresses, uint64_t offset=0):
        """The word at this offset from each address, or 0."""
        cdef uint64_t address
        forget(self.pid)
        return [word_at(address + offset) for address in addresses]

    def text(self, uint64_t address):
        """None if there is no text at this address."""
        forget(self.pid)
        return text_at(&self.at, address)

    def stamp_of(self, uint64_t code):
        cdef Frame frame
        frame.code, frame.instruction, frame.bytecode_copy = code, 0, 0
        forget(self.pid)
        self.describe_code(&frame)
        return None if has_failed else frame.stamp

    def read_code(self, uint64_t code):
        """A code object's name, file, table of lines and of exceptions, first line, number of
        variables and stack size. None if it is torn, and OSError as for `read`."""
        found = self.parts_of_code(code)
        if found is None:
            self.read(code, 8)  # It raises, if the cause is not the address.
        return found

    cdef tuple parts_of_code(self, uint64_t code):
        cdef Layout *at = &self.at
        forget(self.pid)
        cdef uint64_t[4] parts = [
            word_at(code + at.code_name), word_at(code + at.code_file),
            word_at(code + at.code_line_table), word_at(code + at.code_exception_table),
        ]
        load(parts, 4)
        found = (
            text_at(at, parts[0]), text_at(at, parts[1]), table_at(at, parts[2]), table_at(at, parts[3]),
            int_at(code + at.code_first_line), number_at(code + at.code_variable_count, 4),
            number_at(code + at.code_stack_size, 4),
        )
        return None if has_failed or None in found or found[4] < 0 else found

    def threads_if_changed(self, bint even_if_not):
        """(address, serial) of each thread state, or None if none is new or the list is torn."""
        cdef bint has_changed = self.has_another_first_thread()
        if has_failed:
            self.read(self.at.first_thread, 8)  # It raises, if the cause is not the address.
        if not even_if_not and not has_changed:
            return None
        cdef uint64_t state = word_at(self.at.first_thread)
        cdef uint64_t[2] newest = [state, word_at(state + self.at.thread_serial) if state else 0]
        found = {}
        while state and state not in found and len(found) < MOST_THREADS and not has_failed:
            forget(self.pid)
            found[state] = word_at(state + self.at.thread_serial)
            state = word_at(state + self.at.thread_next)
        if state or has_failed:
            self.newest_thread[0] = 1
            return None
        self.newest_thread = newest
        return list(found.items())

    cdef bint has_another_first_thread(self) noexcept:
        """A new thread comes first. Who has the GIL is read in the same call."""
        cdef uint64_t first = self.newest_thread[0]
        cdef uint64_t[3] likely = [self.at.first_thread, self.at.gil_holder, first + self.at.thread_serial]
        forget(self.pid)
        load(likely, 3)
        self.gil_holder = word_at(self.at.gil_holder)
        self.is_gil_locked = int_at(self.at.gil_is_locked) == 1
        if word_at(self.at.first_thread) != first or has_failed:
            return True
        return first and word_at(first + self.at.thread_serial) != self.newest_thread[1]

    def has_been_idle(self):
        """Whether no thread has run since the last call. One question can save one for each."""
        cdef timespec used
        cdef int64_t before_ns = self.idle_cpu_ns
        cdef bint is_known = not clock_gettime(~self.pid << 3 | 2, &used)  # as clock_getcpuclockid
        self.idle_cpu_ns = used.tv_sec * 1_000_000_000 + used.tv_nsec if is_known else 0
        return before_ns != 0 and before_ns == self.idle_cpu_ns

    def forget_idleness(self):
        self.idle_cpu_ns = 0

    def prepare(self, list threads, bint checks_sleepers, dict known_codes):
        """For `look_for_later`. The keys of `known_codes` are stamps."""
        self.threads, self.checks_sleepers, self.known_codes = threads, checks_sleepers, known_codes

    def has_the_same_threads(self):
        return self.pool.header.takes_samples and not self.has_another_first_thread()

    def look_for_later(self, weight):
        """Keep a look for `take_kept_looks`. False if that should be called at once, since more
        must be read while it is still there."""
        cdef Thread thread
        cdef bint can_wait = len(self.kept_looks) < MOST_KEPT_LOOKS
        time_ns, found = monotonic_ns(), []
        if self.checks_sleepers or not self.has_been_idle():
            for thread in self.look(self.threads, self.checks_sleepers):
                changes = thread.take_changes(False) if thread.is_known else None
                found.append((thread, thread.state(changes)))
                if changes is None or (thread.call == SYS_futex and not self.waits_for_gil(thread)):
                    can_wait = False
                else:
                    can_wait &= self.keep_new_codes(thread, changes[0])
        self.kept_looks.append((time_ns, weight, self.gil_holder, found))
        return can_wait

    cdef bint keep_new_codes(self, Thread thread, int first_frame) except -1:
        """Read the code of these frames while it is there, unless it is known. False if it is torn."""
        cdef Frame *frame
        cdef int i
        for i in range(first_frame, thread.frame_count):
            frame = &thread.frames[i]
            stamp = <object>frame.stamp
            if stamp not in self.known_codes and stamp not in self.kept_codes:
                parts = self.parts_of_code(frame.code)
                if parts is None or self.stamp_of(frame.code) != stamp:
                    return False
                self.kept_codes[stamp] = parts, frame.is_hidden
        return True

    def take_kept_codes(self):
        """For the kept looks, by their stamps: what `read_code` gives, and whether it is hidden."""
        taken, self.kept_codes = self.kept_codes, {}
        return taken

    def take_kept_looks(self):
        """For each: its time, its weight, who had the GIL, and the threads with their states."""
        taken, self.kept_looks = self.kept_looks, []
        return taken

    def look(self, list threads, bint checks_sleepers):
        """Look at each thread, and return those that are not simply in the same wait as before.

        A thread that has not run since the last look is still in its wait, unless it has been woken
        and lacks a CPU. `checks_sleepers` tells that too, at twice the cost.
        """
        cdef Thread thread
        self.code_count = self.pool.header.code_count
        self.look_count += 1
        return [thread for thread in threads if self.look_at(thread, checks_sleepers)]

    def adopt_frames(self, Thread thread, list frames):
        """Take frames that were read while the thread was stopped. False if one is bad."""
        cdef int count = min(len(frames), MOST_FRAMES), i
        for i in range(count):
            walked[i].address, walked[i].code, walked[i].instruction, walked[i].bytecode_copy = frames[i]
        forget(self.pid)
        return self.keep_frames(thread, count)

    cdef bint look_at(self, Thread thread, bint checks_sleepers) except -1:
        cdef int64_t call = thread.call
        cdef uint64_t argument = thread.argument
        cdef bint was_blocked = call != RUNNING and thread.is_known, has_gil
        if not thread.tid:
            self.find_tid(thread)
            return thread.tid or thread.is_gone
        thread.has_only_been_woken = False
        if was_blocked and self.waits_for_gil(thread):
            # Such a thread wakes every few milliseconds, so its times would tell nothing.
            thread.read_state()
            if not self.waits_for_gil(thread):
                thread.read_times()
                thread.read_state()
        elif thread.read_times():
            # One that ran, has run since and has the GIL is running. If not, the next look tells.
            has_gil = thread.address == self.gil_holder and self.is_gil_locked
            if call != RUNNING or not thread.turns or not has_gil or not thread.is_known:
                thread.read_state()
        elif not was_blocked:
            thread.read_state()
        elif not checks_sleepers:
            return False
        else:
            thread.read_state()
            if thread.call == call:
                return False
            thread.has_only_been_woken = True
        thread.is_known = not thread.is_gone and (not thread.address or self.read_stack(thread))
        if thread.call == RUNNING:
            self.idle_cpu_ns = 0
        if not (was_blocked and thread.is_known and thread.call == call and not thread.has_moved):
            return True
        # Between two waits at one place, a thread may have taken or released a lock.
        return not (self.waits_for_gil(thread) and self.at.gil <= argument < self.at.gil_end)

    cdef bint waits_for_gil(self, Thread thread) noexcept:
        return thread.call == SYS_futex and self.at.gil <= thread.argument < self.at.gil_end

    cdef void find_tid(self, Thread thread) noexcept:
        """A new thread state has its maker's ids until its own thread runs code."""
        forget(self.pid)
        cdef uint64_t frame = self.innermost_frame(thread)
        if frame and not has_failed:
            forget(self.pid)
            thread.ident = word_at(thread.address + self.at.thread_ident)
            thread.tid = <uint32_t>word_at(thread.address + self.at.thread_tid)

    cdef uint64_t innermost_frame(self, Thread thread) noexcept:
        if word_at(thread.address + self.at.thread_serial) != thread.serial:
            thread.is_gone = True
            return 0
        cdef uint64_t found = word_at(thread.address + self.at.thread_frame)
        return word_at(found + self.at.cframe_frame) if self.at.has_cframes and found else found

    cdef bint read_stack(self, Thread thread) except -1:
        """False if every try was torn."""
        cdef int count, tries_left
        cdef int64_t began_ns
        cdef uint64_t top
        for tries_left in reversed(range(TRIES)):
            # The blocks that the last walk needed are likely all that this one needs. Read in one
            # go, they are also of nearly one moment.
            forget(self.pid)
            began_ns = monotonic_ns()
            load(thread.blocks, thread.block_count)
            thread.time_ns = monotonic_ns()
            if thread.time_ns - began_ns > LONGEST_READ_NS and thread.call == RUNNING and tries_left:
                continue  # We lost the CPU, so the sample would have a wrong time.
            top = self.innermost_frame(thread)
            if thread.is_gone:
                return False
            if thread.call == RUNNING and top and not has_failed:
                top = self.corrected(top)
            count = self.walk(thread, top)
            thread.remember_blocks()
            if count >= 0 and self.keep_frames(thread, count):
                return True
        return False

    cdef uint64_t corrected(self, uint64_t top) noexcept:
        """The innermost frame when the frames were read, which is a little after `top` was.

        Without this, a program of very short calls would have much of its time on the lines that
        return from them, or that make them.
        """
        global has_failed
        cdef uint64_t frame, callee
        for _ in range(MOST_CORRECTIONS):
            # From 3.12, a call through an evaluator has one of Python's own frames below it.
            frame = word_at(top + self.at.frame_previous) if self.is_internal(top) else top
            if not frame or not self.has_returned(frame):
                break
            top = word_at(frame + self.at.frame_previous)
        if has_failed:
            return top
        frame = top
        for _ in range(MOST_CORRECTIONS):
            callee = self.next_frame(frame)
            if not callee or not self.is_called_by(callee, frame) or has_failed:
                break
            frame = callee
            if self.is_executing(frame) and not self.has_returned(frame):
                top = frame
        has_failed = False  # Looking past the innermost frame may well fail.
        return top

    cdef bint is_called_by(self, uint64_t callee, uint64_t frame) noexcept:
        """From 3.12, a call through an evaluator has one of Python's own frames in between."""
        cdef uint64_t previous = word_at(callee + self.at.frame_previous)
        if previous == frame:
            return True
        return previous != 0 and self.is_internal(previous) and word_at(previous + self.at.frame_previous) == frame

    cdef uint64_t code_of(self, uint64_t frame) noexcept:
        return word_at(frame + self.at.frame_code) & ~<uint64_t>3  # The low bits are flags.

    cdef bint is_executing(self, uint64_t frame) noexcept:
        if self.at.frame_stack_top:
            return int_at(frame + self.at.frame_stack_top) == -1
        return self.code_of(frame) != 0

    cdef bint has_returned(self, uint64_t frame) noexcept:
        if not self.at.frame_stack_top:
            return not self.is_executing(frame)
        if self.is_executing(frame) or self.is_internal(frame):
            return False
        cdef uint64_t opcode = number_at(word_at(frame + self.at.frame_instruction), 1)
        cdef int shift
        for shift in range(0, 64, 8):
            if opcode and opcode == self.at.return_opcodes >> shift & 0xFF:
                return True
        return False

    cdef bint is_internal(self, uint64_t frame) noexcept:
        return number_at(frame + self.at.frame_owner, 1) >= self.at.first_internal_owner

    cdef uint64_t next_frame(self, uint64_t frame) noexcept:
        """Where the frame of a function that this one calls would lie, or 0."""
        for _ in range(MOST_CORRECTIONS):
            if not frame or has_failed:
                break
            if not number_at(frame + self.at.frame_owner, 1):  # It lies on the thread's stack.
                return frame + self.at.frame_slots + 8 * self.slot_count(self.code_of(frame))
            frame = word_at(frame + self.at.frame_previous)
        return 0

    cdef uint64_t slot_count(self, uint64_t code) noexcept:
        """Reading each frame's code would be most of a look. A count that has gone stale only ends
        a search early, and is soon forgotten."""
        cdef KnownSize *known = &self.sizes[mix(0, code) % KNOWN_SIZES]
        cdef uint64_t epoch = self.code_count + self.look_count // LOOKS_PER_EPOCH
        if not code or known.code != code or known.epoch != epoch:
            known.slots = number_at(code + self.at.code_variable_count, 4) + number_at(code + self.at.code_stack_size, 4)
            known.code, known.epoch = 0 if has_failed else code, epoch
        return known.slots

    cdef int walk(self, Thread thread, uint64_t address) noexcept:
        """Fill `walked`, innermost first, and return the number of frames. -1 if it is torn."""
        cdef int count = 0, steps = 0
        cdef uint64_t owner = 0
        cdef Frame *frame
        while address and count < MOST_FRAMES and not has_failed:
            owner = number_at(address + self.at.frame_owner, 1)
            steps += 1
            if steps > 4 * MOST_FRAMES:
                return -1
            if owner < self.at.first_internal_owner:
                frame = &walked[count]
                frame.address, frame.code = address, self.code_of(address)
                frame.instruction = word_at(address + self.at.frame_instruction)
                frame.bytecode_copy = 0
                if self.at.frame_bytecode_copy:
                    frame.bytecode_copy = number_at(address + self.at.frame_bytecode_copy, 4)
                count += 1
            address = word_at(address + self.at.frame_previous)
        # A generator that has just yielded has no caller any more.
        if has_failed or (owner == self.at.generator_owner and not address and thread.call == RUNNING):
            return -1
        # In a ring, the last frame has been met before.
        return -1 if address and is_among_walked(walked[count - 1].address, count - 1) else count

    cdef bint keep_frames(self, Thread thread, int count) except -1:
        """Check the walked frames that are new, and make them the thread's. False if one is bad."""
        cdef int kept = 0, i
        cdef uint64_t[2 * MOST_FRAMES] addresses
        while kept < min(count, thread.frame_count) and is_same(&thread.frames[kept], &walked[count - 1 - kept]):
            kept += 1
        # New code may have the address of freed code. The probe counts it, if it has a hook.
        cdef int count_to_check = count - kept
        if not self.code_count or thread.code_count != self.code_count:
            count_to_check = count
        for i in range(count_to_check):
            addresses[2 * i] = walked[i].code + self.at.object_class
            addresses[2 * i + 1] = walked[i].code + self.at.code_bytecode - 1
        load(addresses, 2 * count_to_check)
        for i in range(count_to_check):
            addresses[i] = word_at(walked[i].code + self.at.code_extra)
        load(addresses, count_to_check)
        for i in range(count_to_check):
            self.describe_code(&walked[i])
            if count - 1 - i < kept and walked[i].stamp != thread.frames[count - 1 - i].stamp:
                kept = count - 1 - i
        if has_failed:
            return False
        thread.has_moved = kept < max(count, thread.frame_count)
        thread.code_count = self.code_count
        thread.make_room(count)
        thread.is_cut = count == MOST_FRAMES
        for i in range(kept, count):
            thread.frames[i] = walked[count - 1 - i]
        thread.frame_count, thread.unchanged = count, min(kept, thread.unchanged)
        return True

    cdef void describe_code(self, Frame *frame) noexcept:
        """Fill in what depends on the frame's code. If that is none, set `has_failed`."""
        global has_failed
        cdef uint64_t code = frame.code, start = code + self.at.code_bytecode
        cdef uint64_t size = 2 * word_at(code + self.at.object_body), tag = self.tag_of(code)
        cdef uint64_t stamp = mix(mix(code, size), tag)
        stamp = mix(mix(stamp, word_at(code + self.at.code_name)), word_at(code + self.at.code_file))
        stamp = mix(mix(stamp, word_at(code + self.at.code_line_table)), int_at(code + self.at.code_first_line))
        frame.stamp = mix(stamp, int_at(code + self.at.code_version)) if self.at.code_version else stamp
        frame.is_hidden = self.at.hidden_tag_mask and tag >> 32 & self.at.hidden_tag_mask == self.at.hidden_tag
        if frame.bytecode_copy:  # Without the GIL, each thread specialises a copy of its own.
            start = word_at(word_at(code + self.at.code_bytecode_copies) + 8 + 8 * frame.bytecode_copy)
        frame.offset = frame.instruction - start
        if word_at(code + self.at.object_class) != self.at.code_class:
            has_failed = True
        elif frame.instruction and not -2 <= frame.offset < <int64_t>size:
            has_failed = True
        # At its first instruction, the hook may still be deciding whether new code is hidden.
        elif frame.offset < 2 * (<int64_t>int_at(code + self.at.code_first_traceable) + self.is_undecided(tag)):
            frame.offset = -1

    cdef bint is_undecided(self, uint64_t tag) noexcept:
        """Whether the tag is not of this recording. The mask's lowest bit is the one for hiding."""
        cdef uint64_t epoch_mask = self.at.hidden_tag_mask & (self.at.hidden_tag_mask - 1)
        return (tag >> 32 ^ self.at.hidden_tag) & epoch_mask != 0

    cdef uint64_t tag_of(self, uint64_t code) noexcept:
        """As `code_tag` in probe.h finds it."""
        cdef uint64_t extra = word_at(code + self.at.code_extra)
        if not extra:
            return 0
        cdef uint64_t size = word_at(extra)
        if not size:
            return word_at(extra + 8)
        return word_at(extra + 8 + 8 * self.at.tag_slot) if self.at.tag_slot < size else 0


cdef inline bint is_same(Frame *one, Frame *other) noexcept:
    return one.instruction == other.instruction and one.code == other.code and one.address == other.address


cdef bint is_among_walked(uint64_t address, int count) noexcept:
    """Whether a stack that seems very deep only runs in a circle."""
    cdef int i
    for i in range(count):
        if walked[i].address == address:
            return True
    return False
