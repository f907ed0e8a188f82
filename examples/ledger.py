"""A service that hangs, until its watchdog kills it with SIGKILL: see docs/using/recipes.md."""

import logging
import os
import queue
import signal
import threading

log = logging.getLogger("ledger")
log.setLevel(logging.INFO)
jobs, done = queue.SimpleQueue(), queue.SimpleQueue()
books = threading.Lock()
entries = []


def post(amount):
    with books:
        entries.append(amount)


def refund(amount):
    with books:
        if amount in entries:
            post(-amount)


def work():
    while True:
        action, amount = jobs.get()
        log.info("%s of %d", action.__name__, amount)
        done.put(action(amount))


if __name__ == "__main__":
    for number in range(8):
        threading.Thread(target=work, name=f"worker {number}", daemon=True).start()
    for job in [*((post, amount) for amount in range(50)), (refund, 42)]:
        jobs.put(job)
        try:
            done.get(timeout=1)
        except queue.Empty:
            os.kill(os.getpid(), signal.SIGKILL)
