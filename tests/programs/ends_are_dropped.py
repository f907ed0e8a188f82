"""Stops its collector, which is its parent, while a task fills the pool and leaves its zone."""

import asyncio
import os
import signal

from rounds import wait_for_rounds
from work import steps

import tracereel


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
