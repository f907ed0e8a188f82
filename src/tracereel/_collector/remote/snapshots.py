"""Serving `tracereel.snapshot`. The copy is made on a thread, so rounds go on meanwhile."""

import os
import re
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

from tracereel._collector.retention import Retention, Window
from tracereel._collector.session import Listing, Session, open_guest_file
from tracereel._collector.signal_mask import signals_blocked
from tracereel._errors import FileError, RecordingError, TraceError, UsageError
from tracereel._model.rows import Row
from tracereel._probe.snapshots import SAVED, guest_file_path
from tracereel._util.bugs import report_bug
from tracereel._util.files import file_errors
from tracereel.formats._reel.appender import Appender, Settings
from tracereel.formats._reel.chunk_file import ChunkFile

if TYPE_CHECKING:  # Importing it would slow the start of every recording.
    from concurrent.futures import Future

_REQUEST = re.compile(r"([01]) ([0-9]{1,18}) (/.*)", re.DOTALL)


class _Request(NamedTuple):
    name: str
    uid: int
    target: str
    clear: bool
    time_ns: int


class Snapshots:
    def __init__(
        self,
        session: Session,
        path: str,
        window: Window | None,
        settings: Settings,
        appender: Appender,
        retention: Retention,
    ) -> None:
        self._session, self._path = session, path
        self._window, self._settings = window, settings
        self._appender, self._retention = appender, retention
        self._job: tuple[_Request, Future[None]] | None = None

    @property
    def is_busy(self) -> bool:
        return self._job is not None

    def next_request(self, listing: Listing) -> str | None:
        """A waiting request's name. Ask before a round, which then has all that preceded it."""
        return None if self._job else next(iter(listing.names(".request")), None)

    def begin(self, name: str, losses: list[Row]) -> None:
        """Start copying for a request. `losses` are those that the file does not have yet."""
        from concurrent.futures import ThreadPoolExecutor

        request = self._take_request(name)
        if not request:
            return
        self._appender.flush()
        try:
            if not os.path.isfile(self._path):
                cause = f"the recording, {self._path}, is not a file"
                raise RecordingError(f"{request.target}: {cause}")
            with file_errors(self._path, "read"):
                file = ChunkFile(self._path, self._path)
        except TraceError as error:
            self._reply(request, error)
            return
        copier = ThreadPoolExecutor(1, "tracereel-snapshot")
        with signals_blocked():
            copy = copier.submit(self._copy, file, request, losses)
        copier.shutdown(wait=False)
        copy.add_done_callback(lambda _: self._session.ring())
        self._job = request, copy
        if request.clear:
            self._retention.begin_successor()

    def finish(self, waiting: bool = False) -> None:
        """Reply to the running request, if its copy is done."""
        if not self._job:
            return
        request, copy = self._job
        if not waiting and not copy.done():
            return
        self._job, failure = None, copy.exception()
        if request.clear and failure:
            self._retention.drop_successor()  # Nothing was saved, so nothing is forgotten.
        elif request.clear:
            self._retention.promote_successor()
        self._reply(request, failure)
        self._session.ring()  # Another request may be waiting.

    def _take_request(self, name: str) -> _Request | None:
        try:
            uid = os.lstat(self._session.path(name)).st_uid
        except OSError:
            return None
        if found := _REQUEST.fullmatch(self._session.take_message(name)):
            return _Request(name, uid, found[3], found[1] == "1", int(found[2]))
        unreadable = RecordingError("the collector is of another release, and takes no snapshot")
        self._reply(_Request(name, uid, "", False, 0), unreadable)
        return None

    def _copy(self, file: ChunkFile, request: _Request, losses: list[Row]) -> None:
        from tracereel._collector.recovery.excerpt import write_excerpt

        def write(path: str) -> None:
            write_excerpt(file, path, self._window, request.time_ns, self._settings, losses)

        with closing(file):
            if self._session.belongs_to_guest(request.name):
                self._write_for_guest(request, write)
            else:
                write(request.target)

    def _write_for_guest(self, request: _Request, write: Callable[[str], None]) -> None:
        """Write into the file that the guest has made, and will rename."""
        target, stem = request.target, os.path.basename(request.name).removesuffix(".request")
        if os.path.realpath(target) == os.path.realpath(self._path):
            raise UsageError(f"{target}: a recording is being written there; pick another name")
        with file_errors(target, "write"):
            descriptor = open_guest_file(guest_file_path(target, stem), os.O_WRONLY, request.uid)
        try:
            write(path := f"/dev/fd/{descriptor}")
        except FileError as error:
            raise FileError(str(error).replace(path, target)) from error
        finally:
            os.close(descriptor)

    def _reply(self, request: _Request, failure: BaseException | None) -> None:
        if failure and not isinstance(failure, TraceError):
            failure = RecordingError(f"the snapshot failed: {report_bug(failure)}")
        text = f"{type(failure).__name__} {failure}" if failure else SAVED
        name = request.name.removesuffix(".request") + ".reply"
        self._session.leave_message(name, text, request.uid)
