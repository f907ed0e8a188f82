"""Sends every kind of event, waits for its input to end, and copies its pool."""

import asyncio
import gc
import importlib
import logging
import shutil
import sys
import threading
from pathlib import Path

import tracereel


async def wait():
    with tracereel.zone("across"):
        await asyncio.sleep(0)


def begin():
    return tracereel.zone("escapes").__enter__()


gc.disable()
# Only now, since the imports above would make the seeds too large.
tracereel.start("run.reel", tasks=True, gc=True, logging=True, allocations=True, include="__main__")
importlib.import_module("colorsys")
asyncio.run(wait())
escaped = begin()
with tracereel.zone("outer") as zone:
    zone.text("text")
    zone.value(3)
    tracereel.counter("depth", 2, unit="bytes")
    tracereel.message("hello")
    tracereel.frame()
    logging.getLogger("app").addHandler(logging.NullHandler())
    logging.getLogger("app").error("logged")
    gc.collect()
    blocks = [bytes(100_000) for _ in range(3)]
    blocks.pop()
    with tracereel.zone("waits"):
        sys.stdin.read()
thread = threading.Thread(target=escaped.__exit__, args=[None] * 3, name="other")
thread.start()
thread.join()
shutil.copy(next(Path().glob("tracereel-*/*.pool")), ".")
