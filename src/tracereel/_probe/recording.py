"""Recording from inside a program: `record`, `start`, `listen` and `stop`."""

import _thread
import atexit
import marshal
import os
import sys
import time

from tracereel import _errors
from tracereel._errors import RecordingError, UsageError
from tracereel._probe import _native, attachment, environment

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    Patterns = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
# Run with -P and the program's own search path for packages, less the program's folder.
_COLLECTOR_CODE = (
    "import sys; sys.path.extend(sys.argv[1:]);"
    "from tracereel._collector.detached import main; main()"
)


class Recording:
    """A recording that `record` or `start` has set up. As a context manager, it runs it."""

    def __init__(self, path: "str | os.PathLike[str] | None", options: "dict[str, object]") -> None:
        #: The file. Once recording has started, it is the one really written.
        self.path = None if path is None else os.fsdecode(path)
        #: HOST:PORT, if it listens for clients.
        self.address: str | None = None
        self._options = options
        self._folder: str | None = None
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
        self._folder = None
        if _native.is_recording():
            listens = self._options.get("listen") is not None
            outcome = "it does not listen" if listens else "no second file is written"
            attachment.warn(f"the whole program is being recorded, so {outcome}")
        else:
            attachment.detach()  # from a parent's recording that is over
            environment.withdraw(os.environ)
            self._start_collector()
        self._pid = os.getpid()
        _current = self
        atexit.unregister(stop)
        atexit.register(stop)
        if self._folder:
            environment.pass_on(os.environ, self._folder)
            attachment.attach(self._folder)

    def _start_collector(self) -> None:
        import subprocess

        request = {
            "path": self.path,
            "command": list(map(str, sys.argv)),
            "pid": os.getpid(),
            **self._options,
        }
        try:
            packed = marshal.dumps(request | {"session": _session_names.get(os.getpid())})
        except ValueError:
            raise UsageError(f"options are texts, numbers or flags, not {self._options}") from None
        search_path = [_PACKAGE_PARENT, *filter(None, map(str, sys.path[1:]))]
        try:
            launch = subprocess.run(
                [sys.executable, "-P", "-c", _COLLECTOR_CODE, *search_path],
                input=packed,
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
        if reply["error"]:
            kind, text = reply["error"]
            raise getattr(_errors, kind)(text)
        for text in reply["warnings"]:
            attachment.warn(text)
        self._start_folder = os.getcwd()
        self.path, self._folder = reply["path"], reply["folder"]
        self.address = reply.get("address")
        if self._folder:
            _session_names[os.getpid()] = os.path.basename(self._folder)

    def _stop(self) -> None:
        if not self._folder or self._pid != os.getpid():
            return
        attachment.detach()
        environment.withdraw(os.environ)
        if self.path and not os.path.exists(self.path):
            self.path = os.path.join(self._start_folder, self.path)  # The program has moved.
        try:
            with open(f"{self._folder}/stop", "wb"):
                pass
        except OSError:
            return  # The collector has finished, or has died and the user has been told.
        # Not a poll of the doorbell for its reader's end, which gevent's would never report.
        while _native.ring():
            time.sleep(0.002)


_current: Recording | None = None
# A fork server outlasts a recording. Its children find the next one under the same name.
_session_names: dict[int, str] = {}
# Threads take turns to start and stop. In a child of `fork`, the holder may not exist.
_lock = _thread.RLock()
os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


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
    global _current
    with _lock:
        recording, _current = _current, None
        if recording is None or recording._pid != os.getpid():
            return None
        recording._stop()
    return recording.path
