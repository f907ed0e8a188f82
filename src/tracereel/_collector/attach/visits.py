"""All the processes of an attachment: finding them, and leaving them."""

import os
import time
from collections.abc import Callable

from tracereel._collector import procfs
from tracereel._collector.attach.bundle import Bundle
from tracereel._collector.attach.entering import Entrance, has_our_thread
from tracereel._collector.attach.readiness import check_is_free
from tracereel._collector.attach.session import AttachSession
from tracereel._collector.attach.visit import Visit
from tracereel._collector.collector import Collector
from tracereel._collector.helper_processes import is_resource_tracker
from tracereel._collector.launch.options import Options
from tracereel._collector.outside import refusals
from tracereel._collector.outside.target import Target, descendants_of
from tracereel._collector.process import TracedProcess
from tracereel._collector.session import pid_in
from tracereel._errors import RecordingError
from tracereel._probe.folders import REFUSAL_SUFFIX, REMARK_SUFFIX

_SEARCH_INTERVAL_SECONDS = 0.3
# Meanwhile no pool is drained.
_LONGEST_TENDING_SECONDS = 0.01
_LEFT_EARLY = "the probe has left, as it does if the program records itself or changes its root"


class Visits:
    def __init__(
        self,
        first: procfs.Status,
        options: Options,
        session: AttachSession,
        bundle: Bundle,
        collector: Collector,
        warn: Callable[[str], None],
    ) -> None:
        #: By their names in /proc.
        self.current: dict[int, Visit] = {}
        self._first, self._children = first, options.children
        self._listens = options.listen is not None
        self._session, self._collector, self._warn = session, collector, warn
        self._bundle = bundle
        #: The programs that cannot be recorded. A process is another one after `exec`.
        self._passed_over: set[tuple[int, int, int]] = set()
        self._told_to_leave: set[int] = set()
        self._remarks: set[str] = set()
        self._searched_at = time.monotonic()

    @property
    def are_pending(self) -> bool:
        return any(visit.is_pending for visit in self.current.values())

    def add(self, target: Target) -> None:
        self.current[target.proc_id] = Visit(target, self._entrance, self._collector, self._warn)

    def tend(self) -> None:
        """Between rounds."""
        self._take_messages()
        for proc_id, visit in list(self.current.items()):
            if not visit.target.runs_the_same_program():
                self.current.pop(proc_id).close()
            elif visit.probed and visit.probed.is_closed and not self._listens:
                visit.give_up(_LEFT_EARLY)
        if time.monotonic() > self._searched_at + _SEARCH_INTERVAL_SECONDS:
            self._search()
        self.note_probes()
        deadline = time.monotonic() + _LONGEST_TENDING_SECONDS
        for proc_id in list(self.current):
            # It goes to the end of the line, in case there is no time for the others.
            visit = self.current[proc_id] = self.current.pop(proc_id)
            visit.tend()
            if time.monotonic() > deadline:
                return

    def note_probes(self) -> None:
        for proc_id, process in self._with_probes().items():
            if (visit := self.current.get(proc_id)) and not visit.probed:
                visit.note_probe(process)

    def still_occupied(self) -> list[int]:
        """The names in /proc of those that have a pool or a thread of ours."""
        with_pools = self._with_probes().keys()
        self._told_to_leave |= {*self.current, *with_pools}
        return sorted({*with_pools, *filter(has_our_thread, self._told_to_leave)})

    def _with_probes(self) -> dict[int, TracedProcess]:
        return {
            process.ids.proc_id: process
            for process in self._collector.processes.values()
            if process.ids and process.ids.proc_id and process.pool and process.pool.chunk_count
        }

    def close(self) -> None:
        while self.current:
            self.current.popitem()[1].close()

    def _entrance(self, target: Target) -> Entrance:
        return Entrance(target, self._session, self._bundle)

    def _take_messages(self) -> None:
        listing = self._session.list_files()
        for name in listing.names(REMARK_SUFFIX):
            if (remark := self._take_message(name)) not in self._remarks:
                self._remarks.add(remark)
                self._warn(remark)
        for name in listing.names(REFUSAL_SUFFIX):
            cause = self._take_message(name)
            for visit in self.current.values():
                if visit.target.inner_pid == pid_in(name):
                    visit.give_up(cause)

    def _take_message(self, name: str) -> str:
        return os.fsencode(self._session.take_message(name)).decode(errors="backslashreplace")

    def _search(self) -> None:
        """For new children, and for processes that have called `exec`."""
        first = procfs.status_if_alive(self._first.proc_id)
        found = [first] if first and first.start_time == self._first.start_time else []
        if self._children:
            found += descendants_of({*self.current, *(status.proc_id for status in found)})
        programs = {(s.proc_id, s.start_time, s.stack): s for s in found}
        self._passed_over &= programs.keys()
        for program, status in programs.items():
            is_new = status.proc_id not in self.current and program not in self._passed_over
            if is_new and not self._consider(status):
                self._passed_over.add(program)
        self._searched_at = time.monotonic()

    def _consider(self, status: procfs.Status) -> bool:
        """False if it need not be looked at again."""
        if is_resource_tracker(status):
            return False
        try:
            target = Target(status)
        except (refusals.NotReady, refusals.HasEnded):
            return True
        except refusals.NotPython:
            # Just after `exec`, a Python has not loaded its library yet.
            return procfs.name(status.proc_id).startswith("python")
        except RecordingError as error:
            self.leave_out(error)
            return False
        try:
            check_is_free(target, self._session.inner_folder)
        except RecordingError as error:
            target.close()
            self.leave_out(error)
            return False
        self.add(target)
        return True

    def leave_out(self, error: RecordingError) -> None:
        self._warn(reason := f"left out {error}")
        self._collector.tables.add("losses", start_ns=time.monotonic_ns(), reason=reason)
