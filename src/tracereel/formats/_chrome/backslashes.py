"""Finding unescaped backslashes that happen to spell escapes, as in a path of Windows.

Such a text is sound JSON, so the parser cannot tell. Its shape can, or the rest of its file.
"""

import functools
import mmap
import re

from tracereel._util.files import release_pages
from tracereel.formats._chrome._splitter import count_backslashes

_CHUNK_BYTES = 8 << 20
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
    """Escapes such backslashes in pieces of JSON from one file."""

    def __init__(self, data: mmap.mmap, is_pytorch: bool) -> None:
        self._data, self._is_pytorch = data, is_pytorch

    def in_label(self, text: bytes) -> bytes:
        if not has_control_escape(text):
            return text
        if self._writer_does_not_escape:
            return _escaped(text, None)
        return _escaped(text, _PATH if self._is_pytorch else _PYTHON_PLACE)

    def in_values(self, text: bytes) -> bytes:
        """Escape only in paths, since a writer may pass on sound JSON that a library has made."""
        return _escaped(text, _PATH) if self.may_change_values(text) else text

    def may_change_values(self, text: bytes) -> bool:
        return has_control_escape(text) and (self._is_pytorch or self._writer_does_not_escape)

    @functools.cached_property
    def _writer_does_not_escape(self) -> bool:
        """Whether stray backslashes outnumber escaped ones in the whole file."""
        position = balance = 0
        while position < len(self._data):
            start = position
            position, escaped, stray = count_backslashes(self._data, start, start + _CHUNK_BYTES)
            balance += stray - escaped
            release_pages(self._data, start, position)
        return balance > 0


def has_control_escape(text: bytes) -> bool:
    return b"\\" in text and _CONTROL.search(text) is not None


def _escaped(text: bytes, shape: re.Pattern[bytes] | None) -> bytes:
    """Double the backslashes of the doubtful strings that have this shape, or of all."""

    def string(found: re.Match[bytes]) -> bytes:
        content = found[1]
        is_in_doubt = _CONTROL.search(content) and not _ESCAPED.search(content)
        if is_in_doubt and (shape is None or shape.fullmatch(content)):
            return found[0].replace(b"\\", b"\\\\")
        return found[0]

    return _STRING.sub(string, text)
