"""Getting the GIL back soon after each system call, while `tracereel attach` starts the probe.

Beside a dozen busy threads, the usual switch interval would make that start take seconds.
"""

import os
import sys

_INTERVAL = 0.0002
# Python cuts an interval to whole microseconds, which must not take one off each time.
_HALF_A_MICROSECOND = 5e-7

_programs_interval: float | None = None


def begin() -> None:
    global _programs_interval
    if sys.getswitchinterval() > 2 * _INTERVAL:
        _programs_interval = sys.getswitchinterval()
        sys.setswitchinterval(_INTERVAL + _HALF_A_MICROSECOND)


def end() -> None:
    global _programs_interval
    interval, _programs_interval = _programs_interval, None
    if interval and abs(sys.getswitchinterval() - _INTERVAL) < _HALF_A_MICROSECOND:
        sys.setswitchinterval(interval + _HALF_A_MICROSECOND)


os.register_at_fork(after_in_child=end)
