"""While its collector is stopped, it fills the pool and begins a zone.

It prints how long that zone lasted, and the time that `outer` took after it.

naps_in_a_dropped_zone.py KIND, where KIND says what makes that zone: python, native or gc.
"""

import ctypes
import gc
import os
import sys
import time

from rounds import wait_for_rounds

from tracereel import zone


def nap():
    global nap_seconds
    began = time.monotonic()
    os.write(1, b"napping\n")
    wait_for_rounds(2)
    time.sleep(0.3)
    with zone("inner"):
        time.sleep(0.05)
    time.sleep(0.3)
    nap_seconds = time.monotonic() - began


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
print(nap_seconds, own_seconds)
