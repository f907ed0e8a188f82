"""Starlette price list on async SQLAlchemy; planted: one setting is re-read for every product."""

import contextlib
import socket
import sys
import tempfile
import threading
import time

import requests
import uvicorn
from sqlalchemy import text
from sqlalchemy.ext.asyncio import create_async_engine
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

HEALTHY = "--healthy" in sys.argv


class ShopSettings:
    def __init__(self, connection):
        self.connection = connection
        self.cache = {}

    async def lookup_setting(self, key):
        cached = key in self.cache if HEALTHY else self.cache.get(key)
        if not cached:
            self.cache[key] = await self.connection.scalar(
                text("SELECT value FROM shop_settings WHERE key = :key"), {"key": key}
            )
        return self.cache[key]


async def display_price(shop, cents):
    discount = await shop.lookup_setting("discount_percent")
    return f"{cents * (100 - discount) / 10_000:.2f}"


async def list_prices(request):
    async with request.state.engine.connect() as connection:
        shop = ShopSettings(connection)
        products = await connection.execute(text("SELECT name, cents FROM products"))
        return JSONResponse({name: await display_price(shop, cents) for name, cents in products})


@contextlib.asynccontextmanager
async def lifespan(app):
    with tempfile.TemporaryDirectory() as folder:
        engine = create_async_engine(f"sqlite+aiosqlite:///{folder}/shop.db")
        async with engine.begin() as connection:
            for statement in (
                "CREATE TABLE products (name TEXT, cents INTEGER)",
                "CREATE TABLE shop_settings (key TEXT PRIMARY KEY, value INTEGER)",
                "INSERT INTO shop_settings VALUES ('discount_percent', 0)",
            ):
                await connection.execute(text(statement))
            await connection.execute(
                text("INSERT INTO products VALUES (:name, :cents)"),
                [{"name": f"Item {n}", "cents": 199 + n} for n in range(200)],
            )
        yield {"engine": engine}
        await engine.dispose()


def main():
    app = Starlette(routes=[Route("/prices", list_prices)], lifespan=lifespan)
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    while not server.started:
        time.sleep(0.01)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/prices"
    with requests.Session() as client:
        client.trust_env = False
        count = sum(len(client.get(url).json()) for _ in range(15))
    server.should_exit = True
    thread.join()
    print("prices:", count)


if __name__ == "__main__":
    main()
