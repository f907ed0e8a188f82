"""Starts and ends threads and forks, recurses through C and switches greenlets, and then has
another thread call `exec`."""

import hashlib
import os
import sys
import threading
import time

import pace

pace.wait_for_looks()
end = time.monotonic() + float(sys.argv[1])


def recurse(depth):
    return sum(map(recurse, [depth - 1])) if depth else len(hashlib.sha1(bytes(50_000)).digest())


def start_threads():
    thread = threading.Thread(target=recurse, args=(200,))
    thread.start()
    thread.join()


def fork():
    if not (child := os.fork()):
        os._exit(recurse(50))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 20


def switch_greenlets():
    import greenlet

    main = greenlet.getcurrent()
    other = greenlet.greenlet(lambda: [main.switch(recurse(20)) for _ in range(20)])
    while not other.dead:
        other.switch()


def repeat(action):
    while time.monotonic() < end:
        action()


switch_greenlets()
workers = [threading.Thread(target=repeat, args=(f,)) for f in (start_threads, switch_greenlets)]
for worker in workers:
    worker.start()
repeat(fork)
for worker in workers:
    worker.join()
pace.wait_for_names()
command = [sys.executable, "-c", "print('done')"]
threading.Thread(target=os.execv, args=(sys.executable, command)).start()
while True:
    recurse(1)
