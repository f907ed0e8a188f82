"""Serving `tracereel.snapshot`. The copy is made on a thread, so rounds go on meanwhile."""

import marshal
import os
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from typing import NamedTuple

from tracereel._collector.options import Window
from tracereel._collector.retention import Retention
from tracereel._collector.session import Session
from tracereel._errors import RecordingError, TraceError
from tracereel.formats._reel.appender import Appender, Settings
from tracereel.formats._reel.chunk_file import ChunkFile


class _Job(NamedTuple):
    request: str
    clear: bool
    copy: Future[None]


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
        self._copier = ThreadPoolExecutor(1, "tracereel-snapshot")
        self._job: _Job | None = None

    @property
    def is_busy(self) -> bool:
        return self._job is not None

    def next_request(self) -> str | None:
        """Ask before a round, so that the round has all that happened before the request."""
        return None if self._job else next(iter(self._session.names(".request")), None)

    def begin(self, request: str) -> None:
        target, clear, time_ns = marshal.loads(self._session.take(request))
        self._appender.flush()
        try:
            if not os.path.isfile(self._path):
                raise RecordingError(f"{target}: the recording, {self._path}, is not a file")
            file = ChunkFile(self._path, self._path)
        except (TraceError, OSError) as error:
            self._reply(request, error)
            return
        copy = self._copier.submit(self._copy, file, target, time_ns)
        copy.add_done_callback(lambda _: self._session.ring())
        self._job = _Job(request, clear, copy)
        if clear:
            self._retention.begin_successor()

    def finish(self, waiting: bool = False) -> None:
        job = self._job
        if not job or not wait([job.copy], None if waiting else 0).done:
            return
        self._job, failure = None, job.copy.exception()
        if job.clear and failure:
            self._retention.drop_successor()  # Nothing was saved, so nothing is forgotten.
        elif job.clear:
            self._retention.promote_successor()
        self._reply(job.request, failure)
        self._session.ring()  # Another request may be waiting.

    def _copy(self, file: ChunkFile, target: str, time_ns: int) -> None:
        from tracereel._collector.excerpt import write_excerpt

        with closing(file):
            write_excerpt(file, target, self._window, time_ns, self._settings)

    def _reply(self, request: str, failure: BaseException | None) -> None:
        if failure and not isinstance(failure, TraceError):
            failure = RecordingError(f"the snapshot failed: {failure}")
        stem = self._session.path(request.removesuffix(".request"))
        with suppress(OSError):
            with open(stem, "wb") as file:
                marshal.dump((type(failure).__name__, str(failure)) if failure else None, file, 4)
            os.rename(stem, f"{stem}.reply")
