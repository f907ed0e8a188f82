"""Recording from inside a program: `record`, `start`, `listen` and `stop`."""

import atexit
import marshal
import os
import sys

from tracereel import _errors
from tracereel._errors import RecordingError, UsageError
from tracereel._probe import _native, attachment, environment
from tracereel._probe.control import Control
from tracereel._probe.folders import Folders
from tracereel._probe.options import RecordOptions, with_parameters_of
from tracereel._probe.reentrant_lock import ReentrantLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from tracereel._probe.options import Path

_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
#: Precedes the collector's reply, since start-up code may have printed something.
REPLY_MARK = b"\0reply\0"
# It is run with -P, and gets the program's search path for packages without the program's folder.
_COLLECTOR_CODE = (
    "import gc, sys; gc.disable(); sys.path.extend(sys.argv[1:]);"
    "from tracereel._collector.launch.detached import main; gc.freeze(); gc.enable(); main()"
)


class Recording:
    """A recording that `record` or `start` has set up. As a context manager, it runs it."""

    def __init__(self, path: "Path | None", options: "dict[str, object]") -> None:
        #: The file. Once recording has started, it is the one really written.
        self.path = None if path is None else os.fsdecode(path)
        #: HOST:PORT, if it listens for clients.
        self.address: str | None = None
        self._options = options
        self._listens = options.get("listen") is not None
        #: None unless it has a collector of its own.
        self._control: Control | None = None
        self._absolute_path: str | None = None
        self._pid = 0

    def __enter__(self) -> "Recording":
        if self is not _current:
            self._start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def stop(self) -> None:
        """End it, if it is running."""
        with _lock:
            if self is _current:
                stop()

    def _start(self) -> None:
        with _lock:
            self._start_with_lock()

    def _start_with_lock(self) -> None:
        global _current
        if _current is not None and _current._pid == os.getpid():
            doing = f"recording to {_current.path}" if _current.path else "recording or listening"
            raise RecordingError(f"already {doing}; call stop() first")
        self._control = session = None
        _native.end_visit()  # `tracereel attach` gives way, so that the program does as ever.
        if attachment.inherited and self._matches_inherited(attachment.inherited[1]):
            self._adopt_inherited()
        elif _native.is_recording() and not _stop_inherited():
            outcome = "it does not listen" if self._listens else "no second file is written"
            attachment.warn(f"the whole program is being recorded, so {outcome}")
        else:
            attachment.detach()  # from a parent's recording that is over
            environment.withdraw(os.environ)
            session = self._start_collector()
        self._pid = os.getpid()
        _current = self
        atexit.unregister(_stop_current)
        atexit.register(_stop_current, is_exiting=True)
        if session:
            environment.pass_on(os.environ, session)
            attachment.attach(session)

    def _matches_inherited(self, owner: "dict[str, Any]") -> bool:
        """Whether this process asked for the same file before it called `exec`."""
        wanted = os.path.abspath(self.path) if self.path else self.path
        return bool(owner["may_stop"] and owner["wanted_path"] == wanted)

    def _adopt_inherited(self) -> None:
        """Carry on with the recording that this process began before it called `exec`."""
        assert attachment.inherited
        self._control, owner = attachment.inherited
        self.path, self._absolute_path = owner["path"], owner["absolute_path"]
        self.address, self._pid = owner["address"], os.getpid()

    def _start_collector(self) -> Folders | None:
        """Returns the session's folders, or None if the program must run untraced."""
        request = {
            "options": {"path": self.path, **self._options},
            "command": list(map(str, sys.argv)),
            "pid": os.getpid(),
            "session": _session_names.get(os.getpid()),
        }
        try:
            marshal.dumps(request)
        except ValueError:
            raise UsageError(f"options are texts, numbers or flags, not {self._options}") from None
        reply = _run_collector(request, self._listens)
        if reply["error"]:
            kind, text = reply["error"]
            raise getattr(_errors, kind)(text)
        for text in reply["warnings"]:
            attachment.warn(text)
        self.path, self._absolute_path = reply["path"], reply["absolute_path"]
        self.address = reply["address"]
        if not reply["folders"]:
            return None
        session = Folders(*reply["folders"])
        _session_names[os.getpid()] = os.path.basename(session.main)
        try:
            self._control = Control(session.main)
        except OSError as error:
            raise RecordingError(f"the collector cannot be reached: {error}") from error
        return session

    def _stop(self, is_exiting: bool = False) -> None:
        if self._control and self._pid == os.getpid():
            control, self._control = self._control, None
            attachment.end_recording(control, is_exiting)
            if self.path and not os.path.exists(self.path):
                self.path = self._absolute_path  # The program has moved.


_current: Recording | None = None
# A fork server outlasts a recording. Its children find the next one under the same name.
_session_names: dict[int, str] = {}
# Threads take turns to start and stop.
_lock = ReentrantLock()


def _run_collector(request: "dict[str, object]", serves_clients: bool) -> "dict[str, Any]":
    """Start `launch/detached.py`, and return its reply."""
    import subprocess

    search_path = [_PACKAGE_PARENT, *filter(None, map(str, sys.path[1:]))]
    # Only a collector that serves clients has anything to say before the end.
    stderr = _copy_of_stderr() if serves_clients else None
    try:
        launch = subprocess.run(
            [sys.executable, "-P", "-c", _COLLECTOR_CODE, *search_path],
            input=marshal.dumps(request | {"stderr": stderr}),
            pass_fds=() if stderr is None else (stderr,),
            capture_output=True,
            start_new_session=True,
            check=False,
        )
    except OSError as error:
        raise RecordingError(f"the collector could not be started: {error}") from error
    finally:
        if stderr is not None:
            os.close(stderr)
    if REPLY_MARK not in launch.stdout:
        cause = launch.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RecordingError(f"the collector could not be started: {cause}")
    reply: dict[str, Any] = marshal.loads(launch.stdout.rpartition(REPLY_MARK)[2])
    return reply


def _copy_of_stderr() -> int | None:
    import fcntl

    try:
        return fcntl.fcntl(2, fcntl.F_DUPFD_CLOEXEC, 3)
    except OSError:
        return None  # The program has closed it.


def _stop_inherited() -> Recording | None:
    """End the recording that this process began before it called `exec`, if there is one."""
    if not attachment.inherited or not attachment.inherited[1]["may_stop"]:
        return None
    recording = Recording(None, {})
    recording._adopt_inherited()
    recording._stop()
    return recording


@with_parameters_of(RecordOptions)
def record(path: "Path | None" = None, **options: "Any") -> Recording:
    """Record every call made during a `with` block, on every thread, into `path`.

    The keywords are the options of `tracereel record`. The file is whole when the block ends.
    """
    return Recording(path, RecordOptions(**options).keywords())


@with_parameters_of(RecordOptions)
def start(path: "Path | None" = None, **options: "Any") -> Recording:
    """Start recording, until `stop` or the program's end. It takes the arguments of `record`."""
    recording = record(path, **options)
    recording._start()
    return recording


def listen(
    port: int | str = 28077,
    host: str | None = None,
    *,
    path: "Path | None" = None,
    **options: "Any",
) -> Recording:
    """Stay idle, and record only while a client captures, until the result's `stop` is called.

    `port` may be "HOST:PORT", or 0 for any free one. `path` also keeps every capture. The other
    keywords are those of `record`.
    """
    if host:
        port = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    return start(path, listen=port, **options)


def start_enclosing(**options: "Any") -> "tuple[Recording, Callable[[], None]]":
    """Start a recording that `stop` does not end, for a tool that runs other people's code.

    Returns the recording, and the function that ends it.
    """
    global _current
    recording = start(**options)
    _current = None
    return recording, recording._stop


def stop() -> str | None:
    """Stop recording, wait until the file is whole, and return its path. None if not recording."""
    return _stop_current(is_exiting=False)


def _stop_current(is_exiting: bool) -> str | None:
    global _current
    with _lock:
        recording, _current = _current, None
        if recording and recording._pid == os.getpid():
            recording._stop(is_exiting)
        else:
            recording = _stop_inherited()
    return recording.path if recording else None
