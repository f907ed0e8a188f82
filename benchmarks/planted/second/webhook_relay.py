"""aiohttp webhook relay; planted: each delivery builds a client, loading CA certs on the loop."""

import asyncio
import socket
import sys

import aiohttp
import httpx
from aiohttp import web

HEALTHY = "--healthy" in sys.argv


def open_client():
    return httpx.AsyncClient(timeout=4, trust_env=False)


class Relay:
    def __init__(self, subscriber, client):
        self.subscriber = subscriber
        self.client = client

    async def deliver_event(self, event):
        if HEALTHY:
            return await self.client.post(self.subscriber, json=event)
        async with open_client() as client:
            return await client.post(self.subscriber, json=event)

    async def accept(self, request):
        reply = await self.deliver_event(await request.json())
        return web.json_response({"delivered": reply.is_success})


async def subscriber_inbox(request):
    await request.read()
    await asyncio.sleep(0.01)
    return web.Response(status=204)


async def send_events(session, count):
    delivered = 0
    for number in range(count):
        async with session.post("/events", json={"type": "paid", "order": number}) as reply:
            delivered += (await reply.json())["delivered"]
    return delivered


async def main(client):
    listener = socket.create_server(("127.0.0.1", 0))
    base_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    relay = Relay(f"{base_url}/inbox", client)
    app = web.Application()
    app.add_routes([web.post("/events", relay.accept), web.post("/inbox", subscriber_inbox)])
    runner = web.AppRunner(app)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    async with client, aiohttp.ClientSession(base_url) as session:
        counts = await asyncio.gather(*(send_events(session, 10) for _ in range(6)))
    await runner.cleanup()
    print("delivered:", sum(counts))


if __name__ == "__main__":
    asyncio.run(main(open_client()))
