"""Where a file's events are, and what stands around them."""

import mmap
import re
from typing import Literal, NamedTuple

_START = rb"(?:\xef\xbb\xbf)?\s*"
_OBJECT = re.compile(_START + rb"\{")
_ARRAY = re.compile(_START + rb"\[(?=\s*(?:\{|\]\s*\Z))")
_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:\s*\[')
_AN_EVENT = re.compile(rb'"ph"\s*:\s*"."|\A' + _START + rb"\[\s*\]")
_TO_FIRST_EVENT = 1 << 20
#: How much of what stands before the events, and after them, is looked at.
MOST_SURROUNDING_BYTES = 64 << 20


class Outline(NamedTuple):
    start: int  # the offset from which the events are read
    form: Literal["object", "array", "lines"]


def find_events(data: mmap.mmap) -> Outline | None:
    event = _AN_EVENT.search(data, 0, _TO_FIRST_EVENT)
    if array := _ARRAY.match(data):
        return Outline(array.end(), "array") if event else None
    if not (opening := _OBJECT.match(data)):
        return None
    if key := _EVENTS_KEY.search(data, 0, MOST_SURROUNDING_BYTES):
        return Outline(key.end(), "object")
    is_in_first_line = event and data.find(b"\n", opening.end(), event.end()) < 0
    return Outline(opening.end() - 1, "lines") if is_in_first_line else None
