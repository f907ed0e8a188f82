"""A library's bytes by their offsets in its file, wherever they can still be had.

Nothing is mapped, since a file that is cut short meanwhile would crash the collector.
"""

import io
import os
import stat
from collections.abc import Iterator

from tracereel._collector.mappings import Mapping
from tracereel._collector.samplers.native._ptrace import read_memory
from tracereel._collector.samplers.native.file_systems import ProcessFiles

_PAGE = 4096
# No table is this large, but a damaged header may say so.
_LARGEST_READ = 2**30
# Where an ELF header says that its sections are, and their size, count and table of names.
_SECTION_FIELDS = (slice(0x28, 0x30), slice(0x3C, 0x40))


class Image(io.RawIOBase):
    """Also a stream, for pyelftools."""

    size = 0
    _position = 0

    def read_at(self, offset: int, size: int) -> bytes:
        """Fewer bytes, or none, if they cannot be read."""
        size = min(size, self.size - offset)
        return self._read(offset, size) if offset >= 0 and 0 < size <= _LARGEST_READ else b""

    def _read(self, offset: int, size: int) -> bytes:
        raise NotImplementedError

    def read(self, size: int = -1) -> bytes:
        data = self.read_at(self._position, self.size if size < 0 else size)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position


class BytesImage(Image):
    def __init__(self, data: bytes) -> None:
        self._data, self.size = data, len(data)

    def _read(self, offset: int, size: int) -> bytes:
        return self._data[offset : offset + size]


class FileImage(Image):
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._status = os.fstat(descriptor)
        self.size, self.inode = self._status.st_size, self._status.st_ino

    def was_rewritten(self) -> bool:
        now = os.fstat(self._descriptor)
        return (now.st_size, now.st_mtime_ns) != (self.size, self._status.st_mtime_ns)

    def _read(self, offset: int, size: int) -> bytes:
        try:
            return os.pread(self._descriptor, size, offset)
        except OSError:
            return b""

    def close(self) -> None:
        if not self.closed:
            os.close(self._descriptor)
        super().close()


class MemoryImage(Image):
    """What a process has loaded of a file. That has the exported names, but no sections."""

    def __init__(self, pid: int, parts: list[Mapping]) -> None:
        self._pid, self._parts = pid, parts
        self.size = max(part.offset + part.end - part.start for part in parts)

    def _read(self, offset: int, size: int) -> bytes:
        data = bytearray(self.read_loaded(offset, size))
        if offset < _SECTION_FIELDS[-1].stop:
            header = bytearray(self.read_loaded(0, _SECTION_FIELDS[-1].stop))
            for field in _SECTION_FIELDS:
                header[field] = bytes(len(header[field]))
            patch = header[offset : offset + len(data)]
            data[: len(patch)] = patch
        return bytes(data)

    def read_loaded(self, offset: int, size: int) -> bytes:
        # Segments may share a page of the file, and a gap between them cannot be read.
        for part in self._parts:
            address = part.start + offset - part.offset
            if part.start <= address < part.end:
                data = read_memory(self._pid, address, min(size, part.end - address))
                if data:
                    return data + self.read_loaded(offset + len(data), size - len(data))
        return b""


def open_file(path: str) -> FileImage | None:
    try:
        if stat.S_ISREG(os.stat(path).st_mode):  # Opening a device or a pipe may do things.
            return FileImage(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    except (OSError, ValueError):
        pass
    return None


def find_image(process: ProcessFiles, code: Mapping, parts: list[Mapping]) -> Image:
    """The file of this mapping of code, or else the process's memory. `parts` map the same file."""
    memory = MemoryImage(process.pid, parts)
    if not code.label.startswith("/"):  # The vdso is a whole file, sections and all.
        return BytesImage(memory.read_loaded(0, memory.size))
    # The first page has the build id. Inodes differ between a mapping and its file on overlayfs.
    first_page = memory.read_loaded(0, _PAGE)
    for path in _places(process, code):
        if file := open_file(path):
            start = file.read_at(0, _PAGE)
            is_same = start == first_page[: len(start)] if first_page else False
            if is_same or (not first_page and file.inode == int(code.file_id[1])):
                return file
            file.close()
    return memory


def _places(process: ProcessFiles, code: Mapping) -> Iterator[str]:
    folder = f"/proc/{process.proc_id}"
    yield f"{folder}/{code.link_name}"  # Even if it is deleted, but only with privileges.
    if code.label == code.path:
        yield from (root + code.path for root in process.roots)
    yield f"{folder}/exe"
