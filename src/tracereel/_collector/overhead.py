"""What a recording has cost so far: the events that were counted, each at its estimated price."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from tracereel._collector import cost, procfs
from tracereel._collector.process import TracedProcess
from tracereel._collector.tables import Tables
from tracereel._model.metadata import Overhead

# A budget first has to see what a process calls. This much of its CPU time counts as settling.
_SETTLING_NS = 2_000_000_000
_SHORTEST_SETTLED_NS = 1_000_000_000


class _Counts(NamedTuple):
    calls: int = 0
    marks: int = 0
    argument_lists: int = 0
    rows: int = 0
    stalled_ns: int = 0


class _CpuClock:
    """A process's CPU time while it is recorded. It lasts through an `exec`, as the pid does."""

    def __init__(self, pid: int | None, start_ns: int) -> None:
        self.busy_ns = 0
        self._pid = pid
        self._read_at_ns = start_ns
        self._reading_ns: int | None = None
        self._was_found = False

    def read(self) -> None:
        reading_ns = procfs.cpu_ns(self._pid) if self._pid else None
        self._was_found = reading_ns is not None
        if reading_ns is None:
            return
        now_ns = time.monotonic_ns()
        if self._reading_ns is None:  # It may have worked for long before it was recorded.
            self.busy_ns += max(0, min(reading_ns, now_ns - self._read_at_ns))
        else:
            self.busy_ns += max(0, reading_ns - self._reading_ns)
        self._reading_ns, self._read_at_ns = reading_ns, now_ns

    def extend_to(self, last_event_ns: int) -> None:
        """A process that can no longer be asked counts as busy up to its last event."""
        if not self._was_found and last_event_ns > self._read_at_ns:
            self.busy_ns += last_event_ns - self._read_at_ns
            self._read_at_ns = last_event_ns


class OverheadMeter:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._started_ns = time.monotonic_ns()
        self._clocks: dict[int, _CpuClock] = {}
        self._ended_busy_ns = 0
        self._counts = _Counts()
        #: By the fields of `Overhead`: for the whole run, and for the rounds after settling.
        self._totals, self._settled = Counter[str](), Counter[str]()
        self._given_busy_ns = self._earlier_work_ns = 0

    def leave_out_earlier_work(self) -> None:
        """For a collector whose process has done other things before."""
        self._earlier_work_ns = time.process_time_ns()

    def read_clocks(self) -> None:
        """On waking, before the program is reaped: an ended process has a clock until then."""
        for clock in self._clocks.values():
            clock.read()

    def add_round(self, processes: Iterable[TracedProcess], description: dict[str, str]) -> None:
        """Price the events that were just drained."""
        self._follow(processes)
        busy_ns = self._ended_busy_ns + sum(clock.busy_ns for clock in self._clocks.values())
        tables, zones = self._tables, self._tables.zones
        marks = zones.mark_count + tables.mark_count
        counts = _Counts(
            zones.call_count, marks, tables.argument_count, zones.row_count, tables.stalled_ns
        )
        new = _Counts(*(now - before for now, before in zip(counts, self._counts, strict=True)))
        self._counts = counts
        times = _price(new, busy_ns - self._totals["busy_ns"], description)
        if any(clock.busy_ns > _SETTLING_NS for clock in self._clocks.values()) or (
            self._ended_busy_ns > _SETTLING_NS
        ):
            self._settled.update(times)
        self._totals.update(times)

    def is_worth_storing(self) -> bool:
        """So that a file that is never finished has figures, and an idle one does not grow."""
        return self._totals["busy_ns"] > 1.5 * self._given_busy_ns + _SHORTEST_SETTLED_NS

    def figures(self) -> Overhead:
        totals = self._totals
        self._given_busy_ns = totals["busy_ns"]
        has_settled = self._settled["busy_ns"] >= _SHORTEST_SETTLED_NS
        return Overhead(
            percent=_percent(totals),
            settled_percent=_percent(self._settled) if has_settled else None,
            busy_ns=totals["busy_ns"],
            calls_ns=totals["calls_ns"],
            marks_ns=totals["marks_ns"],
            context_ns=totals["context_ns"],
            stalls_ns=totals["stalls_ns"],
            collector_ns=time.process_time_ns() - self._earlier_work_ns,
            elapsed_ns=time.monotonic_ns() - self._started_ns,
            muted=self._tables.count_muted(),
        )

    def _follow(self, processes: Iterable[TracedProcess]) -> None:
        live = set()
        for process in processes:
            pid = process.state.pid
            if pid not in self._clocks:
                known_pid = process.ids.pid if process.ids else None
                self._clocks[pid] = _CpuClock(known_pid, process.state.start_ns)
                self._clocks[pid].read()
            elif process.is_ending:
                self._clocks[pid].read()
            self._clocks[pid].extend_to(process.latest_ns())
            live.add(pid)
        for pid in self._clocks.keys() - live:
            self._ended_busy_ns += self._clocks.pop(pid).busy_ns


def _price(new: _Counts, busy_ns: int, description: dict[str, str]) -> dict[str, int]:
    times = {"busy_ns": busy_ns, "stalls_ns": new.stalled_ns}
    if any(new):  # An idle program's collector has no need to time the machine.
        hook, python = description.get("hook", ""), description.get("python", "")
        call_ns = cost.call_cost_ns(hook, python, busy_ns / max(1, new.calls))
        marks_ns = new.marks * cost.mark_cost_ns() + new.argument_lists * cost.arguments_cost_ns()
        times["calls_ns"] = round(new.calls * call_ns)
        times["marks_ns"] = round(marks_ns)
        times["context_ns"] = round(new.rows * cost.row_cost_ns())
    return times


def _percent(times: Counter[str]) -> float:
    """By how much the program's busy time is longer than it would be untraced."""
    added_ns = times["calls_ns"] + times["marks_ns"] + times["context_ns"]
    busy_ns = max(1, times["busy_ns"])
    untraced_ns = cost.untraced_ns(busy_ns, added_ns)
    return round(100 * ((busy_ns + times["stalls_ns"]) / untraced_ns - 1), 2)
