"""A library or an executable: the names of its functions, and how to unwind them."""

from typing import NamedTuple

from tracereel._collector.samplers.native._symbols import FunctionTable
from tracereel._collector.samplers.native.debug_files import find_debug_file
from tracereel._collector.samplers.native.demangling import demangle
from tracereel._collector.samplers.native.elf_file import ElfFile, SymbolTable
from tracereel._collector.samplers.native.frame_rules import FrameRules
from tracereel._collector.samplers.native.images import Image

_LOCAL = 0
_STUB_SECTIONS = (".plt", ".plt.sec", ".plt.got")
_USUAL_SYMBOL_BYTES, _LONGEST_SYMBOL_BYTES = 256, 16384
# The linker gives one address to functions whose code is the same, and there may be thousands.
_MOST_ALIASES = 16


class Function(NamedTuple):
    start: int
    name: str


class Library:
    """Its addresses are those of the file, before the loader added its bias."""

    def __init__(self, file: ElfFile, path: str, bias: int, roots: list[str]) -> None:
        self.file, self.rules = file, FrameRules(file)
        self._tables: list[_Names] = []
        full = file if file.full_table else find_debug_file(file, path, roots)
        if full and full.full_table:
            self._tables.append(_Names(full.image, full.full_table))
        # A full table may have been stripped in part.
        if exported := file.exported_table(bias):
            self._tables.append(_Names(file.image, exported))

    def is_stub(self, address: int) -> bool:
        offset = self.file.offset_of(address)
        extents = (self.file.sections.get(name, (0, 0)) for name in _STUB_SECTIONS)
        return any(0 <= offset - start < size for start, size in extents)

    def function_at(self, address: int) -> Function | None:
        """None unless a symbol covers the address. The nearest one would be another function."""
        return next(filter(None, (table.function_at(address) for table in self._tables)), None)


class _Names:
    def __init__(self, image: Image, table: SymbolTable) -> None:
        self._image, self._names_offset = image, table.names_offset
        self._table = FunctionTable(image.read_at(*table.symbols))
        self._known: dict[int, Function] = {}

    def function_at(self, address: int) -> Function | None:
        aliases = self._table.covering(address)
        if not aliases:
            return None
        start = aliases[0][0]
        if start not in self._known:
            aliases.sort(key=lambda alias: (alias[2] == _LOCAL, alias[1]))
            named = [(self._symbol(at), binding) for _, at, binding in aliases[:_MOST_ALIASES]]
            self._known[start] = Function(start, demangle(min(named, key=_obscurity)[0]))
        return self._known[start] if self._known[start].name else None

    def _symbol(self, offset: int) -> str:
        data = self._image.read_at(self._names_offset + offset, _USUAL_SYMBOL_BYTES)
        if b"\0" not in data:
            data = self._image.read_at(self._names_offset + offset, _LONGEST_SYMBOL_BYTES)
        return data.partition(b"\0")[0].decode(errors="backslashreplace")


def _obscurity(alias: tuple[str, int]) -> tuple[bool, bool, int, int, str]:
    """Of `free`, `__libc_free` and an old version's `cfree@GLIBC_2.2.5`, people know the first."""
    symbol, binding = alias
    name = symbol.partition("@")[0]
    return not name, binding == _LOCAL, len(name) - len(name.lstrip("_")), len(name), name
