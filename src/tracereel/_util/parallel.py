"""Working ahead on other threads, with results in order and memory bounded.

`concurrent.futures` is imported late, since it would slow every recording's start.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_thread = threading.local()


@contextmanager
def on_one_core() -> Iterator[None]:
    """What this thread does meanwhile starts no others."""
    _thread.is_alone = True
    try:
        yield
    finally:
        _thread.is_alone = False


def is_on_one_core() -> bool:
    return getattr(_thread, "is_alone", False)


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def prefetch(items: Iterator[_Item], after: int = 0) -> Iterator[_Item]:
    """Another thread makes each item while the one before is in use. None is no item.

    It starts only `after` so many items, which spares a short pass its cost and its imports.
    """
    if is_on_one_core():
        yield from items
        return
    for _ in range(after):
        if (item := next(items, None)) is None:
            return
        yield item
    from concurrent.futures import ThreadPoolExecutor

    has_left = threading.Event()
    takers = (*getattr(_thread, "takers", ()), has_left)
    with ThreadPoolExecutor(1, "tracereel-read", setattr, (_thread, "takers", takers)) as thread:
        try:
            coming = thread.submit(next, items, None)
            while (item := coming.result()) is not None:
                coming = thread.submit(next, items, None)
                yield item
        finally:
            has_left.set()


def cancellable(items: Iterable[_Item]) -> Iterator[_Item]:
    """For a long pass that makes one item of `prefetch`: else Ctrl-C would wait for its end."""
    for item in items:
        if any(has_left.is_set() for has_left in getattr(_thread, "takers", ())):
            from concurrent.futures import CancelledError

            raise CancelledError
        yield item


def parallel_map(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    if is_on_one_core():
        yield from map(function, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    workers = min(core_count(), 4)
    pending: deque[Future[_Result]] = deque()
    executor = ThreadPoolExecutor(workers, "tracereel-read")
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
