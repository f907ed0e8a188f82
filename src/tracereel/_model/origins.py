"""Where a site's code comes from: the user, or a library."""

import os
import re
import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from tracereel._model.metadata import CheckedMetadata
from tracereel._util.patterns import Patterns, compile_patterns

_LIBRARY_FOLDER = re.compile(
    r".*/(?:site-packages|dist-packages|lib(?:64)?/python3\.\d+t?|Python3\d+/Lib)/"
)
_FROZEN = re.compile(r"<frozen ([\w.]+)>")
_TYPED_IN = re.compile(r"<(?:stdin|console|input|cell|doctest|i?python-input)\b.*>")
# Python's own option, and not one of the program's.
_RUNS_A_TEXT = re.compile(
    r"(?:^|python[\d.]*t?'? )(?:-[XW] ?\S+ |-[bBdEIOPqsSuv]+ )*-[bBdEIOPqsSuv]*c(?: |$)"
)
_MADE_BY = re.compile(r"<(\w+) (?:generated|routing)")
#: The package of code that a library made from a text, as dataclasses do.
_GENERATED = "generated"


class Origin(NamedTuple):
    is_own: bool
    #: Such as "sqlalchemy.orm.session". For own code it is a guess from the file's name.
    module: str

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]


class Origins:
    """Tells by a file's name. `include` and `exclude` are as for a recording."""

    def __init__(
        self, metadata: CheckedMetadata, include: Iterable[str], exclude: Iterable[str]
    ) -> None:
        folders = (folder.rstrip("/") + "/" for folder in metadata.library_folders)
        # Users' scripts lie in /usr/local/bin too, so there only a launcher is no own code.
        folders = (folder for folder in folders if not folder.endswith("/bin/"))
        self._folders = sorted(folders, key=len, reverse=True)
        self._is_recording = metadata.python is not None
        self._runs_a_text = bool(_RUNS_A_TEXT.search(metadata.command_line))
        self._include, self._exclude = compile_patterns(include), compile_patterns(exclude)
        #: Whether some file has matched `include`, and `exclude`.
        self.has_included = self.has_excluded = False

    def of(self, file: str, is_launcher: bool = False) -> Origin:
        """A launcher is a script that only calls a package, such as bin/uvicorn."""
        path = file.replace("\\", "/")
        module = os.path.basename(path) if is_launcher else self._library_module(path)
        # Which folder an own module was imported from is unknown, so any tail of its path counts.
        names = [module] if module else _tails(_dotted(path))
        is_included = _matches(self._include, path, names)
        is_excluded = _matches(self._exclude, path, names)
        self.has_included |= is_included
        self.has_excluded |= is_excluded
        if is_excluded and not module:
            module = next((n for n in names if _matches(self._exclude, "", [n])), None)
        return Origin(not is_excluded and (is_included or not module), module or names[-1])

    def of_binary(self, path: str) -> Origin:
        """For a frame of machine code in a library. Only `include` makes it own code."""
        is_included = _matches(self._include, path, [])
        is_excluded = _matches(self._exclude, path, [])
        self.has_included |= is_included
        self.has_excluded |= is_excluded
        return Origin(is_included and not is_excluded, "")

    def _library_module(self, path: str) -> str | None:
        if frozen := _FROZEN.fullmatch(path):
            return frozen[1]
        if path.startswith("<"):
            is_own = self._runs_a_text if path == "<string>" else _TYPED_IN.fullmatch(path)
            maker = _MADE_BY.match(path)
            return None if is_own else maker[1] if maker else _GENERATED
        by_name = _LIBRARY_FOLDER.match(path)
        noted = next((folder for folder in self._folders if path.startswith(folder)), "")
        if length := max(by_name.end() if by_name else 0, len(noted)):
            return _dotted(path[length:])
        # PyTorch's profiler leaves out the folder that a module was imported from.
        package = path.partition("/")[0].removesuffix(".py")
        is_known = package == "torch" or package in sys.stdlib_module_names
        if is_known and path.endswith(".py") and not self._is_recording:
            return _dotted(path)
        return None


def _dotted(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").strip("/").replace("/", ".")


def _tails(module: str) -> list[str]:
    """For a.b.c, that is a.b.c, b.c and c."""
    words = module.split(".")
    return [".".join(words[first:]) for first in range(len(words))]


def _matches(patterns: Patterns | None, path: str, modules: list[str]) -> bool:
    if patterns is None:
        return False
    for_modules, for_paths = ([os.fsdecode(pattern) for pattern in kind] for kind in patterns)
    if any(fnmatchcase(path, pattern) for pattern in for_paths):
        return True
    return any(fnmatchcase(module, pattern) for module in modules for pattern in for_modules)
