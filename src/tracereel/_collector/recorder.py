"""A live recording, from claiming its file to finishing it."""

import errno
import os
import select
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import tracereel
from tracereel._collector import output
from tracereel._collector.clock import Clock, kernel_trusts_cycles
from tracereel._collector.collector import Collector
from tracereel._collector.session import Session
from tracereel._errors import FileError, UsageError
from tracereel.formats._reel.appender import Appender, parse_settings

# The longest that an event waits in the pool before a reader of the file can see it.
_ROUND_SECONDS = 0.2
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Options(NamedTuple):
    manual: bool = False
    compression: str = "zstd"
    streams: int | None = None
    hook: str = "auto"


class CannotRecord(Exception):
    """There is no room for a recording. The program should run without one."""


class Recorder:
    def __init__(
        self,
        path: str | None,
        command: Sequence[str],
        options: Options,
        warn: Callable[[str], None],
    ) -> None:
        settings = parse_settings(options.compression, options.streams)
        if options.hook not in ("auto", "profile"):
            raise UsageError(f"there is no hook {options.hook!r}; choose auto or profile")
        use_cycles = kernel_trusts_cycles()
        clock = Clock(use_cycles)
        with ExitStack() as undo:
            try:
                self.session = Session.create({**options._asdict(), "use_cycles": use_cycles})
                undo.callback(self.session.remove)
            except OSError as error:
                place = os.path.dirname(error.filename or "") or "the temporary folder"
                raise CannotRecord(f"no pool can be made in {place}: {error.strerror}") from error
            self.path = path or output.default_name(command)
            self._resources = undo.enter_context(ExitStack())
            try:
                self._open_file(path is not None, warn, undo)
                self._appender = self._resources.enter_context(Appender(self._file, settings))
                self._appender.set_metadata(self._describe(command, options, clock))
                self._appender.flush()
            except OSError as error:
                if error.errno in _NO_ROOM:
                    raise CannotRecord(f"{self.path}: cannot write: {error.strerror}") from error
                raise FileError(f"{self.path}: cannot write: {error.strerror}") from error
            self._doorbell = self.session.open_doorbell()
            self._resources.callback(os.close, self._doorbell)
            undo.pop_all()
        self.session.set_failure(
            "the collector has died, so the program runs on unrecorded;"
            f" `tracereel recover {shlex.quote(self.path)}` finishes the file"
        )
        self.collector = Collector(self.session, self._appender, clock.calibrate)

    @property
    def size(self) -> int:
        return self._appender.size

    def record(
        self,
        wake_up: Sequence[int],
        has_ended: Callable[[], bool],
        ending: Callable[[], dict[str, Any]],
    ) -> str | None:
        """Drain until `has_ended`, and finish the file. On failure, returns what to tell the user.

        `wake_up` has descriptors that become readable when `has_ended` is worth asking.
        """
        poller = select.poll()
        for descriptor in (self._doorbell, *wake_up):
            poller.register(descriptor, select.POLLIN)
        try:
            while not has_ended():
                self.collector.run_round()
                poller.poll(_ROUND_SECONDS * 1000)
                with suppress(BlockingIOError):
                    os.read(self._doorbell, 65536)
            self.collector.run_round(is_last=True)
            self.collector.finish(ending())
        except Exception as error:
            # Whatever went wrong here, the program must run on.
            cause = error.strerror if isinstance(error, OSError) else repr(error)
            failure = (
                f"{self.path}: cannot write: {cause}; the program runs on unrecorded, and"
                f" `tracereel recover {shlex.quote(self.path)} -o FILE` saves what was recorded"
            )
            self.session.set_failure(failure)
            return failure
        self.session.remove()
        return None

    def close(self) -> None:
        """Closing the doorbell tells the probes that the collector has gone."""
        self._resources.close()

    def _open_file(self, may_replace: bool, warn: Callable[[str], None], undo: ExitStack) -> None:
        self.path, self._file = output.claim(self.path, may_replace, warn)
        self._resources.enter_context(self._file)
        if os.path.isfile(self.path):
            undo.callback(os.unlink, self.path)

    def _describe(self, command: Sequence[str], options: Options, clock: Clock) -> dict[str, Any]:
        line, _ = clock.calibrate()
        return {
            "writer": f"tracereel {tracereel.__version__}",
            "command": list(command),
            "host": os.uname().nodename,
            "manual": options.manual,
            "unix_offset_ns": time.time_ns() - time.monotonic_ns(),
            "session": self.session.folder,
            "clock": [line.ticks, line.ns, line.slope],
        }
