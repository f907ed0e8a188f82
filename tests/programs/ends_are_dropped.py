"""Stops its collector, which is its parent, while a task fills the pool and leaves its zone."""

import asyncio
import os
import signal

from work import steps

import tracereel


async def busy():
    with tracereel.zone("waiting"):
        await asyncio.sleep(0.3)
        os.kill(os.getppid(), signal.SIGSTOP)
        steps(400_000)
    os.kill(os.getppid(), signal.SIGCONT)
    await asyncio.sleep(0.5)


async def main():
    await asyncio.create_task(busy(), name="job")
    await asyncio.sleep(1.5)


asyncio.run(main())
