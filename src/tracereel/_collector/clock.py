"""Turning the probe's ticks into the monotonic clock's nanoseconds."""

import os
import time

from tracereel._collector._pool import TickConverter, read_clocks

_CLOCK_SOURCE = "/sys/devices/system/clocksource/clocksource0/current_clocksource"
# Over less than this, the noise in two readings would tilt the line.
_SHORTEST_INTERVAL_NS = 1_000_000


def kernel_trusts_cycles() -> bool:
    """Whether it uses the cycle counter, which it does only if that is steady on every core."""
    try:
        with open(_CLOCK_SOURCE) as file:
            return file.read().strip() == "tsc" and os.uname().machine == "x86_64"
    except OSError:
        return False


class Clock:
    """Reads both clocks every round and joins the readings by lines, so it never drifts."""

    def __init__(self, use_cycles: bool) -> None:
        self._use_cycles = use_cycles
        self._reading = read_clocks(use_cycles)
        self._line: TickConverter | None = None

    def calibrate(self) -> tuple[TickConverter, int]:
        """The line for the events since the last call, and the time now."""
        if self._line is None:
            due_ns = self._reading[1] + _SHORTEST_INTERVAL_NS
            time.sleep(max(0, due_ns - time.monotonic_ns()) / 1e9)
        (old_ticks, old_ns), (ticks, ns) = self._reading, read_clocks(self._use_cycles)
        if self._line is None or ns - old_ns >= _SHORTEST_INTERVAL_NS:
            slope = (ns - old_ns) / max(1, ticks - old_ticks)
            if self._line and not 0.99 < slope / self._line.slope < 1.01:
                # The machine slept, which only one of the clocks counts.
                self._line = TickConverter(ticks, ns, self._line.slope)
            else:
                self._line = TickConverter(old_ticks, old_ns, slope)
            self._reading = ticks, ns
        return self._line, self._line.to_ns(ticks)
