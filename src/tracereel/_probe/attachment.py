"""Joining and leaving a collector's session. `_collector/session.py` describes its folder."""

import atexit
import marshal
import os
import sys

from tracereel._probe import _native, budget_hooks, environment, folders, hooks, listeners, pools
from tracereel._probe.control import Control
from tracereel._probe.library_folders import library_folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Visit:
    """What `tracereel attach` does differently. The program's standard error is not its user's."""

    def __init__(self, tell: "Callable[[str, str], None]", end: "Callable[[], None]") -> None:
        #: Takes a text, and the suffix that says what kind of message it is.
        self.tell = tell
        #: Called once the recording is over, or its collector has gone.
        self.end = end


#: The session that this process has joined, even if it is over: its children may find a new one.
session: folders.Folders | None = None
#: If this process began the recording and then called `exec`: its control, and what it is.
inherited: "tuple[Control, dict[str, Any]] | None" = None
visit: Visit | None = None
#: That of its latest pool, in the session.
pool_name = ""
_options: "dict[str, Any]" = {}
_hook = "none"
_has_started_up = False


def attach_at_start_up() -> None:
    """Both `boot/sitecustomize.py` and `boot/tracereel.pth` call this."""
    global _has_started_up
    found = environment.session_in(os.environ)
    # A sub-interpreter finds its process being recorded already.
    if found and not _has_started_up and not _native.is_recording():
        _has_started_up = True
        attach(found, at_start_up=True)


def attach(joined: folders.Folders, *, at_start_up: bool = False, is_fork: bool = False) -> None:
    """Record this process into the session. If that fails, warn and run untraced."""
    global session
    session = joined
    if not _attempt(lambda: _join(joined, at_start_up, is_fork)):
        detach()
        session = None if visit else joined


def detach() -> None:
    global _options
    _options = {}
    _native.stop_watching()
    leave_session()


def leave_session() -> None:
    """All of `detach` but ending the watcher's thread."""
    global session, inherited, _options
    _options = {}
    _check_hook()
    _leave_pool()
    session = inherited = None
    if visit:
        atexit.unregister(_before_exit)
        _native.unhook_allocators()


def end_recording(control: Control, is_exiting: bool) -> None:
    """Leave the session, and wait until its file is whole."""
    detach()
    environment.withdraw(os.environ)
    if remark := control.stop(is_exiting):
        warn(remark)


def warn(text: str) -> None:
    if visit:
        visit.tell(text, folders.REMARK_SUFFIX)
        return
    try:
        os.write(2, os.fsencode(f"tracereel: warning: {text}\n"))
    except OSError:
        return  # A program without a stderr still runs.


def _join(joined: folders.Folders, at_start_up: bool, is_fork: bool) -> None:
    global inherited, _options
    inherited = None
    with open(f"{joined.reachable()}/options", "rb", buffering=0) as file:
        _options = marshal.loads(file.read())
    joined.guest = _options["guest_folder"]
    namespace, collector_pid = _options["collector"]
    # For a visit, the doorbell alone tells whether the collector is there.
    is_beside_collector = not visit and namespace == folders.pid_namespace()
    paths = os.fsencode(joined.main), os.fsencode(joined.guest or "")
    _native.find_collector(*paths, collector_pid if is_beside_collector else 0)
    if not _options["children"]:
        if not visit:
            environment.withdraw(os.environ)
        if is_fork:
            detach()
            return
    if is_beside_collector and _options["samples"]:
        _native.allow_reading_by(collector_pid)
    if not is_fork:
        _native.resume()
    owner = _options["owner"]
    is_owner = owner and is_beside_collector and owner["pid"] == os.getpid()
    if at_start_up and is_owner and joined.reachable() == joined.main:
        inherited = Control(joined.main), owner
        if not owner["may_stop"]:
            # The end of a container's first process kills the collector.
            inherited[0].tell_exit(waits_for_file=os.getpid() == 1)
    atexit.unregister(_before_exit)
    atexit.register(_before_exit)
    _take_pool(joined, at_start_up, is_quiet=is_fork, is_fork=is_fork)
    _start_watcher()


def _take_pool(joined: folders.Folders, at_start_up: bool, is_quiet: bool, is_fork: bool) -> None:
    global _hook, pool_name
    name, options = _process_name(), _options
    native = options["attach"]
    is_idle = native["is_listening"] and not os.access(f"{joined.lasting()}/capturing", os.F_OK)
    if is_idle:
        _leave_pool()  # A child of `fork` has its parent's hook.
    else:
        listeners.install(options["gc"], bool(options["watches"]), options["logging"])
    libraries = library_folders(is_fork)
    prefixes = tuple([folder + os.sep for folder in libraries])
    _native.set_watches(() if is_idle else options["watches"], prefixes)
    pool_name = pools.map_pool(joined, options, at_start_up, is_idle)
    os.stat(f"{joined.reachable()}/options")  # Else the collector's last look may have missed it.
    if options["hook"] != "none" and not is_idle:
        if native["has_budget"]:
            _hook, remark = budget_hooks.install()
        else:
            _hook, remark = hooks.install(options["hook"], native["c_calls"])
        if remark and not is_quiet:
            warn(remark)
    if options["allocations"] and not is_idle and not _native.sample_allocations():
        _refuse_allocations(is_quiet)
    _native.describe_process(name, sys.version.partition(" ")[0], _hook, "\0".join(libraries))
    is_capture = native["is_listening"] and not at_start_up and not is_fork
    if (is_capture or visit) and _hook != "none":
        _native.take_in_running_calls()
    _native.ring()


def _refuse_allocations(is_quiet: bool) -> None:
    cause = "Python's objects do not come from pymalloc or malloc; set PYTHONMALLOC=pymalloc"
    if "t" in sys.abiflags:
        cause = "a free-threaded Python has its own allocator; use a build with the GIL"
    if not is_quiet:
        warn(f"allocations are not recorded: {cause}")


def _leave_pool() -> None:
    global _hook
    # First, since other threads run between the next steps, and would have only some events.
    _native.detach()
    if _hook != "none":
        budget_hooks.remove()
        hooks.remove()
    listeners.remove()
    _hook = "none"


def _attempt(step: "Callable[[], None]") -> bool:
    """Whatever goes wrong in a step, the program runs on, and the user and the file are told."""
    try:
        step()
    except FileNotFoundError:
        _leave_pool()  # The recording is over.
    except OSError as error:
        _leave_pool()
        folder = session.reachable() if session else "the session's folder"
        _say_why_not(f"no pool could be made in {folder}: {error.strerror}")
    except Exception as error:
        _leave_pool()
        from tracereel._util.bugs import report_bug

        _say_why_not(report_bug(error))
    else:
        return True
    return False


def _say_why_not(reason: str) -> None:
    if visit:
        visit.tell(reason, folders.REFUSAL_SUFFIX)
        return
    warn(f"running untraced: {reason}")
    try:
        if session:
            folders.leave_message(f"{session.reachable()}/{folders.new_name()}.skipped", reason)
    except OSError:
        return  # The warning will have to do.


def _start_watcher() -> None:
    native = _options.get("attach")
    if not session or not native or not (native["is_listening"] or native["has_budget"] or visit):
        return
    path = f"{session.lasting()}/capturing" if native["is_listening"] else None
    options_path, end = (f"{session.main}/options", visit.end) if visit else (None, None)
    try:
        _native.watch(path, _start_or_stop_capture, options_path, end)
    except OSError as error:
        if visit:  # Nothing else would remove the hook.
            leave_session()
            _say_why_not(f"no thread could be started there: {error.strerror}")
        elif path:
            _say_why_not(f"no thread could be started to wait for captures: {error.strerror}")
        else:
            warn(f"muted functions stay muted, since no thread could start: {error.strerror}")


def _start_or_stop_capture() -> None:
    """After a failure the thread goes on watching, since the next capture may fare better."""

    def change_pools() -> None:
        if session and _options:
            _leave_pool()
            _take_pool(session, at_start_up=False, is_quiet=True, is_fork=False)

    _attempt(change_pools)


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
    # Before 3.12 the profile hook is each thread's own, and a visit ends on one that never had it.
    unknown = ("none", "traps", "profile") if visit else ("none", "traps")
    if _hook not in unknown and _native.is_recording() and not hooks.is_installed():
        _native.note_unrecorded("another tool took the hook that reports calls")


def _before_exit() -> None:
    if inherited and inherited[1]["may_stop"]:
        end_recording(inherited[0], is_exiting=True)
    _native.stop_watching()
    _check_hook()
    _native.note_orderly_exit()
    if inherited and os.getpid() == 1:
        detach()  # It outlives the recording, which must not count it as running on.


def _attach_in_child() -> None:
    """The native side has already let go of the parent's pool."""
    if session:
        attach(session, is_fork=True)


# Python warns of a fork with a second thread, which might also be between two pools just then.
os.register_at_fork(
    before=_native.stop_watching,
    after_in_parent=_native.deferred_after_fork(_start_watcher),
    after_in_child=_attach_in_child,
)
