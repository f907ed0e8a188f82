"""Where the collector finds the files that a process has opened."""

import os
import weakref
from contextlib import suppress

from tracereel._collector import procfs
from tracereel._collector.descriptors import is_one_of_the_last


class ProcessFiles:
    """A container's mounts vanish with its last process, so they are held until this is dropped."""

    def __init__(self, pid: int, proc_id: int) -> None:
        self.pid, self.proc_id = pid, proc_id
        #: What to put in front of its paths, the likeliest first.
        self.roots = [f"/proc/{proc_id}/root", ""]
        if procfs.link(proc_id, "ns/mnt") != procfs.link("self", "ns/mnt"):
            with suppress(OSError):
                self._hold(f"/proc/{proc_id}/ns/mnt", os.O_RDONLY)
                self.roots.append(f"/proc/self/fd/{self._hold(self.roots[0], os.O_PATH)}")

    def _hold(self, path: str, flags: int) -> int:
        descriptor = os.open(path, flags)
        close = weakref.finalize(self, os.close, descriptor)
        if is_one_of_the_last(2 * descriptor):
            close()
            raise OSError("the collector's other work needs descriptors more")
        return descriptor
