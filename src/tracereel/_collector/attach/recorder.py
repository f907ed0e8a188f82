"""A recording of processes that were running before it, and run on after it."""

import math
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from tracereel._collector import descriptors, procfs
from tracereel._collector.attach.bundle import Bundle
from tracereel._collector.attach.readiness import check_is_free
from tracereel._collector.attach.session import AttachSession
from tracereel._collector.attach.visits import Visits
from tracereel._collector.launch.endings import Ending, describe_exit, describe_unknown_exit
from tracereel._collector.launch.exit_watcher import ExitWatcher
from tracereel._collector.launch.options import Options
from tracereel._collector.launch.recorder import CannotRecord, Owner, Recorder
from tracereel._collector.outside.target import Target, find_process, open_targets
from tracereel._collector.session import Session
from tracereel._errors import RecordingError, UsageError

_EAGER_SECONDS = 0.005
# The probe needs the GIL in order to leave.
_LONGEST_LEAVING_SECONDS = 2
# For a thread that has been waiting for the GIL all along.
_BRIEF_SECONDS = 0.2


class Attachment(NamedTuple):
    """What to record, and how to keep its user informed."""

    pid: int
    options: Options
    seconds: float | None
    #: A descriptor that becomes readable when the user has had enough.
    interruption: int
    warn: Callable[[str], None]
    on_start: Callable[["AttachRecorder"], object]


def record_attached(job: Attachment) -> tuple["AttachRecorder", Ending]:
    """Raises RecordingError if nothing could be recorded, or the file could not be finished."""
    first = find_process(job.pid)
    if first.proc_id == procfs.proc_id_of(os.getpid()):
        raise UsageError(f"process {job.pid}: it is this one; use `tracereel.record` for that")
    found, refusals = open_targets(job.pid, job.options.children)
    with ExitStack() as resources:
        targets = []
        for target in found:
            resources.callback(target.close)
        for target in found:
            try:
                check_is_free(target)
                targets.append(target)
            except RecordingError as error:
                if target.proc_id == first.proc_id:
                    raise
                refusals.append(error)
        if not targets:
            raise refusals[0]
        try:
            recorder = AttachRecorder(job, first, targets[0])
        except CannotRecord as error:
            remedy = "TRACEREEL_POOL_DIR names another folder for it"
            raise RecordingError(f"process {job.pid}: {error}; {remedy}") from None
        resources.callback(recorder.session.remove)
        resources.callback(recorder.close)
        return recorder, recorder.run(targets, refusals)


class AttachRecorder(Recorder):
    session: AttachSession

    def __init__(self, job: Attachment, first: procfs.Status, host: Target) -> None:
        """The session lies in the file system of `host`."""
        self._job, self._host = job, host
        self.command, self.python_children = host.command(), host.count_python_children()
        self.pid = procfs.pid_of(first.proc_id) or first.proc_id
        super().__init__(host.arguments(), job.options, job.warn)
        self._program = ExitWatcher(self.pid)
        for descriptor in self._program.wake_up:
            self._resources.callback(os.close, descriptor)
        try:
            bundle = Bundle(self.session)
        except OSError as error:
            self.discard()
            raise CannotRecord(f"the probe cannot be put there: {error.strerror}") from error
        self.visits = Visits(first, job.options, self.session, bundle, self.collector, job.warn)
        self.collector.on_new_process = self._on_new_process
        self.collector.meter.leave_out_earlier_work()
        self._deadline: float | None = None
        self._returncode: int | None = None
        self._program_has_ended = False
        self._callers_error: Exception | None = None

    def run(self, targets: list[Target], refusals: list[RecordingError]) -> Ending:
        self.collector.main_pid = self.pid
        if self.options.switches:
            self._follow_switches(self.pid)
        for refusal in refusals:
            self.visits.leave_out(refusal)
        for target in targets:
            self.visits.add(target)
        try:
            ending = self.record([self._job.interruption], self._has_ended, self._describe_ending)
        finally:
            self.visits.close()
        if self._callers_error:
            raise self._callers_error
        if not ending:
            raise RecordingError(self.failure)
        if not self.collector.pool_count:
            self.discard()
            cause = "the command was stopped before the probe had started"
            if self._program_has_ended:
                cause = f"it ended before the probe had started: {ending['how']}"
            elif not self.collector.stack_sampler:
                cause = "the probe did not start, and samples are switched off"
            raise RecordingError(f"process {self.pid}: nothing was recorded, since {cause}")
        return ending

    def _create_session(self, owner: Owner | None) -> Session:
        return AttachSession(self._host.proc_id, self.options.children)

    def _on_new_process(self, pid: int) -> None:
        self._sleeper.watch_exit(pid)
        self.visits.note_probes()

    def _has_ended(self) -> bool:
        self.visits.tend()
        if self._deadline is None and self.collector.pool_count and not self.visits.are_pending:
            seconds = self._job.seconds
            self._deadline = math.inf if seconds is None else time.monotonic() + seconds
            try:
                self._job.on_start(self)
            except Exception as error:  # It is the caller's, and is raised again after detaching.
                self._callers_error, self._deadline = error, time.monotonic()
        if not self._program_has_ended and self._program.has_ended():
            self._program_has_ended, self._returncode = True, self._program.returncode()
        has_children = self.options.children and (self.visits.current or self.collector.processes)
        is_hopeless = self.visits.current and not self.visits.are_pending and self._deadline is None
        return bool(
            descriptors.is_readable(self._job.interruption)
            or time.monotonic() >= (self._deadline or math.inf)
            or (self._program_has_ended and not has_children)
            or is_hopeless
        )

    def _sleep(self, seconds: float) -> None:
        left = (self._deadline or math.inf) - time.monotonic()
        is_eager = self.visits.are_pending or self._deadline is None
        super()._sleep(min(seconds, _EAGER_SECONDS if is_eager else left))

    def _wind_down(self) -> None:
        """Tell the probes to leave, and drain their pools until they have."""
        self.session.withdraw_options()
        has_probes = any(not visit.cause for visit in self.visits.current.values())
        deadline = time.monotonic() + (_LONGEST_LEAVING_SECONDS if has_probes else _BRIEF_SECONDS)
        while (occupied := self.visits.still_occupied()) and time.monotonic() < deadline:
            self._run_round()
            super()._sleep(_EAGER_SECONDS)
        for status in filter(None, map(procfs.status_if_alive, occupied)):
            self.session.must_keep_its_path = True
            obstacle = "is stopped" if status.is_stopped else "does not release the GIL"
            self._warn(
                f"process {procfs.pid_of(status.proc_id)} {obstacle}; a thread of tracereel's"
                " waits there, and leaves by itself as soon as it can"
            )
        self.visits.close()

    def _describe_ending(self) -> Ending:
        if not self._program_has_ended:
            return {"clean": True, "how": "detached, while the program ran on"}
        if self._returncode is None:
            return describe_unknown_exit(self.collector.main_left_in_order)
        return describe_exit(self._returncode, self.collector)
