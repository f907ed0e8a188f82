"""The program that context.py records: Django requests, each with ten queries.

There is no server, no network and no disk, whose time would hide the cost of context. It serves as
many as its argument says, or else each line of stdin. After each line it prints its CPU seconds so
far, and those of its parent, which is the collector.
"""

import io
import os
import sys
import time

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection, models
from django.http import JsonResponse
from django.urls import path

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["*"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    MIDDLEWARE=[
        "django.middleware.security.SecurityMiddleware",
        "django.middleware.common.CommonMiddleware",
    ],
)
application = get_wsgi_application()


class Item(models.Model):
    id = models.AutoField(primary_key=True)
    name = models.TextField()
    price = models.IntegerField()

    class Meta:
        app_label = "shop"


def basket(request, user):
    items = [Item.objects.get(id=number) for number in range(1, 11)]
    return JsonResponse({item.name: item.price for item in items})


urlpatterns = [path("users/<int:user>/basket", basket)]


def serve(count):
    for user in range(count):
        environ = {
            "REQUEST_METHOD": "GET",
            "PATH_INFO": f"/users/{user}/basket",
            "HTTP_HOST": "shop",
            "wsgi.input": io.BytesIO(),
        }
        response = application(environ, lambda status, headers: None)
        assert response.status_code == 200
        response.close()


def cpu_seconds():
    parents_clock = ~os.getppid() << 3 | 2  # as `clock_getcpuclockid` makes it
    return time.process_time(), time.clock_gettime(parents_clock)


with connection.schema_editor() as editor:
    editor.create_model(Item)
Item.objects.bulk_create(Item(name=f"item {number}", price=number) for number in range(10))
serve(20)
if __name__ == "__main__":
    for count in sys.argv[1:] or sys.stdin:
        serve(int(count))
        print(*cpu_seconds(), flush=True)
