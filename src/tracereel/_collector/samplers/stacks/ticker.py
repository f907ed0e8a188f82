"""The thread that decides when to look."""

import itertools
import random
import signal
import sys
import threading
import time
from collections.abc import Callable

# After a longer silence, as when the collector was stopped, nobody knows what the threads did.
_LONGEST_WEIGHT_NS = 250_000_000
# With so many threads that a look takes longer than this share of the time, looks get rarer.
_MOST_BUSY_SHARE = 0.25
_TICKS_PER_REVIEW = 16
# The longest that draining keeps the GIL from a look. Looks that are put off while the program
# makes many calls would land on whatever it does next.
_SWITCH_SECONDS = 0.0003


class Ticker:
    """Calls `tick` once in each interval, with the number of intervals that it stands for.

    The moment within the interval is random, or a program with the same period would always be
    found at the same line. `tick` returns whether there is anything to look at.
    """

    def __init__(self, interval_ns: int, tick: Callable[[int], bool]) -> None:
        #: The intervals that no tick stands for.
        self.missed = 0
        #: More than 1 makes ticks rarer, each standing for so many intervals.
        self.least_step = 1
        self.failure: Exception | None = None
        self._interval_ns, self._tick = interval_ns, tick
        self._is_closed = False
        self._bell = threading.Lock()
        self._bell.acquire()
        self._thread = threading.Thread(target=self._run, name="tracereel-sample", daemon=True)

    def wake(self) -> None:
        """There is something to look at."""
        if self._thread.ident is None:
            sys.setswitchinterval(_SWITCH_SECONDS)
            self._thread.start()
        elif self._bell.locked():
            self._bell.release()

    def close(self) -> None:
        self._is_closed = True
        if self._thread.ident is not None:
            self.wake()
            self._thread.join()

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            while not self._is_closed:
                self._tick_while_needed()
                if not self._is_closed:
                    self._bell.acquire()
        except Exception as error:
            self.failure = error

    def _tick_while_needed(self) -> None:
        interval_ns, most = self._interval_ns, max(1, _LONGEST_WEIGHT_NS // self._interval_ns)
        covered_until_ns, step, cpu_ns = time.monotonic_ns(), 1, time.thread_time_ns()
        affordable_step = 1
        for number in itertools.count(1):
            due_ns = covered_until_ns + int(random.random() * step * interval_ns)
            while not self._is_closed and (left_ns := due_ns - time.monotonic_ns()) > 0:
                self._bell.acquire(timeout=left_ns / 1e9)
            if self._is_closed:
                return
            intervals = max(step, (time.monotonic_ns() - covered_until_ns) // interval_ns + 1)
            covered_until_ns += intervals * interval_ns
            weight = min(intervals, max(step, most))
            self.missed += intervals - weight
            if not self._tick(weight):
                return
            if number % _TICKS_PER_REVIEW == 0:
                before_ns, cpu_ns = cpu_ns, time.thread_time_ns()
                cost_ns = (cpu_ns - before_ns) / _TICKS_PER_REVIEW
                affordable_step = int(cost_ns / (_MOST_BUSY_SHARE * interval_ns)) + 1
            step = max(affordable_step, self.least_step)
