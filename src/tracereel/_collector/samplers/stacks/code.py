"""Another process's code objects: their names, their lines and their handlers."""

import bisect
import functools
import os
import sys

from tracereel._collector.samplers.stacks._reading import Interpreter
from tracereel._collector.site import Site

_OWN_PREFIX = os.path.dirname(sys.modules["tracereel"].__file__ or "") + os.sep
_MOST_REMEMBERED = 50_000
# The tables have had one format since Python 3.11, so our own interpreter can read them.
_EMPTY_CODE = compile("", "", "exec")


class Torn(Exception):
    """The memory changed while it was being read."""


class Frame:
    """A line of a function. It is compared by identity, since stacks are hashed all the time."""

    __slots__ = ("line", "site")

    def __init__(self, site: Site, line: int) -> None:
        self.site, self.line = site, line


class Code:
    def __init__(
        self, parts: tuple[str, str, bytes, bytes, int, int, int], is_hidden: bool
    ) -> None:
        """`parts` are what `Interpreter.read_code` gives."""
        name, file, lines, exceptions, first_line, self.variable_count, self.stack_size = parts
        name, file = _as_the_probe_sends(name), _as_the_probe_sends(file)
        self.site = Site(name, name, file, first_line, None, None)
        self.is_hidden = is_hidden or file.startswith(_OWN_PREFIX)
        self._tables = _EMPTY_CODE.replace(
            co_firstlineno=first_line, co_linetable=lines, co_exceptiontable=exceptions
        )
        self._starts: list[int] = []
        self._lines: list[int] = []
        self._unread_lines = self._tables.co_lines()
        self._read_until = 0
        self._frames: dict[int, Frame] = {}

    def frame_at(self, offset: int) -> Frame:
        line = self._line_at(offset)
        if line not in self._frames:
            self._frames[line] = Frame(self.site, line)
        return self._frames[line]

    def guarded_slots(self, offset: int) -> int:
        """How many slots of the value stack belong to the blocks around this instruction."""
        return next((depth for start, end, depth in self._handlers if start <= offset < end), 0)

    def _line_at(self, offset: int) -> int:
        """An instruction that has no line counts for the last one that has."""
        if offset >= self._read_until:
            for start, self._read_until, line in self._unread_lines:  # noqa: B020
                if line and line > 0 and self._lines[-1:] != [line]:
                    self._starts.append(start)
                    self._lines.append(line)
                if offset < self._read_until:
                    break
        index = bisect.bisect(self._starts, offset)
        return self._lines[index - 1] if index else self._tables.co_firstlineno

    @functools.cached_property
    def _handlers(self) -> list[tuple[int, int, int]]:
        import dis

        entries = dis.Bytecode(self._tables).exception_entries  # type: ignore[attr-defined]
        return [(entry.start, entry.end, entry.depth) for entry in entries]


class Instruction:
    """Where a frame is. `frame` is None if samples leave it out."""

    def __init__(self, code: Code, offset: int) -> None:
        self.code, self.offset = code, offset
        self.frame = None if code.is_hidden or offset < 0 else code.frame_at(offset)

    @functools.cached_property
    def guarded_slots(self) -> int:
        return self.code.guarded_slots(self.offset)


class Instructions(dict[tuple[int, int], Instruction]):
    """Those of one process that have been seen, by their code's stamp and their offset."""

    def __init__(self, interpreter: Interpreter) -> None:
        self._interpreter = interpreter
        #: By their stamps.
        self.codes: dict[int, Code] = {}

    def __missing__(self, key: tuple[int, int]) -> Instruction:
        """KeyError unless its code has been read."""
        stamp, offset = key
        found = self[key] = Instruction(self.codes[stamp], offset)
        return found

    def read_code(self, stamp: int, address: int, is_hidden: bool) -> None:
        parts = self._interpreter.read_code(address)
        if not parts or self._interpreter.stamp_of(address) != stamp:
            raise Torn
        self.codes[stamp] = Code(parts, is_hidden)

    def add_kept_codes(self) -> None:
        for stamp, (parts, is_hidden) in self._interpreter.take_kept_codes().items():
            self.codes[stamp] = Code(parts, is_hidden)

    def forget_if_too_many(self) -> None:
        if len(self) > _MOST_REMEMBERED:
            self.clear()
            self.codes.clear()


def _as_the_probe_sends(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
