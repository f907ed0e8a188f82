"""The Common Trace Format. `Writer` is public: it writes events that arrive out of order."""

import os
from typing import TYPE_CHECKING

from tracereel.formats.ctf._folders import METADATA_MAGICS, STREAM_MAGICS, trace_folders

__all__ = ["EventType", "StreamType", "Writer"]

# Reading, and recognising the formats that come after this one, should not pay for the writer.
if TYPE_CHECKING:
    from tracereel.formats.ctf._event_writer import EventType, StreamType, Writer
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from tracereel.formats.ctf import _event_writer

        return getattr(_event_writer, name)

    def __dir__() -> list[str]:
        return [*__all__, *globals()]


def recognises(path: str, head: bytes) -> bool:
    """Whether it is a folder with a trace somewhere in it, or one file of a trace."""
    if os.path.isdir(path):
        return any(trace_folders(path))
    return head.startswith((b"/* CTF 1", b"\x1e{", *METADATA_MAGICS, *STREAM_MAGICS))
