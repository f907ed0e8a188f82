import asyncio

import tracereel


async def job():
    with tracereel.zone("waiting"):
        await asyncio.sleep(0)


async def main():
    for _ in range(30):
        await asyncio.gather(*(job() for _ in range(100)))


asyncio.run(main())
