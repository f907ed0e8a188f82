"""The program that kills.py kills: two threads, a forked child and a new interpreter make calls.

After each batch, a worker notes in a shared ledger how many batches it has committed.
Arguments: the ledger, the deadline, and either "child" or the options of `tracereel.start`.
"""

import json
import mmap
import os
import subprocess
import sys
import threading
import time

import tracereel
from tracereel._probe._native import is_recording

WORKERS = ("main", "thread", "forked", "spawned")
CALLS_PER_BATCH = 100


def work(name):
    def step():
        pass

    step.__code__ = step.__code__.replace(co_qualname=name)
    with open(sys.argv[1], "r+b") as file:
        ledger = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
    slot = WORKERS.index(name)
    ledger[len(WORKERS) + slot] = os.getpid()
    while time.monotonic() < float(sys.argv[2]):
        with tracereel.zone(f"{name} batch"):
            for _ in range(CALLS_PER_BATCH):
                step()
        tracereel.counter(name, ledger[slot])
        if not is_recording():
            return
        ledger[slot] += 1
        if ledger[slot] % 20 == 0:
            time.sleep(0.001)


def run_workers():
    if sys.argv[3:] == ["child"]:
        return work("spawned")
    if sys.argv[3:]:
        tracereel.start(**json.loads(sys.argv[3]))
    forked = os.fork()
    if not forked:
        work("forked")
        os._exit(0)
    spawned = subprocess.Popen([sys.executable, *sys.argv[:3], "child"])
    thread = threading.Thread(target=work, args=["thread"])
    thread.start()
    work("main")
    thread.join()
    spawned.wait()
    return os.waitpid(forked, 0)


if __name__ == "__main__":
    run_workers()
