"""Writing any trace as a Tracy capture."""

import functools
from collections.abc import Callable
from contextlib import ExitStack

from tracereel._model.source import Source
from tracereel.formats._shared.omissions import Omissions
from tracereel.formats.tracy import _versions, container
from tracereel.formats.tracy._build_metadata import add_metadata
from tracereel.formats.tracy._build_tables import add_tables
from tracereel.formats.tracy._build_zones import add_zones
from tracereel.formats.tracy._capture_builder import CaptureBuilder
from tracereel.formats.tracy._emitter import emit, emit_head
from tracereel.formats.tracy._layout import Record, Version
from tracereel.formats.tracy._reader import TracySource


def write(
    source: Source,
    path: str,
    compression: str = "zstd",
    streams: int | None = None,
    tracy_version: str | None = None,
) -> None:
    release = _release(source, tracy_version)
    legacy = release is not None and release < _versions.FIRST_WITH_STREAMS
    create = functools.partial(
        container.Writer, path, compression=compression, streams=streams, legacy=legacy
    )
    if isinstance(source, TracySource) and _copy_in_one_pass(source, release, create):
        return
    omissions = Omissions()
    with create() as file, ExitStack() as resources:
        if isinstance(source, TracySource) and source.is_undamaged():
            capture, old = _copy_records(source.tables.capture), source.file_version
        else:
            builder = CaptureBuilder(source, omissions, resources)
            add_tables(builder)
            add_metadata(builder)
            add_zones(builder)
            capture, old = builder.finish(), _versions.NEWEST
        new = release or _versions.oldest_that_holds(capture)
        _versions.adapt(capture, old, new, omissions)
        if _versions.needs_old_loader_fixes(old, release):
            _versions.fix_for_old_loaders(capture, new)
        emit(capture, new, file)
    omissions.warn(path)


def _release(source: Source, tracy_version: str | None) -> Version | None:
    """The version to write. None stands for the oldest that holds all of the trace."""
    if tracy_version is None:
        # What Tracy itself recorded stays whole: the release that opened it will open the result.
        is_from_tracy = source.format == TracySource.format or "capture_name" in source.metadata
        return None if is_from_tracy else _versions.PORTABLE
    release = _versions.parse(tracy_version)
    if isinstance(source, TracySource) and release == source.file_version:
        return release
    # A later patch release opens the newest layout that we know, whatever its own is.
    return min(release, _versions.NEWEST)


class _SourceIsDamaged(Exception):
    """Abandons a copy whose source turns out to be damaged."""


def _copy_in_one_pass(
    source: TracySource, release: Version | None, create: Callable[[], container.Writer]
) -> bool:
    """Recompress a capture while it is surveyed, and say whether that was done.

    It can be where the head settles the version, and the rest stays as it is.
    """
    if not source.awaits_survey():
        return False
    head, old, omissions = _copy_records(source.head), source.file_version, Omissions()
    new = release or _versions.oldest_that_holds(head)
    if not _versions.have_same_body(old, new) or _versions.needs_old_loader_fixes(old, release):
        return False
    _versions.adapt(head, old, new, omissions)
    try:
        with create() as file:
            emit_head(head, new, file)
            source.survey_and_copy(file.write)
            if source.damage:
                raise _SourceIsDamaged
    except _SourceIsDamaged:
        return False
    omissions.warn(file.name)
    return True


def _copy_records(record: Record) -> Record:
    """A copy of the records for `adapt` to change, since the source goes on using its own."""
    return {
        name: list(map(_copy_records, value)) if isinstance(value, list) else value
        for name, value in record.items()
    }
