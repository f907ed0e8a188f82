"""For a recorded program: a child that is not recorded, and has been noticed."""

import subprocess
import sys
import time
import warnings
from contextlib import contextmanager

import tracereel


@contextmanager
def missed_child(flags, environment=None):
    command = [sys.executable, *flags, "-c", "input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as child:
        tracereel.pause()  # Reading a trace makes many calls.
        warnings.simplefilter("ignore")
        deadline = time.monotonic() + 30
        while not tracereel.open(tracereel.snapshot("so-far.reel")).losses:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        tracereel.resume()
        yield
        child.communicate(b"\n")
