"""What each site is to the own-code view, and the sites that the view has."""

import enum
import functools
import os
import re
from collections.abc import Iterable

import numpy as np

from tracereel._model import known_functions as known
from tracereel._model.columns import NumpyArray
from tracereel._model.origins import Origin, Origins
from tracereel._model.rows import Row
from tracereel._model.samples import is_native_frame
from tracereel._model.schemas import SCHEMAS
from tracereel._model.source import Source
from tracereel._util.ids import Interner

OUTSIDE_NAME, IDLE_NAME = "(outside own code)", "(idle)"
#: The categories of the sites that the view makes or renames.
LIBRARY, WAIT, IMPORT, OUTSIDE, IDLE = "library", "wait", "import", "outside", "idle"

# On a timeline, the colours are left to the work.
_GREYS = {IDLE: 0xD8D8D8, OUTSIDE: 0xB8B8B8}
_DATACLASS_PREFIX = "__create_fn__.<locals>."
_IMPORTING = ("importlib", "zipimport")
# Tracy gives a sampled frame its binary as the category.
_SYSTEM_BINARY = re.compile(r"<kernel>|\[vdso\]|(?:/usr)?/lib(?:32|64)?/.*")
_SYSTEM_SOURCE = re.compile(r"/usr/(?:local/)?include/|/usr/lib/gcc/|/rustc/")
_SCRIPT = re.compile(r"(?:.*/)?bin/[^/.]+(?:\.\d+)?")


class Role(enum.IntEnum):
    """In the order of the constants of `_folding.pyx`."""

    #: It always stays.
    OWN = 0
    #: It stays if own code called it.
    LIBRARY = 1
    #: Where there is no own code: it stays if another package called it.
    PACKAGE = 2
    #: It is part of its caller, as importlib is part of an import statement.
    HIDDEN = 3
    #: It stays, unless an import holds it. Garbage collections count as such.
    IMPORT = 4
    #: These are as LIBRARY, and mark idle time. known_functions.py lists them.
    WAIT = 5
    SERVE = 6
    SERVE_AND_WAIT = 7
    #: As LIBRARY, but shown as the last function that it calls.
    FORWARD = 8
    #: As LIBRARY, but it also stays where only a framework is above it.
    DECLARED = 9


_KNOWN_ROLES: dict[str | None, Role] = {
    known.IMPORT: Role.IMPORT,
    **dict.fromkeys(known.WAIT, Role.WAIT),
    **dict.fromkeys(known.SERVE, Role.SERVE),
    **dict.fromkeys(known.SERVE_AND_WAIT, Role.SERVE_AND_WAIT),
    **dict.fromkeys(known.FORWARD, Role.FORWARD),
    **dict.fromkeys(known.RUN_DECLARATIONS, Role.DECLARED),
}


class Roles:
    """The view's sites are the trace's, with the same ids, and then those that it adds."""

    def __init__(self, source: Source, include: Iterable[str], exclude: Iterable[str]) -> None:
        self.origins = Origins(source.checked_metadata, include, exclude)
        self._is_recording = source.checked_metadata.python is not None
        stored = source.table("sites").to_pylist()
        self._origins = self._find_origins(stored)
        #: For each stored site that is no own code, its name in known_functions.py.
        self.functions = [
            None if origin.is_own else f"{origin.module}:{_function_of(site)}"
            for site, origin in zip(stored, self._origins, strict=True)
        ]
        self.has_own_code = any(origin.is_own for origin in self._origins)
        is_library = np.array([not origin.is_own for origin in self._origins], np.bool_)
        is_binary = np.array([_binary_of(site) is not None for site in stored], np.bool_)
        #: Whether zones may be a library's, and whether frames of machine code are.
        self.has_libraries = bool((is_library & ~is_binary).any())
        self.has_binary_libraries = bool((is_library & is_binary).any())
        is_native = np.array(list(map(is_native_frame, stored)), np.bool_)
        #: By site. These count as part of the Python line that called them.
        self.is_native_library = is_library & is_native
        self.sites = [self._renamed(site) for site in stored]
        self._added = Interner[tuple[str, str]](len(stored), self._add_site)
        self.outside_site = self._added[OUTSIDE_NAME, OUTSIDE]
        self.idle_site = self._added[IDLE_NAME, IDLE]
        self.unnamed_import_site = self._added["import", IMPORT]
        names_imports = not source.row_count("imports")
        #: A row for each stored site, as `Folder` takes them.
        self.table = self._table(stored, names_imports)
        for site in stored:
            if site["muted"] and self.table[site["id"], 1] != self.outside_site:
                self.sites[self.table[site["id"], 1]]["muted"] = True
        #: For `stacks`, whose imports can only be named after the code of their modules.
        self.table_without_moments = self.table
        if not names_imports and source.row_count("stacks"):
            self.table_without_moments = self._table(stored, names_imports=True)

    def role_of(self, site: int) -> Role:
        return Role(self.table[site, 0])

    def import_site(self, module: str) -> int:
        return self._added[f"import {module}", IMPORT]

    def known_import_site(self, module: str) -> int:
        """Once the sites have been given out, no more may be added."""
        return self._added.get((f"import {module}", IMPORT), self.unnamed_import_site)

    def _find_origins(self, sites: list[Row]) -> list[Origin]:
        with_functions = {site["file"] for site in sites if _function_of(site) != "<module>"}

        @functools.cache
        def of_file(file: str) -> Origin:
            is_launcher = file not in with_functions and bool(_SCRIPT.fullmatch(file))
            return self.origins.of(file, is_launcher)

        def of_site(site: Row) -> Origin:
            if (binary := _binary_of(site)) is not None:
                return self.origins.of_binary(binary)
            if _is_built_in(site):
                return Origin(False, "")
            is_mark = self._is_recording and site["name"] != site["function"]
            is_folded_already = site["category"] in (LIBRARY, WAIT)
            if is_mark or is_folded_already or not site["file"]:
                return Origin(True, "")
            return of_file(site["file"])

        return [of_site(site) for site in sites]

    def _renamed(self, site: Row) -> Row:
        origin, function = self._origins[site["id"]], self.functions[site["id"]]
        if origin.is_own or site["category"] == "gc" or is_native_frame(site):
            return site
        short = _function_of(site).removeprefix(_DATACLASS_PREFIX)
        name = f"{origin.package}: {short}" if origin.module else site["name"]
        return site | {
            "name": name,
            "category": WAIT if function in known.WAIT_FOR_OTHERS else LIBRARY,
        }

    def _add_site(self, name_and_category: tuple[str, str], id_: int) -> None:
        name, category = name_and_category
        empty = dict.fromkeys(SCHEMAS["sites"].names)
        color = _GREYS.get(category)
        self.sites.append(empty | {"id": id_, "name": name, "category": category, "color": color})

    def _table(self, sites: list[Row], names_imports: bool) -> NumpyArray:
        rows = [self._for_folding(site, names_imports) for site in sites]
        return np.array(rows, np.int32).reshape(-1, 3)

    def _for_folding(self, site: Row, names_imports: bool) -> tuple[int, int, int]:
        id_, role = site["id"], self._role(site)
        origin, shown_as, import_site = self._origins[id_], id_, -1
        if self.functions[id_] == known.IMPORT:
            shown_as = self.unnamed_import_site
        elif self.functions[id_] in known.HAND_ON and self.has_own_code:
            shown_as = self.outside_site
        elif self.is_native_library[id_] and site["file"]:
            shown_as = self._added[os.path.basename(site["file"]), LIBRARY]
        elif not self.has_own_code and origin.module:
            shown_as = self._added[origin.package, LIBRARY]
        if names_imports and _function_of(site) == "<module>" and origin.module:
            import_site = self.import_site(origin.module)
        return role, shown_as, import_site

    def _role(self, site: Row) -> Role:
        origin, function = self._origins[site["id"]], self.functions[site["id"]]
        if origin.is_own:
            return Role.OWN
        if site["category"] == "gc":
            return Role.IMPORT
        if (role := _KNOWN_ROLES.get(function)) and (
            self.has_own_code or role not in (Role.FORWARD, Role.DECLARED)
        ):
            return role
        if origin.module.startswith(_IMPORTING) and site["file"].startswith("<frozen"):
            return Role.HIDDEN
        return Role.LIBRARY if self.has_own_code or not origin.module else Role.PACKAGE


def _is_built_in(site: Row) -> bool:
    """VizTracer gives all calls the category FEE, and PyTorch names a built-in by its repr."""
    is_named_so = site["category"] == "python_function" and site["name"].startswith("<built-in ")
    return not site["file"] and (is_named_so or site["category"] in ("builtin", "gc", "FEE", "fee"))


def _binary_of(site: Row) -> str | None:
    """If the site is a sampled frame of a library's machine code, the path that tells so."""
    category, file = str(site["category"] or ""), str(site["file"] or "")
    if is_native_frame(site) or ("/" in category and _SYSTEM_SOURCE.match(file)):
        return file
    return category if _SYSTEM_BINARY.fullmatch(category) else None


def _function_of(site: Row) -> str:
    return str(site["function"] or site["name"] or "")
