"""The loops of the thread that samples. It wakes with cold caches, so each step of Python is dear."""

from libc.stdint cimport int64_t, uint64_t
from posix.time cimport CLOCK_THREAD_CPUTIME_ID, clock_gettime, timespec

from tracereel._collector._pool cimport monotonic_ns

cdef enum:
    TICKS_PER_REVIEW = 16
    # Looks cost more for a while, as when the program starts and all its code is new.
    MOST_SAVED_NS = 50_000_000


cdef class Beat:
    """One moment in each interval, at random. Else a program with the same period would always be
    found at the same line."""

    #: More than 1 makes ticks rarer, each standing for so many intervals.
    cdef public int64_t least_step
    cdef public bint is_closed
    #: The intervals that no tick stands for.
    cdef readonly int64_t missed
    cdef object bell
    cdef int64_t interval_ns, heaviest, affordable_ns, affordable_step, covered_until_ns
    cdef int64_t cpu_ns, saved_ns
    cdef uint64_t ticks, chance

    def __init__(self, interval_ns, heaviest, affordable_ns, bell, seed):
        """A tick stands for at most `heaviest` intervals, and gets rarer if it takes more CPU time
        than `affordable_ns` for each. Releasing the lock `bell` makes it look at `is_closed`."""
        self.interval_ns, self.heaviest, self.affordable_ns = interval_ns, heaviest, affordable_ns
        self.bell, self.chance, self.least_step = bell, seed, 1

    def start(self):
        self.covered_until_ns, self.cpu_ns = monotonic_ns(), thread_cpu_ns()
        self.ticks, self.affordable_step, self.saved_ns = 0, 1, MOST_SAVED_NS

    cpdef int64_t wait(self) except -1:
        """Sleep until the next tick, and return how many intervals it stands for. 0 once closed."""
        self.ticks += 1
        if self.ticks % TICKS_PER_REVIEW == 0:
            self.review_cost()
        cdef int64_t step = max(self.affordable_step, self.least_step), now_ns = monotonic_ns()
        self.chance = self.chance * 6364136223846793005ULL + 1  # Knuth's multiplier
        cdef int64_t due_ns = self.covered_until_ns + (self.chance >> 16) % <uint64_t>(step * self.interval_ns)
        while now_ns < due_ns and not self.is_closed:
            self.bell.acquire(True, (due_ns - now_ns) / 1e9)
            now_ns = monotonic_ns()
        if self.is_closed:
            return 0
        cdef int64_t intervals = max(step, (now_ns - self.covered_until_ns) // self.interval_ns + 1)
        cdef int64_t weight = min(intervals, max(step, self.heaviest))
        self.covered_until_ns += intervals * self.interval_ns
        self.missed += intervals - weight
        self.saved_ns += weight * self.affordable_ns
        return weight

    cdef void review_cost(self) noexcept:
        cdef int64_t used_ns = thread_cpu_ns() - self.cpu_ns
        self.cpu_ns += used_ns
        self.saved_ns = min(self.saved_ns - used_ns, <int64_t>MOST_SAVED_NS)
        self.affordable_step = 1 if self.saved_ns > 0 else used_ns // TICKS_PER_REVIEW // self.affordable_ns + 1


def look_ahead(list interpreters, Beat beat, lock):
    """At each tick, let each interpreter look at its threads and keep what it finds for later.

    Returns None as soon as a look cannot wait. Or it returns what `beat.wait` did, for a tick at
    which nothing was looked at: if `interpreters` is empty, or the threads of one have changed.
    """
    cdef int64_t weight
    cdef bint can_wait = True
    while can_wait:
        weight = beat.wait()
        with lock:
            if not weight or not interpreters:
                return weight
            for interpreter in interpreters:
                if not interpreter.has_the_same_threads():
                    return weight
            for interpreter in interpreters:
                can_wait &= <bint>interpreter.look_for_later(weight)
    return None


cdef int64_t thread_cpu_ns() noexcept:
    cdef timespec now
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now)
    return now.tv_sec * 1_000_000_000 + now.tv_nsec
