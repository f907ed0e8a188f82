"""A whole Django project. As a script it is manage.py, or with `client` it asks itself."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

from asgiref.sync import async_to_sync, sync_to_async
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.management import execute_from_command_line
from django.core.wsgi import get_wsgi_application
from django.db import connection, models
from django.http import HttpResponse, StreamingHttpResponse
from django.test import AsyncClient, Client
from django.urls import include, path, re_path
from marks import SECRET, mark

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["*"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    MIDDLEWARE=["django.middleware.common.CommonMiddleware"],
)
wsgi, asgi = get_wsgi_application(), get_asgi_application()
pool = ThreadPoolExecutor(1)


class Table(models.Model):
    name = models.TextField(primary_key=True)

    class Meta:
        app_label, db_table = "shop", "sqlite_master"


def orders(request, user):
    for _ in range(user):
        Table.objects.filter(name=SECRET).exists()  # sync statement
    return HttpResponse(mark(request.path))


async def waits(request):
    mark(request.path)
    await asyncio.sleep(0.05)
    await Table.objects.acount()  # async statement
    await sync_to_async(mark)(request.path)
    return HttpResponse(mark(request.path), status=201)


async def on_a_loop(path):
    mark(path)
    await sync_to_async(mark)(path)


def spreads(request, number):
    pool.submit(mark, request.path).result()
    async_to_sync(on_a_loop)(request.path)
    with connection.cursor() as cursor:
        cursor.execute("create temp table if not exists t (a)")
        cursor.executemany("insert into t values (%s)", [[SECRET], [SECRET]])
    return HttpResponse()


def streams(request):
    async def awaited():
        yield mark(request.path)

    pieces = awaited() if hasattr(request, "scope") else map(mark, [request.path])
    return StreamingHttpResponse(pieces)


def batch(request):
    for user in range(2):
        Client().get(f"/users/{user}/orders")
    async_to_sync(AsyncClient().get)("/")
    return HttpResponse(mark(request.path), status=207)


def fails(request):
    raise RuntimeError


urlpatterns = [
    path("", lambda request: HttpResponse()),
    path("users/<int:user>/", include([path("orders", orders)])),
    path("waits", waits),
    re_path(r"^spreads/(?P<number>\d)$", spreads),
    path("streams", streams),
    path("batch", batch),
    path("fails", fails),
]

if __name__ == "__main__" and sys.argv[1] == "client":
    Client().get("/users/2/orders", {"token": SECRET})
    asyncio.run(AsyncClient().get("/waits"))
    Client().get("/batch")
    mark("nobody")
elif __name__ == "__main__" and sys.argv[1] == "crowd":
    client = Client()
    for number in range(200):
        client.get(f"/users/{number % 5}/orders")

    async def ask_at_once():
        await asyncio.gather(*(AsyncClient().get("/waits") for _ in range(80)))

    for _ in range(2):
        asyncio.run(ask_at_once())
elif __name__ == "__main__":
    execute_from_command_line()
