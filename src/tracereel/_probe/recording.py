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
from tracereel._probe.reentrant_lock import ReentrantLock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    Patterns = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
# Run with -P and the program's own search path for packages, less the program's folder.
_COLLECTOR_CODE = (
    "import sys; sys.path.extend(sys.argv[1:]);"
    "from tracereel._collector.launch.detached import main; main()"
)


class Recording:
    """A recording that `record` or `start` has set up. As a context manager, it runs it."""

    def __init__(self, path: "str | os.PathLike[str] | None", options: "dict[str, object]") -> None:
        #: The file. Once recording has started, it is the one really written.
        self.path = None if path is None else os.fsdecode(path)
        #: HOST:PORT, if it listens for clients.
        self.address: str | None = None
        self._options = options
        #: None unless it has a collector of its own.
        self._control: Control | None = None
        self._whole_path: str | None = None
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
            self._start_alone()

    def _start_alone(self) -> None:
        global _current
        if _current is not None and _current._pid == os.getpid():
            doing = f"recording to {_current.path}" if _current.path else "recording or listening"
            raise RecordingError(f"already {doing}; call stop() first")
        self._control = session = None
        if attachment.inherited and self._is_the_inherited_one(attachment.inherited[1]):
            self._take_over()
        elif _native.is_recording() and not _stop_inherited():
            listens = self._options.get("listen") is not None
            outcome = "it does not listen" if listens else "no second file is written"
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

    def _is_the_inherited_one(self, owner: "dict[str, Any]") -> bool:
        wanted = self.path and os.path.abspath(self.path)
        return bool(owner["may_stop"] and owner["wanted_path"] == wanted)

    def _take_over(self) -> None:
        """Carry on with the recording that this process began before it called `exec`."""
        assert attachment.inherited
        self._control, owner = attachment.inherited
        self.path, self._whole_path = owner["path"], owner["whole_path"]
        self.address, self._pid = owner["address"], os.getpid()

    def _start_collector(self) -> Folders | None:
        import subprocess

        request = {
            "path": self.path,
            "command": list(map(str, sys.argv)),
            "pid": os.getpid(),
            **self._options,
        }
        request["session"] = _session_names.get(os.getpid())
        try:
            marshal.dumps(request)
        except ValueError:
            raise UsageError(f"options are texts, numbers or flags, not {self._options}") from None
        search_path = [_PACKAGE_PARENT, *filter(None, map(str, sys.path[1:]))]
        # Only a collector that serves clients has anything to say before the end.
        stderr = _copy_of_stderr() if self._options.get("listen") is not None else None
        try:
            launch = subprocess.run(
                [sys.executable, "-P", "-c", _COLLECTOR_CODE, *search_path],
                input=marshal.dumps(request | {"stderr": stderr}),
                pass_fds=() if stderr is None else (stderr,),
                capture_output=True,
                start_new_session=True,
                check=False,
            )
            reply = marshal.loads(launch.stdout[launch.stdout.rindex(b"\0reply\0") + 7 :])
        except OSError as error:
            raise RecordingError(f"the collector could not be started: {error}") from error
        except ValueError:
            cause = launch.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise RecordingError(f"the collector could not be started: {cause}") from None
        finally:
            if stderr is not None:
                os.close(stderr)
        if reply["error"]:
            kind, text = reply["error"]
            raise getattr(_errors, kind)(text)
        for text in reply["warnings"]:
            attachment.warn(text)
        self.path, self._whole_path = reply["path"], reply["whole_path"]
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
                self.path = self._whole_path  # The program has moved.


_current: Recording | None = None
# A fork server outlasts a recording. Its children find the next one under the same name.
_session_names: dict[int, str] = {}
# Threads take turns to start and stop.
_lock = ReentrantLock()


def _copy_of_stderr() -> int | None:
    import fcntl

    try:
        return fcntl.fcntl(2, fcntl.F_DUPFD_CLOEXEC, 3)
    except OSError:
        return None  # The program has closed it.


def _stop_inherited() -> Recording | None:
    if not attachment.inherited or not attachment.inherited[1]["may_stop"]:
        return None
    recording = Recording(None, {})
    recording._take_over()
    recording._stop()
    return recording


def record(
    path: "str | os.PathLike[str] | None" = None,
    *,
    manual: bool = False,
    compression: str = "zstd",
    streams: int | None = None,
    hook: str = "auto",
    children: bool = True,
    tasks: bool = False,
    include: "Patterns" = (),
    exclude: "Patterns" = (),
    max_depth: int | None = None,
    min_duration: str | int | None = None,
    c_calls: bool = False,
    gc: bool = False,
    logging: bool = False,
    switches: bool = False,
    metrics: bool = False,
    metrics_interval: str | int | None = None,
    last: str | None = None,
    on_full: str = "wait",
    listen: str | int | None = None,
) -> Recording:
    """Record every call made during a `with` block, on every thread, into `path`.

    The keywords are the options of `tracereel record`. The file is whole when the block ends.
    """
    options = dict(locals(), include=_texts(include), exclude=_texts(exclude))
    del options["path"]
    # The collector gets them through `marshal`, which takes no subclass, such as a StrEnum.
    options |= {name: str.__str__(v) for name, v in options.items() if isinstance(v, str)}
    return Recording(path, options)


def _texts(patterns: "Patterns") -> list[str]:
    several = [patterns] if isinstance(patterns, str | os.PathLike) else patterns or ()
    return list(map(os.fsdecode, several))


def start(path: "str | os.PathLike[str] | None" = None, **options: "Any") -> Recording:
    """Start recording, until `stop` or the program's end. It takes the arguments of `record`."""
    recording = record(path, **options)
    recording._start()
    return recording


def listen(
    port: int | str = 28077,
    host: str | None = None,
    *,
    path: "str | os.PathLike[str] | None" = None,
    **options: "Any",
) -> Recording:
    """Stay idle, and record only while a client captures, until the result's `stop` is called.

    `port` may be "HOST:PORT", or 0 for any free one. `path` also keeps every capture. The other
    keywords are those of `record`.
    """
    bracketed = f"[{host}]" if host and ":" in host else host
    return start(path, listen=f"{bracketed}:{port}" if host else port, **options)


def start_enclosing(**options: "Any") -> "tuple[Recording, Callable[[], None]]":
    """For a tool that records other people's code: `stop` in that code does not end it.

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
