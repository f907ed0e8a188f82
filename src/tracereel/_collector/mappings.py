"""What a process has mapped, from /proc/PID/maps."""

import os
from typing import NamedTuple

_DELETED = " (deleted)"


class Mapping(NamedTuple):
    start: int
    end: int
    is_executable: bool
    offset: int
    #: The device and the inode.
    file_id: tuple[bytes, bytes]
    #: A path, which may end in " (deleted)"; a word such as [vdso]; or empty.
    label: str

    @property
    def path(self) -> str:
        return self.label.removesuffix(_DELETED)

    @property
    def link_name(self) -> str:
        """The link to its file, in the process's folder of /proc."""
        return f"map_files/{self.start:x}-{self.end:x}"


def parse_mappings(text: bytes) -> list[Mapping]:
    """Those with a label or with code, by address."""
    mappings = []
    for line in text.split(b"\n")[:-1]:
        extent, rights, offset, device, inode, *label = line.split(maxsplit=5)
        is_executable = b"x" in rights
        if label or is_executable:
            start, end = (int(number, 16) for number in extent.split(b"-"))
            # A newline is the only character that the kernel escapes there.
            name = os.fsdecode(b"".join(label)).replace("\\012", "\n")
            file_id = device, inode
            mappings.append(Mapping(start, end, is_executable, int(offset, 16), file_id, name))
    return mappings
