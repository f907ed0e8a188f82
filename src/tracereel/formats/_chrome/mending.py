"""Escaping the quotes and backslashes that PyTorch's profiler copies into names as they are."""

import itertools
import json
import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?', re.DOTALL)
_CLOSING_QUOTE = re.compile(r'"(?=\s*(?:,\s*"|[}\]]))')
_AFTER_AN_EVENT = re.compile(r"\s*(?:[,\]{]|\Z)")
# A text that has one of these has swallowed a part of an event.
_A_MEMBER = re.compile(r'"ph"\s*:|,\s*"(?:ts|pid|tid)"\s*:')
_AN_OBJECT = re.compile(rb'\{\s*"')
_PHASE = re.compile(rb'"ph"\s*:')
_WINDOWS = (1 << 11, 1 << 16, 1 << 20)
_MOST_TRIES = 100
# The numbers are not needed, and Python refuses very long ones.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


def mended_event(data: Any, start: int) -> tuple[bytes, int] | None:
    """The object at `start` as sound JSON, and where it ends in `data`."""
    for size in _WINDOWS:
        window = data[start : start + size]
        if found := mended(window.decode(errors="surrogateescape"), _is_event):
            text, rest = (part.encode(errors="surrogateescape") for part in found)
            if rest.strip(b", \t\r\n") or len(window) < size:
                return text, start + len(window) - len(rest)
        if len(window) < size or len(_PHASE.findall(window)) > 2:
            break
    return None


def mended(text: str, is_whole: Callable[[Any], bool] = bool) -> tuple[str, str] | None:
    """The object at its start, with the fewest texts changed, and what follows it."""
    attempts = deque([text])
    for _ in range(_MOST_TRIES):
        if not attempts:
            break
        text = attempts.popleft()
        try:
            value, fault = _DECODER.raw_decode(text)
            if is_whole(value) and _AFTER_AN_EVENT.match(text, fault):
                return text[:fault], text[fault:]
        except json.JSONDecodeError as error:
            fault = error.pos
        except RecursionError:
            break
        attempts += itertools.islice(
            _with_one_text_escaped(text, fault), _MOST_TRIES - len(attempts)
        )
    return None


def next_event(data: Any, start: int) -> int | None:
    """Where the first event from `start` on begins that is sound, or can be mended."""
    starts = (found.start() for found in _AN_OBJECT.finditer(data, start))
    has_phase = (at for at in starts if _PHASE.search(data, at, at + _WINDOWS[1]))
    return next((at for at in has_phase if mended_event(data, at)), None)


def _is_event(value: Any) -> bool:
    return "ph" in value and ("ts" in value or value["ph"] == "M")


def _with_one_text_escaped(text: str, fault: int) -> Iterator[str]:
    # A stray quote may pass for the end of one text and the start of another.
    strings = itertools.takewhile(lambda s: s.start() <= fault, _STRING.finditer(text))
    values = [s for s in strings if text[max(0, s.start() - 16) : s.start()].rstrip()[-1:] in ":["]
    for value in values[::-1][:3]:
        start = value.start()
        for quote in _CLOSING_QUOTE.finditer(text, start + 1):
            content = text[start + 1 : quote.start()]
            if _A_MEMBER.search(content):
                break
            if quote.end() > value.end() or value.start() <= fault < value.end() >= quote.end():
                yield text[:start] + json.dumps(content, ensure_ascii=False) + text[quote.end() :]
