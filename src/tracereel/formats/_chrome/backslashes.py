"""Finding unescaped backslashes that happen to spell escapes, as in a path of Windows.

Such a text is sound JSON, so the parser cannot tell. Its shape can, or the rest of its file.
"""

import functools
import re
from typing import Any

from tracereel._util.files import release_pages
from tracereel.formats._chrome._splitter import count_backslashes

_PIECE_BYTES = 8 << 20
_STRING = re.compile(rb'"((?:[^"\\]|\\.)*+)"', re.DOTALL)
_CONTROL = re.compile(rb"\\[bfnrt]")
# A writer that escapes would have made these. Two backslashes also start a network path.
_ESCAPED = re.compile(rb'\\"|(?!\A)\\\\')
# No file of Windows has a control character in its name, so in these an escape is never meant.
_FROM_A_ROOT = rb'(?:[A-Za-z]:|\\)\\[^:*?"<>|]*'
_WORD, _WORDS = rb'[^ :*?"<>|]*', rb'[^:*?"<>|]*'
_LINE = rb"\.pyw?\(\d+\): "
_PYTHON_PLACE = re.compile(rb"(?:%b|%b)%b[^ \\]+" % (_FROM_A_ROOT, _WORD, _LINE))
_PATH = re.compile(
    rb"%b|%b\.[A-Za-z]\w{0,4}|(?:%b|%b)%b.*" % (_FROM_A_ROOT, _WORD, _FROM_A_ROOT, _WORDS, _LINE)
)


class Backslashes:
    """Each method takes JSON, and gives it back with such backslashes escaped."""

    def __init__(self, data: Any, is_pytorch: bool) -> None:
        self._data, self._is_pytorch = data, is_pytorch

    def in_label(self, text: bytes) -> bytes:
        if not may_hide_one(text):
            return text
        if self._writer_does_not_escape:
            return _escaped(text, None)
        return _escaped(text, _PATH if self._is_pytorch else _PYTHON_PLACE)

    def in_values(self, text: bytes) -> bytes:
        """Only paths are changed, since a writer may pass on JSON that a library has made."""
        return _escaped(text, _PATH) if self.may_change_values(text) else text

    def may_change_values(self, text: bytes) -> bool:
        return may_hide_one(text) and (self._is_pytorch or self._writer_does_not_escape)

    @functools.cached_property
    def _writer_does_not_escape(self) -> bool:
        """The proof may come after the text in doubt, so all of the file is looked at."""
        position = balance = 0
        while position < len(self._data):
            start = position
            position, escaped, stray = count_backslashes(self._data, start, start + _PIECE_BYTES)
            balance += stray - escaped
            release_pages(self._data, start, position)
        return balance > 0


def may_hide_one(text: bytes) -> bool:
    return b"\\" in text and _CONTROL.search(text) is not None


def _escaped(text: bytes, shape: re.Pattern[bytes] | None) -> bytes:
    def string(found: re.Match[bytes]) -> bytes:
        content = found[1]
        is_in_doubt = _CONTROL.search(content) and not _ESCAPED.search(content)
        if is_in_doubt and (shape is None or shape.fullmatch(content)):
            return found[0].replace(b"\\", b"\\\\")
        return found[0]

    return _STRING.sub(string, text)
