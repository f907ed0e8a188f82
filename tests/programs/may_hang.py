"""Does three steps, and then `query` in the way that the first argument names.

`query` sleeps for the second argument's seconds, and says when it has begun.
"""

import multiprocessing
import sys
import threading
import time


def load():
    time.sleep(0.05)


def parse():
    time.sleep(0.05)


def render():
    time.sleep(0.05)


def query(seconds):
    print("in query", flush=True)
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
        child.join(1)
        child.kill()
        child.join()
        time.sleep(max(0, 1 - seconds))  # So that this process takes as long either way.
    else:
        query(seconds)
    if way == "pool":
        pool.terminate()
    if way == "exit":
        sys.exit(3)


main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]))
