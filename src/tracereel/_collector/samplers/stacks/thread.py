"""One sampled thread: its files in /proc, and its stack."""

import os
from typing import NamedTuple

from tracereel._collector.descriptors import is_one_of_the_last
from tracereel._collector.samplers.stacks._reading import ProcFile, Thread
from tracereel._collector.samplers.stacks.code import Frame, Instruction, Instructions
from tracereel._collector.samplers.stacks.cpu_account import CpuAccount
from tracereel._collector.samplers.stacks.timeline import Holder, Sighting, Stack
from tracereel._collector.site import Site
from tracereel._util.text import OUTER_FRAMES

#: The root of a stack that was too deep to be read whole.
DEEPER = Frame(Site(OUTER_FRAMES, None, None, None, None, None), 0)
# The collector's other work needs descriptors more, however many the system allows.
_MOST_DESCRIPTORS = 8192


class Mutex(NamedTuple):
    #: Of the Python lock, or else of the futex.
    address: int
    is_python: bool
    #: Whether it is an RLock, which knows its owner.
    is_reentrant: bool
    #: The lock, and the object whose `__enter__` is taking it, such as a Condition.
    managers: frozenset[int]


class SampledThread:
    def __init__(self, address: int, serial: int) -> None:
        self.raw = Thread(address, serial)
        #: For each of its frames, outermost first, hidden ones too.
        self.instructions: list[Instruction] = []
        #: None if the last look at it was torn.
        self.sighting: Sighting | None = None
        self.stack: Stack = ()
        #: The one that it waits for, or last waited for if it has not moved since.
        self.mutex: Mutex | None = None
        #: What `Locks` has found in its frames, until it runs again.
        self.entered: dict[int, int] | None = None
        self.cpu_account = CpuAccount()
        #: Whether it is the probe's own, which samples leave out whatever it calls.
        self.is_ours = False
        self._is_out_of_step = False

    def open_files(self, folder: str) -> OSError | None:
        """Returns why the system calls of this thread cannot be seen, if they cannot."""
        self.raw.times_file = _open(f"{folder}/schedstat")
        try:
            with open(f"{folder}/syscall", "rb", buffering=0) as file:
                file.read()
        except OSError as error:
            self.raw.state_file = _open(f"{folder}/stat")
            # The files of a thread that is ending are root's. By then it has no `exe`.
            return error if os.path.exists(f"{folder}/exe") else None
        self.raw.state_file = _open(f"{folder}/syscall")
        return None

    def update_stack(self, known: Instructions) -> None:
        """Follow the last look at its frames. Raises Torn."""
        kept, keys = self.raw.take_changes(self._is_out_of_step)
        self.entered = None
        if not keys and kept == len(self.instructions):
            return
        self._is_out_of_step, self.mutex = True, None
        for depth, (stamp, _) in enumerate(keys, kept):
            if stamp not in known.codes:
                known.read_code(stamp, *self.raw.frame(depth)[1:])
        self._is_out_of_step = False
        self.instructions[kept:] = map(known.__getitem__, keys)
        if self.is_ours:
            return
        frames = [instruction.frame for instruction in self.instructions if instruction.frame]
        self.stack = (DEEPER, *frames) if self.raw.is_cut else tuple(frames)

    def frame_near(self, depth: int) -> Frame | None:
        """The frame at this depth, or its nearest caller that is not hidden."""
        return next((at.frame for at in self.instructions[depth::-1] if at.frame), None)

    def as_holder(self) -> Holder:
        return Holder(self.raw.tid, self.stack[-1] if self.stack else None)


def _open(path: str) -> ProcFile | None:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_CLOEXEC)
    except OSError:
        return None
    # Half of the descriptors are left to others. Opening the file each time is only slower.
    if descriptor > _MOST_DESCRIPTORS or is_one_of_the_last(2 * descriptor):
        os.close(descriptor)
        descriptor = -1
    return ProcFile(path.encode(), descriptor)
