"""A command's temporary files, and what else must be undone if a signal ends it.

Such a command does not unwind, so `finally` blocks do not run: `undo_all` runs in their place.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_PREFIX = "tracereel-scratch-"
_undo_actions: list[Callable[[], object]] = []


@contextmanager
def undone_on_signal(undo: Callable[[], object]) -> Iterator[None]:
    _undo_actions.append(undo)
    try:
        yield
    finally:
        _undo_actions.remove(undo)


@contextmanager
def undone_at_end(undo: Callable[[], object]) -> Iterator[None]:
    """`undo` runs when the block ends, however it ends."""
    with undone_on_signal(undo):
        try:
            yield
        finally:
            undo()


def undo_all() -> None:
    for undo in _undo_actions[::-1]:
        with suppress(OSError):
            undo()


@contextmanager
def scratch_folder() -> Iterator[str | None]:
    """A temporary folder, or None if none can be made: many commands do not need one."""
    import tempfile

    try:
        folder = tempfile.mkdtemp(prefix=_PREFIX)
    except OSError:
        yield None
        return
    with undone_at_end(lambda: remove_folder(folder)):
        yield folder


def users_temporary_folder() -> str | None:
    """The one that holds the scratch folders, for messages and for files that are to last."""
    import tempfile

    folder = tempfile.tempdir
    while folder and os.path.basename(folder).startswith(_PREFIX):
        folder = os.path.dirname(folder)
    return folder


def remove_folder(folder: str) -> None:
    """It is renamed first, since threads or a cluster's workers may still be adding to it."""
    import shutil

    with suppress(OSError):
        os.rename(folder, f"{folder}-gone")
    for name in (folder, f"{folder}-gone"):
        shutil.rmtree(name, ignore_errors=True)
