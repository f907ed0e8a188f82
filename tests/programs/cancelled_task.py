import asyncio

import tracereel


async def inner():
    await asyncio.sleep(60)


async def waits():
    with tracereel.zone("waiting"):
        await inner()


async def main():
    cancelled = asyncio.create_task(waits(), name="first name")
    asyncio.create_task(waits(), name="never started").cancel()
    await asyncio.sleep(0)
    await asyncio.sleep(0.05)
    cancelled.set_name("cancelled")
    cancelled.cancel()
    await asyncio.sleep(0.3)
    return cancelled


kept = asyncio.run(main())
