"""The commands that show more about a finding. A name in one stays text in any shell."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from tracereel._model.rows import TimeRange
from tracereel._util.shell import quoted
from tracereel._util.text import pattern_texts
from tracereel._util.wording import printable
from tracereel.formats._registry import READER_OPTIONS

_LONGEST_NAME, _SHORTEST_HEAD = 120, 60
#: What stands for the number in the name of a loop's turns, such as PyTorch's steps.
_ANY_TURN = "#*"


class Commands:
    def __init__(
        self, path: str, origin_ns: int, opening: Mapping[str, object], part: Mapping[str, object]
    ) -> None:
        """Each command repeats the keywords that opened the trace, and those of its part."""
        self._path = _as_argument(path)
        self._origin_ns, self._opening, self._keywords = origin_ns, opening, part
        #: The names in the trace. A pattern for one must match no other.
        self.names: Sequence[str] = ()

    def explain(self, name: str) -> str:
        pattern = self._pattern(name)
        if _is_ambiguous(pattern):
            return self._line("explain", {**self._keywords, "name": pattern})
        return self._line("explain", self._keywords, [pattern])

    def stats(self, **keywords: object) -> str:
        """Keywords are as for `Trace.stats`. `within` is a time range, in place of the part's."""
        for name in ("callees", "slowest"):
            if keywords.get(name) is not None:
                keywords[name] = self._pattern(str(keywords[name]))
        if isinstance(threads := keywords.get("thread"), str | list):
            keywords["thread"] = [self._pattern(name) for name in pattern_texts(threads)]
        if isinstance(within := keywords.pop("within", None), tuple):
            keywords |= self._since_and_until(within)
        given = {name: value for name, value in keywords.items() if value is not None}
        return self._line("stats", {**self._keywords, **given})

    def source_of(self, name: str) -> str:
        """A function's source, with the time beside each line."""
        pattern = self._pattern(name)
        if _is_ambiguous(pattern):
            return self.stats(of="lines", callees=name)
        return self._line("stats", {**self._keywords, "of": "lines"}, [pattern])

    def by_trace(self, names: Sequence[str]) -> str:
        """A row for each trace of a collection, over the functions of these names or over all."""
        match = "|".join(map(_regular_expression, names)) or None
        return self.stats(mine=True, by_trace=True, match=match)

    def diff_from(self, old_path: str) -> str:
        paths = [_as_argument(old_path), self._path]
        return self._line("diff", {**self._keywords, "mine": True}, paths=paths)

    def sql(self, query: str) -> str:
        return self._line("sql", {}, [query])

    def self_times(self, condition: str) -> str:
        """The hottest names among the zones that meet a condition in SQL."""
        return self.sql(
            "select name, count(*) as count, sum(self_ns) / 1e6 as self_ms from zones"
            f" where {condition} group by name order by self_ms desc limit 20"
        )

    def metrics(self) -> str:
        return self._line("metrics", {})

    def info(self) -> str:
        return self._line("info", {})

    def _since_and_until(self, times: TimeRange) -> dict[str, object]:
        start_us, end_us = (max(0, ns - self._origin_ns) // 1000 for ns in times)
        pairs = ("since", start_us), ("until", end_us + 1)
        return {name: f"{us // 10**6}.{us % 10**6:06}s" for name, us in pairs}

    def _line(
        self,
        command: str,
        keywords: Mapping[str, object],
        last_words: Sequence[str] = (),
        paths: Sequence[str] = (),
    ) -> str:
        given = {**keywords, **self._opening}
        words = [word for name, value in given.items() for word in _as_flags(name, value)]
        words = ["tracereel", command, *(paths or [self._path]), *words, *last_words]
        return " ".join(map(quoted, words))

    def _pattern(self, name: str) -> str:
        """A name, or a pattern for it if it is too long or could not be typed."""
        if name.endswith(_ANY_TURN) and printable(name) == name and len(name) <= _LONGEST_NAME:
            return _escaped(name[:-1]) + "*"
        if printable(name) == name and len(name) <= _LONGEST_NAME:
            return name
        others = [other for other in self.names if other != name]
        for pattern in _patterns(name, others):
            if not any(fnmatchcase(other, pattern) for other in others):
                return pattern
        return _escaped(name) if "\0" in name else name


def _is_ambiguous(pattern: str) -> bool:
    """As a plain word it might be taken for an option, or for more traces."""
    return pattern.startswith("-") or glob.escape(pattern) != pattern or os.path.lexists(pattern)


def _patterns(name: str, others: Sequence[str]) -> Iterator[str]:
    """Patterns that match the name, the shortest first."""
    if len(name) > _LONGEST_NAME:
        head = _escaped(name[:_SHORTEST_HEAD])
        yield f"{head}*"
        if not name.endswith(_ANY_TURN):
            yield f"{head}*{_escaped(name[-_SHORTEST_HEAD // 2 :])}"
        # The piece around the first letter that the most similar name does not share.
        shared = max((_shared_start(name, other) for other in others), default=0)
        yield f"{head}*{_escaped(name[max(_SHORTEST_HEAD, shared - 10) : shared + 20])}*"
    yield _escaped(name[:-1]) + "*" if name.endswith(_ANY_TURN) else _escaped(name)


def _shared_start(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((n for n, (a, b) in pairs if a != b), min(len(one), len(other)))


def _escaped(text: str) -> str:
    return "".join(glob.escape(c) if printable(c) == c else "?" for c in text)


def _regular_expression(name: str) -> str:
    head = name[:_LONGEST_NAME].removesuffix("*") if name.endswith(_ANY_TURN) else name
    letters = (re.escape(c) if printable(c) == c else r"[\s\S]" for c in head[:_LONGEST_NAME])
    return f"^{''.join(letters)}{'$' if head[:_LONGEST_NAME] == name else ''}"


def _as_argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def _as_flags(name: str, given: object) -> Iterator[str]:
    flag = "--" + name.replace("_", "-")
    if given is True:
        yield flag
    elif isinstance(given, list | tuple):
        takes_several = name in READER_OPTIONS and READER_OPTIONS[name].value_count > 1
        if takes_several and all(isinstance(value, str) for value in given):
            yield from (flag, *given)
        else:
            yield from (word for value in given for word in _as_flags(name, value))
    elif given is not None and given is not False:
        yield from (flag, str(given))
