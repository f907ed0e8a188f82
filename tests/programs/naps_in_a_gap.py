"""While its collector is stopped, it fills the pool and naps. Prints `outer`'s own time."""

import os
import time

from work import steps


def nap():
    time.sleep(0.6)


def outer():
    steps(400_000)
    nap()
    os.write(1, b"napped\n")
    began = time.monotonic()
    time.sleep(0.6)
    return time.monotonic() - began


print(flush=True)
input()
print(outer())
