"""`tracereel.snapshot`. `_collector/snapshots.py` does the work."""

import marshal
import os
import time

from tracereel import _errors
from tracereel._errors import RecordingError
from tracereel._probe import _native, attachment, pools


def snapshot(path: "str | os.PathLike[str]", clear: bool = False) -> str:
    """Save what the running recording holds, from all its processes, and return the path.

    With `clear`, the recording then forgets what was saved, and goes on from here.
    """
    path = os.fspath(path)
    if not _native.is_recording():
        raise RecordingError(f"{path}: nothing is being recorded; call tracereel.start() first")
    stem = f"{attachment.session_folder}/{pools.new_name()}"
    try:
        with open(stem, "wb") as file:
            whole_path = path if path[:1] == "/" else f"{os.getcwd()}/{path}"
            marshal.dump((whole_path, bool(clear), time.monotonic_ns()), file)
        os.rename(stem, f"{stem}.request")
        while not os.access(f"{stem}.reply", os.F_OK):
            if not _native.ring():
                raise RecordingError(f"{path}: the recording ended before the snapshot was taken")
            time.sleep(0.01)
        with open(f"{stem}.reply", "rb") as reply:
            failure = marshal.load(reply)
        os.unlink(f"{stem}.reply")
    except OSError as error:
        raise RecordingError(f"{path}: the collector cannot be reached: {error}") from error
    if failure:
        raise getattr(_errors, failure[0])(failure[1])
    return path
