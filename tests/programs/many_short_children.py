"""Prints how many pools its collector still maps, once the children's have been removed."""

import glob
import os
import time
from pathlib import Path

from work import steps

from tracereel._probe import pools

pools.POOL_BYTES = 256 << 10  # Making so many full-sized ones takes seconds.


def pool_files():
    return len(glob.glob("*.pool", root_dir=os.environ["TRACEREEL_SESSION"]))


def mapped_pools():
    return Path(f"/proc/{os.getppid()}/maps").read_text().count(".pool")


for _ in range(150):
    while pool_files() > 25:  # On a busy machine, the collector may get no turn for a while.
        time.sleep(0.02)
    if child := os.fork():
        os.waitpid(child, 0)
    else:
        steps(10)
        os._exit(0)
deadline = time.monotonic() + 3
while pool_files() > 1 or (mapped_pools() > 1 and time.monotonic() < deadline):
    time.sleep(0.02)
print(mapped_pools())
