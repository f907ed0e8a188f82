"""Lets a program go at the sampler's pace, so that a stall of either loses no scene.

With this folder on PYTHONPATH, the collector counts its progress in a file that both have mapped.
"""

import mmap
import os
import resource
import time
from contextlib import suppress

_file = os.open("progress", os.O_RDWR | os.O_CREAT, 0o666)
os.ftruncate(_file, 32)
_words = memoryview(mmap.mmap(_file, 32)).cast("q")
os.close(_file)
#: Each has one number: the looks that are over; the time by which looks were very late; and the
#: native stacks that were copied, and that have got their names.
looks, late_ns, copied, named = (_words[n : n + 1] for n in range(4))


def _until_changed(read, times):
    """Changes that come in one turn count as one, or the program's own stall would end the loop."""
    deadline = time.monotonic() + 30
    for _ in range(times):
        last = read()
        while read() == last:
            assert time.monotonic() < deadline, "the sampler does not look"
            yield


def until_seen(times):
    """Repeats a loop until the sampler has looked during so many of its turns."""
    return _until_changed(lambda: looks[0], times)


def until_stopped(times):
    """The same for the stops of `--native`, in a loop that never waits by itself."""
    return _until_changed(lambda: resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw, times)


def wait_for_looks(count=2):
    """The first may have begun already, so two are needed for a whole one."""
    for _ in until_seen(count):
        time.sleep(0.002)


def wait_for_names():
    """Until all native stacks so far have them, which may need the process's memory."""
    wanted = copied[0]
    while named[0] < wanted:
        time.sleep(0.01)


def wait_until_other_threads_block():
    def states():
        found = set()
        for tid in os.listdir("/proc/self/task"):
            with suppress(OSError), open(f"/proc/self/task/{tid}/status") as status:
                fields = dict(line.split(":", 1) for line in status)
                found.add((tid, fields["State"].split()[0], fields["voluntary_ctxt_switches"]))
        return {state for state in found if state[0] != own_tid}

    own_tid, before = os.path.basename(os.readlink("/proc/thread-self")), None
    while (now := states()) != before or any(state != "S" for _, state, _ in now):
        before = now
        time.sleep(0.02)  # One that only lacks the GIL gets it now.
