"""Shrinks an input that raises an error, for tests/fuzz: shrink.py TARGET INPUT OUTPUT."""

import sys
from pathlib import Path

import targets
from targets import SEPARATOR


def shrunk(target, data):
    """A smaller input that still fails at the same place."""
    wanted, use = _fault(target, data), data[:1]
    if not wanted:
        sys.exit("This input raises no error.")
    use = b"-" if _fault(target, b"-" + data[1:]) == wanted else use

    def fails(pieces):
        return _fault(target, use + SEPARATOR.join(pieces)) == wanted

    pieces = _fewer(data[1:].split(SEPARATOR), fails, finest=1)
    for n, piece in enumerate(pieces):
        others = pieces[:n], pieces[n + 1 :]
        finest = max(8, len(piece) // 16)
        pieces[n] = _fewer(piece, lambda new, o=others: fails([*o[0], new, *o[1]]), finest)
    return use + SEPARATOR.join(pieces)


def _fewer(items, fails, finest):
    size = 1 << len(items).bit_length()
    while (size := size // 2) >= finest:
        for start in reversed(range(0, len(items), size)):
            if fails(shorter := items[:start] + items[start + size :]):
                items = shorter
    return items


def _fault(target, data):
    try:
        targets.run(target, data)
    except Exception as error:
        return targets.place_of(error)
    return None


if __name__ == "__main__":
    Path(sys.argv[3]).write_bytes(shrunk(sys.argv[1], Path(sys.argv[2]).read_bytes()))
