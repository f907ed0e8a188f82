"""The hidden file beside a recording of `--keep-slow`, with what its collector still holds back.

It is a .reel file of rows that follow one checkpoint of the recording, and is replaced whenever
there is a new one. So the recording itself can stay append-only, and get only what is final.
"""

import os
from contextlib import suppress


def tail_path(path: str) -> str:
    folder, name = os.path.split(os.path.realpath(path))
    return os.path.join(folder, f".{name[-200:]}.tail")


def tails_beside(path: str) -> list[str]:
    """All in its folder. A recording that was renamed, copied or gzipped there may own one."""
    folder = os.path.dirname(os.path.realpath(path))
    with suppress(OSError):
        names = (name for name in os.listdir(folder) if name[0] == "." and name.endswith(".tail"))
        return [os.path.join(folder, name) for name in sorted(names)]
    return []


def unfinished_tail_path(path: str) -> str:
    return f"{tail_path(path)}.new"


def remove_tail(path: str) -> None:
    """That of the recording at this path."""
    for name in (tail_path(path), unfinished_tail_path(path)):
        with suppress(OSError):
            os.unlink(name)
