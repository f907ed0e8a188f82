import mmap

def open_event(
    tid: int, cpu: int, from_exec: bool, wake_bytes: int, *, idle: bool = False
) -> int: ...
def read_ring(
    ring: mmap.mmap, cpu: int
) -> tuple[list[tuple[int, int, int, bool, bool]], int, bool]: ...
