"""Eight workers take ten slow steps each, while the program fills most of /dev/shm."""

import multiprocessing
import time
from multiprocessing import shared_memory

SHARED_BYTES = 56 << 20


def step():
    time.sleep(0.1)


def work(started):
    started.wait()
    for _ in range(10):
        step()


context = multiprocessing.get_context("fork")
started = context.Barrier(9)
workers = [context.Process(target=work, args=[started]) for _ in range(8)]
for worker in workers:
    worker.start()
started.wait()
memory = shared_memory.SharedMemory(create=True, size=SHARED_BYTES)
memory.buf[:] = bytes(SHARED_BYTES)
memory.close()
memory.unlink()
for worker in workers:
    worker.join()
