"""One call is slow. Then a thread waits for a lock, deeper than samples reach, until the end."""

import os
import signal
import sys
import threading
import time

lock, has_arrived = threading.Lock(), threading.Event()


def handle(is_slow):
    if is_slow:
        time.sleep(0.8)  # slow
    else:
        time.sleep(0.03)  # usual


def descend(levels):
    if levels:
        return descend(levels - 1)
    has_arrived.set()
    with lock:  # waits
        return None


def hold():
    with lock:
        threading.Thread(target=descend, args=[1100]).start()
        has_arrived.wait()
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)


sys.setrecursionlimit(2000)
for number in range(3):
    handle(number == 1)
hold()
