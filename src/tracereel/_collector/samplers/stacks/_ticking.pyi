import threading

from tracereel._collector.samplers.stacks._reading import Interpreter

class Beat:
    least_step: int
    is_closed: bool
    missed: int
    def __init__(
        self, interval_ns: int, heaviest: int, affordable_ns: int, bell: threading.Lock, seed: int
    ) -> None: ...
    def start(self) -> None: ...
    def wait(self) -> int: ...

def look_ahead(interpreters: list[Interpreter], beat: Beat, lock: threading.Lock) -> int | None: ...
