"""Starts the probe in each Python process of a recording.

This folder is on PYTHONPATH, so the interpreter itself runs the program, and its argv, `__main__`,
tracebacks and exit are the real ones. Any Python may come here, one without tracereel included.
"""

import _signal  # type: ignore[import-not-found]
import os
import sys

_HERE = os.path.dirname(__file__)


def _join(folder: str) -> None:
    package_parent = os.path.dirname(os.path.dirname(os.path.dirname(_HERE)))
    sys.path.append(package_parent)
    try:
        from tracereel._probe import attachment
    except Exception:
        for name in [name for name in sys.modules if name.partition(".")[0] == "tracereel"]:
            del sys.modules[name]
        version = sys.version.partition(" ")[0]
        where = sys.executable + " (Python " + version + ")"
        _say_why_not(folder, "tracereel is not installed in " + where)
    else:
        attachment.attach_at_start_up()
    finally:
        sys.path.pop()


def _is_sub_interpreter() -> bool:
    """Only the main one may set a signal's handler, and nothing can set this signal's."""
    try:
        _signal.signal(_signal.SIGKILL, _signal.SIG_DFL)
    except (OSError, ValueError) as refusal:
        return isinstance(refusal, ValueError)
    return False


def _say_why_not(folder: str, reason: str) -> None:
    try:
        with open(os.path.join(folder, str(os.getpid()) + "-00000000.skipped"), "wb") as file:
            file.write(os.fsencode(reason))
    except OSError:
        return  # The recording is over.


def _boot() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    sys.path_importer_cache.pop(_HERE, None)
    folder = os.environ.get("TRACEREEL_SESSION")
    if folder and _is_sub_interpreter():
        _say_why_not(folder, "only its main interpreter was, and it ran a sub-interpreter")
    elif folder:
        _join(folder)
    # Hand over to the sitecustomize that this one hides. If there is none, `site` expects the
    # ImportError.
    del sys.modules["sitecustomize"]
    import sitecustomize  # type: ignore[import-not-found]  # noqa: F401


_boot()
