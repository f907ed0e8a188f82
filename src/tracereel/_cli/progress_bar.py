"""A progress bar on the terminal, for work that proves long."""

import os
import sys
import threading
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

from tracereel._util import progress
from tracereel._util.scratch import undone_on_signal

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 0.4
_ERASE_LINE_AND_SHOW_CURSOR = b"\r\x1b[2K\x1b[?25h"


def show_progress() -> None:
    if sys.stderr and sys.stderr.isatty():
        progress.reporter = _Bar


class _Bar:
    """Appears only once the work has proved long. Of several tasks at once, one is drawn."""

    _screen = threading.Lock()

    def __init__(self, description: str, total: int) -> None:
        self._description, self._total = description, total
        self._done = 0
        self._due = time.monotonic() + _QUIET_SECONDS
        self._display: Progress | None = None
        self._shown = ExitStack()

    def __enter__(self) -> progress.Advance:
        return self._advance

    def __exit__(self, *exception: object) -> None:
        self._shown.close()

    def _advance(self, amount: int) -> None:
        self._done += amount
        if not self._display and time.monotonic() > self._due and self._screen.acquire(False):
            from rich.console import Console
            from rich.progress import Progress

            self._display = Progress(
                console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
            )
            self._task = self._display.add_task(self._description, total=self._total)
            self._shown.callback(self._screen.release)
            self._shown.enter_context(
                undone_on_signal(lambda: os.write(2, _ERASE_LINE_AND_SHOW_CURSOR))
            )
            self._shown.enter_context(self._display)
        if self._display:
            self._display.update(self._task, completed=self._done)
