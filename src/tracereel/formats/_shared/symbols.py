"""Names for addresses, from ELF files or from a JSON object of addresses and names."""

import bisect
import functools
import json
import os
from typing import Any, BinaryIO, NamedTuple

from tracereel._errors import FormatError
from tracereel._util.files import file_errors


class Symbols(NamedTuple):
    path: str
    #: Each function's start, size and name, by address.
    functions: list[tuple[int, int, str]]
    #: Whether its addresses count from wherever it was loaded.
    is_relocatable: bool = False
    build_id: bytes | None = None

    def name_of(self, address: int) -> str | None:
        index = bisect.bisect_right(self.functions, address, key=lambda function: function[0])
        start, size, name = self.functions[index - 1] if index else (0, 0, "")
        return _demangled(name) if name and address < start + max(1, size) else None

    def has_file_name_of(self, path: str) -> bool:
        names = {os.path.basename(name) for name in (self.path, os.path.realpath(self.path))}
        return os.path.basename(path) in names


def read_symbols(path: str) -> Symbols:
    with file_errors(path, "read"), open(path, "rb") as file:
        is_elf = file.read(4) == b"\x7fELF"
        file.seek(0)
        symbols = _from_elf(path, file) if is_elf else _from_json(path, file)
    if not symbols.functions:
        raise FormatError(f"{path}: it names no functions; give a binary that is not stripped")
    return symbols


def _from_json(path: str, file: BinaryIO) -> Symbols:
    try:
        named = json.load(file)
        if not isinstance(named, dict) or not all(isinstance(n, str) for n in named.values()):
            raise ValueError("it is not an object whose values are all texts")
        functions = [(int(at, 0), 0, name.encode().decode()) for at, name in named.items()]
    except (ValueError, RecursionError) as error:
        example = '{"0x401176": "main"}'
        problem = f"neither an ELF binary nor JSON such as {example}"
        raise FormatError(f"{path}: {problem}: {error}") from None
    return Symbols(path, sorted(functions))


def _from_elf(path: str, file: BinaryIO) -> Symbols:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        elf: Any = ELFFile(file)
        tables = [*elf.iter_sections("SHT_SYMTAB")] or elf.iter_sections("SHT_DYNSYM")
        functions = [
            (symbol["st_value"], symbol["st_size"], _as_utf8(symbol.name))
            for table in tables
            for symbol in table.iter_symbols()
            if symbol["st_info"]["type"] == "STT_FUNC" and symbol["st_value"]
        ]
        notes = (note for section in elf.iter_sections("SHT_NOTE") for note in section.iter_notes())
        ids = (bytes.fromhex(n["n_desc"]) for n in notes if n["n_type"] == "NT_GNU_BUILD_ID")
        return Symbols(path, sorted(functions), elf["e_type"] == "ET_DYN", next(ids, None))
    except ELFError as error:
        raise FormatError(f"{path}: it is a damaged ELF file: {error}") from None


def _as_utf8(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


@functools.cache
def _demangled(name: str) -> str:
    if not name.startswith("_Z"):
        return name
    import ctypes

    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    # The result is never freed, which costs no more than keeping it does.
    demangle.restype = ctypes.c_char_p
    found: bytes | None = demangle(name.encode(), None, None, None)
    return found.decode(errors="backslashreplace") if found else name
