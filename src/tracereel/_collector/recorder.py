"""A live recording, from claiming its file to finishing it."""

import errno
import os
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, Any

import tracereel
from tracereel._collector import output
from tracereel._collector.alarm import Alarm
from tracereel._collector.clock import Clock, kernel_trusts_cycles
from tracereel._collector.collector import Collector
from tracereel._collector.options import Options
from tracereel._collector.retention import Retention
from tracereel._collector.session import Session
from tracereel._collector.snapshots import Snapshots
from tracereel._errors import FileError, UsageError
from tracereel.formats._reel.appender import Appender, parse_settings
from tracereel.formats._reel.chunk_file import ChunkFile

if TYPE_CHECKING:
    import socket

    from tracereel._collector.metrics import Metrics
    from tracereel._collector.server import Server

# The longest that an event waits in the pool before a reader of the file can see it.
_ROUND_SECONDS = 0.2
# How long children may take to follow the program out, as multiprocessing's helpers do.
_GRACE_SECONDS = 1.0
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class CannotRecord(Exception):
    """There is no room for a recording. The program should run without one."""


class Recorder:
    def __init__(
        self,
        path: str | None,
        command: Sequence[str],
        options: Options,
        warn: Callable[[str], None],
        session_name: str | None = None,
    ) -> None:
        self.options, self._warn = options, warn
        self._settings = parse_settings(options.compression, options.streams)
        self._window, shortest_ns = options.window(), options.shortest_ns()
        interval_ns, use_cycles = options.metrics_interval_ns(), kernel_trusts_cycles()
        for_probe, clock = options.for_probe(use_cycles), Clock(use_cycles)
        if self._window and path and os.path.exists(path) and not os.path.isfile(path):
            raise UsageError(f"{path}: keeping only the last stretch needs a regular file")
        #: Whether the file is only there to hold the latest capture, until a client has it.
        self.is_temporary = options.listen is not None and path is None
        with ExitStack() as undo:
            self._resources = undo.enter_context(ExitStack())
            listening = None if options.listen is None else self._bind(options.listen)
            try:
                path = self._temporary_path() if self.is_temporary else path
                self.session = Session.create(for_probe, session_name)
                undo.callback(self.session.remove)
            except OSError as error:
                place = os.path.dirname(error.filename or "") or "the temporary folder"
                raise CannotRecord(f"no pool can be made in {place}: {error.strerror}") from error
            self.path = path or output.default_name(command)
            self._begin_file(path is not None, self._describe(command, clock), undo)
            self._alarm = Alarm(self.session.open_doorbell())
            self._resources.callback(self._alarm.close)
            undo.pop_all()
        self.session.set_failure(
            "the collector has died, so the program runs on unrecorded;"
            f" `tracereel recover {shlex.quote(self.path)}` finishes the file"
        )
        self.collector = Collector(self.session, self._appender, clock.calibrate)
        self.collector.tables.zones.shortest_ns = shortest_ns
        self.collector.on_new_process = self._alarm.watch_exit
        self._retention = Retention(self.path, self._window, self.collector, self._appender)
        self._snapshots = Snapshots(
            self.session, self.path, self._window, self._settings, self._appender, self._retention
        )
        self._metrics = self._start_metrics(interval_ns) if interval_ns else None
        self.server = self._make_server(listening) if listening else None

    @property
    def size(self) -> int:
        is_file = os.path.isfile(self.path)
        return os.path.getsize(self.path) if is_file else self._appender.outputs[0].size

    def follow_switches(self, pid: int | None) -> None:
        """If they are wanted: those of this process, or else of the next one that is started."""
        if not self.options.switches:
            return
        from tracereel._collector.switches import Switches, explain_refusal

        try:
            switches = Switches(self.collector.tables, pid)
        except OSError as error:
            self._warn(explain_refusal(error))
            return
        self._resources.callback(switches.close)
        self.collector.samplers.append(switches)
        for descriptor in switches.descriptors:
            self._alarm.watch(descriptor)
        self._appender.set_metadata({"switches": True})

    def record(
        self,
        wake_up: Sequence[int],
        has_ended: Callable[[], bool],
        ending: Callable[[], dict[str, Any]],
    ) -> str | None:
        """Drain until `has_ended`, and finish the file. On failure, returns what to tell the user.

        `wake_up` has descriptors that become readable when `has_ended` is worth asking.
        """
        try:
            for descriptor in wake_up:
                self._alarm.watch(descriptor)
            if self.server:
                self.server.start()
            alive_ns, now_ns = 0, time.monotonic_ns()
            while not has_ended():
                alive_ns = now_ns
                self._run_round()
                # A capture that waits to be sent must not slide out of the window.
                is_idle = self.server and not self.server.captures.is_capturing
                if not self._snapshots.is_busy and not is_idle:
                    self._retention.after_round(alive_ns)
                self._sleep(_ROUND_SECONDS)
                now_ns = time.monotonic_ns()
            ended_ns = time.monotonic_ns()
            for descriptor in wake_up:
                self._alarm.forget(descriptor)
            self._wait_for_children()
            self._finish(ending)
            # The end may have been noticed late, and the window must not slide past the program.
            alive_ns = 0 if self.server else alive_ns
            self._trim(min(ended_ns, max(alive_ns, self.collector.last_event_ns)))
        except Exception as error:
            # Whatever went wrong here, the program must run on.
            cause = error.strerror if isinstance(error, OSError) else repr(error)
            failure = (
                f"{self.path}: cannot write: {cause}; the program runs on unrecorded, and"
                f" `tracereel recover {shlex.quote(self.path)} -o FILE` saves what was recorded"
            )
            self.session.set_failure(failure)
            with suppress(Exception):
                self._retention.drop_successor()
            return failure
        self.session.remove()
        return None

    def close(self) -> None:
        if self.server:
            self.server.close()
        self._resources.close()

    def discard(self) -> None:
        """For a program that could not be started."""
        self.close()
        self.session.remove()
        if os.path.isfile(self.path):
            os.unlink(self.path)

    def _run_round(self) -> None:
        request = self._snapshots.next_request()
        self.collector.run_round()
        if request:
            self._snapshots.begin(request)
        self._snapshots.finish()
        if self.server:
            self.server.captures.after_round()

    def _sleep(self, seconds: float) -> None:
        if self._metrics:
            seconds = min(seconds, (self._metrics.due_ns - time.monotonic_ns()) / 1e9)
        self._alarm.sleep(seconds)

    def _wait_for_children(self) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS
        while not self.session.was_stopped() and time.monotonic() < deadline:
            self._run_round()
            if not self.collector.processes:
                return
            self._sleep(0.05)

    def _finish(self, ending: Callable[[], dict[str, Any]]) -> None:
        self._snapshots.finish(waiting=True)
        self._retention.drop_successor()
        self.collector.run_round(is_last=True)
        self.collector.finish(ending())
        self._close_file()

    def _trim(self, end_ns: int) -> None:
        if self._window:
            from tracereel._collector.excerpt import write_excerpt

            # Without room for the copy, the file is whole and merely longer.
            with suppress(FileError), closing(ChunkFile(self.path, self.path)) as file:
                write_excerpt(file, self.path, self._window, end_ns, self._settings)

    def _begin_file(self, may_replace: bool, metadata: dict[str, Any], undo: ExitStack) -> None:
        try:
            self.path, file = output.claim(self.path, may_replace, self._warn)
            self._resources.enter_context(file)
            if os.path.isfile(self.path):
                undo.callback(os.unlink, self.path)
            self._appender = Appender(file, self._settings)
            self._resources.callback(self._close_file)
            self._resources.enter_context(self._appender)
            self._appender.set_metadata(metadata)
            self._appender.flush()
        except OSError as error:
            kind = CannotRecord if error.errno in _NO_ROOM else FileError
            raise kind(f"{self.path}: cannot write: {error.strerror}") from error

    def _close_file(self) -> None:
        self._appender.outputs[0].file.close()

    def _bind(self, address: str | int) -> "socket.socket":
        from tracereel._collector.server import bind

        return self._resources.enter_context(bind(address, self._warn))

    def _temporary_path(self) -> str:
        import tempfile

        folder = tempfile.TemporaryDirectory(prefix="tracereel-")
        return os.path.join(self._resources.enter_context(folder), "captures.reel")

    def _make_server(self, listening: "socket.socket") -> "Server":
        from tracereel._collector.captures import Captures
        from tracereel._collector.server import Server

        def forget() -> None:
            if self.is_temporary and not self._snapshots.is_busy:
                self._retention.begin_successor()
                self._retention.promote_successor()

        captures = Captures(
            self.session, self.collector, self.path, self._appender.flush, forget, self._warn
        )
        return Server(listening, captures)

    def _start_metrics(self, interval_ns: int) -> "Metrics":
        from tracereel._collector.metrics import Metrics

        metrics = Metrics(self.collector.tables, interval_ns, self._warn)
        self.collector.samplers.append(metrics)
        return metrics

    def _describe(self, command: Sequence[str], clock: Clock) -> dict[str, Any]:
        line, _ = clock.calibrate()
        return {
            "writer": f"tracereel {tracereel.__version__}",
            "command": list(command),
            "host": os.uname().nodename,
            "options": self.options.changed(),
            "unix_offset_ns": time.time_ns() - time.monotonic_ns(),
            "session": self.session.folder,
            "clock": [line.ticks, line.ns, line.slope],
        }
