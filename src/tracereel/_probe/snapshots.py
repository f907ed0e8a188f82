"""`tracereel.snapshot`. `_collector/remote/snapshots.py` does the work."""

import os
import time

from tracereel import _errors
from tracereel._errors import FileError, RecordingError
from tracereel._probe import _native, attachment, folders

SAVED = "saved"


def snapshot(path: "str | os.PathLike[str]", clear: bool = False) -> str:
    """Save what the running recording holds, from all its processes, and return the path.

    With `clear`, the recording then forgets what was saved, and goes on from here.
    """
    path, session = os.fspath(path), attachment.session
    if not session or not _native.is_recording():
        raise RecordingError(f"{path}: nothing is being recorded; call tracereel.start() first")
    folder, name = session.reachable(), folders.new_name()
    if folder == session.main:
        _request_snapshot(f"{folder}/{name}", path, clear)
        return path
    # The collector is root, and writes for another user only into a file that this user has made.
    temporary = guest_file_path(path, name)
    try:
        os.close(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
        _request_snapshot(f"{folder}/{name}", path, clear)
        os.replace(temporary, path)
    except OSError as error:
        raise FileError(f"{path}: cannot write: {error.strerror}") from error
    finally:
        if os.path.lexists(temporary):
            os.unlink(temporary)
    return path


def guest_file_path(path: str, request_name: str) -> str:
    """The file that a guest makes for its snapshot, and renames to `path` when it is whole."""
    return os.path.join(os.path.dirname(path), f".tracereel-{request_name}.snapshot")


def _request_snapshot(stem: str, path: str, clear: bool) -> None:
    """Leave a request, wait for the reply, and raise the collector's error if it has one."""
    try:
        absolute_path = path if path[:1] == "/" else f"{os.getcwd()}/{path}"
        os.symlink(f"{bool(clear):d} {time.monotonic_ns()} {absolute_path}", f"{stem}.request")
        while not os.path.lexists(f"{stem}.reply"):
            if not _native.ring() or not os.path.isdir(os.path.dirname(stem)):
                raise RecordingError(f"{path}: the recording ended before the snapshot was taken")
            time.sleep(0.01)
        outcome, _, text = os.readlink(f"{stem}.reply").partition(" ")
        os.unlink(f"{stem}.reply")
    except OSError as error:
        raise RecordingError(f"{path}: the collector cannot be reached: {error}") from error
    if outcome != SAVED:
        raise getattr(_errors, outcome)(text)
