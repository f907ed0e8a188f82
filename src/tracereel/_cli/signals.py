"""Ctrl-C, SIGTERM and SIGHUP unwind a command, so that it tidies up."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_RETRY_SECONDS = 0.03
# `timeout` signals a command and then its group. The echo must not cut the tidying up short.
_ECHO_SECONDS = 0.2
_waiting: set[int] = set()
_echoes_until: dict[int, float] = {}


class Terminated(KeyboardInterrupt):
    """The signal's number is in `args`."""


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, unwind)
    sys.unraisablehook = _retry_if_dropped
    try:
        yield
    finally:
        if _waiting:  # It may be the cause of an error, as when it killed a helper too.
            raise Terminated(_waiting.pop())


def unwind(number: int, frame: FrameType | None) -> None:
    """A signal that this thread blocks still comes here, by way of another thread."""
    if number not in _waiting and time.monotonic() < _echoes_until.get(number, 0):
        return
    if _is_importing(frame) or number in signal.pthread_sigmask(signal.SIG_BLOCK, []):
        _retry(number)
    else:
        _echoes_until[number] = time.monotonic() + _ECHO_SECONDS
        _waiting.discard(number)
        if logging := sys.modules.get("logging"):
            logging.disable()  # Dask logs tracebacks when it is cut short while it connects.
        raise Terminated(number)


def unwind_once(number: int, frame: FrameType | None) -> None:
    """For native code that may not stop: a second signal kills the process."""
    try:
        unwind(number, frame)
    except Terminated:
        time.sleep(_ECHO_SECONDS)
        signal.signal(number, signal.SIG_DFL)
        raise


def _is_importing(frame: FrameType | None) -> bool:
    """Native modules swallow an exception while they load, or blame their installation for it."""
    while frame and (module := frame.f_globals.get("__name__")) != "tracereel._cli.main":
        if module == "importlib._bootstrap":
            return True
        frame = frame.f_back
    return False


def _retry_if_dropped(unraisable: Any) -> None:
    """Python prints an exception that is raised in a finalizer, and goes on."""
    if isinstance(unraisable.exc_value, Terminated):
        _retry(unraisable.exc_value.args[0])
    else:
        sys.__unraisablehook__(unraisable)


def _retry(number: int) -> None:
    _waiting.add(number)
    threading.Timer(_RETRY_SECONDS, signal.pthread_kill, [threading.get_ident(), number]).start()
