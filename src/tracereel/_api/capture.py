"""`tracereel.capture`."""

import math
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable
from contextlib import closing
from typing import Unpack

from tracereel._analysis.overview import recorded_losses
from tracereel._errors import RecordingError, TraceError, TraceWarning, UsageError
from tracereel._model.schemas import ANNOTATION_TABLES, SCHEMAS, UNTIMED_TABLES
from tracereel._model.source import Source
from tracereel._util.files import atomic_file, file_errors
from tracereel._util.scratch import undone_on_signal
from tracereel.formats import _registry
from tracereel.formats._easy_profiler import _writer as prof_writer
from tracereel.formats._easy_profiler._reader import ProfSource
from tracereel.formats._easy_profiler.client import receive_capture
from tracereel.formats._reel import _writer as reel_writer
from tracereel.formats._reel._reader import ReelSource

_MOST_REASONS = 3
_OLDER_SERVER = (
    "it runs an older tracereel, which sends only a .prof: any texts and args, zones that never"
    " ended or are deeper than 255 levels, frames and losses are left out; upgrade it, or have it"
    " keep its captures with -o"
)


def capture(
    address: str | int,
    path: str | os.PathLike[str],
    format: str | None = None,
    *,
    seconds: float | None = None,
    on_start: Callable[[], object] = lambda: None,
    **options: Unpack[_registry.WriterOptions],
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
        undone_on_signal(lambda: os.unlink(file.name)),
    ):
        try:
            received = receive_capture(address, file, seconds, on_start)
        except (RecordingError, UsageError) as error:
            if not _is_a_pid(str(address)):
                raise
            hint = (
                f"That number is taken for a port; `tracereel attach {address}` records a process"
            )
            raise type(error)(f"{error}. {hint}") from None
        file.flush()
        notes = list(received.warnings)
        if not received.is_whole:
            notes.append("the connection ended early")
        open_source = ReelSource if received.is_reel else ProfSource
        is_same_format = write is (reel_writer.write if received.is_reel else prof_writer.write)
        with closing(open_source(file.name, str(address), strict=False)) as source:
            gaps = _describe_gaps(source)
            if _is_empty(source):
                if seconds == 0 and not gaps:
                    raise RecordingError(
                        f"{address}: it has recorded nothing since the last capture"
                    )
                notes.append("the capture is empty")
            if _is_from_older_tracereel(source):
                notes.append(_OLDER_SERVER)
            try:
                if is_same_format and received.is_whole and not source.damage and not options:
                    _copy(file.name, path)
                else:
                    write(source, path, **options)
            except TraceError as error:
                # A capture cannot be had again.
                extension = ".reel" if received.is_reel else ".prof"
                descriptor, kept = tempfile.mkstemp(extension, "capture-", folder)
                os.close(descriptor)
                _copy(file.name, kept)
                raise type(error)(f"{error}; the capture is kept as {kept}") from error
    # Last, so that the capture is saved also where warnings are errors.
    for text in notes + gaps:
        warnings.warn(f"{address}: {text}", TraceWarning, stacklevel=2)


def _is_a_pid(address: str) -> bool:
    import psutil

    return address.isdecimal() and 0 < int(address) < 2**31 and psutil.pid_exists(int(address))


def _is_empty(source: Source) -> bool:
    ignored = {*UNTIMED_TABLES, *ANNOTATION_TABLES, "instants", "losses"}
    if any(map(source.row_count, SCHEMAS.keys() - ignored)):
        return False
    names = (batch.column("name").unique().to_pylist() for batch in source.batches("instants"))
    return all(found in ([], [prof_writer.EMPTY]) for found in names)


def _is_from_older_tracereel(source: Source) -> bool:
    """Unlike that, easy_profiler's servers send ticks, and give their first site a file."""
    if source.checked_metadata.ticks_per_second != 0:
        return False
    first = source.table("sites").slice(0, 1).to_pylist()
    return any(site["name"] == "message" and not site["file"] for site in first)


def _describe_gaps(source: Source) -> list[str]:
    if not (losses := recorded_losses(source)):
        return []
    reasons = list(dict.fromkeys(str(row["reason"]) for row in losses))
    if len(reasons) > _MOST_REASONS:
        reasons[_MOST_REASONS:] = ["and more"]
    gaps = "a gap" if len(losses) == 1 else f"{len(losses):,} gaps"
    lost = sum(row["count"] or 0 for row in losses)
    amount = f", with {lost:,} of its events lost" if lost else ""
    return [f"the capture has {gaps}{amount}: {'; '.join(reasons)}"]


def _copy(source: str, path: str) -> None:
    with open(source, "rb") as file, atomic_file(path) as target:
        shutil.copyfileobj(file, target)
