"""The Common Trace Format. `Writer` is public: it writes events that arrive out of order."""

import os

from tracereel.formats.ctf._event_writer import EventType, StreamType, Writer
from tracereel.formats.ctf._folders import trace_folders

__all__ = ["EventType", "StreamType", "Writer"]


def recognises(path: str, head: bytes) -> bool:
    """A folder with a trace somewhere in it, or a trace's metadata, which stands for its folder."""
    if os.path.isdir(path):
        return any(trace_folders(path))
    packets = (b"\x57\x1d\xd1\x75", b"\x75\xd1\x1d\x57", b"\xc1\x1f\xfc\xc1", b"\xc1\xfc\x1f\xc1")
    return head.startswith((b"/* CTF 1", b"\x1e{", *packets))
