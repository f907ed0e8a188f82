"""While its collector is stopped, it fills the pool and naps.

It prints the time that `outer` took after the nap, and the part of it that had no calls.
"""

import os
import time

from work import steps

import tracereel


def nap():
    time.sleep(0.6)


def outer():
    steps(400_000)
    nap()
    began = time.monotonic()
    os.write(1, b"napped\n")
    for _ in range(2):  # Each takes a round. A call of our own would be dropped too.
        tracereel.snapshot("so-far.reel")
    caught_up = time.monotonic()
    time.sleep(0.1)
    ended = time.monotonic()
    return ended - began, ended - caught_up


print(flush=True)
input()
print(*outer())
