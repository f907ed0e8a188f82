"""Three tasks, of 20, 40 and 60 ms, share zone objects. Each says when it was inside."""

import asyncio
import json
import time

from work import steps

import tracereel

request = tracereel.zone("request")
times = {}


@tracereel.zone("query")
async def query(seconds):
    await asyncio.sleep(seconds)


async def handle(number):
    before = time.monotonic_ns()
    with request:
        steps(10)
        await query(0.01 * number)
        request.text(f"of {number}")
        await query(0.01 * number)
    times[f"client {number}"] = before, time.monotonic_ns()


async def main():
    await asyncio.gather(*(asyncio.create_task(handle(n), name=f"client {n}") for n in (2, 1, 3)))


asyncio.run(main())
with open("times.json", "w") as file:
    json.dump(times, file)
