from tracereel._columnar.binaries import Buffer

MISSING: int
MOST_LEVELS: int
MOST_EVENT_BYTES: int
IS_LOCAL: int
HAS_ID: int
FLOWS_IN: int
FLOWS_OUT: int
BINDS_ENCLOSING: int
OF_PROCESS: int
IS_GLOBAL: int

class Splitter:
    def __len__(self) -> int: ...
    def split(self, data: Buffer, position: int, stop: int) -> tuple[int, bool]: ...
    def take(self) -> list[bytes]: ...

def count_backslashes(data: Buffer, position: int, stop: int) -> tuple[int, int, int]: ...
