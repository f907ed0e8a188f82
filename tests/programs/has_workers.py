"""Eight workers take ten steps each. Halfway, the program fills most of /dev/shm."""

import multiprocessing
from multiprocessing import shared_memory

import tracereel

SHARED_BYTES = 56 << 20


def step():
    pass


def work(halfway):
    for _ in range(5):
        step()
    halfway.wait()
    halfway.wait()
    for _ in range(5):
        step()


context = multiprocessing.get_context("fork")
halfway = context.Barrier(9)
workers = [context.Process(target=work, args=[halfway], daemon=True) for _ in range(8)]
for worker in workers:
    worker.start()
halfway.wait()
memory = shared_memory.SharedMemory(create=True, size=SHARED_BYTES)
memory.buf[:] = bytes(SHARED_BYTES)
for _ in range(2):  # Each takes a round, in which the collector must not take a worker for dead.
    tracereel.snapshot("so-far.reel")
halfway.wait()
memory.close()
memory.unlink()
for worker in workers:
    worker.join()
