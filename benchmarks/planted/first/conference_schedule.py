"""A Django ASGI schedule page; planted: the template loads each talk's speaker separately."""

import sys
import tempfile
import threading
import time
from contextlib import contextmanager

import django
import httpx
import uvicorn
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.db import connection, models
from django.http import HttpResponse
from django.template import Context, Engine
from django.urls import path

HEALTHY = "--healthy" in sys.argv
folder = tempfile.TemporaryDirectory()
settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["127.0.0.1"],
    SECRET_KEY="example",
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": f"{folder.name}/db"}},
)
django.setup()
PAGE = Engine().from_string(
    "<ul>{% for talk in talks %}<li>{{ talk.title }} by {{ talk.speaker.name }}</li>"
    "{% endfor %}</ul>"
)


class Speaker(models.Model):
    name = models.CharField(max_length=80)

    class Meta:
        app_label = "programme"


class Talk(models.Model):
    title = models.CharField(max_length=120)
    day = models.IntegerField()
    speaker = models.ForeignKey(Speaker, on_delete=models.CASCADE)

    class Meta:
        app_label = "programme"


def day_schedule(request, day):
    talks = Talk.objects.filter(day=day).order_by("title")
    if HEALTHY:
        talks = talks.select_related("speaker")
    return HttpResponse(PAGE.render(Context({"talks": talks})))


urlpatterns = [path("days/<int:day>", day_schedule)]


def create_programme():
    with connection.schema_editor() as editor:
        editor.create_model(Speaker)
        editor.create_model(Talk)
    speakers = Speaker.objects.bulk_create(Speaker(name=f"Speaker {n}") for n in range(300))
    Talk.objects.bulk_create(
        Talk(title=f"Talk {n}", day=n % 3, speaker=speakers[n * 7 % 300]) for n in range(660)
    )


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
    with folder:
        create_programme()
        with (
            serving(get_asgi_application()) as url,
            httpx.Client(base_url=url, timeout=20, trust_env=False) as client,
        ):
            pages = [client.get(f"/days/{n % 3}").raise_for_status().text for n in range(24)]
        connection.close()
    print(f"{len(pages)} pages, {sum(map(len, pages))} bytes")


if __name__ == "__main__":
    main()
