"""Sends every kind of event, and copies its pool and its unfinished file."""

import asyncio
import gc
import logging
import shutil
import threading
import time
import warnings
from pathlib import Path

import tracereel


async def wait():
    with tracereel.zone("across"):
        await asyncio.sleep(0)


def begin():
    return tracereel.zone("escapes").__enter__()


def copy_file():
    warnings.simplefilter("ignore")
    while "escapes" not in tracereel.open("run.reel").zones["name"].to_pylist():
        time.sleep(0.05)
    shutil.copy("run.reel", "cut.reel")


gc.disable()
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
    copy_file()
thread = threading.Thread(target=escaped.__exit__, args=[None] * 3, name="other")
thread.start()
thread.join()
shutil.copy(next(Path().glob("tracereel-*/*.pool")), ".")
