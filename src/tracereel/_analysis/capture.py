"""`tracereel.capture`."""

import math
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable
from contextlib import closing
from typing import Any

from tracereel._errors import RecordingError, TraceError, TraceWarning, UsageError
from tracereel._model.files import file_errors, whole_file
from tracereel.formats import _registry
from tracereel.formats._easy_profiler import writer as prof_writer
from tracereel.formats._easy_profiler.client import receive_capture
from tracereel.formats._easy_profiler.reader import ProfSource


def capture(
    address: str | int,
    path: str | os.PathLike[str],
    format: str | None = None,
    *,
    seconds: float | None = None,
    on_start: Callable[[], object] = lambda: None,
    **options: Any,
) -> None:
    """Capture from a program that listens at HOST[:PORT], for `seconds` or until Ctrl-C.

    With 0 seconds, fetch what it has recorded already. `on_start` is called once it records.
    """
    path = os.fsdecode(path)
    if seconds is not None and not (math.isfinite(seconds) and 0 <= seconds < 1e9):
        raise UsageError(f"a capture cannot last {seconds} seconds")
    write = _registry.writer_for(path, format, options)
    folder = os.path.dirname(os.path.realpath(path))
    with (
        file_errors(path, "write"),
        tempfile.NamedTemporaryFile(dir=folder, prefix=".tracereel-") as file,
    ):
        is_whole = receive_capture(address, file, seconds, on_start)
        file.flush()
        if not is_whole:
            warnings.warn(f"{address}: the connection ended early", TraceWarning, stacklevel=2)
        with closing(ProfSource(file.name, str(address), strict=False)) as source:
            if _is_empty(source):
                if seconds == 0:
                    raise RecordingError(
                        f"{address}: it has recorded nothing since the last capture"
                    )
                warnings.warn(f"{address}: the capture is empty", TraceWarning, stacklevel=2)
            try:
                if write is prof_writer.write and is_whole and not source.damage:
                    _copy(file.name, path)
                else:
                    write(source, path, **options)
            except TraceError as error:
                # A capture cannot be had again.
                descriptor, kept = tempfile.mkstemp(".prof", "capture-", folder)
                os.close(descriptor)
                _copy(file.name, kept)
                raise type(error)(f"{error}; the capture is kept as {kept}") from error


def _is_empty(source: ProfSource) -> bool:
    if source.row_count("zones") or source.row_count("counters"):
        return False
    return set(source.table("instants")["name"].to_pylist()) <= {prof_writer.EMPTY}


def _copy(source: str, path: str) -> None:
    with open(source, "rb") as file, whole_file(path) as target:
        shutil.copyfileobj(file, target)
