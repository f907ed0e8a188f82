"""Escaping the quotes and backslashes that PyTorch's profiler copies into names as they are."""

import itertools
import json
import mmap
import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?', re.DOTALL)
_CLOSING_QUOTE = re.compile(r'"(?=\s*(?:,\s*"|[}\]]))')
_AFTER_AN_EVENT = re.compile(r"\s*(?:[,\]{]|\Z)")
# A text that has one of these has swallowed some of an event.
_A_MEMBER = re.compile(r'"ph"\s*:|,\s*"(?:ts|pid|tid)"\s*:')
_AN_OBJECT = re.compile(rb'\{\s*"')
_PHASE = re.compile(rb'"ph"\s*:')
# Not the short escapes, which could later be taken for the backslashes of a path.
_ESCAPES = {code: f"\\u{code:04x}" for code in range(32)} | {ord('"'): '\\"', ord("\\"): "\\\\"}
_WINDOW_SIZES = (1 << 11, 1 << 16, 1 << 20)
_MOST_TRIES = 100
_MOST_WAITING_BYTES = 32 << 20
# In characters looked at. Mending an event costs a few times its length.
_LEAST_EFFORT, _EFFORT_PER_BYTE = 2 << 20, 32
# The numbers are not needed, and Python refuses very long ones.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


class Mender:
    """Makes sound JSON of broken objects by trying quotes as the ends of their strings.

    Its effort is limited in proportion to the data. Once that is spent, it finds nothing more.
    """

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self._data = data
        self._effort_left = _LEAST_EFFORT + _EFFORT_PER_BYTE * len(data)

    def event_at(self, start: int) -> tuple[bytes, int] | None:
        """The object at `start` as sound JSON, and where it ends."""
        for size in _WINDOW_SIZES:
            window = self._data[start : start + size]
            if found := self.mended(window.decode(errors="surrogateescape"), _is_event):
                text, rest = (each.encode(errors="surrogateescape") for each in found)
                if rest.strip(b", \t\r\n") or len(window) < size:
                    return text, start + len(window) - len(rest)
            if len(window) < size or self._effort_left < 0 or len(_PHASE.findall(window)) > 2:
                break
        return None

    def mended(self, text: str, is_whole: Callable[[Any], bool] = bool) -> tuple[str, str] | None:
        """The object that starts `text`, with the fewest strings changed, and what follows it."""
        attempts = deque([text])
        most_waiting = min(_MOST_TRIES, 2 + _MOST_WAITING_BYTES // (1 + len(text)))
        for _ in range(_MOST_TRIES):
            if not attempts or self._effort_left < 0:
                break
            text = attempts.popleft()
            self._effort_left -= 50 + len(text) // 32
            try:
                value, fault = _DECODER.raw_decode(text)
                if is_whole(value) and _AFTER_AN_EVENT.match(text, fault):
                    return text[:fault], text[fault:]
            except json.JSONDecodeError as error:
                fault = error.pos
            except RecursionError:
                break
            self._effort_left -= fault
            room = most_waiting - len(attempts)
            attempts += itertools.islice(_with_one_string_escaped(text, fault), room)
        return None

    def next_event(self, start: int) -> int | None:
        """Where the first event from `start` on begins that is sound, or can be mended."""
        for phase in _PHASE.finditer(self._data, start):
            first = max(start, phase.end() - _WINDOW_SIZES[1])
            for found in _AN_OBJECT.finditer(self._data, first, phase.start() + 1):
                if self._effort_left < 0:
                    return None
                if self.event_at(found.start()):
                    return found.start()
            start = phase.start()
        return None


def _is_event(value: Any) -> bool:
    return "ph" in value and ("ts" in value or value["ph"] == "M")


def _with_one_string_escaped(text: str, fault: int) -> Iterator[str]:
    """Each way to take one of the last strings before the fault as longer, and escape it."""
    # A stray quote may pass for the end of one string and the start of another.
    strings = itertools.takewhile(lambda s: s.start() <= fault, _STRING.finditer(text))
    values = [s for s in strings if text[max(0, s.start() - 16) : s.start()].rstrip()[-1:] in ":["]
    for value in values[::-1][:3]:
        start = value.start()
        member = _A_MEMBER.search(text, start + 1)
        limit = member.end() if member else len(text)
        for quote in _CLOSING_QUOTE.finditer(text, start + 1, limit):
            if quote.end() > value.end() or value.start() <= fault < value.end() >= quote.end():
                content = text[start + 1 : quote.start()]
                yield f'{text[:start]}"{content.translate(_ESCAPES)}"{text[quote.end() :]}'
