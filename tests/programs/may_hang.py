"""Does three steps, and then `query` in the way that the first argument names.

`query` sleeps for the second argument's seconds, and prints its pid when it has begun.
"""

import multiprocessing
import os
import sys
import threading
import time

beginnings, has_begun = os.pipe()


def load():
    time.sleep(0.05)


def parse():
    time.sleep(0.05)


def render():
    time.sleep(0.05)


def query(seconds):
    print(os.getpid(), flush=True)
    os.write(has_begun, b".")
    time.sleep(seconds)


def idle():
    threading.Event().wait()


def main(way, seconds, helpers):
    if way == "daemons":
        for _ in range(helpers):
            threading.Thread(target=idle, daemon=True).start()
    if way == "pool":
        pool = multiprocessing.get_context("fork").Pool(helpers)
    load(), parse(), render()
    if way == "child":
        child = multiprocessing.get_context("fork").Process(target=query, args=[seconds])
        child.start()
        os.read(beginnings, 1)
        child.join(0.8)
        child.kill()
        child.join()
    else:
        query(seconds)
    if way == "pool":
        pool.terminate()
    if way == "exit":
        sys.exit(3)


main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]))
