"""Copying a thread's registers, its stack and its Python frames, all of one moment.

From stopping a thread to letting it go, nothing needs the collector's GIL. A stop is never
consumed by `waitid`, so the kernel still delivers its signal if the collector is killed.
"""

import os

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.errno cimport EINTR, ESRCH, errno
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset
from posix.signal cimport siginfo_t
from posix.uio cimport iovec

from tracereel._collector._pool cimport Layout, Pool, monotonic_ns

cdef extern from "<sys/uio.h>" nogil:
    ssize_t process_vm_readv(int, iovec *, unsigned long, iovec *, unsigned long, unsigned long)

cdef extern from "<sys/ptrace.h>" nogil:
    enum:
        PTRACE_SEIZE, PTRACE_INTERRUPT, PTRACE_DETACH, PTRACE_SYSCALL, PTRACE_POKETEXT
        PTRACE_GETREGSET, PTRACE_SETREGSET, PTRACE_O_TRACESYSGOOD
        PTRACE_GETSIGMASK "0x420a", PTRACE_SETSIGMASK "0x420b"  # Older headers lack them.
    long ptrace(int request, int tid, void *address, void *data)

cdef extern from "<sys/wait.h>" nogil:
    enum:
        P_ALL, WSTOPPED, WEXITED, WNOWAIT, WNOHANG, CLD_TRAPPED
        ALL_KINDS "__WALL"
        OF_THIS_THREAD "__WNOTHREAD"
    int waitid(int kind, int id, siginfo_t *info, int options)

cdef extern from "<elf.h>":
    enum:
        NT_PRSTATUS

cdef enum:
    # Places in the kernel's `user_regs_struct` for x86-64.
    R10 = 7
    RAX = 10
    RDX = 12
    ORIG_RAX = 15
    RSP = 19
    REGISTER_COUNT = 27

    SYS_CLOSE = 3
    # The kernel's own error numbers, which make it repeat a call.
    FIRST_RESTART = 512
    RESTART_UNLESS_HANDLED = 514
    LAST_RESTART = 516
    HIGHEST_SIGNAL = 64
    EAGER_NS = 50_000

    PAGE = 4096
    RED_ZONE = 128  # A function may keep things this far below the stack pointer.
    LARGEST_COPY = 1 << 20
    LARGEST_STACK = 1 << 26
    # Of a long stretch without Python, which is mostly one array, only the two ends are copied.
    INNER_END = 48 << 10
    OUTER_END = 16 << 10
    KEPT_PAGES = 13
    MOST_FRAMES = 1024  # as in stacks/_reading.pyx


ctypedef struct PythonFrame:
    uint64_t address, code, instruction, bytecode_copy

ctypedef struct Piece:
    uint64_t start
    Py_ssize_t size

# One call of the interpreter's evaluation loop, which runs one or more Python frames.
ctypedef struct Evaluation:
    uint64_t stack_address  # of one of its variables
    int inner_frames  # how many Python frames belong to the evaluations inside it


def read_memory(int pid, uint64_t address, Py_ssize_t size):
    """As many of these bytes as can be read."""
    data = PyBytes_FromStringAndSize(NULL, size)
    cdef char *buffer = PyBytes_AS_STRING(data)
    with nogil:
        size = read_into(buffer, pid, address, size)
    return data[:size]


cdef Py_ssize_t read_into(void *buffer, int pid, uint64_t address, size_t size) noexcept nogil:
    cdef iovec local, remote
    local.iov_base, local.iov_len = buffer, size
    remote.iov_base, remote.iov_len = <void *>address, size
    cdef Py_ssize_t count = process_vm_readv(pid, &local, 1, &remote, 1, 0)
    return count if count > 0 else 0


cdef class PythonLayout:
    """Where a process's interpreter keeps its frames. It outlasts the pool."""

    cdef Layout at

    def __init__(self, Pool pool not None):
        self.at = pool.header.layout


cdef class Copier:
    """Buffers for one thread of the collector. Each copy replaces the last."""

    cdef Layout at
    cdef int tid
    cdef char *stack_bytes
    cdef Piece inner, outer
    cdef PythonFrame[MOST_FRAMES] frames
    cdef Evaluation[MOST_FRAMES] loops
    cdef int frame_count, loop_count
    cdef char[KEPT_PAGES][PAGE] pages
    cdef uint64_t[KEPT_PAGES] page_addresses
    #: Whether the Python frames could not be read.
    cdef readonly bint is_torn

    def __cinit__(self):
        self.stack_bytes = <char *>malloc(LARGEST_COPY)
        if not self.stack_bytes:
            raise MemoryError

    def __dealloc__(self):
        free(self.stack_bytes)

    def copy_blocked(self, int tid, PythonLayout layout not None, uint64_t state, uint64_t sp,
                     uint64_t usual_size):
        self.tid, self.at = tid, layout.at
        self.copy(state, sp, usual_size)

    def stack(self):
        """Two pieces, each as an address and bytes. The outer one is mostly empty."""
        return (
            (self.inner.start, self.stack_bytes[:self.inner.size]),
            (self.outer.start, self.stack_bytes[self.inner.size:self.inner.size + self.outer.size]),
        )

    def python_frames(self):
        """(address, code, instruction, copy of the bytecode) for each, innermost first."""
        return [(f.address, f.code, f.instruction, f.bytecode_copy)
                for f in self.frames[:self.frame_count]]

    def evaluations(self):
        """For each evaluation loop, innermost first: an address in its frame of the C stack, and
        how many Python frames are inside of its own."""
        return [(loop.stack_address, loop.inner_frames) for loop in self.loops[:self.loop_count]]

    cdef void copy(self, uint64_t state, uint64_t sp, uint64_t size) noexcept nogil:
        """`size` is a guess. The stack comes first, since the Python frames' walk needs it too."""
        cdef uint64_t first, last, wanted
        self.frame_count = self.loop_count = self.outer.size = self.outer.start = 0
        self.is_torn = False
        memset(self.page_addresses, 0, sizeof(self.page_addresses))
        self.read_piece(&self.inner, 0, sp - RED_ZONE, size + RED_ZONE)
        if not self.inner.size:  # The stack has not grown into its red zone yet.
            self.read_piece(&self.inner, 0, sp, size)
        if state:
            self.walk_frames(state)
        if not self.loop_count or self.loops[self.loop_count - 1].stack_address - sp > LARGEST_STACK:
            return
        # What called the outermost evaluation loop is not shown, so it is not needed.
        first, last = self.loops[0].stack_address, self.loops[self.loop_count - 1].stack_address + 8
        wanted = last - self.inner.start
        if sp + INNER_END + OUTER_END < first < last:
            wanted, self.outer.start = INNER_END, first - OUTER_END
        if wanted > <uint64_t>self.inner.size:
            self.read_piece(&self.inner, 0, self.inner.start, wanted)
        else:
            self.inner.size = wanted
        if self.outer.start:
            self.read_piece(&self.outer, self.inner.size, self.outer.start, last - self.outer.start)

    cdef void read_piece(self, Piece *piece, Py_ssize_t at, uint64_t start, uint64_t size) noexcept nogil:
        piece.start = start
        piece.size = read_into(self.stack_bytes + at, self.tid, start, min(size, <uint64_t>(LARGEST_COPY - at)))

    cdef void walk_frames(self, uint64_t state) noexcept nogil:
        """Before Python 3.13 each loop has a `_PyCFrame` on the C stack, which points to its
        innermost frame. Later, its outermost frame's caller is a stand-in that lies there."""
        cdef uint64_t address = self.number(state + self.at.thread_frame, 8), cframe = 0, its_frame = 0
        cdef int inner_frames = 0
        cdef PythonFrame *frame
        if self.at.has_cframes:
            cframe = address
            address = its_frame = self.number(cframe + self.at.cframe_frame, 8)
        for _ in range(4 * MOST_FRAMES):
            if not address or self.is_torn or MOST_FRAMES in (self.frame_count, self.loop_count):
                return
            if address == its_frame:
                self.add_loop(cframe, self.frame_count)
                cframe = self.number(cframe + self.at.cframe_frame + 8, 8)
                its_frame = self.number(cframe + self.at.cframe_frame, 8) if cframe else 0
            if self.number(address + self.at.frame_owner, 1) < self.at.first_internal_owner:
                frame = &self.frames[self.frame_count]
                frame.address = address
                frame.code = self.number(address + self.at.frame_code, 8) & ~<uint64_t>3
                frame.instruction = self.number(address + self.at.frame_instruction, 8)
                frame.bytecode_copy = 0
                if self.at.frame_bytecode_copy:
                    frame.bytecode_copy = self.number(address + self.at.frame_bytecode_copy, 4)
                self.frame_count += 1
            elif not self.at.has_cframes:
                self.add_loop(address, inner_frames)
                inner_frames = self.frame_count
            address = self.number(address + self.at.frame_previous, 8)
        self.is_torn = True

    cdef void add_loop(self, uint64_t stack_address, int inner_frames) noexcept nogil:
        self.loops[self.loop_count].stack_address = stack_address
        self.loops[self.loop_count].inner_frames = inner_frames
        self.loop_count += 1

    cdef uint64_t number(self, uint64_t address, int size) noexcept nogil:
        """Frames lie side by side, so one page serves many."""
        cdef uint64_t offset = address % PAGE, value = 0
        cdef int place = address // PAGE % KEPT_PAGES
        if self.inner.size >= size and address - self.inner.start <= <uint64_t>(self.inner.size - size):
            memcpy(&value, self.stack_bytes + (address - self.inner.start), size)
            return value
        if self.page_addresses[place] != address - offset:
            self.page_addresses[place] = address - offset
            if read_into(self.pages[place], self.tid, address - offset, PAGE) != PAGE:
                self.page_addresses[place] = 0
        if address < PAGE or not self.page_addresses[place] or address % size:
            self.is_torn = True
        else:
            memcpy(&value, &self.pages[place][offset], size)
        return value


cdef class Tracer(Copier):
    """Stops one thread at a time. Only the thread that made a stop may go on with it.

    After ProcessLookupError that thread must end if `is_attached`. The kernel then hands the dead
    thread's exit status to its parent, which may be the collector itself.
    """

    cdef uint64_t[REGISTER_COUNT] values
    cdef readonly bint is_attached
    #: Why it is stopped, as `waitid` tells.
    cdef readonly int status
    #: The system call that it was about to block in, or -1.
    cdef readonly int64_t blocking_call

    def stop_and_copy(self, int tid, PythonLayout layout not None, uint64_t state,
                      uint64_t usual_size):
        """The thread runs on, unless the stop may have cut a call short: see `is_attached`."""
        cdef bint has_worked
        self.tid, self.at = tid, layout.at
        with nogil:
            has_worked = self.stop()
            if has_worked:
                self.copy(state, self.values[RSP], usual_size)
                has_worked = self.repeat_interrupted_call() and (self.may_be_cut() or self.detach())
        self.check(has_worked)

    def seize(self, int tid):
        """Become its tracer. It runs on until `interrupt`."""
        self.tid = tid
        self.check(not ptrace(PTRACE_SEIZE, tid, NULL, <void *>PTRACE_O_TRACESYSGOOD))
        self.is_attached = True

    def write(self, uint64_t address, bytes data):
        """Whole words, also into code. False if there is no such memory."""
        cdef Py_ssize_t offset
        cdef uint64_t word
        for offset in range(0, len(data) - 7, 8):
            memcpy(&word, PyBytes_AS_STRING(data) + offset, 8)
            if ptrace(PTRACE_POKETEXT, self.tid, <void *>(address + offset), <void *>word):
                return False
        return True

    @property
    def signal_mask(self):
        """During `ppoll` and the like, the one that it goes back to."""
        cdef uint64_t mask = 0
        self.check(not ptrace(PTRACE_GETSIGMASK, self.tid, <void *>sizeof(mask), &mask))
        return mask

    @signal_mask.setter
    def signal_mask(self, uint64_t mask):
        self.check(not ptrace(PTRACE_SETSIGMASK, self.tid, <void *>sizeof(mask), &mask))

    def may_have_cut_a_call(self):
        return self.may_be_cut()

    @property
    def registers(self):
        return self.values

    def set_registers(self, values):
        cdef uint64_t[REGISTER_COUNT] given = values
        self.check(self.transfer(PTRACE_SETREGSET, given))

    def run_to_next_call(self):
        """It stops again as it enters or leaves a system call. Its signal, if any, is dropped."""
        self.check(not ptrace(PTRACE_SYSCALL, self.tid, NULL, NULL))

    def interrupt(self):
        self.check(not ptrace(PTRACE_INTERRUPT, self.tid, NULL, NULL))

    def has_stopped(self):
        self.check(self.wait(WNOHANG))
        return self.status != 0

    def let_go(self):
        self.check(self.detach())

    cdef int check(self, bint has_worked) except -1:
        cdef int cause = ESRCH if self.is_attached else errno
        if not has_worked:
            raise OSError(cause, os.strerror(cause))
        return 0

    cdef bint stop(self) noexcept nogil:
        if ptrace(PTRACE_SEIZE, self.tid, NULL, <void *>PTRACE_O_TRACESYSGOOD):
            return False
        self.is_attached = True
        ptrace(PTRACE_INTERRUPT, self.tid, NULL, NULL)
        # A thread on another CPU stops sooner than this one could fall asleep and be woken.
        cdef uint64_t until_ns = monotonic_ns() + EAGER_NS
        while monotonic_ns() < until_ns:
            if not self.wait(WNOHANG):
                return False
            if self.status:
                return True
        return self.wait(0)

    cdef bint wait(self, int options) noexcept nogil:
        """For whichever thread this one traces, since `exec` changes a thread's id."""
        cdef siginfo_t info
        info.si_pid = self.status = 0
        options |= WSTOPPED | WEXITED | WNOWAIT | ALL_KINDS | OF_THIS_THREAD
        while waitid(P_ALL, 0, &info, options):
            if errno != EINTR:
                return False
        if not info.si_pid:
            return True
        self.tid, self.status = info.si_pid, info.si_status
        return info.si_code == CLD_TRAPPED and self.transfer(PTRACE_GETREGSET, self.values)

    cdef bint transfer(self, int request, uint64_t *values) noexcept nogil:
        cdef iovec vector
        vector.iov_base, vector.iov_len = values, sizeof(self.values)
        if ptrace(request, self.tid, <void *>NT_PRSTATUS, &vector):
            return False
        return vector.iov_len == sizeof(self.values)  # Else it has become a 32-bit program.

    cdef bint detach(self) noexcept nogil:
        cdef long signal = self.status if self.status <= HIGHEST_SIGNAL else 0
        self.is_attached = ptrace(PTRACE_DETACH, self.tid, NULL, <void *>signal) != 0
        return not self.is_attached

    cdef bint repeat_interrupted_call(self) noexcept nogil:
        """The kernel repeats most calls after a stop, but lets some fail, such as `epoll_wait`."""
        cdef int64_t call = self.values[ORIG_RAX], error = -self.values[RAX]
        cdef bint has_failed = call >= 0 and call != SYS_CLOSE and error == EINTR
        self.blocking_call = call if has_failed or FIRST_RESTART <= error <= LAST_RESTART else -1
        if has_failed:
            self.values[RAX] = -RESTART_UNLESS_HANDLED
            return self.transfer(PTRACE_SETREGSET, self.values)
        return True

    cdef bint may_be_cut(self) noexcept nogil:
        """Whether it has just moved fewer bytes than it might have; see cut_calls.py."""
        cdef int64_t call = self.values[ORIG_RAX], done = self.values[RAX]
        if done <= 0:
            return False
        if call == 0:  # read
            return done % PAGE == 0 and <uint64_t>done < self.values[RDX]
        if call == 45:  # recvfrom, with MSG_WAITALL
            return self.values[R10] & 0x100 and <uint64_t>done < self.values[RDX]
        if call in (1, 44):  # write, sendto
            return <uint64_t>done < self.values[RDX]
        return call in (20, 40, 46, 318, 326)  # writev, sendfile, sendmsg, getrandom, copy_file_range
