"""System calls that Python lacks."""

from cpython.exc cimport PyErr_SetFromErrno
from libc.errno cimport errno
from libc.signal cimport SIGBUS, SIGCHLD, SIGFPE, SIGILL, SIGSEGV, SIG_DFL, signal
from libc.string cimport memset
from posix.signal cimport SA_RESTART, SA_SIGINFO, sigaction, sigaction_t, sigfillset, siginfo_t
from posix.unistd cimport write

cdef extern from "<unistd.h>":
    long syscall(long number, ...)

cdef extern from "<sys/wait.h>" nogil:
    enum:
        CLD_STOPPED, CLD_TRAPPED

cdef extern from "<sys/syscall.h>":
    long SYS_clone

# The same on every architecture, and missing from the headers that some Pythons are built with.
cdef long SYS_PIDFD_OPEN = 434
cdef int signal_descriptor = -1


cdef bint is_tracing_stop(siginfo_t *info) noexcept nogil:
    """One that `--native` has asked for. A real stop has a signal."""
    return info.si_code == CLD_TRAPPED or (info.si_code == CLD_STOPPED and not info.si_status)


cdef void on_signal(int number, siginfo_t *info, void *context) noexcept nogil:
    global errno
    cdef bint is_from_kernel = info.si_code > 0
    if is_from_kernel and number in (SIGSEGV, SIGBUS, SIGFPE, SIGILL):
        signal(number, SIG_DFL)  # It is a crash of our own, which now happens again.
        return
    if number == SIGCHLD and is_tracing_stop(info):
        return
    cdef int saved_errno = errno
    cdef int[2] record = [number, -1 if is_from_kernel else info.si_pid]
    if write(signal_descriptor, record, sizeof(record)) < 0:
        errno = saved_errno


def catch_signals(numbers, int descriptor):
    """Make these signals write to a descriptor, since Python's handlers are not told the sender.

    Each writes two C ints: its number, and its sender's pid or else -1.
    """
    global signal_descriptor
    cdef sigaction_t action
    memset(&action, 0, sizeof(action))
    action.sa_sigaction, action.sa_flags = on_signal, SA_SIGINFO | SA_RESTART
    sigfillset(&action.sa_mask)  # Else a later signal's handler could write first.
    signal_descriptor = descriptor
    for number in numbers:
        sigaction(number, &action, NULL)


def pidfd_open(long pid):
    return checked(syscall(SYS_PIDFD_OPEN, pid, 0L))


def fork_unseen_by_wait():
    """Fork a child with no exit signal, which `wait` overlooks. Other threads must not exist."""
    return checked(syscall(SYS_clone, 0L, 0L, 0L, 0L, 0L))


cdef long checked(long result) except -1:
    if result < 0:
        PyErr_SetFromErrno(OSError)
    return result
