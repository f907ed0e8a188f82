"""Opening traces for a command: with progress bars, and a word on what they lack."""

import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from tracereel._cli.terminal import counted, duration, say
from tracereel._errors import TraceWarning
from tracereel._util import progress
from tracereel._util.files import allow_many_open_files

if TYPE_CHECKING:
    from tracereel._api.traces import Traces
    from tracereel._model.source import Source

_QUIET_SECONDS = 0.4
_STALL_WORTH_A_WORD = 0.02


@contextmanager
def reading(
    path: str, strict: bool, mention_losses: bool = True, **options: Any
) -> Iterator["Source"]:
    from tracereel.formats._registry import open_source

    show_progress()
    with closing(open_source(path, strict, **options)) as source:
        yield source
        if mention_losses:
            mention_gaps(source)


def many(
    words: list[str], strict: bool, options: dict[str, Any], workers: dict[str, Any]
) -> "Traces | None":
    """None if the words are simply one trace, which is to be read here."""
    from tracereel._analysis.many.discovery import find_traces

    if len(words) == 1 and "scheduler" not in workers and find_traces(words) == words:
        return None
    return traces_of(words, strict, options, workers)


def traces_of(
    words: list[str], strict: bool, options: dict[str, Any], workers: dict[str, Any]
) -> "Traces":
    from tracereel._analysis.many.discovery import find_traces
    from tracereel._api.traces import Traces

    show_progress()
    allow_many_open_files()
    jobs, scheduler = workers.get("jobs"), workers.get("scheduler")
    return Traces(find_traces(words), strict, jobs, scheduler, options, mention_gaps)


def mention_gaps(source: "Source") -> None:
    _mention_losses(source)
    _mention_stalls(source)
    _mention_forgotten_start(source)


def show_progress() -> None:
    if sys.stderr and sys.stderr.isatty():
        progress.reporter = _Bar


def _warn(text: str) -> None:
    warnings.warn(text, TraceWarning, stacklevel=2)  # A worker sends it back.


def _mention_losses(source: "Source") -> None:
    # Damage has had its own warning.
    losses = [row for batch in source.read("losses", None) for row in batch.to_pylist()]
    if losses:
        lost = sum(row["count"] or 0 for row in losses)
        # Each reason has its own unit, such as events, packets or chunks of packets.
        has_one_unit = len({row["reason"] for row in losses}) == 1
        amount = f", with {lost:,} lost" if lost and has_one_unit else ""
        _warn(
            f"{source.name}: the trace has {counted(len(losses), 'gap')}{amount}"
            f" ({losses[0]['reason']}); `tracereel info` lists them"
        )


def _mention_stalls(source: "Source") -> None:
    stalled = sum(filter(None, source.table("stalls")["dur_ns"].to_pylist()))
    start, end = (stalled and source.time_range()) or (0, 0)
    if stalled > _STALL_WORTH_A_WORD * (end - start):
        _warn(f"{source.name}: the times include {duration(stalled)} of waiting for the collector")


def _mention_forgotten_start(source: "Source") -> None:
    since_ns = source.metadata.get("kept_since_ns")
    if isinstance(since_ns, int) and (span := source.time_range()):
        kept = duration(max(0, span[1] - since_ns))
        say(f"{source.name} holds the last {kept} of its run, and the zones around that.")


class _Bar:
    """Appears only once the work has proved long. Of several tasks at once, one is drawn."""

    _screen = threading.Lock()

    def __init__(self, description: str, total: int) -> None:
        self._description, self._total = description, total
        self._done = 0
        self._due = time.monotonic() + _QUIET_SECONDS
        self._display: Any = None

    def __enter__(self) -> progress.Advance:
        return self._advance

    def __exit__(self, *exception: object) -> None:
        if self._display:
            self._display.stop()
            self._screen.release()

    def _advance(self, amount: int) -> None:
        self._done += amount
        if not self._display and time.monotonic() > self._due and self._screen.acquire(False):
            from rich.console import Console
            from rich.progress import Progress

            self._display = Progress(
                console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
            )
            self._task = self._display.add_task(self._description, total=self._total)
            self._display.start()
        if self._display:
            self._display.update(self._task, completed=self._done)
