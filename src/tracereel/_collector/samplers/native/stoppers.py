"""The threads that stop the program's threads.

A thread stops only once it has a CPU, and only its tracer can let it go. So each stop has a thread
of the collector to itself, and neither the sampler nor another stop ever waits for it.
"""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tracereel._collector.samplers.native._ptrace import Tracer

_MOST_THREADS = 256
_IDLE_SECONDS = 10
_POLL_SECONDS = 0.001


class Stoppers:
    def __init__(self) -> None:
        self.failure: Exception | None = None
        self.closing = threading.Event()
        self._jobs: queue.SimpleQueue[Callable[[Tracer], None] | None] = queue.SimpleQueue()
        self._lock, self._admission = threading.Lock(), threading.Lock()
        self._threads: set[threading.Thread] = set()
        #: Those that are waiting or running.
        self._job_count = 0

    def add(self, job: Callable[[Tracer], None]) -> None:
        with self._admission, self._lock:
            self._job_count += 1
            if len(self._threads) < min(self._job_count, _MOST_THREADS):
                thread = threading.Thread(target=self._run, name="tracereel-stop", daemon=True)
                with suppress(RuntimeError):  # There are too many threads, so it waits its turn.
                    thread.start()
                    self._threads.add(thread)
        self._jobs.put(job)

    @contextmanager
    def paused(self, deadline: float) -> Iterator[None]:
        """No stop begins, and those under way have until the deadline to end."""
        with self._admission:
            while self._job_count and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            yield

    def close(self, deadline: float) -> None:
        """A thread that does not stop by then is let go when the collector ends."""
        self.closing.set()
        with self._lock:
            threads = list(self._threads)
        for _ in threads:
            self._jobs.put(None)
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _run(self) -> None:
        tracer, is_needed = Tracer(), True
        while is_needed:
            try:
                job = self._jobs.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                job = None
            try:
                if job:
                    job(tracer)
            except Exception as error:
                self.failure = self.failure or error
            with self._lock:
                self._job_count -= bool(job)
                is_spare = not job and self._job_count < len(self._threads)
                # Ending is the only way to let go of a thread that has died.
                if tracer.is_attached or is_spare or (not job and self.closing.is_set()):
                    self._threads.discard(threading.current_thread())
                    is_needed = False
