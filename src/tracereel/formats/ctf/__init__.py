"""The Common Trace Format. `Writer` is public: it writes events that arrive out of order."""

import os

from tracereel.formats.ctf._event_writer import EventType, StreamType, Writer
from tracereel.formats.ctf._folders import METADATA_MAGICS, STREAM_MAGICS, trace_folders

__all__ = ["EventType", "StreamType", "Writer"]


def recognises(path: str, head: bytes) -> bool:
    """Whether it is a folder with a trace somewhere in it, or one file of a trace."""
    if os.path.isdir(path):
        return any(trace_folders(path))
    return head.startswith((b"/* CTF 1", b"\x1e{", *METADATA_MAGICS, *STREAM_MAGICS))
