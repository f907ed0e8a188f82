"""Finishing a recording whose collector died, or salvaging a damaged file."""

import os
from contextlib import closing, suppress
from typing import NamedTuple

from tracereel._collector.recovery.resume import resume
from tracereel._collector.retention import successor_path
from tracereel._collector.session import Session
from tracereel._errors import UsageError
from tracereel._model.checks import Malformed, as_integer, required
from tracereel._model.rows import Row
from tracereel._util import progress
from tracereel._util.files import (
    atomic_file,
    file_errors,
    refuse_to_replace,
    remove_abandoned_parts,
)
from tracereel.formats._reel import replay
from tracereel.formats._reel.appender import Appender, parse_settings
from tracereel.formats._reel.chunk_file import ChunkFile
from tracereel.formats._reel.layout import Chunk, Kind
from tracereel.formats._reel.payloads import rows_payload
from tracereel.formats._reel.tail import remove_tail


class Recovery(NamedTuple):
    path: str | None  # None if there was nothing to do
    kept_chunks: int
    used_pools: int
    faults: list[Row]


def recover(path: str, name: str, output: str | None) -> Recovery:
    """Write a whole file from the one at `path`, which the user knows as `name`.

    Without `output`, a recording whose pools remain is finished under its own name. Any other file
    is left as it is, and its sound chunks go to NAME.recovered.reel.
    """
    with file_errors(name, "read"):
        file = ChunkFile(path, name)
    with closing(file):
        faults = file.scan()
        metadata = replay.read_metadata(file, lambda chunk, error: None)
        session = None if file.is_finished else Session.find(metadata.get("session"))
        if file.is_being_written or (session and session.has_collector()):
            raise UsageError(
                f"{name}: it is still being written; recover it once its collector ends"
            )
        remove_abandoned_parts(name)
        if not faults and output is None:
            return Recovery(None, len(file.chunks), 0, [])
        if session and session.list_files().names():
            faults.pop()  # The pools hold what the missing end would have held.
        in_place = bool(session) and not faults and path == name
        if output is None:
            output = name if in_place else _unused_name(name)
        elif not in_place:
            refuse_to_replace(output, name)
        with (
            atomic_file(output) as target,
            Appender(target, parse_settings(), file.version) as appender,
        ):
            kept = _whole_rounds(file) if session and not file.has_tail else file.chunks
            _copy(file, kept, appender)
            if faults:
                appender.add(rows_payload, "losses", faults)
            pools = 0
            if file.is_finished:
                appender.finish()
            else:
                pools = resume(file, name, kept, session, appender, metadata)
    if session:
        session.remove()
        with suppress(OSError):
            os.unlink(successor_path(name))
    if output == name:
        remove_tail(name)
    return Recovery(output, len(kept), pools, faults)


def _unused_name(path: str) -> str:
    output = path.removesuffix(".gz").removesuffix(".reel") + ".recovered.reel"
    if os.path.lexists(output):
        raise UsageError(f"{output}: it exists already; name the output with -o")
    return output


def _whole_rounds(file: ChunkFile) -> list[Chunk]:
    """The chunks up to the last whole round. The pools still hold the events of any later one."""
    for chunk in reversed(file.chunks):
        if chunk.kind == Kind.CHECKPOINT:
            with suppress(Malformed):
                last = chunk.number + as_integer(required(file.json(chunk), "chunks"), "'chunks'")
                if last <= file.chunks[-1].number:
                    return [kept for kept in file.chunks if kept.number <= last]
    return [chunk for chunk in file.chunks if chunk.kind == Kind.METADATA]


def _copy(file: ChunkFile, chunks: list[Chunk], appender: Appender) -> None:
    with progress.task("Copying", len(chunks)) as advance:
        for chunk in chunks:
            if chunk.kind not in (Kind.INDEX, Kind.END):
                appender.add_stored(chunk, file.stored(chunk))
            advance(1)
