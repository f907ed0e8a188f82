"""A finished copy of a recording's last window, or of all that it holds so far."""

from collections.abc import Sequence

from tracereel._collector.recovery.resume import resume
from tracereel._collector.retention import Window
from tracereel._errors import FormatError
from tracereel._model.checks import Malformed
from tracereel._model.rows import TOTALS_TABLES, Row
from tracereel._util.files import atomic_file
from tracereel.formats._reel import replay
from tracereel.formats._reel.appender import Appender, Settings
from tracereel.formats._reel.chunk_file import ChunkFile, describe_damage
from tracereel.formats._reel.layout import CHUNK_HEADER_SIZE, Chunk
from tracereel.formats._reel.payloads import rows_payload

# For the running zones, the last metadata and the end marker.
_SPARE_BYTES = 4096
_OF_ZONES = ("zones", "left_out_zones")


def write_excerpt(
    file: ChunkFile,
    path: str,
    window: Window | None,
    end_ns: int,
    settings: Settings,
    more_losses: Sequence[Row] = (),
) -> None:
    """Copy the window that ends at `end_ns`, or else all of the file, to `path`.

    A zone is stored when it ends, so those around the window keep their start and self time.
    """

    def refuse(chunk: Chunk, error: Malformed) -> None:
        raise FormatError(f"{file.name}: {describe_damage(chunk, str(error))['reason']}")

    file.scan()
    metadata = replay.read_metadata(file, refuse)
    definitions = {
        table: replay.read_definitions(file, file.chunks, table, refuse)
        for table in ("tracks", "sites")
    }
    rows = [chunk for chunk in file.chunks if chunk.table and chunk.table not in definitions]
    with atomic_file(path) as target, Appender(target, settings, file.version) as appender:
        appender.set_metadata(replay.without_pools(metadata))
        for table, defined in definitions.items():
            appender.define(table, defined)
        appender.flush()
        # Definitions are stored twice.
        kept = _latest(rows, window, end_ns, 2 * appender.outputs[0].size + _SPARE_BYTES)
        dropped_ends = [chunk.end_ns for chunk in {*rows} - {*kept} if chunk.time_range]
        if dropped_ends:
            appender.set_metadata({"kept_since_ns": max(dropped_ends)})
        for chunk in kept:
            appender.add_stored(chunk, file.stored(chunk))
            appender.copy_definitions_if_due()
        if more_losses:
            appender.add(rows_payload, "losses", more_losses)
        if file.is_finished:
            appender.finish()
        else:
            ending = {"clean": True, "how": "a snapshot, while the program ran on"}
            resume(file, path, file.chunks, None, appender, metadata | {"ending": ending})


def _latest(chunks: list[Chunk], window: Window | None, end_ns: int, used: int) -> list[Chunk]:
    """The chunks that fit in the window, of whose size `used` bytes are taken already."""
    if window and window.ns:
        start_ns = end_ns - window.ns
        # Totals cannot be cut, so the window grows to where their period begins.
        periods = (chunk for chunk in chunks if chunk.table in TOTALS_TABLES)
        start_ns = min([start_ns, *(c.start_ns + 1 for c in periods if c.end_ns >= start_ns)])
        return [chunk for chunk in chunks if not chunk.time_range or chunk.end_ns >= start_ns]
    if not window or not window.size:
        return chunks
    first = len(chunks)
    while first:
        used += chunks[first - 1].stored_size + 2 * CHUNK_HEADER_SIZE  # The index has a copy.
        # The zones that enclose all others come last, and are kept whatever the size.
        if used > window.size and any(chunk.table in _OF_ZONES for chunk in chunks[first:]):
            break
        first -= 1
    return chunks[_start_of_a_period(chunks, first) :]


def _start_of_a_period(chunks: list[Chunk], first: int) -> int:
    """Where to cut instead, so that a period's totals stay only with all of its detail.

    They are stored after it. Either without the other would make the slow calls look too few or
    too many. The last period stays whatever its size.
    """
    are_totals = [chunk.table in TOTALS_TABLES for chunk in chunks]
    if not any(are_totals):
        return first
    last = max((n for n, chunk in enumerate(chunks) if chunk.table in _OF_ZONES), default=0)
    starts = [0, *(n for n in range(1, last + 1) if are_totals[n - 1] and not are_totals[n])]
    return next((start for start in starts if start >= first), starts[-1])
