"""Ctrl-C, SIGTERM and SIGHUP remove a command's files, and end it on the spot.

An exception would not do: imports and finalizers swallow it, and a second signal cuts it short.
"""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from tracereel._util import scratch

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# `timeout` signals a command and then its group. That echo is no second signal.
_ECHO_SECONDS = 0.2


@contextmanager
def ending_cleanly() -> Iterator[None]:
    """All temporary files go into one scratch folder, which is removed however the block ends."""
    import tempfile

    end_on_signals()
    with scratch.scratch_folder() as folder:
        tempfile.tempdir = folder
        yield


def end_on_signals(end: Callable[[int], NoReturn] = lambda number: os._exit(128 + number)) -> None:
    def tidy_up_and_end(number: int, frame: object) -> NoReturn:
        scratch.undo_all()
        end(number)

    _handle_unless_ignored(tidy_up_and_end)


def interrupt_once() -> None:
    """For work that must unwind: the next signal raises KeyboardInterrupt. A later one ends it."""
    first_at: float | None = None

    def interrupt(number: int, frame: object) -> None:
        nonlocal first_at
        if first_at is None:
            first_at = time.monotonic()
            raise KeyboardInterrupt(number)
        if time.monotonic() > first_at + _ECHO_SECONDS:
            scratch.undo_all()
            os._exit(128 + number)

    _handle_unless_ignored(interrupt)


def _handle_unless_ignored(handler: Callable[[int, object], object]) -> None:
    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)
