from typing import TypeVar

_Location = TypeVar("_Location")

class Step:
    def __init__(self, base_register: int, base_offset: int, saved: dict[int, int]) -> None: ...

def take_steps(
    location: _Location,
    registers: dict[int, int],
    known: dict[int, _Location],
    pieces: tuple[tuple[int, bytes], ...],
    last_address: int,
    locations: list[_Location],
    bases: list[int],
    most_frames: int,
) -> tuple[_Location, dict[int, int]]: ...
def find_word_in(ranges: bytes, data: bytes, offset: int) -> int: ...
