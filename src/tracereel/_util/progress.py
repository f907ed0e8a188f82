"""Long loops say how far they are. The command line sets `reporter` to draw that."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

Advance = Callable[[int], None]

reporter: Callable[[str, int], AbstractContextManager[Advance]] | None = None


@contextmanager
def task(description: str, total: int) -> Iterator[Advance]:
    if reporter is None:
        yield lambda amount: None
    else:
        with reporter(description, total) as advance:
            yield advance
