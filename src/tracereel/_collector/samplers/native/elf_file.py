"""What unwinding and naming need from an ELF file's headers.

pyelftools is imported late, since that would delay the program's start by a tenth of a second.
"""

import struct
from typing import Any, NamedTuple

from tracereel._collector.samplers.native.images import Image

_SYMBOL_BYTES = 24
_DYNAMIC_ENTRY = struct.Struct("<qQ")
_HASH, _STRINGS, _SYMBOLS, _GNU_HASH = 4, 5, 6, 0x6FFFFEF5


class Extent(NamedTuple):
    offset: int
    size: int


class Segment(NamedTuple):
    address: int
    offset: int
    size: int
    is_executable: bool


class SymbolTable(NamedTuple):
    symbols: Extent
    names_offset: int


class _Parsed(NamedTuple):
    """As pyelftools gives them."""

    elf: Any
    segments: list[Any]
    sections: list[Any]
    notes: list[Any]


class ElfFile:
    def __init__(self, image: Image, parsed: _Parsed) -> None:
        self.image, self._elf = image, parsed.elf
        self.loads: list[Segment] = []
        ids = (note["n_desc"] for note in parsed.notes if note["n_type"] == "NT_GNU_BUILD_ID")
        self.build_id: str | None = next(ids, None)
        #: The sorted index of the rules for unwinding.
        self.frame_index: Segment | None = None
        self.sections: dict[str, Extent] = {}
        self.full_table: SymbolTable | None = None
        self._exported_table: SymbolTable | None = None
        self._dynamic: Segment | None = None
        for segment in parsed.segments:
            self._add_segment(segment)
        for section in parsed.sections:
            self._add_section(section)

    def _add_segment(self, header: Any) -> None:
        is_executable = bool(header["p_flags"] & 1)
        segment = Segment(header["p_vaddr"], header["p_offset"], header["p_filesz"], is_executable)
        if header["p_type"] == "PT_LOAD":
            self.loads.append(segment)
        elif header["p_type"] == "PT_GNU_EH_FRAME":
            self.frame_index = segment
        elif header["p_type"] == "PT_DYNAMIC":
            self._dynamic = segment

    def _add_section(self, section: Any) -> None:
        if section["sh_type"] == "SHT_NOBITS":
            return
        extent = self.sections[section.name] = Extent(section["sh_offset"], section["sh_size"])
        if section["sh_type"] == "SHT_SYMTAB":
            self.full_table = SymbolTable(extent, section.stringtable["sh_offset"])
        elif section["sh_type"] == "SHT_DYNSYM":
            self._exported_table = SymbolTable(extent, section.stringtable["sh_offset"])

    def read_section(self, name: str) -> bytes:
        return self.image.read_at(*self.sections.get(name, (0, 0)))

    def read_address(self, address: int, size: int) -> bytes:
        return self.image.read_at(self.offset_of(address), size)

    def bias_of(self, start: int, offset: int) -> int | None:
        """What was added to its addresses, if code from this offset is mapped at `start`."""
        for load in self.loads:
            if load.is_executable and load.offset & -4096 <= offset < load.offset + load.size:
                return start - offset + load.offset - load.address
        return None

    def exported_table(self, bias: int) -> SymbolTable | None:
        if self._exported_table or not self._dynamic:
            return self._exported_table
        data = self.image.read_at(self._dynamic.offset, self._dynamic.size)
        entries = _DYNAMIC_ENTRY.iter_unpack(data[: len(data) & -_DYNAMIC_ENTRY.size])
        # In memory, glibc's loader has added the bias to these addresses, and musl's has not.
        offsets = {tag: self.offset_of(at - bias if at >= bias else at) for tag, at in entries}
        if min(offsets.get(_SYMBOLS, -1), offsets.get(_STRINGS, -1)) < 0:
            return None
        symbols = Extent(offsets[_SYMBOLS], self._count_exported(offsets) * _SYMBOL_BYTES)
        return SymbolTable(symbols, offsets[_STRINGS])

    def _count_exported(self, offsets: dict[int, int]) -> int:
        from elftools.elf.hash import GNUHashTable

        if _GNU_HASH not in offsets:
            return int.from_bytes(self.image.read_at(offsets.get(_HASH, -8) + 4, 4), "little")
        try:
            table: Any = GNUHashTable
            return int(table(self._elf, offsets[_GNU_HASH], None).get_number_of_symbols())
        except Exception:  # See `read_elf`.
            return 0

    def offset_of(self, address: int) -> int:
        for load in self.loads:
            if 0 <= address - load.address < load.size:
                return address - load.address + load.offset
        return -1


def read_elf(image: Image) -> ElfFile | None:
    """None if it is not a sound ELF file for x86-64."""
    from elftools.elf.elffile import ELFFile

    try:
        stream: Any = image
        elf: Any = ELFFile(stream)
        segments, sections = list(elf.iter_segments()), list(elf.iter_sections())
        holders = [s for s in sections if s["sh_type"] == "SHT_NOTE"]
        holders = holders or [s for s in segments if s["p_type"] == "PT_NOTE"]
        notes = [note for holder in holders for note in holder.iter_notes()]
    except Exception:  # On damaged input, pyelftools raises nearly every kind of exception.
        return None
    if elf["e_machine"] != "EM_X86_64" or elf.elfclass != 64:
        return None
    return ElfFile(image, _Parsed(elf, segments, sections, notes))
