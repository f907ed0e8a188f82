"""The thread that unwinds and names stacks. A large library holds up nothing but this thread."""

import queue
import threading
import time
from collections.abc import Callable

# Of the copies of stacks that wait their turn.
_MOST_WAITING_BYTES = 1 << 26
_BATCH_SECONDS = 0.05

#: With the size of its copy.
_Job = tuple[Callable[[], object], int]


class Resolver:
    def __init__(self) -> None:
        self.failure: Exception | None = None
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._waiting_bytes = 0
        self._is_closed = False
        self._is_awaited = threading.Event()
        self._thread = threading.Thread(target=self._run, name="tracereel-unwind", daemon=True)

    @property
    def is_overloaded(self) -> bool:
        return self._waiting_bytes > _MOST_WAITING_BYTES

    def add(self, job: Callable[[], object], size: int) -> None:
        with self._lock:
            self._waiting_bytes += size
            if self._thread.ident is None:
                self._thread.start()
        self._jobs.put((job, size))

    def catch_up(self, deadline: float) -> None:
        """Wait for the jobs so far, but not beyond this reading of the monotonic clock."""
        if self._thread.is_alive():
            done = threading.Event()
            self._jobs.put((done.set, 0))
            self._is_awaited.set()
            done.wait(max(0, deadline - time.monotonic()))
            self._is_awaited.clear()

    def close(self) -> None:
        self._is_closed = True
        self._jobs.put(None)

    def _next_job(self) -> _Job | None:
        """Jobs take half the time in batches, when their code and tables are in the CPU's cache."""
        if self._jobs.empty():
            self._is_awaited.wait(_BATCH_SECONDS)
        return self._jobs.get()

    def _run(self) -> None:
        while (entry := self._next_job()) and not self._is_closed:
            job, size = entry
            try:
                job()
            except Exception as error:
                self.failure = self.failure or error
            with self._lock:
                self._waiting_bytes -= size
