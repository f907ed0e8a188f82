"""Statements through each library, to the PostgreSQL in the folder that is its argument.

Each statement names a column after its line's comment.
"""

import asyncio
import sys
from contextlib import suppress

import asyncpg
import django
import django.db
import psycopg
import sqlalchemy
from django.conf import settings
from marks import SECRET, mark
from psycopg import sql
from sqlalchemy.ext.asyncio import create_async_engine

FOLDER = sys.argv[1]
LOGIN = {"host": FOLDER, "user": "postgres", "password": SECRET}
URL = f"postgres:{SECRET}@/postgres?host={FOLDER}"
TWO_ROWS = [[SECRET], [SECRET]]


def with_psycopg():
    with psycopg.connect(**LOGIN, autocommit=True) as connection:
        connection.execute("select %s as plain", [SECRET])  # plain
        connection.execute(f"select '{SECRET}' as literal".encode())  # literal
        connection.cursor().executemany("select %s as many", TWO_ROWS)  # many
        bound = psycopg.ClientCursor(connection)
        bound.execute("select %s as bound", [SECRET])  # bound
        composed = sql.SQL("select {}, %s as {}").format(SECRET, sql.SQL("composed"))
        bound.execute(composed, [SECRET])  # composed
        bound.execute(sql.SQL("select 1 as wrapped"))  # wrapped
        for _ in connection.cursor().stream("select %s as streamed", [SECRET]):  # streamed
            mark("consumed")
        with connection.transaction(), connection.cursor("named") as cursor:
            cursor.execute("select pg_sleep(0.05), %s as declared", [SECRET])  # declared
            cursor.fetchall()  # named fetch
        with suppress(psycopg.Error):
            connection.execute("select nonsense as failed")  # failed
        connection.execute(f"select 1 as huge, '{SECRET * 10_000}'")  # huge
        connection.execute(f"select 1 as padded{' ' * 63_900} from pg_am")  # padded


def with_django():
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres"}
    settings.configure(DATABASES={"default": database | {k.upper(): v for k, v in LOGIN.items()}})
    django.setup()
    with django.db.connection.cursor() as cursor:
        cursor.execute("select %s as django", [SECRET])  # django


def with_sqlalchemy():
    statement = sqlalchemy.text("select :a as alchemy")
    with sqlalchemy.create_engine(f"postgresql+psycopg://{URL}").connect() as connection:
        connection.execute(statement, {"a": SECRET})  # alchemy


async def with_async_sqlalchemy(driver):
    engine = create_async_engine(f"postgresql+{driver}://{URL}")
    statement = sqlalchemy.text(f"select pg_sleep(0.05), cast(:a as text) as over_{driver}")
    async with engine.connect() as connection:
        await connection.execute(statement, {"a": SECRET})  # over a driver
    await engine.dispose()


async def with_async_psycopg():
    async with await psycopg.AsyncConnection.connect(**LOGIN) as connection:
        await connection.execute("select pg_sleep(0.05), %s as awaited", [SECRET])  # awaited
        await connection.cursor().executemany("select %s as awaited_many", TWO_ROWS)  # awaited_many
        async for _ in connection.cursor().stream("select pg_sleep(0.05) as flowed"):  # flowed
            mark("consumed")
        async with connection.cursor("other") as cursor:
            await cursor.execute("select pg_sleep(0.05)")
            await cursor.fetchall()  # async fetch


async def with_asyncpg():
    async with asyncpg.create_pool(**LOGIN, min_size=2, max_size=2) as pool:
        async with pool.acquire() as connection:
            await connection.execute("select pg_sleep(0.05) as simple")  # simple
            await connection.execute("select $1::text as executed", SECRET)  # executed
            await connection.fetch("select $1::text as fetched", SECRET)  # fetched
            await connection.fetchrow("select $1::text as one_row", SECRET)  # one_row
            await connection.fetchval("select $1::text as one_value", SECRET)  # one_value
            await connection.executemany("select $1::text as batch", TWO_ROWS)  # batch
            statement = await connection.prepare("select $1::text as prepared")
            await statement.fetchval(SECRET)  # prepared
            async with connection.transaction():
                async for _ in connection.cursor("select $1::text as scrolled", SECRET):  # scrolled
                    pass
                cursor = await connection.cursor("select pg_sleep(0.05)")
                await cursor.fetch(1)  # asyncpg fetch
            with suppress(TimeoutError):
                async with asyncio.timeout(0.05):
                    await connection.fetch("select pg_sleep(30) as cancelled")  # cancelled
        await asyncio.gather(*map(pool.fetch, ["select 1 as gathered"] * 2))  # gathered


async def main():
    await asyncio.gather(with_async_psycopg(), with_asyncpg())
    await with_async_sqlalchemy("psycopg")
    await with_async_sqlalchemy("asyncpg")


with_psycopg()
with_django()
with_sqlalchemy()
asyncio.run(main())
