"""While its collector is stopped, it fills the pool and begins a zone. Prints `outer`'s own time.

naps_in_a_dropped_zone.py KIND, where KIND says what makes that zone: python, native or gc.
"""

import ctypes
import gc
import os
import sys
import time

from tracereel import zone


def nap():
    os.write(1, b"napping\n")
    time.sleep(0.5)
    with zone("inner"):
        time.sleep(0.05)
    time.sleep(0.5)


class Garbage:
    def __del__(self):
        nap()


def nap_in_a_zone(kind):
    if kind == "python":
        with zone("dropped"):
            nap()
    elif kind == "native":
        ctypes.CDLL("./marks.so").around(ctypes.CFUNCTYPE(None)(nap))
    else:
        garbage = Garbage()
        garbage.cycle = garbage
        del garbage
        gc.collect()


gc.disable()
print(flush=True)
input()
with zone("outer"):
    for _ in range(400_000):
        with zone("step"):
            pass
    nap_in_a_zone(sys.argv[1])
    began = time.monotonic()
    time.sleep(0.1)
    own_seconds = time.monotonic() - began
print(own_seconds)
