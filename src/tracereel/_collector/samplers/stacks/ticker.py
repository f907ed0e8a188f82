"""The thread that decides when to look."""

import sys
import threading
import time
from collections.abc import Callable

from tracereel._collector.samplers.stacks._ticking import Beat
from tracereel._collector.signal_mask import signals_blocked
from tracereel._model.metadata import LONGEST_WEIGHT_NS

# With so many threads that a look takes longer than this share of the time, looks get rarer.
# Whoever asks for an interval below the usual one may have more.
_USUAL_INTERVAL_NS, _USUAL_BUSY_SHARE, _MOST_BUSY_SHARE = 10_000_000, 0.07, 0.25
# The longest that draining keeps the GIL from a look. Looks that are put off while the program
# makes many calls would land on whatever it does next.
_SWITCH_SECONDS = 0.0003


class Ticker:
    """Runs `sample` on a thread, once there is something to look at, and again after it returns."""

    def __init__(self, interval_ns: int, sample: Callable[[Beat], None]) -> None:
        self.failure: Exception | None = None
        self._sample = sample
        self._bell = threading.Lock()
        self._bell.acquire()
        heaviest = max(1, LONGEST_WEIGHT_NS // interval_ns)
        share = _MOST_BUSY_SHARE if interval_ns < _USUAL_INTERVAL_NS else _USUAL_BUSY_SHARE
        affordable_ns = int(share * interval_ns)
        self.beat = Beat(interval_ns, heaviest, affordable_ns, self._bell, time.monotonic_ns())
        self._thread = threading.Thread(target=self._run, name="tracereel-sample", daemon=True)

    def wake(self) -> None:
        """There is something to look at."""
        if self._thread.ident is None:
            sys.setswitchinterval(_SWITCH_SECONDS)
            with signals_blocked():
                self._thread.start()
        elif self._bell.locked():
            self._bell.release()

    def close(self) -> None:
        self.beat.is_closed = True
        if self._thread.ident is not None:
            self.wake()
            self._thread.join()

    def _run(self) -> None:
        try:
            while not self.beat.is_closed:
                self.beat.start()
                self._sample(self.beat)
                if not self.beat.is_closed:
                    self._bell.acquire()
        except Exception as error:
            self.failure = error
