"""Telling which sites of several runs are the same, though lines and folders have moved."""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_SEPARATOR = re.compile(r"[/\\]+")

#: A site's bare name, and the number of its file.
SiteIdentity = tuple[str, int]


def bare_name(name: str, file: str | None, line: int | None) -> str:
    """A name without the place and the addresses that VizTracer and PyTorch put into it."""
    name = name.removesuffix(f" ({file}:{line})").removeprefix(f"{file}({line}): ")
    return _ADDRESS.sub("", name)


class FileMatcher:
    """Numbers the files of one run after another. Within a run, no two get the same number."""

    def __init__(self) -> None:
        # By base name: each file's number, its path's components backwards, and its sites' names.
        self._known: dict[str, list[tuple[int, list[str], set[str]]]] = defaultdict(list)
        self._numbers = itertools.count()

    def identities(self, sites: Sequence[tuple[str, str | None]]) -> list[SiteIdentity]:
        """The identity of each of a run's sites, from its bare name and its file."""
        names: dict[str, set[str]] = defaultdict(set)
        for name, file in sites:
            names[file or ""].add(name)
        groups: dict[str, dict[str, set[str]]] = defaultdict(dict)
        for file in names:
            groups[_backwards(file)[0]][file] = names[file]
        numbers: dict[str, int] = {}
        for base, group in groups.items():
            numbers |= self._match(base, group)
        return [(name, numbers[file or ""]) for name, file in sites]

    def _match(self, base: str, files: Mapping[str, set[str]]) -> dict[str, int]:
        """Number a run's files of one base name. Those whose paths end most alike pair first."""
        components = {file: _backwards(file) for file in files}
        pairs = [
            (-_common_length(components[file], known), -len(files[file] & names), file, number)
            for file in files
            for number, known, names in self._known[base]
        ]
        found: dict[str, int] = {}
        taken = set()
        for _, shared_names, file, number in sorted(pairs):
            if shared_names and file not in found and number not in taken:
                found[file] = number
                taken.add(number)
        for file in files.keys() - found.keys():
            found[file] = next(self._numbers)
            self._known[base].append((found[file], components[file], set(files[file])))
        for number, _, names in self._known[base]:
            names.update(*(files[file] for file in files if found[file] == number))
        return found


def _backwards(file: str) -> list[str]:
    return _SEPARATOR.split(file)[::-1]


def _common_length(first: list[str], second: list[str]) -> int:
    pairs = zip(first, second, strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
