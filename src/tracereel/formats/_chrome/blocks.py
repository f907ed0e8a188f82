"""A file's events as blocks of columns, around whatever is cut or broken."""

import json
import mmap
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._model.columns import NumpyArray, appended, to_numpy
from tracereel._model.rows import Row
from tracereel._model.values import array_of, fill_null
from tracereel._util import progress
from tracereel._util.files import release_pages
from tracereel.formats._chrome import mending
from tracereel.formats._chrome._splitter import MISSING, MOST_EVENT_BYTES, MOST_LEVELS, Splitter
from tracereel.formats._chrome.backslashes import Backslashes, has_control_escape

_BLOCK_BYTES = 8 << 20
_ENDING = re.compile(rb'\]\s*+(?:,\s*"[^"]*(?:"\s*(?::|\Z)|\Z)|[,}]?\s*\Z)')
_NEXT_ARRAY = re.compile(rb"\]\s*\[")
# As Row and Extra in _splitter.pyx.
_TEXT_ENDS = [("label_end", "i4"), ("thread_end", "i4"), ("args_end", "i4")]
_ROW = np.dtype(
    [("ts", "i8"), ("dur", "i8"), ("id", "u8"), *_TEXT_ENDS, ("phase", "u1"), ("flags", "u1")],
    align=True,
)
_EXTRA = np.dtype([("thread_ts", "i8"), ("thread_dur", "i8"), ("row", "i4"), ("rare_end", "i4")])
# A byte that is not UTF-8 becomes the text \xe9, within a string of JSON.
_ESCAPES = {0xDC00 + byte: f"\\\\x{byte:02x}" for byte in range(128, 256)}


class Block(NamedTuple):
    rows: NumpyArray
    #: Columns of JSON: `[name,cat,tr]`, `[pid,tid]`, and an object or null.
    labels: pa.Array
    threads: pa.Array
    args: pa.Array
    #: Each of these is None if no event of the block has it.
    rare_members: pa.Array | None = None
    thread_ts: NumpyArray | None = None
    thread_dur: NumpyArray | None = None


class Scanner:
    """One pass over the events. It mends what it can, and lists in `faults` what it skips."""

    def __init__(self, data: mmap.mmap, start: int, backslashes: Backslashes | None) -> None:
        #: In the end: at the closing bracket, or at the end of the data.
        self.position = start
        self.mended = 0
        self.faults: list[Row] = []
        self._data = data
        self._splitter = Splitter()
        self._mender = mending.Mender(data)
        self._backslashes = backslashes
        self._mended_rows: list[int] = []  # of the block that is being split

    def blocks(self) -> Iterator[Block]:
        goes_on = True
        with progress.task("Reading JSON", len(self._data)) as advance:
            while goes_on:
                start = self.position
                goes_on = self._split_up_to(start + _BLOCK_BYTES)
                release_pages(self._data, start, self.position)
                advance(self.position - start)
                if len(self._splitter):
                    yield self._take_block()

    def _take_block(self) -> Block:
        row_bytes, extra_bytes, label_text, thread_text, args_text, rare_text = (
            self._splitter.take()
        )
        rows, extras = np.frombuffer(row_bytes, _ROW), np.frombuffer(extra_bytes, _EXTRA)
        labels, args = _texts(rows["label_end"], label_text), _texts(rows["args_end"], args_text)
        is_mended = np.zeros(len(rows), np.bool_)
        is_mended[self._mended_rows], self._mended_rows = True, []
        if self._backslashes and has_control_escape(label_text):
            labels = _changed(labels, self._backslashes.in_label, is_mended)
        if self._backslashes and self._backslashes.may_change_values(args_text):
            args = _changed(args, self._backslashes.in_values, is_mended)
        self.mended += int(is_mended.sum())
        block = Block(rows, labels, _texts(rows["thread_end"], thread_text), _as_strings(args))
        return _with_extras(block, extras, rare_text)

    def _split_up_to(self, stop: int) -> bool:
        """Split the events that start before `stop`. Returns whether more may follow."""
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
                self._mended_rows.append(len(self._splitter) - 1)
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


def distinct_values(texts: pa.Array) -> tuple[NumpyArray, list[Any]]:
    """Parse a column of JSON, into each row's index and the list of distinct values."""
    encoded = texts.dictionary_encode()
    values = parse_json(b"[%b]" % b",".join(encoded.dictionary.to_pylist()))
    return to_numpy(encoded.indices), values


def parse_json(text: bytes | str) -> Any:
    return json.loads(text if isinstance(text, str) else as_utf8(text), parse_int=_integer)


def as_utf8(text: bytes) -> str:
    if text.isascii():
        return text.decode()
    return text.decode(errors="surrogateescape").translate(_ESCAPES)


def _integer(digits: str) -> int | float:
    return int(digits) if len(digits) < 100 else float(digits)


def _texts(ends: NumpyArray, data: bytes) -> pa.Array:
    """Cut `data` into a column of bytes, in which an empty row is null."""
    offsets = appended(np.int32(0), ends)
    valid = np.packbits(offsets[1:] > offsets[:-1], bitorder="little")
    buffers = [pa.py_buffer(buffer) for buffer in (valid, offsets, data)]
    return pa.Array.from_buffers(pa.binary(), len(ends), buffers)


def _as_strings(texts: pa.Array) -> pa.Array:
    strings = texts.view(pa.string())
    try:
        strings.validate(full=True)
    except pa.ArrowInvalid:
        return array_of((text and as_utf8(text) for text in texts.to_pylist()), pa.string())
    return strings


def _changed(texts: pa.Array, change: Callable[[bytes], bytes], is_changed: NumpyArray) -> pa.Array:
    """Apply `change` to the texts that have a backslash, and set `is_changed` where it matters."""
    import pyarrow.compute as pc

    has_backslash = fill_null(pc.match_substring(texts, "\\"), False)
    encoded = texts.filter(has_backslash).dictionary_encode()
    old = encoded.dictionary
    new = array_of(map(change, old.to_pylist()), pa.binary())
    if new.equals(old):
        return texts
    is_changed[to_numpy(has_backslash)] |= to_numpy(pc.not_equal(old, new).take(encoded.indices))
    return pc.replace_with_mask(texts, has_backslash, new.take(encoded.indices))


def _with_extras(block: Block, extras: NumpyArray, rare_text: bytes) -> Block:
    """Spread over all rows what the splitter lists only for those that have it."""

    def column(values: NumpyArray, default: int) -> NumpyArray:
        full = np.full(len(block.rows), default, values.dtype)
        full[extras["row"]] = values
        return full

    if rare_text:
        ends = np.maximum.accumulate(column(extras["rare_end"], 0))
        block = block._replace(rare_members=_texts(ends, rare_text))
    if (extras["thread_ts"] != MISSING).any():
        block = block._replace(thread_ts=column(extras["thread_ts"], MISSING))
    if (extras["thread_dur"] != MISSING).any():
        block = block._replace(thread_dur=column(extras["thread_dur"], MISSING))
    return block
