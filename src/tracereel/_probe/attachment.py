"""Joining and leaving a collector's session. `_collector/session.py` describes its folder."""

import atexit
import marshal
import os
import sys

from tracereel._probe import _native, environment, hooks, listeners, pools

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

#: The session that this process has joined, even if it is over: its children may find a new one.
session_folder: str | None = None
_options: "dict[str, Any]" = {}
_hook = "none"
_has_started_up = False


def attach_at_start_up() -> None:
    """Both `boot/sitecustomize.py` and `boot/tracereel.pth` call this."""
    global _has_started_up
    folder = os.environ.get(environment.SESSION_VARIABLE)
    # A sub-interpreter finds its process being recorded already.
    if folder and not _has_started_up and not _native.is_recording():
        _has_started_up = True
        attach(folder, at_start_up=True)


def attach(folder: str, *, at_start_up: bool = False, is_fork: bool = False) -> None:
    """Record this process into the session. If no pool can be made, warn and run untraced."""
    global session_folder, _options
    session_folder = folder
    try:
        with open(f"{folder}/options", "rb") as file:
            _options = marshal.load(file)
    except OSError as error:
        _give_up(folder, error)
        return
    if not _options["children"]:
        environment.withdraw(os.environ)
        if is_fork:
            detach()
            return
    if not is_fork:
        _native.resume()
    atexit.unregister(_before_exit)
    atexit.register(_before_exit)
    _take_pool(folder, at_start_up, is_quiet=is_fork)
    _watch_for_clients()


def detach() -> None:
    global session_folder, _options
    _options = {}
    _native.stop_watching()
    _check_hook()
    _leave_pool()
    session_folder = None


def _take_pool(folder: str, at_start_up: bool, is_quiet: bool) -> None:
    global _hook
    name, options = _process_name(), _options
    native = options["native"]
    is_idle = native["is_listening"] and not os.access(f"{folder}/capturing", os.F_OK)
    try:
        if is_idle:
            _leave_pool()  # A child of `fork` has its parent's hook.
        else:
            listeners.install(options["gc"], options["logging"])
        pools.map_pool(folder, options["spare_folder"], at_start_up, is_idle, native)
        os.stat(f"{folder}/options")  # Else the collector's last look may have missed the pool.
    except OSError as error:
        _give_up(folder, error)
        return
    if options["hook"] != "none" and not is_idle:
        _hook, remark = hooks.install(options["hook"], native["c_calls"])
        if remark and not is_quiet:
            warn(remark)
    _native.describe_process(name, sys.version.partition(" ")[0], _hook)
    _native.ring()


def _leave_pool() -> None:
    global _hook
    if _hook != "none":
        hooks.remove()
    _native.detach()
    listeners.remove()
    _hook = "none"


def _give_up(folder: str, error: OSError) -> None:
    global session_folder
    detach()
    session_folder = folder
    if not isinstance(error, FileNotFoundError):  # Else the recording is over.
        _run_untraced(folder, f"no pool could be made in {folder}: {error.strerror}")


def _watch_for_clients() -> None:
    if _options and _options["native"]["is_listening"]:
        try:
            _native.watch(os.fsencode(f"{session_folder}/capturing"), _start_or_stop_capture)
        except OSError as error:
            warn(f"this process cannot be captured: no thread could be started: {error.strerror}")


def _start_or_stop_capture() -> None:
    if session_folder and _options:
        _leave_pool()
        _take_pool(session_folder, at_start_up=False, is_quiet=True)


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
    _native.stop_watching()
    _check_hook()
    _native.note_orderly_exit()


def _attach_in_child() -> None:
    """The native side has already let go of the parent's pool."""
    if session_folder:
        attach(session_folder, is_fork=True)


# Python warns of a fork with a second thread, which might also be between two pools just then.
os.register_at_fork(
    before=_native.stop_watching,
    after_in_parent=_watch_for_clients,
    after_in_child=_attach_in_child,
)
