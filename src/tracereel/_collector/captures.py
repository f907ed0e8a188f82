"""Captures on request. The server's threads call these methods, and the collector `after_round`.

While the session has a file `capturing`, each process records into a full pool. Otherwise it has
an idle one, which gets only the sites of its zones and the times of its frames.
"""

import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from tracereel._collector.collector import Collector
from tracereel._collector.session import Session
from tracereel._collector.tables import SITE_FIELDS
from tracereel._probe.environment import withdraw
from tracereel.formats._easy_profiler import layout

# Processes look for the file every 20 ms. One whose GIL is held this long is not waited for.
_SWITCH_SECONDS = 2.0
_EXPORT = (
    "import sys; sys.path[:] = sys.argv[1:]; from tracereel._collector.export import main; main()"
)


class Captures:
    def __init__(
        self,
        session: Session,
        collector: Collector,
        path: str,
        flush: Callable[[], None],
        forget: Callable[[], None],
        warn: Callable[[str], None],
    ) -> None:
        """`flush` puts all that was drained into the file, and `forget` may empty that."""
        self._session, self._collector, self._path = session, collector, os.path.abspath(path)
        self._flush, self._forget, self._warn = flush, forget, warn
        self.is_capturing = self.is_exporting = False
        self.with_switches = True
        self._since_ns: int | None = None
        self._descriptors = layout.Descriptors()
        self._sites_listed = 0
        self._lock, self._descriptors_lock = threading.RLock(), threading.Lock()
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        self._has_ended = False

    def after_round(self) -> None:
        while not self._jobs.empty():
            job, future = self._jobs.get()
            future.set_result(job())

    def end(self) -> None:
        """There are no more rounds."""
        self._has_ended = True

    def start(self) -> None:
        with self._lock:
            if not self.is_capturing and not self._has_ended:
                self._between_rounds(self._forget)
                self._since_ns, self.is_capturing = time.monotonic_ns(), True
                self._session.set_capturing(True)
                self._wait_for_processes()

    def stop(self) -> None:
        with self._lock:
            if self.is_capturing:
                self.is_capturing = False
                self._session.set_capturing(False)
                self._wait_for_processes()
                self._between_rounds(self._flush)

    @contextmanager
    def export(self, own_start_ns: int | None, goes_on: bool) -> Iterator[BinaryIO]:
        """The capture as a .prof, from a client's own start if it has one.

        Unless it goes on for other clients, it is stopped; and, unless the block raises, used up.
        """
        with tempfile.TemporaryFile() as file:
            with self._lock:
                self.is_exporting = True
                try:
                    if goes_on:
                        self._between_rounds(self._flush)
                    else:
                        self.stop()
                    since_ns = self._since_ns
                    self._convert(file, since_ns if own_start_ns is None else own_start_ns)
                finally:
                    self.is_exporting = False
            yield file
        if not goes_on and self._since_ns == since_ns:
            self._since_ns = None

    def list_descriptors(self) -> tuple[int, bytes, int]:
        self._between_rounds(lambda: None)
        with self._descriptors_lock:
            self._add_new_sites()
            return len(self._descriptors.statuses), *self._descriptors.pack()

    def set_status(self, descriptor: int, status: int) -> None:
        if descriptor < len(self._descriptors.statuses):
            self._descriptors.statuses[descriptor] = status & 7

    def frame_times_us(self) -> tuple[int, int]:
        """The longest and the mean since the last call, of the first process that has any."""
        for process in list(self._collector.processes.values()):
            if (pool := process.pool) and (ticks := pool.take_frame_ticks()):
                longest, mean = (min(int(t * process.line.slope / 1000), 2**32 - 1) for t in ticks)
                return longest, mean
        return 0, 0

    def _between_rounds(self, job: Callable[[], Any]) -> Any:
        future: Future[Any] = Future()
        self._jobs.put((job, future))
        self._session.ring()
        while not self._has_ended:
            with suppress(TimeoutError):
                return future.result(0.1)
        return None

    def _wait_for_processes(self) -> None:
        def have_switched() -> bool:
            pools = [process.pool for process in self._collector.processes.values() if process.pool]
            return bool(pools) and all(pool.is_idle != self.is_capturing for pool in pools)

        deadline = time.monotonic() + _SWITCH_SECONDS
        while self._between_rounds(have_switched) is False and time.monotonic() < deadline:
            time.sleep(0.01)

    def _add_new_sites(self) -> None:
        sites = list(self._collector.tables.site_ids)[self._sites_listed :]
        self._sites_listed += len(sites)
        for fields in sites:
            self._descriptors.id_of(layout.BLOCK, dict(zip(SITE_FIELDS, fields, strict=True)))

    def _convert(self, file: BinaryIO, since_ns: int | None) -> None:
        """In another process, which takes neither this one's GIL nor its memory."""
        environment = dict(os.environ)
        withdraw(environment)
        with self._descriptors_lock:
            self._add_new_sites()
            request = (
                self._path,
                since_ns,
                self._descriptors,
                self.with_switches,
                file.fileno(),
            )
            done = subprocess.run(
                [sys.executable, "-P", "-c", _EXPORT, *sys.path],
                input=pickle.dumps(request),
                capture_output=True,
                pass_fds=[file.fileno()],
                env=environment,
                start_new_session=True,
                check=False,
            )
            if done.returncode:
                cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                cause = cause or f"its conversion ended with status {done.returncode}"
                self._warn(f"a capture was not sent, and can still be fetched: {cause}")
                raise OSError(cause)
            statuses = self._descriptors.statuses
            self._descriptors = pickle.loads(done.stdout[done.stdout.index(b"\0reply\0") + 7 :])
            self._descriptors.statuses[: len(statuses)] = statuses
