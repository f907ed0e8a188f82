import asyncio
import sys

import aiohttp
from aiohttp import web
from marks import mark

meeting = asyncio.Barrier(3)


async def meet(request):
    """Three of these take turns."""
    mark(request.path)
    await meeting.wait()
    await asyncio.sleep(0.05)
    await asyncio.to_thread(mark, request.path)
    return web.Response(text=mark(request.path))


async def item(request):
    return web.Response(text=mark(request.path), status=203)


async def refuses(request):
    raise web.HTTPForbidden


async def fails(request):
    raise RuntimeError


async def greet(request):
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    await socket.send_str(mark("nobody"))
    return socket


async def calls(request):
    url = f"ws://{request.host}/greet"
    async with aiohttp.ClientSession() as session, session.ws_connect(url) as socket:  # call
        return web.Response(text=await socket.receive_str())


app, shop = web.Application(), web.Application()
shop.router.add_get("/items/{name}", item)
app.add_subapp("/shop", shop)
app.router.add_get("/meet/{name}", meet)
for handler in (refuses, fails, greet, calls):
    app.router.add_get(f"/{handler.__name__}", handler)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]))
