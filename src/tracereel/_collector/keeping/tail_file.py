"""Writing a recording's tail, which `formats/_reel/tail.py` describes."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from tracereel.formats._reel.appender import Appender, parse_settings
from tracereel.formats._reel.payloads import Payload
from tracereel.formats._reel.tail import remove_tail, tail_path, unfinished_tail_path


class TailFile:
    def __init__(self, recording_path: str) -> None:
        self._recording_path = os.path.realpath(recording_path)
        self.remove()

    def replace(self, follows: object, chunks: Sequence[Callable[[], Payload]]) -> None:
        """`follows` is the `tail` of the checkpoint that it carries on from."""
        unfinished = unfinished_tail_path(self._recording_path)
        try:
            with (
                open(unfinished, "xb", buffering=0) as file,
                Appender(file, parse_settings("zstd", 1)) as appender,
            ):
                with suppress(OSError):  # That of a private file is private too.
                    os.fchmod(file.fileno(), os.stat(self._recording_path).st_mode & 0o777)
                appender.set_metadata({"follows": follows})
                for chunk in chunks:
                    appender.add(chunk)
                appender.finish()
            os.replace(unfinished, tail_path(self._recording_path))
        except OSError:  # The recording goes on, and a reader says that the tail is missing.
            self.remove()

    def remove(self) -> None:
        remove_tail(self._recording_path)
