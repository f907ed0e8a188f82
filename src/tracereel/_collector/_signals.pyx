"""Catching signals together with who sent them, which Python's handlers are not told."""

from libc.errno cimport errno
from libc.signal cimport SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIG_DFL, signal
from libc.string cimport memset
from posix.signal cimport SA_RESTART, SA_SIGINFO, sigaction, sigaction_t, siginfo_t
from posix.unistd cimport write

cdef int destination = -1


cdef void on_signal(int number, siginfo_t *info, void *context) noexcept nogil:
    global errno
    cdef bint is_from_kernel = info.si_code > 0
    if is_from_kernel and number in (SIGSEGV, SIGBUS, SIGFPE, SIGILL):
        signal(number, SIG_DFL)  # It is a crash of our own, which now happens again.
        return
    cdef int saved_errno = errno
    cdef int[2] record = [number, -1 if is_from_kernel else info.si_pid]
    if write(destination, record, sizeof(record)) < 0:
        errno = saved_errno


def catch(numbers, int descriptor):
    """From now on, each writes two C ints: its number, and its sender's pid or else -1."""
    global destination
    cdef sigaction_t action
    memset(&action, 0, sizeof(action))
    action.sa_sigaction, action.sa_flags = on_signal, SA_SIGINFO | SA_RESTART
    destination = descriptor
    for number in numbers:
        sigaction(number, &action, NULL)
