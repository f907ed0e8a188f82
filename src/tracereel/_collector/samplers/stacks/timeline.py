"""One process's samples as rows. A wait that goes on is one row, and costs nothing meanwhile."""

from typing import NamedTuple

from tracereel._collector.samplers.stacks.code import Frame

#: Outermost first.
Stack = tuple[Frame, ...]


class Holder(NamedTuple):
    tid: int
    frame: Frame | None


class LateStack:
    """A stack with native frames, which another thread fills in after the sample."""

    def __init__(self, frames: Stack) -> None:
        #: Until then, and if that fails, those that the sampler found.
        self.frames = frames
        self.is_ready = False


class Sighting(NamedTuple):
    """What a thread was found doing. The fields are those of the table `samples`."""

    stack: Stack
    reason: str | None
    lock: int | None = None
    holder: Holder | None = None
    timed: bool = False
    #: With `--native`, what takes the place of `stack`.
    late: LateStack | None = None


#: A thread's tid; the first and the last moment; the number of samples, and of the intervals that
#: they stand for; and what was found.
SampleRow = tuple[int, int, int, int, int, Sighting]


class _Wait(NamedTuple):
    sighting: Sighting
    began_ns: int
    #: Of the part that is in no row yet: its first moment, if known, and the totals before it.
    first_ns: int | None
    ticks: int
    intervals: int


class Timeline:
    def __init__(self) -> None:
        self.rows: list[SampleRow] = []
        self._waits: dict[int, _Wait] = {}
        self._without_first: list[int] = []
        #: The totals before the running tick, and the time of the last one.
        self._ticks = self._intervals = self._last_ns = 0
        self._tick_ns = self._weight = 0

    def begin_tick(self, time_ns: int, intervals: int) -> None:
        self._tick_ns, self._weight = time_ns, intervals
        for tid in self._without_first:
            if (wait := self._waits.get(tid)) and wait.first_ns is None:
                self._waits[tid] = wait._replace(first_ns=time_ns)
        self._without_first.clear()

    def end_tick(self) -> None:
        self._ticks += 1
        self._intervals += self._weight
        self._last_ns = self._tick_ns

    def add(self, tid: int, time_ns: int, sighting: Sighting) -> None:
        """A thread that is not added in a tick goes on with its wait."""
        time_ns = max(time_ns, self._tick_ns)
        if wait := self._waits.get(tid):
            if wait.sighting == sighting:
                return
            self.end_wait(tid)
        if sighting.reason:
            self._waits[tid] = _Wait(sighting, time_ns, time_ns, self._ticks, self._intervals)
        else:
            self.rows.append((tid, time_ns, time_ns, 1, self._weight, sighting))

    def end_wait(self, tid: int) -> None:
        if wait := self._waits.pop(tid, None):
            self._add_row(tid, wait)

    def end_waits(self) -> None:
        for tid in list(self._waits):
            self.end_wait(tid)

    def store_waits(self, began_after_ns: int) -> None:
        """Between ticks: make rows of what has passed of the waits that began after this time."""
        for tid, wait in self._waits.items():
            if wait.began_ns > began_after_ns and wait.first_ns is not None:
                self._add_row(tid, wait)
                totals = self._ticks, self._intervals
                self._waits[tid] = _Wait(wait.sighting, wait.began_ns, None, *totals)
                self._without_first.append(tid)

    def tids(self) -> set[int]:
        """Those of the threads and the holders in its rows, and in the waits that go on."""
        found = [(tid, wait.sighting) for tid, wait in self._waits.items()]
        found += [(row[0], row[-1]) for row in self.rows]
        holders = {sighting.holder.tid for _, sighting in found if sighting.holder}
        return holders | {tid for tid, _ in found}

    def stacks_of(self, tid: int, until_ns: int) -> list[tuple[Stack, int]]:
        """Those of a thread's rows and of its wait, each with when it was last seen by then."""
        seen = [(row[-1], row[1], row[2]) for row in self.rows if row[0] == tid]
        if wait := self._waits.get(tid):
            seen.append((wait.sighting, wait.began_ns, self._last_ns))
        return [
            (sighting.stack, min(last_ns, until_ns))
            for sighting, first_ns, last_ns in seen
            if first_ns < until_ns
        ]

    def _add_row(self, tid: int, wait: _Wait) -> None:
        sighting, _, first_ns, ticks, intervals = wait
        if first_ns is not None and (count := self._ticks - ticks):
            last_ns = max(first_ns, self._last_ns) if count > 1 else first_ns
            self.rows.append((tid, first_ns, last_ns, count, self._intervals - intervals, sighting))
