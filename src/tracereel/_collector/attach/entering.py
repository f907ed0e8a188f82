"""Starting the probe in one process."""

import os
import sys
import sysconfig
import time

from tracereel._collector import procfs
from tracereel._collector.attach import injection
from tracereel._collector.attach.bundle import Bundle
from tracereel._collector.attach.gil import GilWatch
from tracereel._collector.attach.injection import CannotInject, Injector
from tracereel._collector.attach.session import AttachSession
from tracereel._collector.helper_processes import is_probe_thread
from tracereel._collector.outside.memory import Unreadable
from tracereel._collector.outside.target import Target
from tracereel._collector.samplers.permission import explain_debugger, remedy_for_denial

_OUR_VERSION = "{}.{}{}".format(
    *sys.version_info[:2], "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
)
_GIL_IS_HELD = "one of its threads does not release the GIL"
# A new child of `fork` has yet to renew its GIL, and may join the recording by itself.
_YOUNG_FORK_NS = 200_000_000
# The numbers of clone, vfork and clone3 on x86-64.
_FORKING_CALLS = (b"56", b"58", b"435")
#: For a sign of progress. After that samples should begin, though the probe may still start.
_PATIENCE_SECONDS = 0.6
#: So many looks must also have found none, since the whole machine may have stood still.
_PATIENCE_LOOKS = 30
_LONGEST_START_SECONDS = 5


class Entrance:
    """`advance` is called until the process has a pool. Both raise CannotInject to give up."""

    def __init__(self, target: Target, session: AttachSession, bundle: Bundle) -> None:
        #: Why the probe has not started yet.
        self.obstacle = "it is just starting"
        self._target, self._session, self._bundle = target, session, bundle
        self._has_asked, self._handovers = False, 0
        self._began_at = self._progress_at = time.monotonic()
        self._looks_without_progress = 0
        if target.runtime.version != _OUR_VERSION:
            raise CannotInject(
                f"it runs Python {target.runtime.version}, and this tracereel is built for"
                f" {_OUR_VERSION}; for its calls, use one that is installed for that Python"
            )
        if not session.is_in_reach_of(target.proc_id):
            raise CannotInject("it has another file system than the first; attach to it alone")
        if not injection.is_supported() and not hasattr(sys, "remote_exec"):
            machine = os.uname().machine
            raise CannotInject(f"on {machine}, starting the probe needs Python 3.14 or later")
        self._gil = GilWatch(target)
        self._injector: Injector | None = None

    @property
    def is_overdue(self) -> bool:
        now, has_looked = time.monotonic(), self._looks_without_progress >= _PATIENCE_LOOKS
        is_stalled = has_looked and now > self._progress_at + _PATIENCE_SECONDS
        return is_stalled or now > self._began_at + _LONGEST_START_SECONDS

    def advance(self) -> None:
        self._looks_without_progress += 1
        try:
            if self._has_asked:
                self._check_progress()
            elif not _is_new_fork(self._target.status):
                self._ask()
        except (Unreadable, ProcessLookupError):
            return  # It has ended or called `exec`, which the caller finds out.
        except OSError as error:
            threads = procfs.threads(self._target.proc_id)
            debugger = next(filter(None, map(explain_debugger, threads)), "")
            remedy = debugger or remedy_for_denial(procfs.may_look_at(self._target.proc_id))
            raise CannotInject(f"ptrace: {error.strerror}; {remedy}") from None

    def _ask(self) -> None:
        status = procfs.status(self._target.proc_id)
        if status and status.is_stopped:
            self.obstacle = f"it is stopped; `kill -CONT {self._target.pid}` lets it go on"
        elif not injection.is_supported():
            self._ask_the_interpreter()
        elif has_our_thread(self._target.proc_id) or self._gil.seems_stuck():
            self.obstacle = _GIL_IS_HELD
        else:
            if not self._injector:
                self._injector = Injector(self._target, self._bundle.source_for(self._target))
            if self._injector.try_once(self._gil.inner_tids()):
                self._has_asked = True
                self._note_progress()
            else:
                self.obstacle = "none of its threads came to a point where it is safe to stop"

    def _ask_the_interpreter(self) -> None:
        """Only the main thread would run this, and only once it runs Python code."""
        if sys.version_info >= (3, 14):
            try:
                path, _ = self._session.add_file(self._bundle.source_for(self._target).encode())
                sys.remote_exec(self._target.pid, path)
            except RuntimeError as error:
                raise CannotInject(f"sys.remote_exec: {error}") from None
            self._has_asked, self.obstacle = True, "its main thread runs no Python code"

    def _check_progress(self) -> None:
        if not self._injector:
            return
        if not has_our_thread(self._target.proc_id):
            self.obstacle = (
                "the probe did not start; its interpreter may be ending, or a limit on threads or"
                " descriptors or an audit hook may have refused it"
            )
            return
        self.obstacle = _GIL_IS_HELD
        if self._gil.handovers() != self._handovers:  # Ours will get its turn.
            self._note_progress()

    def _note_progress(self) -> None:
        self._handovers = self._gil.handovers()
        self._progress_at, self._looks_without_progress = time.monotonic(), 0


def has_our_thread(proc_id: int) -> bool:
    return any(map(is_probe_thread, procfs.threads(proc_id)))


def _is_new_fork(status: procfs.Status) -> bool:
    """A child of `vfork` even has its parent's memory, for as long as that waits in the call."""
    if not status.is_fork:
        return False
    calls = (procfs.read(thread, "syscall") or b"" for thread in procfs.threads(status.parent))
    is_young = time.time_ns() - procfs.started_unix_ns(status) < _YOUNG_FORK_NS
    return is_young or any(call.partition(b" ")[0] in _FORKING_CALLS for call in calls)
