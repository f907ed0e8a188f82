"""Joining and leaving a collector's session. `_collector/session.py` describes its folder."""

import atexit
import marshal
import os
import sys

from tracereel._probe import _native, hooks

SESSION_VARIABLE = "TRACEREEL_SESSION"
POOL_SUFFIX = ".pool"
POOL_BYTES = 8 << 20
_SMALLEST_POOL_BYTES = 256 << 10
_OWN_PREFIX = os.path.dirname(os.path.dirname(__file__)) + os.sep

_attached_pid: int | None = None
_hooked = False


def is_attached() -> bool:
    return _attached_pid == os.getpid()


def attach(folder: str, *, at_start_up: bool = False) -> None:
    """Record this process into the session. If no pool can be made, warn and run untraced."""
    global _attached_pid, _hooked
    try:
        with open(os.path.join(folder, "options"), "rb") as file:
            options = marshal.load(file)
        _map_pool(folder, options, at_start_up)
    except OSError as error:
        warn(f"running untraced: no pool could be made in {folder}: {error.strerror}")
        return
    _attached_pid = os.getpid()
    atexit.unregister(_before_exit)
    atexit.register(_before_exit)
    name, hook = _process_name(), "none"
    if not options["manual"]:
        hook, remark = hooks.install(options["hook"])
        _hooked = hook != "none"
        if remark:
            warn(remark)
    _native.describe_process(name, sys.version.partition(" ")[0], hook)


def detach() -> None:
    global _attached_pid, _hooked
    _check_hook()
    if _hooked:
        hooks.remove()
    _native.detach()
    _attached_pid = None
    _hooked = False


def warn(text: str) -> None:
    try:
        os.write(2, os.fsencode(f"tracereel: warning: {text}\n"))
    except OSError:
        return  # A program without a stderr still runs.


def _map_pool(folder: str, options: "dict[str, object]", at_start_up: bool) -> None:
    # A pid is not enough of a name: exec keeps it, and containers share it.
    path = os.path.join(folder, f"{os.getpid()}-{os.urandom(4).hex()}")
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        _native.attach(
            fd,
            _reserve(fd),
            os.fsencode(folder),
            _OWN_PREFIX,
            use_cycles=bool(options["use_cycles"]),
            wait_when_full=True,
            tracing_calls=not options["manual"],
            awaiting_main=at_start_up and not options["manual"],
        )
        os.rename(path, path + POOL_SUFFIX)
    except OSError:
        _native.detach()
        os.unlink(path)
        raise
    finally:
        os.close(fd)


def _reserve(fd: int) -> int:
    """Allocate as large a pool as fits. Touching a page that was not allocated is SIGBUS."""
    size = POOL_BYTES
    while True:
        try:
            os.posix_fallocate(fd, 0, _native.POOL_HEADER_SIZE + size)
            return _native.POOL_HEADER_SIZE + size
        except OSError:
            size //= 2
            if size < _SMALLEST_POOL_BYTES:
                raise
            os.ftruncate(fd, 0)


def _process_name() -> str:
    arguments = sys.argv
    if arguments[:1] == ["-m"]:
        return sys.orig_argv[len(sys.orig_argv) - len(arguments)]
    script = os.path.basename(arguments[0]) if arguments else ""
    return "python" if script in ("", "-c", "-") else script


def _check_hook() -> None:
    if _hooked and is_attached() and not hooks.is_installed():
        _native.note_unrecorded("another tool took the hook that reports calls")


def _before_exit() -> None:
    _check_hook()
    _native.note_orderly_exit()


def _leave_in_child() -> None:
    """The native side has already let go of the pool. This spares the child the hook's cost."""
    if _attached_pid is not None:
        detach()


os.register_at_fork(after_in_child=_leave_in_child)
