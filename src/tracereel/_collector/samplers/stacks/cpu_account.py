"""Whether a thread that is not blocked has a CPU. The kernel tells only afterwards, in sums."""

from tracereel._collector.samplers.stacks._reading import Thread

# The kernel adds to a running thread's time at each tick of its own, at least 100 times a second.
_LONGEST_KERNEL_TICK_NS = 11_000_000
# Any more would be made up for long after it happened, and on other lines.
_MOST_SAMPLES_BEHIND = 4


class CpuAccount:
    """A long wait shows by a lack of progress. The next samples make up for short ones."""

    def __init__(self) -> None:
        #: The kernel's sums at the last look that found them changed, and when that was.
        self._sums = 0, 0, 0
        self._progress_ns = 0
        #: By how much the samples' time lags behind the kernel's.
        self._running_lag_ns = self._queued_lag_ns = 0

    def is_waiting(self, thread: Thread, weight_ns: int) -> bool:
        """Decide for one sample of this weight."""
        sums = thread.running_ns, thread.queued_ns, thread.turns
        if sums != self._sums or not thread.turns:
            if self._progress_ns:
                most_ns = _MOST_SAMPLES_BEHIND * weight_ns
                self._running_lag_ns = _within(
                    self._running_lag_ns + sums[0] - self._sums[0], most_ns
                )
                self._queued_lag_ns = _within(
                    self._queued_lag_ns + sums[1] - self._sums[1], most_ns
                )
            self._sums, self._progress_ns = sums, thread.time_ns
        if thread.has_only_been_woken:  # It is stuck until its sums change.
            self._progress_ns = thread.time_ns - _LONGEST_KERNEL_TICK_NS
        is_stuck = thread.time_ns - self._progress_ns >= _LONGEST_KERNEL_TICK_NS
        if is_stuck or self._running_lag_ns < weight_ns / 2 < self._queued_lag_ns:
            self._queued_lag_ns -= weight_ns
            return True
        self._running_lag_ns -= weight_ns
        return False


def _within(value: int, most: int) -> int:
    return max(-most, min(value, most))
