"""Text for people: made safe for a terminal, and laid out."""

import sys
from contextlib import suppress

from tracereel._util.wording import counted, file_size, printable


def say(line: str = "") -> None:
    """One line on stderr. If that is closed, there is nobody to tell."""
    if sys.stderr:
        with suppress(OSError):
            print(printable(line), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    say(f"tracereel: warning: {text}")


def say_written(path: str) -> None:
    from tracereel._util.files import size_on_disk

    size = size_on_disk(path)  # A pipe has none.
    say(f"Wrote {path} ({file_size(size)})." if size else f"Wrote {path}.")


def say_after_table(line: str) -> None:
    sys.stdout.flush()  # The two may share a log.
    say(line)


def say_cut(rows: int) -> None:
    say_after_table(f"The table stops at {counted(rows, 'row')}; --top 0 shows all.")


def say_children_left_out(count: int) -> None:
    if count:
        who = "a Python child process" if count == 1 else f"{count:,} Python child processes"
        say_after_table(f"It has {who}, as a server's workers are; --children adds those.")
