"""An aiohttp tracking gateway; planted: one lookup fetches a long history two scans at a time."""

import asyncio
import sys
from contextlib import asynccontextmanager

from aiohttp import ClientSession, web

HEALTHY = "--healthy" in sys.argv
PAGE_SIZE = 500 if HEALTHY else 2
STRAY_PARCEL = 57


async def carrier_scans(request):
    parcel = int(request.match_info["parcel"])
    total = 380 if parcel == STRAY_PARCEL else 2
    start = int(request.query["start"])
    stop = min(total, start + int(request.query["limit"]))
    await asyncio.sleep(0.005)
    scans = [{"step": n, "depot": f"D{n % 11}"} for n in range(start, stop)]
    return web.json_response({"scans": scans, "next": stop if stop < total else None})


class Tracker:
    def __init__(self, carrier):
        self.carrier = carrier

    async def fetch_scan_page(self, parcel, start):
        params = {"start": start, "limit": PAGE_SIZE}
        async with self.carrier.get(f"/scans/{parcel}", params=params) as response:
            return await response.json()

    async def collect_history(self, parcel):
        history, start = [], 0
        while start is not None:
            page = await self.fetch_scan_page(parcel, start)
            history.extend(page["scans"])
            start = page["next"]
        return history

    async def track(self, request):
        history = await self.collect_history(request.match_info["parcel"])
        return web.json_response({"scans": len(history), "last": history[-1]["depot"]})


@asynccontextmanager
async def serving(routes):
    app = web.Application()
    app.add_routes(routes)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def main():
    scans = 0
    async with (
        serving([web.get("/scans/{parcel}", carrier_scans)]) as carrier_url,
        ClientSession(carrier_url) as carrier,
    ):
        routes = [web.get("/track/{parcel}", Tracker(carrier).track)]
        async with serving(routes) as url, ClientSession(url) as client:
            for parcel in range(90):
                async with client.get(f"/track/{parcel}") as response:
                    scans += (await response.json())["scans"]
    print(f"{scans} scans")


if __name__ == "__main__":
    asyncio.run(main())
