"""A threaded seat exchange; planted: two workers take the same two locks in opposite order."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

HEALTHY = "--healthy" in sys.argv


class Section:
    def __init__(self, name, free):
        self.name = name
        self.free = free
        self.lock = threading.Lock()


def confirm_with_box_office():
    time.sleep(0.01)


def move_booking(source, target):
    first, second = source, target
    if HEALTHY:
        first, second = sorted((source, target), key=lambda section: section.name)
    with first.lock:
        confirm_with_box_office()
        with second.lock:
            source.free += 1
            target.free -= 1


def process_changes(source, target):
    for _ in range(50):
        move_booking(source, target)
        time.sleep(0.012)


@contextmanager
def deadline(seconds, signal_name):
    script = f"sleep {seconds}; kill -s {signal_name} {os.getpid()}"
    watchdog = subprocess.Popen(["sh", "-c", script], start_new_session=True)
    try:
        yield
    finally:
        os.killpg(watchdog.pid, signal.SIGKILL)
        watchdog.wait()


def main():
    stalls, balcony = Section("stalls", 300), Section("balcony", 120)
    workers = [
        threading.Thread(target=process_changes, args=(balcony, stalls), name="upgrades"),
        threading.Thread(target=process_changes, args=(stalls, balcony), name="downgrades"),
    ]
    with deadline(3, "KILL"):
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    print(f"{stalls.free} free in the stalls, {balcony.free} in the balcony")


if __name__ == "__main__":
    main()
