"""Forgetting the start of a recording, for `--last` and for a snapshot that clears.

An append-only file cannot lose its start, and copying the rest would stall the program. So chunks
go to a second, hidden file as well: the successor. Once that holds enough, it replaces the first.
"""

import functools
import os
from contextlib import suppress
from typing import NamedTuple

from tracereel._collector.collector import Collector
from tracereel._util.files import lock
from tracereel.formats._reel.appender import Appender, Output


class Window(NamedTuple):
    """How much `--last` keeps: a time or a number of bytes."""

    ns: int | None = None
    size: int | None = None


def successor_path(path: str) -> str:
    folder, name = os.path.split(os.path.realpath(path))
    return os.path.join(folder, f".{name[-200:]}.next")


class Retention:
    def __init__(
        self, path: str, window: Window | None, collector: Collector, appender: Appender
    ) -> None:
        self._path, self._successor_path = os.path.realpath(path), successor_path(path)
        self._window = window
        self._collector = collector
        self._appender = appender
        self._newest_since_ns = self._definitions_size = 0
        self._dead_tracks: set[int] = set()

    def after_round(self, alive_ns: int) -> None:
        """Switch files if that is due. At `alive_ns`, the program was still running."""
        self._newest_since_ns = self._newest_since_ns or self._collector.time_ns
        if self._window and self._newest_is_full(self._window, alive_ns):
            self.promote_successor()
            self.begin_successor()

    def begin_successor(self) -> None:
        """From here on, write a second file that knows nothing earlier but what is running."""
        appender, collector = self._appender, self._collector
        collector.store_totals()
        self.drop_successor()
        appender.copy_definitions()
        file = open(self._successor_path, "xb", buffering=0)  # noqa: SIM115
        lock(file)
        current = appender.outputs[0]
        successor = Output(file, current.version)
        appender.outputs = (successor,)
        appender.set_metadata(appender.metadata | {"kept_since_ns": collector.time_ns})
        collector.append_full_state()
        appender.copy_definitions()
        appender.outputs = (current, successor)
        appender.flush()
        self._definitions_size = successor.size
        self._newest_since_ns = collector.time_ns
        in_use = {track["id"] for track in collector.live_tracks()}
        in_use.update(collector.tables.free_tracks)
        self._dead_tracks = set(range(collector.tables.track_count)) - in_use

    def promote_successor(self) -> None:
        """Let it replace the file, if there is a successor."""
        old, *successor = self._appender.outputs
        if successor:
            self._appender.outputs = tuple(successor)
            self._appender.then(functools.partial(os.replace, self._successor_path, self._path))
            self._appender.flush()
            old.file.close()
            # Their ids are used again, or a service's tracks would grow without bound.
            tables = self._collector.tables
            tables.free_tracks = sorted({*tables.free_tracks, *self._dead_tracks}, reverse=True)

    def drop_successor(self) -> None:
        current, *successor = self._appender.outputs
        self._appender.outputs = (current,)
        with suppress(FileNotFoundError):
            os.unlink(self._successor_path)
        for output in successor:
            self._appender.flush()
            output.file.close()

    def abandon_successor(self) -> None:
        """Remove its file after a failure, when nothing more can be written."""
        with suppress(OSError):
            os.unlink(self._successor_path)

    def _newest_is_full(self, window: Window, alive_ns: int) -> bool:
        if window.ns:
            return alive_ns - self._newest_since_ns >= window.ns
        # The file that is replaced is then twice as large. Where the definitions alone are that
        # large, starting over in every round would only write them again and again.
        least = max((window.size or 0) / 2, 1.5 * self._definitions_size)
        return self._appender.outputs[-1].size >= least
