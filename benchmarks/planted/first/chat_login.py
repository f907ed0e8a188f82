"""An aiohttp chat server; planted: passwords are hashed on the event loop, stalling polls."""

import asyncio
import hashlib
import hmac
import sys
from contextlib import asynccontextmanager

from aiohttp import ClientSession, web

HEALTHY = "--healthy" in sys.argv
SALT = b"example-salt"
ROUNDS = 600_000
STORED_KEY = bytes.fromhex("c7f469f2396d40247ccd8d15d999a4fab7866bbd0f2416d04f2639749d7382c6")
messages = [{"id": n, "text": f"message {n}"} for n in range(20)]


def verify_password(password):
    key = hashlib.pbkdf2_hmac("sha256", password.encode(), SALT, ROUNDS)
    return hmac.compare_digest(key, STORED_KEY)


async def login(request):
    password = (await request.json())["password"]
    if HEALTHY:
        accepted = await asyncio.to_thread(verify_password, password)
    else:
        accepted = verify_password(password)
    return web.json_response({"ok": accepted}, status=200 if accepted else 401)


async def list_messages(request):
    return web.json_response(messages)


async def poll_room(client):
    for _ in range(70):
        async with client.get("/messages") as response:
            await response.json()
        await asyncio.sleep(0.015)


async def sign_in_members(client):
    for _ in range(5):
        await asyncio.sleep(0.06)
        async with client.post("/login", json={"password": "example"}) as response:
            response.raise_for_status()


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
    routes = [web.post("/login", login), web.get("/messages", list_messages)]
    async with serving(routes) as url, ClientSession(url) as client:
        await asyncio.gather(sign_in_members(client), *(poll_room(client) for _ in range(3)))
    print("5 logins, 210 polls")


if __name__ == "__main__":
    asyncio.run(main())
