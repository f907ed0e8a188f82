"""What each site is to a recording that keeps only some detail."""

import itertools
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from tracereel._collector.keeping._sifting import IMPORTS
from tracereel._collector.site import Site
from tracereel._collector.tables import Tables
from tracereel._model import known_functions as known
from tracereel._model.metadata import check_metadata
from tracereel._model.origins import Origins
from tracereel._util.text import OUTER_FRAMES

#: Beside the one that imports, the libraries' functions that the own-code view tells apart.
_KNOWN = known.WAIT | known.SERVE | known.SERVE_AND_WAIT | known.FORWARD | known.RUN_DECLARATIONS
_DEFINITION = re.compile(rb"\s*(async\s+)?def\s")
_ZONE_DECORATOR = re.compile(rb"\s*@(\w+\.)?zone\b")


class SiteFlags:
    """A byte for each site."""

    def __init__(self, tables: Tables, names: Sequence[str], command: Sequence[str]) -> None:
        self._tables, self._names, self._command = tables, names, list(command)
        #: Whether one of the `names` of `--keep-of` is its name.
        self.are_chosen = bytearray()
        #: Whether it is a framework's call for a request.
        self.handle_requests = bytearray()
        #: Whether the own-code view needs it in a path.
        self.shapers = bytearray()

    def is_chosen(self, site: int) -> bool:
        self.update()
        return bool(self.are_chosen[site])

    def import_site(self) -> int:
        return self.shapers.index(IMPORTS)

    def cut_site(self) -> int:
        """The root of the paths that were cut short."""
        return self._tables.site_ids[Site(OUTER_FRAMES, OUTER_FRAMES, None, None, None, None)]

    def update(self) -> None:
        """Take in the new sites."""
        sites = self._tables.site_ids
        if len(sites) == len(self.shapers):
            return
        metadata = {"command": self._command, "library_folders": self._tables.library_folders}
        origins = Origins(check_metadata(metadata | {"python": ""}), (), ())
        new = list(itertools.islice(sites, len(self.shapers), None))
        by_file = {file: origins.of(file) for file in {site.file for site in new} if file}
        for site in new:
            is_own, module = by_file[site.file] if site.file else (site.category != "builtin", "")
            function = f"{module}:{site.function or site.name}"
            is_mark = bool(site.file) and site.name != site.function
            shapes = is_own or is_mark or function in _KNOWN
            self.shapers.append(IMPORTS if function == known.IMPORT else shapes)
            self.handle_requests.append(function in known.HANDLE_A_REQUEST)
            self.are_chosen.append(any(is_named(site, name) for name in self._names))


def is_named(site: Site, wanted: str) -> bool:
    """By its name, or by the end of module.Class.function. A pattern is as in the shell."""
    name = site.name or ""
    if name == wanted or fnmatchcase(name, wanted):
        return True
    if site.name != site.function:  # A mark's name is any text.
        return False
    module = (site.file or "").removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    dotted = wanted.replace(".py:", ".").replace(":", ".").replace("/", ".")
    if "." not in dotted:
        return fnmatchcase(name.rpartition(".")[2], dotted)
    return fnmatchcase(f".{module}.{name}", f"*.{dotted.lstrip('.')}")


def is_coroutine(site: Site) -> bool:
    """By its source, since a site does not say. One that a `zone` decorates is seen whole."""
    if site.name != site.function or not site.file or "<" in (site.name or "").rpartition(".")[2]:
        return False
    if not os.path.isfile(site.file):
        return False
    with suppress(OSError), open(site.file, "rb") as file:
        for line in itertools.islice(file, max(0, (site.line or 0) - 1), None):
            if found := _DEFINITION.match(line):
                return bool(found[1])
            if _ZONE_DECORATOR.match(line):
                break
    return False
