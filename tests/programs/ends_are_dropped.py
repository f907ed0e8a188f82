"""Stops its collector, which is its parent, while a task fills the pool and leaves its zone."""

import asyncio
import os
import signal

from work import steps

import tracereel


def wait_for_rounds(count):
    for _ in range(count):
        tracereel.snapshot("so-far.reel")  # Each takes a round of the collector's.


async def busy():
    with tracereel.zone("waiting"):
        await asyncio.sleep(0)
        wait_for_rounds(1)
        os.kill(os.getppid(), signal.SIGSTOP)
        steps(400_000)
    os.kill(os.getppid(), signal.SIGCONT)
    wait_for_rounds(2)
    await asyncio.sleep(0.01)


async def main():
    await asyncio.create_task(busy(), name="job")
    await asyncio.sleep(0.01)
    wait_for_rounds(5)  # The collector keeps an ended task for three.


asyncio.run(main())
