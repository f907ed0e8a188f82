"""`tracereel.attach`."""

import math
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from tracereel._errors import TraceWarning, UsageError
from tracereel._util.units import parse_seconds

if TYPE_CHECKING:
    from tracereel._collector.attach.recorder import AttachRecorder
    from tracereel._collector.launch.endings import Ending

# A service that did not choose to be recorded must not stall if this command does.
_LONGEST_WAIT_NS = 40_000_000


def attach(
    pid: int,
    path: str | os.PathLike[str] | None = None,
    *,
    seconds: float | str | None = None,
    children: bool = False,
    on_start: Callable[[], object] = lambda: None,
    **options: Any,
) -> str:
    """Record another Python process for `seconds`, or until Ctrl-C or its end. Returns the path.

    `children` adds its descendants, and `on_start` is called once it is being recorded. The other
    keywords are those of `record`.
    """
    remarks: list[str] = []
    seconds = parse_seconds(seconds) if isinstance(seconds, str) else seconds
    keywords = {"path": path, "children": children, **options}
    try:
        recorder, _ = record_process(
            pid, seconds, keywords, [signal.SIGINT], remarks.append, lambda _: on_start()
        )
        remarks += filter(None, [recorder.describe_sampling_refusal()])
    finally:
        # Last, so that the recording is whole also where warnings are errors.
        for text in remarks:
            warnings.warn(text, TraceWarning, stacklevel=2)
    return recorder.path


def record_process(
    pid: int,
    seconds: float | None,
    keywords: dict[str, Any],
    ending_signals: list[signal.Signals],
    warn: Callable[[str], None],
    on_start: "Callable[[AttachRecorder], object]",
) -> "tuple[AttachRecorder, Ending]":
    if sys.platform != "linux":
        raise UsageError("attach needs Linux; the commands that read a trace work here")
    from tracereel._collector.attach.recorder import Attachment, record_attached
    from tracereel._collector.launch.options import Options
    from tracereel._probe.options import OPTIONS

    if seconds is not None and not (math.isfinite(seconds) and 0 < seconds < 1e9):
        raise UsageError(f"a recording cannot last {seconds} seconds")
    if unknown := keywords.keys() - {"path", *OPTIONS}:
        raise TypeError(f"attach() got an unexpected keyword argument {min(unknown)!r}")
    options = Options(**keywords)
    if "on_full" not in keywords:
        options.longest_wait_ns = _LONGEST_WAIT_NS
    with _noting(ending_signals) as signalled:
        return record_attached(Attachment(pid, options, seconds, signalled, warn, on_start))


@contextmanager
def _noting(numbers: list[signal.Signals]) -> Iterator[int]:
    """These signals only make a descriptor readable, since an exception would tear a round."""
    with ExitStack() as stack:
        readable, writable = os.pipe()
        stack.callback(os.close, readable)
        stack.callback(os.close, writable)
        os.set_blocking(writable, False)
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            handler = signal.getsignal(number)
            is_under_nohup = number == signal.SIGHUP and handler == signal.SIG_IGN
            if handler is not None and not is_under_nohup:
                old = signal.signal(number, lambda *_: os.write(writable, b"!"))
                stack.callback(signal.signal, number, old)
        yield readable
