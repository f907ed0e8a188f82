"""The commands that show more about a finding. A name in one stays text in any shell."""

import glob
from collections.abc import Iterator, Mapping

from tracereel._model.rows import TimeRange
from tracereel._util.shell import quoted
from tracereel._util.text import pattern_texts
from tracereel._util.wording import printable
from tracereel.formats._registry import READER_OPTIONS

_LONGEST_NAME = 200


class Commands:
    def __init__(
        self, path: str, origin_ns: int, opening: Mapping[str, object], part: Mapping[str, object]
    ) -> None:
        """Each command repeats the keywords that opened the trace, and those of its part."""
        self._path = f"./{path}" if path.startswith("-") else path
        self._origin_ns, self._opening, self._keywords = origin_ns, opening, part

    def explain(self, name: str) -> str:
        words = ["--", _pattern(name)] if name.startswith("-") else [_pattern(name)]
        return self._line("explain", self._keywords, words)

    def stats(self, **keywords: object) -> str:
        """Keywords are as for `Trace.stats`. `within` is a time range, in place of the part's."""
        for name in keywords.keys() & {"callees", "slowest"}:
            keywords[name] = _pattern(str(keywords[name]))
        if isinstance(threads := keywords.get("thread"), str | list):
            keywords["thread"] = [_pattern(name) for name in pattern_texts(threads)]
        if isinstance(within := keywords.pop("within", None), tuple):
            keywords |= self._since_and_until(within)
        return self._line("stats", {**self._keywords, **keywords})

    def sql(self, query: str) -> str:
        return self._line("sql", {}, [query])

    def info(self) -> str:
        return self._line("info", {})

    def _since_and_until(self, times: TimeRange) -> dict[str, object]:
        start_us, end_us = (max(0, ns - self._origin_ns) // 1000 for ns in times)
        pairs = ("since", start_us), ("until", end_us + 1)
        return {name: f"{us // 10**6}.{us % 10**6:06}s" for name, us in pairs}

    def _line(
        self, command: str, keywords: Mapping[str, object], last_words: list[str] | None = None
    ) -> str:
        given = {**keywords, **self._opening}
        words = [word for name, value in given.items() for word in _as_flags(name, value)]
        words = ["tracereel", command, self._path, *words, *(last_words or [])]
        return " ".join(map(quoted, words))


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


def _pattern(name: str) -> str:
    """A name, or a pattern for it if it is too long or could not be typed."""
    if printable(name) == name and len(name) <= _LONGEST_NAME:
        return name
    letters = (glob.escape(c) if printable(c) == c else "?" for c in name[:_LONGEST_NAME])
    return "".join(letters) + ("*" if len(name) > _LONGEST_NAME else "")
