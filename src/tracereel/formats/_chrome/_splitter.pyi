from typing import Any

MISSING: int
MOST_LEVELS: int
MOST_EVENT_BYTES: int
IS_LOCAL: int
HAS_ID: int
FLOWS_IN: int
FLOWS_OUT: int

class Splitter:
    def split(self, data: Any, position: int, stop: int) -> tuple[int, bool]: ...
    def take(self) -> list[bytes]: ...
