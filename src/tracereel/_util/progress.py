"""Long loops say how far they are. The command line sets `reporter` to draw that."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

Advance = Callable[[int], None]

reporter: Callable[[str, int], AbstractContextManager[Advance]] | None = None


def task(description: str, total: int) -> AbstractContextManager[Advance]:
    return reporter(description, total) if reporter else nullcontext(lambda amount: None)
