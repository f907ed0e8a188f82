"""The lines of a running process's source files, as that process would find them."""

import os

from tracereel._collector import procfs
from tracereel._util.source_code import NoSourceError, read_source


class ProcessSources:
    def __init__(self, status: procfs.Status) -> None:
        self._proc_id, self._started_unix_ns = status.proc_id, procfs.started_unix_ns(status)
        self._lines: dict[str, list[str]] = {}

    def text_of(self, file: str | None, line: int | None) -> str:
        """Empty if the file has changed since the process began, as after a deployment."""
        if not file or not line or file.startswith("<"):
            return ""
        if file not in self._lines:
            self._lines[file] = self._read(file)
        return "".join(self._lines[file][line - 1 : line]).strip()

    def _read(self, file: str) -> list[str]:
        folder = "root" if os.path.isabs(file) else "cwd/"
        try:
            source = read_source(f"/proc/{self._proc_id}/{folder}{file}")
        except NoSourceError:
            return []
        return source.lines if source.modified_unix_ns <= self._started_unix_ns else []
