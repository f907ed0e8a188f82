"""Whether a process's GIL is worth asking for. A thread that has asked cannot be called back."""

from typing import NamedTuple

from tracereel._collector.outside.target import Target
from tracereel._collector.samplers.stacks._reading import NOT_BLOCKED
from tracereel._collector.samplers.stacks.process import SampledProcess


class _Look(NamedTuple):
    handovers: int
    #: How often the holder has been given a CPU.
    holder_turns: int
    has_waiters: bool


class GilWatch:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._process = SampledProcess(target.pid, *target.new_pool())
        #: The last one at which the GIL seemed stuck.
        self._stuck_look: _Look | None = None

    def inner_tids(self) -> list[int]:
        """Those of its Python threads, at the last `seems_stuck`."""
        tids = (thread.raw.tid for thread in self._process.threads())
        return list(dict.fromkeys([self._target.inner_pid, *tids]))

    def handovers(self) -> int:
        """How often it has gone from one thread to another."""
        return self._target.memory.word(self._target.runtime.switch_number)

    def seems_stuck(self) -> bool:
        """Whether its holder is blocked or keeps others waiting, and has not been seen to go on."""
        self._process.tick(1, 1)
        threads = self._process.threads()
        holder = next((thread.raw for thread in threads if self._process.has_gil(thread)), None)
        handovers, before = self.handovers(), self._stuck_look
        if not holder or (before and before.handovers != handovers):
            return False
        # A waiter wakes every few milliseconds, and then does not look like one.
        has_waiters = bool(before and before.has_waiters) or any(
            thread.sighting and thread.sighting.reason == "gil" for thread in threads
        )
        has_run = holder.call == NOT_BLOCKED or (before and before.holder_turns != holder.turns)
        if has_run and not has_waiters:
            return False
        self._stuck_look = _Look(handovers, holder.turns, has_waiters)
        return True
