import asyncio
import threading
from contextlib import asynccontextmanager

import httpx
from fastapi import APIRouter, BackgroundTasks, FastAPI, HTTPException, Request
from fastapi.responses import PlainTextResponse, StreamingResponse
from marks import SECRET, mark
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import create_async_engine
from starlette.applications import Starlette
from starlette.middleware.wsgi import WSGIMiddleware
from starlette.routing import Route, WebSocketRoute

engine = create_engine("sqlite://")
async_engine = create_async_engine("sqlite+aiosqlite://")
meeting = asyncio.Barrier(3)
thread_meeting = threading.Barrier(2)
chores = asyncio.Queue()
is_waiting = asyncio.Event()
long_lived = []


@asynccontextmanager
async def lifespan(app):
    mark("nobody")
    yield
    await async_engine.dispose()


api = FastAPI(lifespan=lifespan)


@api.middleware("http")
async def in_another_task(request, call_next):
    return await call_next(request)


@api.get("/users/{user}/orders")
def orders(user: int, request: Request):
    mark(request.url.path)
    with engine.connect() as connection:
        for _ in range(user):
            connection.execute(text("select :a"), {"a": SECRET})  # sync statement


@api.get("/meet/{name}")
async def meet(request: Request):
    """Three of these take turns."""
    mark(request.url.path)
    await meeting.wait()
    await asyncio.sleep(0.05)
    mark(request.url.path)
    async with async_engine.connect() as connection:
        await connection.execute(text("select 'async'"))  # async statement
        await connection.run_sync(lambda _: mark(request.url.path))


@api.get("/threads/{name}")
def meet_in_threads(request: Request):
    thread_meeting.wait()
    mark(request.url.path)


async def child(path):
    mark(path)
    await asyncio.sleep(0)
    mark(path)


@api.get("/spreads")
async def spreads():
    await asyncio.gather(child("/spreads"), child("/spreads"))
    await asyncio.to_thread(mark, "/spreads")
    await asyncio.get_running_loop().run_in_executor(None, mark, "/spreads")


async def do_chores():
    while True:
        done = await chores.get()
        mark("nobody")
        await asyncio.to_thread(mark, "nobody")
        done.set()


@api.get("/starts-a-task")
async def starts_a_task():
    long_lived.append(asyncio.create_task(do_chores()))


@api.get("/uses-the-task")
async def uses_the_task():
    chores.put_nowait(done := asyncio.Event())
    await done.wait()


@api.get("/streams")
async def streams():
    async def pieces():
        for _ in range(2):
            await asyncio.sleep(0.03)
            yield mark("/streams")

    return StreamingResponse(pieces())


@api.get("/fails")
async def fails():
    raise RuntimeError


@api.post("/refuses")
async def refuses():
    raise HTTPException(418)


@api.get("/cancelled")
async def cancelled():
    try:
        is_waiting.set()
        await asyncio.sleep(60)
    finally:
        mark("/cancelled")


@api.get("/calls-itself")
async def calls_itself():
    async with httpx.AsyncClient(transport=httpx.ASGITransport(api)) as client:
        await client.get("http://inner/users/0/orders")
    mark("/calls-itself")


async def item(request):
    return PlainTextResponse(mark(request.url.path))


async def greet(websocket):
    mark("nobody")


def old_app(environ, start_response):
    import flask

    inner = flask.Flask("old")
    inner.add_url_rule("/<name>", view_func=lambda name: (mark(f"/old/{name}"), 202))
    return inner(environ, start_response)


inner_router, router = APIRouter(prefix="/inner"), APIRouter()
inner_router.get("/{name}")(lambda name: name)
router.include_router(inner_router)
router.add_route("/plain/{name}", item)
api.include_router(router, prefix="/v1")
api.mount("/shops/{shop}", Starlette(routes=[Route("/items/{item:int}", item)]))
api.mount("/raw", PlainTextResponse("raw"))
api.mount("/old", WSGIMiddleware(old_app))

plain = FastAPI(routes=[WebSocketRoute("/greet", greet)])


@plain.get("/later")
async def later(tasks: BackgroundTasks):
    tasks.add_task(mark, "nobody")


async def app(scope, receive, send):
    """Plays the parts of a server that uvicorn does not."""
    if scope.get("path") == "/cancelled":
        task = asyncio.create_task(api(scope, receive, send))
        await is_waiting.wait()
        task.cancel()
        await asyncio.wait([task])
        await plain(scope | {"type": "websocket", "path": "/greet"}, receive, send)
        await PlainTextResponse("", 499)(scope, receive, send)
    else:
        await (plain if scope.get("path") == "/later" else api)(scope, receive, send)
