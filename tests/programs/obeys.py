"""Prints its pid. Then, for each number on stdin, makes that many calls and prints "done"."""

import os
import sys

import tracereel


def step():
    pass


def serve():
    print(os.getpid(), flush=True)
    for line in sys.stdin:
        for _ in range(int(line)):
            step()
        print("done", flush=True)


if sys.argv[1:]:
    tracereel.start(sys.argv[1])
serve()
