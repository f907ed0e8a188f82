"""Makes 50,000 calls, and dies as its argument says, in `outer > zone > inner`."""

import ctypes
import os
import resource
import signal
import sys

import tracereel


def step():
    pass


def inner(how):
    if how == "segfault":
        ctypes.CDLL(None).strlen(1)
    elif how == "_exit":
        os._exit(3)
    os.kill(os.getpid(), getattr(signal, how))


def outer(how):
    for _ in range(50_000):
        step()
    with tracereel.zone("last words", text="goodbye"):
        inner(how)


resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
if sys.argv[2:]:
    tracereel.start(sys.argv[2])
outer(sys.argv[1])
