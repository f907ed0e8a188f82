"""A Django service with three slow requests, beside a thread that has marks and spans."""

import asyncio
import io
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection
from django.http import HttpResponse
from django.urls import path

import tracereel

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["*"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    LOGGING_CONFIG=None,
)
application = get_wsgi_application()
is_serving = True


def depth_of(number):
    return 1 + depth_of(number - 1) if number else 0


def look_up(count):
    with connection.cursor() as cursor:
        for number in range(count):
            cursor.execute("SELECT %s", [depth_of(number % 4)])


def wait_for_stock():
    time.sleep(0.4)


def orders(request, user):
    if user % 100 == 50:
        wait_for_stock()
    look_up(1 + user % 3)
    return HttpResponse()


def health(request, user):
    return HttpResponse(status=503 if user % 7 == 0 else 200)


urlpatterns = [path("orders/<int:user>", orders), path("health/<int:user>", health)]


def get(url):
    environ = {"REQUEST_METHOD": "GET", "PATH_INFO": url, "HTTP_HOST": "shop"}
    application(environ | {"wsgi.input": io.BytesIO()}, lambda status, headers: None).close()


async def beat():
    while is_serving:
        with tracereel.zone("heartbeat") as zone:
            zone.text("a text")
            tracereel.message("beating")
            with tracereel.zone("pause"):
                await asyncio.sleep(0.002)
        tracereel.counter("depth", depth_of(3))


heart = threading.Thread(target=lambda: asyncio.run(beat()))
heart.start()
with ThreadPoolExecutor(1) as pool:
    for user in range(300):
        get(f"/orders/{user}")
        pool.submit(get, f"/health/{user}").result()
is_serving = False
heart.join()
