"""Obeys each line of stdin, which is Python, and then says so."""

import os
import signal
import sys
import threading
import time

import tracereel


def step():
    pass


def job(seconds=0):
    step()
    if seconds:
        time.sleep(seconds)


def jobs(count):
    for _ in range(count):
        job()


def hang():
    threading.Thread(target=job, args=[1000], daemon=True, name="hanging").start()


def last_words():
    pass


def die():
    last_words()
    os.kill(os.getpid(), signal.SIGKILL)


def branch(depth):
    """With `twig`, it has 2**depth paths."""
    return depth and branch(depth - 1) + twig(depth - 1)


def twig(depth):
    return depth and branch(depth - 1) + twig(depth - 1)


print(os.getpid(), flush=True)
for line in sys.stdin:
    exec(line, globals() | {"snapshot": tracereel.snapshot})
    print("done", flush=True)
