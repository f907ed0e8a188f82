import multiprocessing
import os
import signal
import time

from work import steps

import tracereel

context = multiprocessing.get_context("fork")
ready = context.Semaphore(0)


def hang(count):
    steps(count)
    ready.release()
    time.sleep(60)


def after():
    tracereel.snapshot("so-far.reel")  # It takes a round, in which the collector sees the deaths.


pool = context.Pool(2)
pool.map_async(hang, [1000, 2000], chunksize=1)
victim = context.Process(target=hang, args=[4000])
victim.start()
for _ in range(3):
    ready.acquire()
pool.terminate()
os.kill(victim.pid, signal.SIGKILL)
victim.join()
after()
