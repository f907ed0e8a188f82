"""The process that turns a recording's latest stretch into a .prof, for `captures.py`."""

import os
import pickle
import sys
import warnings

from tracereel._model.omissions import Omissions
from tracereel._model.selection import Selection
from tracereel._model.source import LATEST
from tracereel.formats._easy_profiler.writer import write_capture
from tracereel.formats._reel.reader import ReelSource


def main() -> None:
    path, since_ns, descriptors, with_switches, output = pickle.load(sys.stdin.buffer)
    warnings.simplefilter("ignore")  # The file is still being written.
    window = LATEST if since_ns is None else since_ns, LATEST
    source = Selection(ReelSource(path, path, strict=False), window, None)
    with open(output, "wb") as file:
        write_capture(source, file, descriptors, Omissions(), with_switches)
    sys.stdout.buffer.write(b"\0reply\0" + pickle.dumps(descriptors))
    sys.stdout.flush()
    os._exit(0)
