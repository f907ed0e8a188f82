"""The executable and the libraries of a process, and the symbols that they export.

They are read from its memory, since their files may have been replaced or lie in a container.
"""

import functools
import os
import struct
from collections.abc import Iterator

from tracereel._collector.mappings import Mapping
from tracereel._collector.outside.memory import Memory, Unreadable

_ELF_64 = b"\x7fELF\x02"
#: A program header's type, flags, address and size in memory.
_SEGMENT = struct.Struct("II8xQ16xQ8x")
_LOAD, _DYNAMIC, _IS_EXECUTABLE = 1, 2, 1
_STRINGS, _SYMBOLS, _GNU_HASH = 5, 6, 0x6FFFFEF5
#: A symbol's name, its section, which is 0 if another library defines it, and its address.
_SYMBOL = "I2xHQ8x"
_LARGEST_DYNAMIC_SECTION = 1 << 16
_LONGEST_CHAIN = 1000
_PAGE = os.sysconf("SC_PAGESIZE")


class Library:
    def __init__(self, memory: Memory, first: Mapping) -> None:
        """Raises Unreadable if the mapping does not begin a 64-bit ELF file."""
        self.name = os.path.basename(first.path)
        self._memory = memory
        if memory.read(first.start, len(_ELF_64)) != _ELF_64:
            raise Unreadable
        headers_offset, count = memory.unpack("32xQ16xH", first.start)
        headers = memory.read(first.start + headers_offset, count * _SEGMENT.size)
        self._segments: list[tuple[int, ...]] = list(_SEGMENT.iter_unpack(headers))
        starts = [address for kind, _, address, _ in self._segments if kind == _LOAD]
        self._bias = first.start - min(starts, default=0) // _PAGE * _PAGE

    @property
    def is_c_library(self) -> bool:
        """glibc's or musl's, or a part of one."""
        return self.name.startswith(("libc.", "libc-", "libpthread", "ld-"))

    def address_of(self, name: str) -> int:
        """0 unless this library defines that symbol."""
        if not self._tables.keys() >= {_GNU_HASH, _SYMBOLS, _STRINGS}:
            return 0
        wanted = name.encode()
        for index in self._symbols_with_hash(_gnu_hash(wanted)):
            symbol = self._tables[_SYMBOLS] + index * struct.calcsize(_SYMBOL)
            text, section, address = self._memory.unpack(_SYMBOL, symbol)
            found = self._memory.read(self._tables[_STRINGS] + text, len(wanted) + 1)
            if section and found == wanted + b"\0":
                return self._bias + address
        return 0

    def code(self) -> list[range]:
        return self._loaded(only_code=True)

    def padding_after_code(self) -> range:
        """The rest of its code's last page, which is executable and serves nothing."""
        end = max((segment.stop for segment in self.code()), default=0)
        padding = range(end, end + -end % _PAGE)
        is_free = not any(segment.start in padding for segment in self._loaded(only_code=False))
        return padding if is_free else range(0)

    def _loaded(self, only_code: bool) -> list[range]:
        return [
            range(self._bias + address, self._bias + address + size)
            for kind, flags, address, size in self._segments
            if kind == _LOAD and (flags & _IS_EXECUTABLE or not only_code)
        ]

    @functools.cached_property
    def _tables(self) -> dict[int, int]:
        """The addresses in its dynamic section. glibc adds the bias to them, and musl does not."""
        for kind, _, address, size in self._segments:
            if kind == _DYNAMIC and size <= _LARGEST_DYNAMIC_SECTION:
                section = self._memory.read(self._bias + address, size - size % 16)
                return {
                    tag: value + self._bias if value < self._bias else value
                    for tag, value in struct.iter_unpack("qQ", section)
                }
        return {}

    def _symbols_with_hash(self, wanted: int) -> Iterator[int]:
        table = self._tables[_GNU_HASH]
        bucket_count, first_symbol, filter_words = self._memory.unpack("III", table)
        buckets = table + 16 + 8 * filter_words
        hashes = buckets + 4 * (bucket_count - first_symbol)
        [first] = self._memory.unpack("I", buckets + 4 * (wanted % max(1, bucket_count)))
        if not first:
            return
        for index in range(first, first + _LONGEST_CHAIN):
            [found] = self._memory.unpack("I", hashes + 4 * index)
            if found | 1 == wanted | 1:
                yield index
            if found & 1:  # It is its bucket's last.
                return


def loaded_libraries(memory: Memory, mappings: list[Mapping], executable: str) -> Iterator[Library]:
    """The executable comes first, since its copy of a library's variable is the one in use."""
    with_code = {mapping.file_id for mapping in mappings if mapping.is_executable}
    firsts = [m for m in mappings if m.file_id in with_code and m.label[:1] == "/" and not m.offset]
    for first in sorted(firsts, key=lambda m: (m.label != executable, "libpython" not in m.label)):
        try:
            yield Library(memory, first)
        except Unreadable:
            continue


def _gnu_hash(name: bytes) -> int:
    return functools.reduce(lambda total, byte: (33 * total + byte) % 2**32, name, 5381)
