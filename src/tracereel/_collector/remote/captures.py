"""Captures on request. The server's threads call these methods, and the collector `after_round`.

While the session has a file `capturing`, each process records into a full pool. Otherwise it has
an idle one, which gets only the sites of its zones and the times of its frames.
"""

import os
import queue
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, contextmanager
from typing import Any, BinaryIO, TypeVar

from tracereel._collector.collector import Collector
from tracereel._collector.process import TracedProcess
from tracereel._collector.remote.export import Reply, Request, export
from tracereel._collector.session import Session
from tracereel._errors import TraceError
from tracereel._model.checks import Malformed
from tracereel._model.rows import Row
from tracereel.formats._easy_profiler import layout
from tracereel.formats._reel.chunk_file import ChunkFile

# Processes look for the file every 20 ms. One whose GIL is held this long is not waited for.
_SWITCH_SECONDS = 2.0
_MOST_OPEN_GAPS = 100
_Result = TypeVar("_Result")


class CaptureError(Exception):
    """A capture could not be started or sent. Its text is for the user."""


class Captures:
    def __init__(
        self,
        session: Session,
        collector: Collector,
        path: str,
        flush: Callable[[], None],
        forget: Callable[[], None],
        unwritten_losses: Callable[[], list[Row]],
        warn: Callable[[str], None],
    ) -> None:
        """`flush` puts all that was drained into the file, and `forget` may empty that."""
        self._session, self._collector, self._path = session, collector, os.path.abspath(path)
        self._flush, self._forget, self.warn = flush, forget, warn
        self._unwritten_losses = unwritten_losses
        self.is_capturing = False
        self.with_switches = True
        self._since_ns: int | None = None
        #: The processes that should be recording and are still idle, and when their gap began.
        self._late: list[TracedProcess] = []
        self._late_since_ns = 0
        #: The Python and hook of a process while it recorded. An idle one has no hook.
        self._description: dict[str, str] = {}
        self._descriptors = layout.Descriptors()
        self._sites_listed = 0
        self._lock, self._descriptors_lock = threading.RLock(), threading.Lock()
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        self._rounds = 0
        self._has_ended = False

    def after_round(self) -> None:
        self._rounds += 1
        for process in self._late:
            if process.is_closed:
                self._add_gap_of(process)
        self._late = [process for process in self._late if not process.is_closed]
        if self.is_capturing and not self._description:
            recording = (p.state for p in self._processes() if p.pool and not p.pool.is_idle)
            self._description = next((p.description for p in recording if p.description), {})
        while not self._jobs.empty():
            job, future = self._jobs.get()
            try:
                future.set_result(job())
            except (OSError, TraceError) as error:
                future.set_exception(error)
            except Exception as error:
                future.set_exception(error)
                raise  # After a bug, the collector's state is unknown.

    def end(self) -> None:
        """Note that there are no more rounds, so that no client waits for one."""
        self._has_ended = True

    def start(self) -> None:
        with self._lock, _failing_as("a capture could not be started"):
            if self._has_ended:
                raise CaptureError("the recording has ended")
            if self.is_capturing:
                return
            self._forget_earlier_captures()
            since_ns = time.monotonic_ns()
            self._session.set_capturing(True)
            if not os.path.exists(self._session.path("capturing")):
                raise CaptureError(f"no file can be made in {self._session.folder}")
            self._since_ns, self.is_capturing = since_ns, True
            if not self._wait_for_processes():
                self._between_rounds(lambda: self._find_late_processes(since_ns))

    def stop(self, unless: Callable[[], bool] = lambda: False) -> None:
        with self._lock:
            if self.is_capturing and not unless():
                self._catch_up(is_last=True)
                self.is_capturing = False
                self._session.set_capturing(False)
                self._wait_for_processes()

    @contextmanager
    def export(
        self, client_start_ns: int | None, leave: Callable[[], bool], as_reel: bool
    ) -> Iterator[tuple[BinaryIO, tuple[str, ...]]]:
        """The capture, from the client's start if it has one, and remarks about it.

        `leave` takes the client out of the capture, and says whether that goes on for others. If
        not, it is stopped; and, unless the block raises, used up.
        """
        advice = "" if self._has_ended else ", and can still be fetched"
        with ExitStack() as files:
            with self._lock, _failing_as(f"a capture was not sent{advice}"):
                if goes_on := leave():
                    self._catch_up(is_last=False)
                else:
                    self.stop()
                began_ns = self._since_ns
                since_ns = max(began_ns, client_start_ns or 0) if began_ns else None
                file = files.enter_context(tempfile.TemporaryFile())
                reply = self._convert(file, since_ns, as_reel)
                if reply.failure:
                    raise CaptureError(reply.failure)
            yield file, reply.remarks
        with self._lock:
            if not goes_on and self._since_ns == began_ns and not self.is_capturing:
                self._since_ns = None

    def list_descriptors(self) -> tuple[int, bytes, int]:
        """The number of sites so far, their records in a .prof, and those records' size."""
        self._between_rounds(lambda: None)  # So that the latest sites have been read.
        with self._descriptors_lock:
            self._add_new_sites()
            return len(self._descriptors.statuses), *self._descriptors.pack()

    def set_status(self, descriptor: int, status: int) -> None:
        if descriptor < len(self._descriptors.statuses):
            self._descriptors.statuses[descriptor] = status & 7

    def frame_times_us(self) -> tuple[int, int]:
        """The longest and the mean frame since the last call, of the first process with any."""
        for process in self._processes():
            if (pool := process.pool) and (ticks := pool.take_frame_ticks()):
                slope = process.state.line.slope
                longest, mean = (min(int(t * slope / 1000), 2**32 - 1) for t in ticks)
                return longest, mean
        return 0, 0

    def _between_rounds(self, job: Callable[[], _Result]) -> _Result | None:
        """Run a job on the collector's thread, and wait. None if the recording has ended."""
        future: Future[_Result] = Future()
        self._jobs.put((job, future))
        self._session.ring()
        while not self._has_ended:
            if wait([future], 0.1).done:
                return future.result()
        return None

    def _processes(self) -> list[TracedProcess]:
        return list(self._collector.processes.values())

    def _wait_for_processes(self) -> bool:
        """Wait until all have begun or ceased to record. False if that takes too long."""

        def have_switched() -> bool:
            # A process describes itself only once its hooks are in place.
            switched = [
                process.pool.is_idle != self.is_capturing and bool(process.state.description)
                for process in self._processes()
                if process.pool
            ]
            return bool(switched) and all(switched)

        deadline = time.monotonic() + _SWITCH_SECONDS
        while self._between_rounds(have_switched) is False:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
        return True

    def _find_late_processes(self, since_ns: int) -> None:
        self._late = [p for p in self._processes() if p.pool and p.pool.is_idle]
        self._late_since_ns = since_ns

    def _catch_up(self, is_last: bool) -> None:
        """Wait for a whole round, which stores all events so far, and the late processes' gaps."""

        def add_gaps() -> int:
            for process in self._late:
                self._add_gap_of(process)
            self._collector.store_all_in_next_round()
            self._late_since_ns = self._collector.time_ns
            if is_last:
                self._late = []
            return self._rounds

        rounds = self._between_rounds(add_gaps)
        while self._between_rounds(lambda: self._rounds == rounds):
            pass

    def _add_gap_of(self, process: TracedProcess) -> None:
        late = process.state
        reason = f"{late.name} (pid {late.pid}) had not begun to record; it may have held the GIL"
        end_ns = max(self._late_since_ns, self._collector.time_ns)
        self._collector.tables.add_loss(reason, self._late_since_ns, end_ns)

    def _forget_earlier_captures(self) -> None:
        """Empty the file, but for the gaps that go on, such as a process that is not recorded."""

        def forget() -> ChunkFile | None:
            with self._open_recording()[0] as old:
                self._forget()
                if os.path.samestat(os.fstat(old.fileno()), os.stat(self._path)):
                    return None
                return ChunkFile(f"/dev/fd/{old.fileno()}", self._path)

        def add_again(gaps: list[Row]) -> None:
            for gap in gaps:
                self._collector.tables.add("losses", **gap)

        if forgotten := self._between_rounds(forget):
            with closing(forgotten):
                gaps = _open_gaps(forgotten)
            self._between_rounds(lambda: add_again(gaps))

    def _open_recording(self) -> tuple[BinaryIO, int]:
        """Between rounds: the file, which may be replaced later, and its size with whole rounds."""
        if not self._has_ended:
            self._flush()
        if not os.path.isfile(self._path):
            raise TraceError(f"the recording, {self._path}, is not a file")
        file = open(self._path, "rb", buffering=0)  # noqa: SIM115
        return file, os.fstat(file.fileno()).st_size

    def _add_new_sites(self) -> None:
        sites = list(self._collector.tables.site_ids)[self._sites_listed :]
        self._sites_listed += len(sites)
        for site in sites:
            self._descriptors.id_of(layout.BLOCK, site._asdict())

    def _convert(self, file: BinaryIO, since_ns: int | None, as_reel: bool) -> Reply:
        live = self._between_rounds(lambda: (*self._open_recording(), self._unwritten_losses()))
        recording, size, more_losses = live or (*self._open_recording(), [])
        with recording, self._descriptors_lock:
            self._add_new_sites()
            request = Request(
                path=self._path,
                recording=recording.fileno(),
                size=size,
                output=file.fileno(),
                began_ns=self._since_ns,
                since_ns=since_ns,
                description=self._description,
                more_losses=more_losses,
                has_ended=live is None,
                descriptors=None if as_reel else self._descriptors,
                with_switches=self.with_switches,
            )
            reply = export(request)
            if reply.descriptors:
                statuses, self._descriptors = self._descriptors.statuses, reply.descriptors
                self._descriptors.statuses[: len(statuses)] = statuses
            return reply


@contextmanager
def _failing_as(outcome: str) -> Iterator[None]:
    try:
        yield
    except (CaptureError, OSError, TraceError, Malformed) as error:
        raise CaptureError(f"{outcome}: {error}") from error


def _open_gaps(file: ChunkFile) -> list[Row]:
    """The latest losses that have neither an end nor a track, one for each reason."""
    file.scan()
    gaps = {}
    for chunk in file.chunks:
        if chunk.table == "losses":
            columns = file.columns(chunk)
            for values in zip(*columns.values(), strict=True):
                row = dict(zip(columns, values, strict=True))
                if row.get("end_ns") is None and row.get("track") is None:
                    gaps[row.get("reason")] = row
    return list(gaps.values())[-_MOST_OPEN_GAPS:]
