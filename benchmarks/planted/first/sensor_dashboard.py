"""A FastAPI and async SQLAlchemy dashboard; planted: one aggregate query is run per sensor."""

import sys
import tempfile
import threading
import time
from contextlib import asynccontextmanager, contextmanager

import httpx
import uvicorn
from fastapi import FastAPI
from sqlalchemy import Column, Float, Integer, MetaData, Table, func, insert, select
from sqlalchemy.ext.asyncio import create_async_engine

HEALTHY = "--healthy" in sys.argv
metadata = MetaData()
sensors = Table(
    "sensors", metadata, Column("id", Integer, primary_key=True), Column("site", Integer)
)
readings = Table(
    "readings", metadata, Column("sensor_id", Integer, index=True), Column("celsius", Float)
)


@asynccontextmanager
async def lifespan(app):
    with tempfile.TemporaryDirectory() as folder:
        app.state.engine = create_async_engine(f"sqlite+aiosqlite:///{folder}/plant.db")
        async with app.state.engine.begin() as db:
            await db.run_sync(metadata.create_all)
            await db.execute(insert(sensors), [{"id": n, "site": n % 5} for n in range(400)])
            rows = [{"sensor_id": n % 400, "celsius": 15 + n % 17} for n in range(2400)]
            await db.execute(insert(readings), rows)
        yield
        await app.state.engine.dispose()


app = FastAPI(lifespan=lifespan)


async def peak_temperature(db, sensor_id):
    query = select(func.max(readings.c.celsius)).where(readings.c.sensor_id == sensor_id)
    return await db.scalar(query)


async def peak_temperatures(db, sensor_ids):
    query = (
        select(readings.c.sensor_id, func.max(readings.c.celsius))
        .where(readings.c.sensor_id.in_(sensor_ids))
        .group_by(readings.c.sensor_id)
    )
    return dict((await db.execute(query)).all())


@app.get("/sites/{site}")
async def site_overview(site: int):
    async with app.state.engine.connect() as db:
        ids = (await db.scalars(select(sensors.c.id).where(sensors.c.site == site))).all()
        if HEALTHY:
            return await peak_temperatures(db, ids)
        return {sensor_id: await peak_temperature(db, sensor_id) for sensor_id in ids}


@contextmanager
def serving(app):
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=0, log_level="warning"))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    while thread.is_alive() and not server.started:
        time.sleep(0.01)
    try:
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()


def main():
    with serving(app) as url, httpx.Client(base_url=url, timeout=20, trust_env=False) as client:
        pages = [client.get(f"/sites/{n % 5}").raise_for_status().json() for n in range(30)]
    print(f"{len(pages)} pages, sum of peaks {sum(sum(page.values()) for page in pages):.0f}")


if __name__ == "__main__":
    main()
