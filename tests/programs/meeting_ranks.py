"""One of several ranks that meet after each step. Rank 1 reads its shards slowly."""

import os
import sys
import time

RANK, COUNT = map(int, sys.argv[1:])


def read_shard():
    time.sleep(0.4 if RANK == 1 else 0.01)


def barrier(step):
    os.mkdir(f"arrived-{step}-{RANK}")
    while not all(os.path.exists(f"arrived-{step}-{rank}") for rank in range(COUNT)):
        time.sleep(0.005)


print("started", flush=True)
for step in range(4):
    barrier(step)
    if step < 3:
        read_shard()
