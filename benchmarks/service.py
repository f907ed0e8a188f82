"""The program that soak.py records: for SECONDS, threads, tasks and child processes come and go.

It prints how many of each it made, as JSON.
"""

import asyncio
import json
import logging
import os
import subprocess
import sys
import threading
import time
from collections import Counter

import tracereel


def parse(number):
    return json.loads(json.dumps({"request": number, "items": list(range(20))}))


def in_thread(number):
    with tracereel.zone("request") as zone:
        zone.text(f"/items/{number}")
        for _ in range(20):
            parse(number)
    logging.getLogger("service").info("served %d", number)


async def in_task(number):
    with tracereel.zone("wait"):
        await asyncio.sleep(0.01)
    parse(number)


def in_fork():
    parse(0)
    os._exit(0)


def note_the_time():
    """The first mark's time in the trace must lie between the two values."""
    tracereel.counter("before", time.monotonic_ns())
    tracereel.counter("after", time.monotonic_ns())


async def serve(seconds):
    made, end = Counter(), time.monotonic() + seconds
    while time.monotonic() < end:
        made["turns"] += 1
        threads = [threading.Thread(target=in_thread, args=[made["turns"]]) for _ in range(5)]
        for thread in threads:
            thread.start()
        await asyncio.gather(*map(in_task, range(10)))
        for thread in threads:
            thread.join()
        made.update(in_thread=5, wait=10)
        if made["turns"] % 5 == 0:
            os.waitpid(os.fork() or in_fork(), 0)
            made["in_fork"] += 1
        if made["turns"] % 20 == 0:
            subprocess.run([sys.executable, "-c", "def spawned(): pass\nspawned()"], check=True)
            made["spawned"] += 1
        note_the_time()
        await asyncio.sleep(0.1)
    del made["turns"]
    return made


logging.basicConfig(level=logging.INFO, handlers=[logging.NullHandler()])
print(json.dumps(asyncio.run(serve(float(sys.argv[1])))))
