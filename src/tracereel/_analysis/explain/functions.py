"""The functions of the own-code view, as the rules count and name them."""

import functools
import itertools
import operator
import re
from collections.abc import Hashable

import numpy as np

from tracereel._analysis.own_code import roles
from tracereel._model.columns import NumpyArray
from tracereel._model.rows import Row
from tracereel._util.ids import Interner
from tracereel._util.wording import location, shortened

# PyTorch and others number the turns of a loop in their names, or name a method by its object.
_TURN_NUMBER = re.compile(r"(?<=\w#)\d+$|(?<= object at 0x)[0-9a-f]+(?=>$)")
_NAMELESS = re.compile(r"(?:(.*?)\.<locals>\.)??<(?:listcomp|dictcomp|setcomp|genexpr|lambda)>.*")
_NOT_OWN = (roles.LIBRARY, roles.WAIT, roles.IMPORT, roles.OUTSIDE, roles.IDLE, "gc", "task")
_identity = operator.itemgetter("name", "file", "line", "category", "color")


class Functions:
    """A key for each site. Equal sites share one, as do those that differ in a turn's number."""

    def __init__(self, sites: list[Row]) -> None:
        sites = [_without_turn_number(site) for site in sites]
        keys = Interner[Hashable]()
        key_of_site = [keys[identity] for identity in map(_identity, sites)]
        self.key_of_site: NumpyArray = np.array(key_of_site, np.int32)
        _, firsts = np.unique(self.key_of_site, return_index=True)
        #: For each key, its first site.
        self.sites = [sites[id_] for id_ in firsts.tolist()]
        self.names: list[str] = [site["name"] for site in self.sites]
        self._categories = np.array([site["category"] for site in self.sites], object)
        #: For each key, whether it is own code.
        self.are_own: NumpyArray = ~self.having(*_NOT_OWN)
        #: For each key, whether only some of its calls were recorded.
        self.are_muted: NumpyArray = np.zeros(len(self.sites), np.bool_)
        self.are_muted[self.key_of_site[[bool(site.get("muted")) for site in sites]]] = True
        #: Whether muted functions' time is in their callers' self time, for want of samples.
        self.hides_muted_time = False

    @functools.cached_property
    def owners(self) -> NumpyArray:
        """For each key, itself. For a comprehension or a lambda, the function that it is in."""
        owners, own = np.arange(len(self), dtype=np.int32), np.flatnonzero(self.are_own).tolist()
        named = {(self.sites[key]["file"], self.name(key)): key for key in own if self.name(key)}
        for key in own:
            owners[key] = named.get((self.sites[key]["file"], self.written_in(key) or ""), key)
        return owners

    def __len__(self) -> int:
        return len(self.sites)

    def category(self, key: int) -> str | None:
        category: str | None = self.sites[key]["category"]
        return category

    def having(self, *categories: str) -> NumpyArray:
        """For each key, whether it is of one of these categories."""
        return np.asarray(np.logical_or.reduce([self._categories == name for name in categories]))

    def is_own(self, key: int) -> bool:
        return bool(self.are_own[key])

    def is_muted(self, key: int) -> bool:
        return key >= 0 and bool(self.are_muted[key])

    def is_nameless(self, key: int) -> bool:
        """Whether it is a comprehension or a lambda."""
        return self.written_in(key) is not None

    def is_named_own(self, key: int) -> bool:
        return self.is_own(key) and not self.is_nameless(key)

    def written_in(self, key: int) -> str | None:
        """For a comprehension or a lambda, the name of the function around it."""
        found = _NAMELESS.fullmatch(self.name(key)) if self.is_own(key) else None
        return found and (found[1] or "<module>")

    def at_line(self, file: str, line: int) -> int | None:
        """The named own function that begins last up to that line, of those that ever ran."""
        in_file = (key for key, site in enumerate(self.sites) if site["file"] == file)
        before = [
            k for k in in_file if self.is_named_own(k) and 0 < (self.sites[k]["line"] or 0) <= line
        ]
        return max(before, key=lambda key: self.sites[key]["line"], default=None)

    def name(self, key: int) -> str:
        """For a sentence. A trace of VizTracer or PyTorch has the place in the name already."""
        site = self.sites[key]
        is_plain = self.is_own(key) and site["function"] and site["file"]
        has_place = is_plain and site["file"] in site["name"] and site["function"] in site["name"]
        return shortened(site["function"] if has_place else site["name"])

    def label(self, key: int) -> str:
        """The name, and for own code also its place."""
        site = self.sites[key]
        where = location(site["file"], site["line"]) if self.is_own(key) else ""
        is_marked = self.is_muted(key) and self.category(key) not in (roles.OUTSIDE, roles.IDLE)
        about = ", ".join(filter(None, [where, "muted" if is_marked else ""]))
        return f"{self.name(key)} ({about})" if about else self.name(key)

    def place(self, key: int) -> Row:
        """The `name`, `file` and `line` of a finding about it."""
        return {field: self.sites[key][field] for field in ("name", "file", "line")}

    def path(self, keys: list[int], most: int = 5) -> str:
        """A chain of calls, with the place of the innermost own function."""
        named = [key for key in keys if not self.is_nameless(key)] or keys
        if len(named) > 1 and self.name(named[0]) == "<module>" and self.is_own(named[1]):
            del named[0]
        named = [key for key in named if self.category(key) != roles.OUTSIDE] or named
        named = [key for key, _ in itertools.groupby(named)]  # Recursion is said once.
        innermost = max((n for n, key in enumerate(named) if self.is_own(key)), default=None)
        names = [self.label(k) if n == innermost else self.name(k) for n, k in enumerate(named)]
        if len(names) > most:
            names[1 : 1 - most] = ["..."]
        return " > ".join(names)


def _without_turn_number(site: Row) -> Row:
    name = site["name"]
    return site if name and "#" not in name else site | {"name": _TURN_NUMBER.sub("*", name or "")}
