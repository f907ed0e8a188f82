"""What a traced process has told the collector so far. All its streams add to it."""

from array import array
from collections import Counter
from collections.abc import Callable

from tracereel._collector._pool import TickConverter
from tracereel._collector.context.open_rows import OpenRows
from tracereel._collector.process_ids import ProcessIds
from tracereel._collector.spans import Spans
from tracereel._collector.tables import Tables
from tracereel._collector.tasks import Tasks
from tracereel._model.rows import Row

#: For each of a thread's latest stacks: how often it has each site, and when it was last seen.
SampledSites = list[tuple[Counter[int], int]]


class ProcessState:
    def __init__(self, tables: Tables, inner_pid: int, ids: ProcessIds | None) -> None:
        self.tables = tables
        self.inner_pid = inner_pid
        #: As the collector knows it, or else as the process does.
        self.pid = ids.pid if ids and ids.pid else inner_pid
        self._ids = ids
        self.name: str | None = None
        #: Its Python and its hook, for the file's metadata.
        self.description: dict[str, str] = {}
        #: Turns this round's ticks into nanoseconds.
        self.line = TickConverter(0, 0, 1.0)
        self.start_ns = 0
        #: From the probe's site numbers, which start at 1, to the file's.
        self.sites = array("i", [0])
        self.spans = Spans(tables)
        self.rows = OpenRows(tables)
        self.tasks = Tasks(tables, self.spans)
        self.frame_starts: dict[str, int] = {}
        self.frame_ends: list[tuple[int, str]] = []
        #: How many dropped events have their row in `losses`.
        self.reported_drops = 0
        #: By a thread's inner id, up to a time. A sampler that follows the process replaces it.
        self.sampled_sites: Callable[[int, int], SampledSites] = lambda tid, until_ns: []

    def outer_tid(self, inner_tid: int) -> int | None:
        """The id by which the collector knows one of its threads, if it does."""
        return self._ids.tid_of(inner_tid) if self._ids else None

    def track_fields(self, kind: str, name: str, tid: int | None) -> Row:
        return {"kind": kind, "name": name, "pid": self.pid, "tid": tid, "process": self.name}

    def store_frames(self) -> None:
        # Any thread may end a frame, and threads are drained one after the other.
        for time_ns, name in sorted(self.frame_ends):
            start_ns = self.frame_starts.get(name, self.start_ns)
            end_ns = self.frame_starts[name] = max(start_ns, time_ns)
            self.tables.add("frames", name=name, start_ns=start_ns, dur_ns=end_ns - start_ns)
        self.frame_ends.clear()
