"""A live recording, from claiming its file to finishing it."""

import errno
import os
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

import tracereel
from tracereel._collector.arguments import describe_unmatched
from tracereel._collector.budget import Budget
from tracereel._collector.clock import Clock, kernel_trusts_cycles
from tracereel._collector.collector import Collector
from tracereel._collector.launch import output
from tracereel._collector.launch.endings import Ending
from tracereel._collector.launch.options import Options
from tracereel._collector.launch.sleeper import Sleeper
from tracereel._collector.remote.snapshots import Snapshots
from tracereel._collector.retention import Retention
from tracereel._collector.samplers.descendants import DescendantTracker
from tracereel._collector.samplers.stacks.sampler import StackSampler
from tracereel._collector.session import Session
from tracereel._collector.signal_mask import signals_blocked
from tracereel._collector.tables import Tables
from tracereel._errors import FileError, TraceError, UsageError
from tracereel._model.metadata import Metadata, Overhead
from tracereel._model.rows import Row
from tracereel._probe.folders import pid_namespace
from tracereel._util.bugs import report_bug
from tracereel._util.text import pattern_texts
from tracereel.formats._reel.appender import Appender, parse_settings
from tracereel.formats._reel.chunk_file import ChunkFile
from tracereel.formats._reel.layout import version_for

if TYPE_CHECKING:
    import socket

    from tracereel._collector.remote.server import Server
    from tracereel._collector.samplers.metrics import Metrics

# The longest that an event waits in the pool before a reader of the file can see it.
_ROUND_SECONDS = 0.2
# How long children may take to follow the program out, as multiprocessing's helpers do.
_GRACE_SECONDS = 1.0
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_CANNOT_WRITE = (*_NO_ROOM, errno.EIO, errno.EPIPE, errno.EROFS, errno.ESTALE, errno.ENOTCONN)
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class CannotRecord(Exception):
    """There is no room for a recording. The program should run without one."""


class Owner(NamedTuple):
    """The program, if it is the one that started the collector."""

    pid: int
    #: Whether `tracereel.stop` ends the recording there.
    may_stop: bool
    #: The name that its previous recording's session had.
    session_name: str | None = None


class Recorder:
    """Sets up a session, a file and a Collector, and runs the rounds until the program ends."""

    def __init__(
        self,
        command: Sequence[str],
        options: Options,
        warn: Callable[[str], None],
        owner: Owner | None = None,
    ) -> None:
        self.options, self._warn = options, warn
        path = None if options.path is None else os.fsdecode(options.path)
        #: What to tell the user, if the file could not be finished.
        self.failure: str | None = None
        #: HOST:PORT, if it listens for clients.
        self.address: str | None = None
        #: What the file says that the recording has cost.
        self.overhead: Overhead | None = None
        self._descendants: DescendantTracker | None = None
        self._settings = parse_settings(options.compression, options.streams)
        self._window, shortest_ns = options.window(), options.shortest_ns()
        interval_ns, use_cycles = options.metrics_interval_ns(), kernel_trusts_cycles()
        sample_interval_ns, slow_ns = options.sample_interval_ns(), options.slow_ns()
        for_probe, clock = options.for_probe(use_cycles), Clock(use_cycles)
        if self._window and path and os.path.exists(path) and not os.path.isfile(path):
            raise UsageError(f"{path}: keeping only the last stretch needs a regular file")
        #: Whether the file is only there to hold the latest capture, until a client has it.
        self.is_temporary = options.listen is not None and path is None
        with ExitStack() as undo:  # If any step fails, nothing is left behind.
            self._resources = undo.enter_context(ExitStack())
            listening = None if options.listen is None else self._bind(options.listen)
            wanted_path = os.path.abspath(path) if path else path
            with _as_cannot_record():
                path = self._temporary_path() if self.is_temporary else path
                self.session = self._create_session(owner)
                undo.callback(self.session.remove)
            self.path = path or output.default_name(command)
            self._begin_file(path is not None, self._first_metadata(command, clock), undo)
            for_probe["collector"] = pid_namespace(), os.getpid()
            known = {**self.location(), "wanted_path": wanted_path}
            for_probe["owner"] = owner._asdict() | known if owner else None
            with _as_cannot_record():
                self.session.set_options(for_probe)
                self._sleeper = Sleeper(self.session.open_doorbells())
            self._resources.callback(self._sleeper.close)
            undo.pop_all()
        self.session.set_failure(
            "the collector has died, so the program runs on unrecorded;"
            f" `tracereel recover {shlex.quote(self.path)}` finishes the file"
        )
        self.collector = Collector(self.session, self._appender, clock.calibrate)
        self.collector.tables.zones.shortest_ns = shortest_ns
        if slow_ns is not None:
            self._keep_only_slow(slow_ns, command)
        self.collector.on_new_process = self._sleeper.watch_exit
        self._retention = Retention(self.path, self._window, self.collector, self._appender)
        self._snapshots = Snapshots(
            self.session, self.path, self._window, self._settings, self._appender, self._retention
        )
        self._metrics = self._start_metrics(interval_ns) if interval_ns else None
        if sample_interval_ns:
            self._sample_stacks(sample_interval_ns)
        if for_probe["attach"]["has_budget"] and (share := options.budget_share()):
            self.collector.samplers.append(Budget(self.collector.tables, share))
        self.server = self._make_server(listening) if listening else None

    @property
    def size(self) -> int:
        is_file = os.path.isfile(self.path)
        return os.path.getsize(self.path) if is_file else self._appender.outputs[0].size

    def location(self) -> dict[str, str | None]:
        """Where its file and its server are, as a `Recording` tells its user."""
        path = None if self.is_temporary else self.path
        absolute_path = os.path.abspath(path) if path else None
        return {"path": path, "absolute_path": absolute_path, "address": self.address}

    def start_samplers(self, running_pid: int | None) -> None:
        """Without a pid, this process starts the program next, and `follow_program` names it."""
        self.collector.main_pid = running_pid
        if self.options.switches:
            self._follow_switches(running_pid)
        if self.options.children:
            tables, folder, forgets = self.collector.tables, self.session.folder, bool(self._window)
            self._descendants = DescendantTracker(tables, folder, running_pid, forgets)
            self.collector.samplers.append(self._descendants)

    def add_metadata(self, metadata: Metadata) -> None:
        self._appender.set_metadata(metadata)

    def follow_program(self, pid: int) -> None:
        self.collector.main_pid = pid
        if self._descendants:
            self._descendants.follow(pid)

    def _create_session(self, owner: Owner | None) -> Session:
        return Session.create(owner.session_name if owner else None)

    def _keep_only_slow(self, slow_ns: int, command: Sequence[str]) -> None:
        from tracereel._collector.keeping.keeper import Keeper, Rule
        from tracereel._collector.keeping.tail_file import TailFile

        rule = Rule(slow_ns, pattern_texts(self.options.keep_of))
        tail = TailFile(self.path) if os.path.isfile(self.path) else None
        window_ns = self._window.ns if self._window else None
        self._appender.set_metadata({"keeps_slow": True})
        self.collector.keeper = Keeper(self.collector.tables, rule, command, tail, window_ns)

    def _sample_stacks(self, interval_ns: int) -> None:
        make = self._native_sampler if self.options.native else StackSampler
        sampler = make(self.collector.tables, interval_ns, bool(self._window))
        self._resources.callback(sampler.close)
        self.collector.samplers.append(sampler)
        self.collector.stack_sampler = sampler
        self._appender.set_metadata(sampler.metadata())

    def _native_sampler(self, tables: Tables, interval_ns: int, forgets: bool) -> StackSampler:
        """The plain one, with a refusal, if this machine cannot give native frames."""
        from tracereel._collector.samplers.native.refusals import explain_unavailable

        if refusal := explain_unavailable():
            sampler = StackSampler(tables, interval_ns, forgets)
            sampler.refusal = refusal
            return sampler
        from tracereel._collector.samplers.native.sampler import NativeSampler

        return NativeSampler(tables, interval_ns, forgets, self.options.sample_interval is not None)

    def _follow_switches(self, pid: int | None) -> None:
        from tracereel._collector.samplers.switches import Switches, explain_refusal

        try:
            switches = Switches(self.collector.tables, pid)
        except OSError as error:
            self._warn(explain_refusal(error))
            return
        self._resources.callback(switches.close)
        self.collector.samplers.append(switches)
        for descriptor in switches.descriptors:
            self._sleeper.watch(descriptor)
        self._appender.set_metadata({"switches": True})

    def record(
        self,
        wake_up: Sequence[int],
        has_ended: Callable[[], bool],
        describe_ending: Callable[[], Ending],
    ) -> Ending | None:
        """Drain until `has_ended`, and finish the file. None if that fails: see `failure`.

        `wake_up` has descriptors that become readable when `has_ended` is worth asking.
        """
        try:
            for descriptor in wake_up:
                self._sleeper.watch(descriptor)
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
                self._sleeper.forget(descriptor)
            self._wind_down()
            ending = self._finish(describe_ending)
            # The end may have been noticed late, and the window must not slide past the program.
            alive_ns = 0 if self.server else alive_ns
            self._trim(min(ended_ns, max(alive_ns, self.collector.last_event_ns)))
        except Exception as error:
            # Whatever went wrong here, the program must run on.
            self.failure = (
                f"{self.path}: {_explain(error)}; the program runs on unrecorded, and"
                f" `tracereel recover {shlex.quote(self.path)} -o FILE` saves what was recorded"
            )
            self.session.set_failure(self.failure)
            self._retention.abandon_successor()
            return None
        if self.session.control:
            remarks = [self.collector.tables.describe_unrecorded(), self.describe_unmatched_args()]
            remarks += [self.describe_sampling_refusal(), *self.describe_keeping_problems()]
            self.session.control.set_warning("; ".join(filter(None, remarks)))
        self.session.remove()
        return ending

    def describe_unmatched_args(self) -> str:
        """Empty too if a listening program has not been asked to record."""
        tables = self.collector.tables
        if self.server and not tables.site_ids:
            return ""
        return describe_unmatched(pattern_texts(self.options.args), tables.matched_args)

    def describe_keeping_problems(self) -> list[str]:
        keeper = self.collector.keeper
        return keeper.describe_problems() if keeper and self.collector.pool_count else []

    def describe_sampling_refusal(self) -> str:
        return self.collector.stack_sampler.refusal if self.collector.stack_sampler else ""

    def close(self) -> None:
        if self.server:
            self.server.close()
        self._resources.close()
        if self.session.control:
            self.session.control.mark_finished()

    def discard(self) -> None:
        """Leave nothing behind, since the program could not be started."""
        self.close()
        self.session.remove()
        if os.path.isfile(self.path):
            os.unlink(self.path)

    def _run_round(self) -> None:
        listing = self.session.list_files()
        if request := self._snapshots.next_request(listing):
            # Its round lists the pools anew, and so has all that came before it.
            self.collector.store_all_in_next_round()
            self.collector.run_round()
        else:
            self.collector.run_round(listing=listing)
        if request or self.collector.meter.is_worth_storing():
            self._store_overhead()
        if request:
            self._snapshots.begin(request, self._unwritten_losses())
        self._snapshots.finish()
        if self.server:
            self.server.captures.after_round()

    def _store_overhead(self) -> None:
        if self.collector.pool_count:
            self.overhead = self.collector.meter.figures()
            self._appender.set_metadata({"overhead": self.overhead._asdict()})

    def _unwritten_losses(self) -> list[Row]:
        return self._descendants.unwritten_losses() if self._descendants else []

    def _sleep(self, seconds: float) -> None:
        if self._metrics:
            seconds = min(seconds, (self._metrics.due_ns - time.monotonic_ns()) / 1e9)
        self._sleeper.sleep(seconds)
        self.collector.meter.read_clocks()

    def _wind_down(self) -> None:
        """Wait for the children that follow the program out."""
        deadline = time.monotonic() + _GRACE_SECONDS
        while not self.session.was_stopped() and time.monotonic() < deadline:
            self._run_round()
            tracker = self._descendants
            if not self.collector.processes and not (tracker and tracker.expects_more()):
                return
            self._sleep(0.05)

    def _finish(self, describe_ending: Callable[[], Ending]) -> Ending:
        self._snapshots.finish(waiting=True)
        self._retention.drop_successor()
        self.collector.run_round(is_last=True)
        self._store_overhead()
        self.collector.finish(ending := describe_ending())
        self._close_file()
        return ending

    def _trim(self, end_ns: int) -> None:
        """With `--last`, cut the finished file down to the window that ends at this time."""
        if self._window:
            from tracereel._collector.recovery.excerpt import write_excerpt

            # Without room for the copy, the file is whole and merely longer.
            with suppress(FileError), closing(ChunkFile(self.path, self.path)) as file:
                write_excerpt(file, self.path, self._window, end_ns, self._settings)

    def _begin_file(self, may_replace: bool, metadata: Metadata, undo: ExitStack) -> None:
        try:
            self.path, file = output.claim(self.path, may_replace, self._warn)
            self._resources.enter_context(file)
            if os.path.isfile(self.path):
                undo.callback(os.unlink, self.path)
            lacks_calls = self.options.slow_ns() is not None or bool(self.options.budget_share())
            version = version_for(lacks_calls)
            self._appender = Appender(file, self._settings, version, signals_blocked)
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
        from tracereel._collector.remote.server import bind

        listening, self.address = bind(address, self._warn)
        return self._resources.enter_context(listening)

    def _temporary_path(self) -> str:
        import tempfile

        folder = tempfile.TemporaryDirectory(prefix="tracereel-")
        return os.path.join(self._resources.enter_context(folder), "captures.reel")

    def _make_server(self, listening: "socket.socket") -> "Server":
        from tracereel._collector.remote.captures import Captures
        from tracereel._collector.remote.server import Server

        def forget() -> None:
            if self.is_temporary and not self._snapshots.is_busy:
                self._retention.begin_successor()
                self._retention.promote_successor()

        captures = Captures(
            self.session,
            self.collector,
            self.path,
            self._appender.flush,
            forget,
            self._unwritten_losses,
            self._warn,
        )
        return Server(listening, captures)

    def _start_metrics(self, interval_ns: int) -> "Metrics":
        from tracereel._collector.samplers.metrics import Metrics

        metrics = Metrics(self.collector.tables, interval_ns, self._warn)
        self.collector.samplers.append(metrics)
        return metrics

    def _first_metadata(self, command: Sequence[str], clock: Clock) -> Metadata:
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


@contextmanager
def _as_cannot_record() -> Iterator[None]:
    """An OSError while the session is made lets the program run untraced."""
    try:
        yield
    except OSError as error:
        folder = os.path.dirname(error.filename or "") or "the temporary folder"
        raise CannotRecord(f"no pool can be made in {folder}: {error.strerror}") from error


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno in _CANNOT_WRITE:
        return f"cannot write: {error.strerror}"
    if isinstance(error, OSError) and (error.errno in _OUT_OF_RESOURCES or error.filename):
        return f"the collector cannot go on: {error}"
    return str(error) if isinstance(error, TraceError) else report_bug(error)
