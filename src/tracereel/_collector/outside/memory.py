"""The memory of one program. Once its process has ended or called `exec`, nothing can be read."""

import errno
import os
import struct


class Unreadable(Exception):
    """There is no such memory, or not any more."""


class Memory:
    def __init__(self, proc_id: int) -> None:
        """OSError if it has gone, or is not ours to read."""
        self._file = open(f"/proc/{proc_id}/mem", "rb", buffering=0)  # noqa: SIM115

    def read(self, address: int, size: int) -> bytes:
        try:
            data = os.pread(self._file.fileno(), size, address) if 0 < address < 2**62 else b""
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            data = b""
        if len(data) < size:
            raise Unreadable
        return data

    def unpack(self, format: str, address: int) -> tuple[int, ...]:
        return struct.unpack(format, self.read(address, struct.calcsize(format)))

    def word(self, address: int) -> int:
        return self.unpack("Q", address)[0]

    def try_to_lock(self) -> bool:
        """False if another command has. Only those who may read the process can take this lock."""
        import fcntl

        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def close(self) -> None:
        self._file.close()
