"""A file's events as blocks of columns, around whatever is cut or broken."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._model import progress
from tracereel._model.arrays import to_numpy
from tracereel._model.files import release_pages
from tracereel._model.rows import Row
from tracereel.formats._chrome import mending
from tracereel.formats._chrome._splitter import MOST_EVENT_BYTES, MOST_LEVELS, Splitter

_BLOCK_BYTES = 8 << 20
_ENDING = re.compile(rb'\]\s*+(?:,\s*"[^"]*(?:"\s*(?::|\Z)|\Z)|[,}]?\s*\Z)')
_NEXT_ARRAY = re.compile(rb"\]\s*\[")
_ROW = np.dtype(
    [
        *((name, "i8") for name in ("ts", "dur")),
        ("id", "u8"),
        *((name, "i4") for name in ("label", "place", "args")),
        *((name, "u1") for name in ("phase", "flags")),
    ],
    align=True,
)
# A byte that is not UTF-8 becomes the text \xe9, within a string of JSON.
_ESCAPES = {0xDC00 + byte: f"\\\\x{byte:02x}" for byte in range(128, 256)}


class Block(NamedTuple):
    rows: Any
    labels: Any
    places: Any
    args: Any


class Scan:
    def __init__(self, data: Any, start: int) -> None:
        #: In the end: at the closing bracket, or at the end of the data.
        self.position = start
        self.mended = 0
        self.faults: list[Row] = []
        self._data = data
        self._splitter = Splitter()
        self._mender = mending.Mender(data)

    def blocks(self) -> Iterator[Block]:
        goes_on = True
        with progress.task("Reading JSON", len(self._data)) as advance:
            while goes_on:
                start = self.position
                goes_on = self._split_up_to(start + _BLOCK_BYTES)
                release_pages(self._data, start, self.position)
                advance(self.position - start)
                rows, *texts = self._splitter.take()
                if rows:
                    yield _block(np.frombuffer(rows, _ROW), *texts)

    def _split_up_to(self, stop: int) -> bool:
        while True:
            self.position, goes_on = self._splitter.split(self._data, self.position, stop)
            byte = self._data[self.position : self.position + 1]
            if goes_on or not byte or _ENDING.match(self._data, self.position):
                return goes_on
            if joint := _NEXT_ARRAY.match(self._data, self.position):
                self.position = joint.end()
                continue
            found = self._mender.event_at(self.position) if byte == b"{" else None
            if found and self._splitter.split(found[0], 0, 1)[0]:
                self.mended += 1
                self.position = found[1]
            else:
                self._skip_fault()

    def _skip_fault(self) -> None:
        start, end = self.position, self._mender.next_event(self.position + 1)
        self.position = end or len(self._data)
        if end:
            reason = f"bytes {start:,} to {end:,} are not events in JSON"
            head = bytes(self._data[start : min(end, start + 10_000)])
            if end - start > MOST_EVENT_BYTES:
                reason += f", or are one of more than {MOST_EVENT_BYTES >> 20} MiB"
            elif max(map(head.count, b"[{")) > MOST_LEVELS:
                reason += f", or are one nested more than {MOST_LEVELS} deep"
        else:
            reason = f"it is cut short or broken: its last whole event ends before byte {start:,}"
        self.faults.append({"reason": reason})


def distinct_values(texts: Any) -> tuple[Any, list[Any]]:
    """Each text's number, and what the numbers stand for."""
    encoded = texts.dictionary_encode()
    return to_numpy(encoded.indices), decoded(b"[%b]" % b",".join(encoded.dictionary.to_pylist()))


def decoded(text: bytes | str) -> Any:
    return json.loads(text if isinstance(text, str) else as_utf8(text), parse_int=_integer)


def as_utf8(text: bytes) -> str:
    return (
        text.decode()
        if text.isascii()
        else text.decode(errors="surrogateescape").translate(_ESCAPES)
    )


def _integer(digits: str) -> int | float:
    return int(digits) if len(digits) < 100 else float(digits)


def _block(rows: Any, *texts: bytes) -> Block:
    arrays = []
    for name, data in zip(("label", "place", "args"), texts, strict=True):
        offsets = np.append(np.int32(0), rows[name])
        valid = np.packbits(offsets[1:] > offsets[:-1], bitorder="little")
        buffers = [pa.py_buffer(part) for part in (valid, offsets, data)]
        arrays.append(pa.Array.from_buffers(pa.binary(), len(rows), buffers))
    labels, places, args = arrays[0], arrays[1], arrays[2].view(pa.string())
    try:
        args.validate(full=True)
    except pa.ArrowInvalid:
        raw = args.view(pa.binary()).to_pylist()
        args = pa.array((text and as_utf8(text) for text in raw), pa.string())
    return Block(rows, labels, places, args)
