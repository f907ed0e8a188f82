"""aiohttp tracking client; planted: a permanent 404 is retried with exponential backoff."""

import asyncio
import socket
import sys
from collections import Counter

import aiohttp
from aiohttp import web

HEALTHY = "--healthy" in sys.argv


async def parcel_status(request):
    number = int(request.match_info["number"])
    await asyncio.sleep(0.003)
    if number == 83:
        raise web.HTTPNotFound
    return web.json_response({"state": "delivered" if number % 3 else "in transit"})


class CarrierClient:
    def __init__(self, session):
        self.session = session

    async def pause_before_retry(self, attempt):
        await asyncio.sleep(0.08 * 2**attempt)

    async def get_with_retries(self, path):
        for attempt in range(5):
            if attempt:
                await self.pause_before_retry(attempt - 1)
            async with self.session.get(path) as reply:
                if reply.ok:
                    return await reply.json()
                if HEALTHY and reply.status < 500:
                    break
        return None


async def refresh_parcel(carrier, number):
    status = await carrier.get_with_retries(f"/parcels/{number}")
    return status["state"] if status else "unknown"


async def main():
    app = web.Application()
    app.router.add_get("/parcels/{number}", parcel_status)
    runner = web.AppRunner(app)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener).start()
    async with aiohttp.ClientSession(f"http://127.0.0.1:{listener.getsockname()[1]}") as session:
        carrier = CarrierClient(session)
        states = Counter([await refresh_parcel(carrier, number) for number in range(130)])
    await runner.cleanup()
    print(dict(states))


if __name__ == "__main__":
    asyncio.run(main())
