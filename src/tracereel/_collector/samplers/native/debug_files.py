"""Finding the symbols that were stripped from a library, in the places where gdb looks on disk."""

import os
import zlib
from collections.abc import Iterator

from tracereel._collector.samplers.native.elf_file import ElfFile, read_elf
from tracereel._collector.samplers.native.images import BytesImage, Image, open_file

_DEBUG_FOLDER = "/usr/lib/debug"
_BLOCK = 2**20
_LARGEST_EMBEDDED = 2**28


def find_debug_file(library: ElfFile, path: str, roots: list[str]) -> ElfFile | None:
    """A file with a full symbol table. `roots` are the root folders to look under."""
    link = library.read_section(".gnu_debuglink")
    name, checksum = os.fsdecode(link.partition(b"\0")[0]), int.from_bytes(link[-4:], "little")
    for root in roots:
        for place in _places(library.build_id, os.path.dirname(path), name):
            image = open_file(root + place)
            found = read_elf(image) if image else None
            if found and found.full_table and _belongs_to(library, found, checksum):
                return found
    return _embedded(library)


def _places(build_id: str | None, folder: str, name: str) -> Iterator[str]:
    if build_id:
        yield f"{_DEBUG_FOLDER}/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    if name:
        yield from (f"{folder}/{name}", f"{folder}/.debug/{name}")
        yield f"{_DEBUG_FOLDER}{folder}/{name}"


def _belongs_to(library: ElfFile, debug_file: ElfFile, checksum: int) -> bool:
    if library.build_id:
        return debug_file.build_id == library.build_id
    return _checksum(debug_file.image) == checksum


def _checksum(image: Image) -> int:
    checksum = 0
    for offset in range(0, image.size, _BLOCK):
        checksum = zlib.crc32(image.read_at(offset, _BLOCK), checksum)
    return checksum


def _embedded(library: ElfFile) -> ElfFile | None:
    """Fedora and its kin leave the names of the functions that are not exported in a section."""
    if not (packed := library.read_section(".gnu_debugdata")):
        return None
    try:
        import lzma
    except ImportError:  # A Python may be built without it.
        return None
    try:
        return read_elf(BytesImage(lzma.LZMADecompressor().decompress(packed, _LARGEST_EMBEDDED)))
    except lzma.LZMAError:
        return None
