"""What a writer had to change or leave out, said once at its end."""

import warnings
from collections import Counter
from typing import SupportsInt

from tracereel._errors import TraceWarning


class Omissions:
    def __init__(self) -> None:
        self._changes: list[str] = []
        self._left_out: Counter[str] = Counter()

    def changed(self, text: str) -> None:
        self._changes.append(text)

    def left_out(self, what: str, count: SupportsInt) -> None:
        self._left_out[what] += int(count)

    def warn(self, path: str) -> None:
        left_out = ", ".join(f"{n:,} {what}" for what, n in self._left_out.items() if n)
        for text in self._changes + ([f"left out: {left_out}"] if left_out else []):
            warnings.warn(f"{path}: {text}", TraceWarning, stacklevel=2)
