"""Joining and leaving a collector's session. `_collector/session.py` describes its folder."""

import atexit
import marshal
import os
import sys

from tracereel._probe import _native, environment, hooks, listeners, pools

#: The session that this process has joined, even if it is over: its children may find a new one.
session_folder: str | None = None
_hook = "none"
_has_started_up = False


def attach_at_start_up() -> None:
    """Both `boot/sitecustomize.py` and `boot/tracereel.pth` call this."""
    global _has_started_up
    folder = os.environ.get(environment.SESSION_VARIABLE)
    if folder and not _has_started_up:
        _has_started_up = True
        attach(folder, at_start_up=True)


def attach(folder: str, *, at_start_up: bool = False, is_fork: bool = False) -> None:
    """Record this process into the session. If no pool can be made, warn and run untraced."""
    global session_folder, _hook
    session_folder, name = folder, _process_name()
    try:
        with open(f"{folder}/options", "rb") as file:
            options = marshal.load(file)
        if not options["children"]:
            environment.withdraw(os.environ)
            if is_fork:
                detach()
                return
        listeners.install(options["gc"], options["logging"])
        pools.map_pool(folder, options["spare_folder"], at_start_up, options["native"])
    except OSError as error:
        detach()
        session_folder = folder
        if not isinstance(error, FileNotFoundError):  # Else the recording is over.
            _run_untraced(folder, f"no pool could be made in {folder}: {error.strerror}")
        return
    if not is_fork:
        _native.resume()
    atexit.unregister(_before_exit)
    atexit.register(_before_exit)
    if options["hook"] != "none":
        _hook, remark = hooks.install(options["hook"], options["native"]["c_calls"])
        if remark and not is_fork:
            warn(remark)
    _native.describe_process(name, sys.version.partition(" ")[0], _hook)
    _native.ring()


def detach() -> None:
    global session_folder, _hook
    _check_hook()
    if _hook != "none":
        hooks.remove()
    _native.detach()
    listeners.remove()
    session_folder, _hook = None, "none"


def warn(text: str) -> None:
    try:
        os.write(2, os.fsencode(f"tracereel: warning: {text}\n"))
    except OSError:
        return  # A program without a stderr still runs.


def _run_untraced(folder: str, reason: str) -> None:
    warn(f"running untraced: {reason}")
    try:
        with open(f"{folder}/{pools.new_name()}.skipped", "wb") as file:
            file.write(os.fsencode(reason))
    except OSError:
        return  # The warning will have to do.


def _process_name() -> str:
    arguments = getattr(sys, "argv", [])
    before = sys.orig_argv[: len(sys.orig_argv) - len(arguments) + 1]
    if arguments[:1] == ["-m"] and before:
        return before[-1]
    if arguments[:1] == ["-c"] and before and "from multiprocessing." in before[-1]:
        return before[-1].partition("from ")[2].partition(" ")[0]
    folder, script = os.path.split(str(arguments[0])) if arguments else ("", "")
    if script == "__main__.py":
        return os.path.basename(folder)
    return "python" if script in ("", "-c", "-") else script


def _check_hook() -> None:
    if _hook != "none" and _native.is_recording() and not hooks.is_installed():
        _native.note_unrecorded("another tool took the hook that reports calls")


def _before_exit() -> None:
    _check_hook()
    _native.note_orderly_exit()


def _attach_in_child() -> None:
    """The native side has already let go of the parent's pool."""
    if session_folder:
        attach(session_folder, is_fork=True)


os.register_at_fork(after_in_child=_attach_in_child)
