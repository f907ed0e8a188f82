from collections.abc import Iterable

from tracereel._collector._pool import Pool

NOT_BLOCKED: int
UNKNOWN_CALL: int

class Interpreter:
    layout: dict[str, int]
    def __init__(self, pid: int, pool: Pool) -> None: ...
    def read(self, address: int, size: int) -> bytes | None: ...
    def words(self, addresses: Iterable[int], offset: int = 0) -> list[int]: ...
    def stamp_of(self, code: int) -> int | None: ...
    def threads_if_changed(self, even_if_not: bool) -> list[tuple[int, int]] | None: ...
    def gil_holder(self) -> int: ...
    def look(self, threads: list[Thread], checks_sleepers: bool) -> list[Thread]: ...
    def adopt_frames(self, thread: Thread, frames: list[tuple[int, int, int, int]]) -> bool: ...

class ProcFile:
    def __init__(self, path: bytes, descriptor: int) -> None: ...

class Thread:
    address: int
    serial: int
    ident: int
    tid: int
    times_file: ProcFile | None
    state_file: ProcFile | None
    is_gone: bool
    is_known: bool
    is_cut: bool
    time_ns: int
    call: int
    argument: int
    fourth_argument: int
    interrupted_call: int
    stack_pointer: int
    program_counter: int
    running_ns: int
    queued_ns: int
    turns: int
    has_only_been_woken: bool
    def __init__(self, address: int, serial: int) -> None: ...
    def take_changes(self, everything: bool) -> tuple[int, list[tuple[int, int]]]: ...
    def frame(self, depth: int) -> tuple[int, int, bool]: ...
