"""Writing a capture: as a .reel with all that it has, or as a .prof that says what it lacks."""

import os
import struct
import warnings
from typing import BinaryIO

from tracereel._collector.remote.captured import CapturedSource
from tracereel._collector.remote.export import Reply, Request
from tracereel._errors import TraceWarning
from tracereel._model.selection import Selection
from tracereel._model.source import LATEST, Source
from tracereel.formats._easy_profiler import layout
from tracereel.formats._reel._reader import ReelSource
from tracereel.formats._reel._writer import write_into
from tracereel.formats._reel.appender import parse_settings
from tracereel.formats._shared.omissions import EARLIER_CALLS, Omissions

_BOOKMARK_COLOR = 0xFFE53935
_HEADER_BYTES = 72


def write(request: Request) -> Reply:
    warnings.simplefilter("ignore")  # Damage is in `losses` too.
    recording = ReelSource(f"/dev/fd/{request.recording}", request.path, False, request.size)
    if request.has_ended and "ending" not in recording.metadata:
        _, end_ns = recording.time_range() or (None, None)
        reason = "the recording failed, and whatever followed is missing"
        recording.report_damage([{"start_ns": end_ns, "reason": reason}])
    recording.report_damage(request.more_losses)
    source = CapturedSource(recording, request.since_ns)
    remarks = _set_metadata(source, request)
    with open(request.output, "r+b") as file:
        if request.descriptors is None:
            write_into(source, file, parse_settings())
        else:
            remarks += _write_prof(source, file, request, request.descriptors)
            _add_bookmark(file, "; ".join(remarks))
    return Reply(None, tuple(remarks), request.descriptors)


def _set_metadata(source: Source, request: Request) -> list[str]:
    """Make the recording's metadata the capture's. Returns a remark if its start is gone."""
    metadata, remarks = source.metadata, []
    metadata |= request.description
    if not request.has_ended:
        metadata["ending"] = {"clean": True, "how": "a capture, while the program ran on"}
    kept_since_ns = metadata.pop("kept_since_ns", 0)
    if request.since_ns is not None and kept_since_ns > request.since_ns:
        metadata["kept_since_ns"] = kept_since_ns
        seconds = (kept_since_ns - request.since_ns) / 1e9
        remarks.append(f"--last or a snapshot has forgotten the capture's first {seconds:.3g} s")
    elif request.since_ns != request.began_ns:
        # The zones around that time have children that only the earlier client gets.
        metadata["kept_since_ns"] = request.since_ns
    return remarks


def _write_prof(
    source: Source, file: BinaryIO, request: Request, descriptors: layout.Descriptors
) -> list[str]:
    from tracereel.formats._easy_profiler._writer import write_capture  # It is slow to import.

    omissions = Omissions()
    clipped = Selection(source, (request.since_ns or LATEST, LATEST), None)
    write_capture(clipped, file, descriptors, omissions, request.with_switches)
    omissions.keep_quiet_about(EARLIER_CALLS)  # Every capture has them, and a C++ program's none.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", TraceWarning)
        # An empty one says so itself.
        if source.time_range():
            omissions.warn("the capture was sent as a .prof")
    remarks = [str(warning.message) for warning in caught]
    if reasons := source.table("losses")["reason"].to_pylist():
        remarks.append(f"the capture has a gap: {reasons[0]}")
    return remarks


def _add_bookmark(file: BinaryIO, text: str) -> None:
    """Append a bookmark, which the GUI shows. It has no other way to hear from a server."""
    file.seek(0)
    fields = layout.parse_header(file.read(_HEADER_BYTES)).fields
    if not text or fields["bookmarks"] == 0xFFFF:
        return
    # Bookmarks are the file's last section, in the order of time, and a signature follows them.
    file.seek(-len(layout.SIGNATURE) if fields["bookmarks"] else 0, os.SEEK_END)
    record = struct.pack("<QI", fields["end"], _BOOKMARK_COLOR) + layout.to_string(text)
    file.write(layout.to_record(record) + layout.SIGNATURE)
    file.seek(0)
    file.write(layout.pack_header(**fields | {"bookmarks": fields["bookmarks"] + 1}))
