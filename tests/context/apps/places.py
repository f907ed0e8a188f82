"""Statements that no line of this file runs. Its argument is a folder of installed packages."""

import asyncio
import os
import sys
from pathlib import Path

import django
import httpx
import jinja2
from django.conf import settings

TEMPLATES, INSTALLED = Path(__file__).with_name("templates"), sys.argv[1]
sys.path.append(INSTALLED)
settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["*"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    MIDDLEWARE=[f"{__name__}.blocking_middleware"],
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "DIRS": [TEMPLATES, INSTALLED],
        }
    ],
    REST_FRAMEWORK={"UNAUTHENTICATED_USER": None, "DEFAULT_AUTHENTICATION_CLASSES": []},
)
django.setup()

import installed  # noqa: E402
from django.template import Context, Template  # noqa: E402
from django.test import AsyncClient, Client  # noqa: E402
from django.urls import path  # noqa: E402
from django.views.generic import TemplateView  # noqa: E402
from fastapi import FastAPI  # noqa: E402
from flask import Flask  # noqa: E402
from installed import ask  # noqa: E402
from rest_framework import serializers  # noqa: E402


def blocking_middleware(get_response):
    def handle(request):
        ask["in_middleware"]  # in_middleware
        return get_response(request)

    return handle


def awaiting_middleware(get_response):
    async def handle(request):
        return await get_response(request)

    return handle


awaiting_middleware.sync_capable, awaiting_middleware.async_capable = False, True


def own_code():
    return ask["under_template"]  # under_template


class Page(TemplateView):
    template_name = "django_page.html"
    extra_context = {"ask": ask, "calls_own_code": own_code}  # noqa: RUF012


class OwnView(installed.AskingView):  # generic_view
    def dispatch(self, request, word):
        return super().dispatch(request, word)


class Inner(serializers.Serializer):  # nested
    title = serializers.CharField(source="nested")


class Outer(serializers.Serializer):  # declared
    title = serializers.CharField(source="declared")
    inner = Inner(source="*")
    foreign = installed.AskingSerializer(source="*")
    method = serializers.SerializerMethodField()

    def get_method(self, row):
        return row["method_field"]  # method_field


class OwnApi(installed.AskingApi):  # api_view
    serializer_class = Outer


urlpatterns = [
    path("page", Page.as_view()),
    path("api", OwnApi.as_view()),
    path("own/<word>", OwnView.as_view()),
    path("made/<word>", type("Made", (OwnView,), {}).as_view()),
    path("installed/<word>", installed.AskingView.as_view()),
    path("awaited/<word>", installed.awaited_view),
]


def use_django():
    for url in ("page", "api", "own/generic_view", "made/made_class", "installed/django_wsgi"):
        assert Client().get(f"/{url}").status_code == 200
    # The statement comes back to the thread in which the middleware waits.
    assert Client().get("/awaited/django_sent_back").status_code == 200
    settings.MIDDLEWARE = [f"{__name__}.awaiting_middleware"]
    assert asyncio.run(AsyncClient().get("/installed/django_asgi")).status_code == 200
    assert Client().get("/installed/django_adapted").status_code == 200
    Template("{{ ask.from_text }}").render(Context({"ask": ask}))  # from_text


def use_jinja():
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(TEMPLATES))
    environment.get_template("jinja_page.html").render(ask=ask)
    environment.from_string("{{ ask.jinja_text }}").render(ask=ask)  # jinja_text
    os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "1"  # This template runs on an event loop.
    awaiting = jinja2.Environment(loader=environment.loader, enable_async=True)
    awaiting.get_template("jinja_awaited.html").render(ask=ask, endpoint=installed.endpoint)


def use_flask():
    app = Flask(__name__)
    app.get("/<word>")(installed.endpoint)
    wrapped = app.wsgi_app
    app.wsgi_app = lambda environ, start_response: wrapped(environ, start_response)
    assert app.test_client().get("/flask").status_code == 200


def asgi_middleware(app):
    async def handle(scope, receive, send):
        await app(scope, receive, send)

    return handle


async def calls_next(request, call_next):
    return await call_next(request)


async def use_fastapi():
    wrapping, calling = FastAPI(), FastAPI()
    wrapping.add_middleware(asgi_middleware)
    calling.middleware("http")(calls_next)
    for word, app in {"wrapped_app": wrapping, "call_next": calling}.items():
        app.get("/{word}")(installed.endpoint)
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            assert (await client.get(f"http://app/{word}")).status_code == 200


use_django()
use_jinja()
use_flask()
asyncio.run(use_fastapi())
