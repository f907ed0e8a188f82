"""Waiting until a running recording has got somewhere."""

import time
import warnings
from contextlib import contextmanager
from pathlib import Path

from support import OUTPUT, wait_until

import tracereel


@contextmanager
def trace_so_far(path=OUTPUT):
    with warnings.catch_warnings(action="ignore"), tracereel.open(path) as trace:
        yield trace


def is_pending(number, pid):
    """Whether a signal has been sent to a process, and not yet taken."""
    mask = Path(f"/proc/{pid}/status").read_text().partition("ShdPnd:")[2].split()[0]
    return bool(int(mask, 16) >> (number - 1) & 1)


def wait_until_forgotten(path=OUTPUT):
    """Until `--last` has dropped from the file all that was drained into it by now."""
    now_ns = time.monotonic_ns()

    def is_forgotten():
        with trace_so_far(path) as trace:
            return trace.metadata.get("kept_since_ns", 0) > now_ns

    wait_until(is_forgotten)
