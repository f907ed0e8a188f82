"""Choosing and claiming a recording's file."""

import itertools
import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import BinaryIO

from tracereel._errors import FormatError, UsageError
from tracereel._util.files import lock, names_a_descriptor
from tracereel.formats._reel import recognises
from tracereel.formats._reel.chunk_file import ChunkFile
from tracereel.formats._reel.replay import read_metadata


def default_name(command: Sequence[str]) -> str:
    is_module = len(command) > 1 and command[0] == "-m"
    program = command[1] if is_module else next(iter(command), "")
    stem = os.path.basename(program.rstrip("/")).removesuffix(".py")
    stem = re.sub(r"[^\w.-]+", "_", stem).strip("._")[:80]
    if not stem or stem.startswith("-"):
        stem = "python"
    return f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}.reel"


def claim(wanted: str, may_replace: bool, warn: Callable[[str], None]) -> tuple[str, BinaryIO]:
    """Open and lock `wanted`, or the next free name beside it if that must be kept."""
    if os.path.exists(wanted) and not os.path.isfile(wanted):
        return wanted, open(wanted, "wb", buffering=0)
    if names_a_descriptor(wanted):  # It would go on naming the file that is replaced here.
        wanted = os.path.realpath(wanted)
    stem, extension = os.path.splitext(wanted)
    reason_to_keep = None
    if may_replace and os.path.isfile(wanted):
        reason_to_keep = _reason_to_keep(wanted)
        if not reason_to_keep:
            # Not truncated: a reader may have it mapped.
            os.unlink(os.path.realpath(wanted))
    for number in itertools.count():
        path = f"{stem}.{number}{extension}" if number else wanted
        with suppress(FileExistsError):
            file = open(os.path.realpath(path), "xb", buffering=0)  # noqa: SIM115
            break
    lock(file)
    if reason_to_keep:
        warn(f"{wanted} {reason_to_keep}, so it is kept and this run goes to {path}")
    return path, file


def _reason_to_keep(path: str) -> str | None:
    """Why this file must not be replaced, or None. What is no recording at all is an error."""
    with open(path, "rb") as file:
        head = file.read(16)
    if not head:
        return None
    if not recognises(path, head):
        raise UsageError(
            f"{path}: it exists and is not a recording; remove it or pick another name"
        )
    try:
        with closing(ChunkFile(path, path)) as old:
            if old.is_being_written:
                return "is being written by another recording"
            if not old.is_finished:
                old.scan()
            ending = read_metadata(old, lambda chunk, error: None).get("ending", {})
    except FormatError:
        return "is a recording that this release cannot read"
    # Checked metadata would take an odd ending for none, and in doubt the file must be kept.
    if old.is_finished and isinstance(ending, dict) and ending.get("clean", True):
        return None
    return "holds a run that did not end cleanly"
