"""Starts the probe in each Python process of a recording.

This folder is on PYTHONPATH, so the interpreter itself runs the program, and its argv, `__main__`,
tracebacks and exit are the real ones. Any Python may come here, one without tracereel included.
"""

import _signal  # type: ignore[import-not-found]
import os
import sys

_HERE = os.path.dirname(__file__)
_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(_HERE)))
#: The file that each leaves in a tool's environment, and its command that builds a tool again.
_TOOL_INSTALLERS = {"uv-receipt.toml": "uv tool upgrade", "pipx_metadata.json": "pipx reinstall"}
_OLDEST_PYTHON = (3, 11)
_SESSION_VARIABLES = ("TRACEREEL_SESSION", "TRACEREEL_GUEST_SESSION")


def _join() -> None:
    """The program gets `tracereel`, and none of the libraries that lie beside it."""
    sys.path.append(_PACKAGE_PARENT)
    try:
        from tracereel._probe import attachment
    except Exception as error:
        for name in [name for name in sys.modules if name.partition(".")[0] == "tracereel"]:
            del sys.modules[name]
        _say_why_not(_explain(error))
    else:
        attachment.attach_at_start_up()
    finally:
        sys.path.pop()


def _explain(error: Exception) -> str:
    python = sys.executable + " (Python " + sys.version.partition(" ")[0] + ")"
    if sys.version_info[:2] < _OLDEST_PYTHON:
        return python + " is too old for tracereel"
    if isinstance(error, OSError):
        return "tracereel's files cannot be read: " + str(error)
    if isinstance(error, ImportError):
        missing = "tracereel is not installed in " + python
        if isinstance(error, ModuleNotFoundError) and str(error.name).startswith("tracereel"):
            return missing + _advice_for_another_version()
        return missing + ", and the recorder's own copy does not load there: " + str(error)
    return "a bug in tracereel (" + repr(error) + "); " + _save_traceback()


def _advice_for_another_version() -> str:
    """The probe is compiled for one version of Python, which its file's name gives."""
    import shlex

    tags = [
        name.split("-")[1]
        for name in sorted(os.listdir(os.path.dirname(_HERE)))
        if name.startswith("_native.cpython-")
    ]
    versions = " and ".join(tag[0] + "." + tag[1:] for tag in tags)
    python = shlex.quote(sys.executable)
    prefix = os.path.join(_PACKAGE_PARENT, os.pardir, os.pardir, os.pardir)
    advice = "run `" + python + " -m pip install .` in tracereel's clone"
    for receipt, command in _TOOL_INSTALLERS.items():
        if os.path.exists(os.path.join(prefix, receipt)):
            rebuild = command + " --python " + python + " tracereel"
            advice = "to build it for this version instead, run `" + rebuild + "`"
    return ", and the tracereel command was built for Python " + versions + "; " + advice


def _save_traceback() -> str:
    """As `tracereel._util.bugs` does, which cannot be imported when tracereel cannot."""
    import tempfile
    import traceback

    try:
        descriptor, path = tempfile.mkstemp(".txt", "tracereel-bug-")
        with open(descriptor, "w", encoding="utf-8", errors="backslashreplace") as file:
            traceback.print_exc(file=file)
    except OSError:
        return "its traceback could not be saved:\n" + traceback.format_exc()
    return "its traceback is in " + path


def _is_sub_interpreter() -> bool:
    """Only the main one may set a signal's handler, and nothing can set this signal's."""
    try:
        _signal.signal(_signal.SIGKILL, _signal.SIG_DFL)
    except (OSError, ValueError) as refusal:
        return isinstance(refusal, ValueError)
    return False


def _say_why_not(reason: str) -> None:
    name = str(os.getpid()) + "-00000000.skipped"
    for folder in filter(None, map(os.environ.get, _SESSION_VARIABLES)):
        try:
            os.symlink(os.fsencode(reason)[:4000], os.path.join(folder, name))
        except OSError:
            continue  # It is another user's, or the recording is over.
        return


def _boot() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    sys.path_importer_cache.pop(_HERE, None)
    folder = os.environ.get("TRACEREEL_SESSION")
    if folder and _is_sub_interpreter():
        _say_why_not("only its main interpreter was, and it ran a sub-interpreter")
    elif folder:
        _join()
    # Hand over to the sitecustomize that this one hides. If there is none, `site` expects the
    # ImportError.
    del sys.modules["sitecustomize"]
    import sitecustomize  # type: ignore[import-not-found]  # noqa: F401


_boot()
