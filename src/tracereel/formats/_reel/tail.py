"""The hidden file beside a recording of `--keep-slow`, with what its collector still holds back.

It is a .reel file of rows that follow one checkpoint of the recording, and is replaced whenever
there is a new one. So the recording itself can stay append-only, and get only what is final.
"""

import os
from contextlib import suppress


def tail_path(path: str) -> str:
    folder, name = os.path.split(os.path.realpath(path))
    return os.path.join(folder, f".{name[-200:]}.tail")


def unfinished_tail_path(path: str) -> str:
    return f"{tail_path(path)}.new"


def remove_tail(path: str) -> None:
    """That of the recording at this path."""
    for name in (tail_path(path), unfinished_tail_path(path)):
        with suppress(OSError):
            os.unlink(name)
