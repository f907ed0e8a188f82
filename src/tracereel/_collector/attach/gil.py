"""Whether a process's GIL is worth asking for. A thread that has asked cannot be called back."""

from tracereel._collector.outside.target import Target
from tracereel._collector.samplers.stacks._reading import NOT_BLOCKED
from tracereel._collector.samplers.stacks.process import SampledProcess


class GilWatch:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._process = SampledProcess(target.pid, *target.new_pool())
        #: The count of handovers and the holder's turns on a CPU, at the last look that had doubts.
        self._doubted: tuple[int, int | None] | None = None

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
        if not holder:
            return False
        handovers, before = self.handovers(), self._doubted
        if before and before[0] != handovers:
            return False
        has_waiters = any(t.sighting and t.sighting.reason == "gil" for t in threads)
        if has_waiters or (before and before[1] is None):
            self._doubted = handovers, None
            return True
        if holder.call == NOT_BLOCKED or (before and before[1] != holder.turns):
            return False
        self._doubted = handovers, holder.turns
        return True
