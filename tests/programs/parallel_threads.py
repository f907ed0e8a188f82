"""Threads that use every feature of the probe at once: parallel_threads.py THREADS ROUNDS.

They meet before each new function, zone and built-in, so that all of them come to it first.
"""

import asyncio
import gc
import sys
import threading

import tracereel

THREADS, ROUNDS = map(int, sys.argv[1:3])
STEPS = 40
together = threading.Barrier(THREADS)
space = {}
for number in range(ROUNDS):
    exec(f"def new_{number}(): pass", space)
shared_zones = [tracereel.zone(f"shared {number}") for number in range(ROUNDS)]
spans = [tracereel.begin("ended by all") for _ in range(ROUNDS)]


def step():
    pass


@tracereel.zone("decorated")
def named():
    step()


@tracereel.zone
def bare():
    pass


async def task():
    with tracereel.zone("awaits"):
        await asyncio.sleep(0)


async def tasks():
    await asyncio.gather(*(task() for _ in range(ROUNDS)))


def work(index):
    for number in range(ROUNDS):
        together.wait()
        space[f"new_{number}"]()
        tracereel.end(spans[number])
        for _ in range(STEPS):
            with shared_zones[number], tracereel.zone("fresh", text=index):
                named()
                bare()
                divmod(1, 1)
            tracereel.disable_zones(f"off {index}")
            with tracereel.zone(f"off {index}"):
                tracereel.enable_zones(f"off {index}")
        tracereel.counter("round", number)
        tracereel.message("message")
        tracereel.frame()
        threading.current_thread().name = f"worker {index} after {number + 1}"
        if number % THREADS == index:
            gc.collect(0)
    asyncio.run(tasks())


sys.setswitchinterval(1e-4)
workers = [threading.Thread(target=work, args=[index]) for index in range(THREADS)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
