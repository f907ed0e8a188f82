"""A lock that its holder may take again."""

import os
from _thread import allocate_lock, get_ident


class ReentrantLock:
    """Stands in for RLock, since eventlet replaces each that it finds and complains of the rest."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)  # There, the holder may not exist.

    def _reset(self) -> None:
        self._lock = allocate_lock()
        self._holder: int | None = None
        self._depth = 0

    def __enter__(self) -> None:
        if self._holder != get_ident():
            self._lock.acquire()
            self._holder = get_ident()
        self._depth += 1

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._holder = None
            self._lock.release()
