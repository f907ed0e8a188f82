"""Django API under ASGI; planted: async middleware verifies a PBKDF2 key hash on the loop."""

import asyncio
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import requests
import uvicorn
from django.conf import settings
from django.contrib.auth.hashers import PBKDF2PasswordHasher
from django.core.asgi import get_asgi_application
from django.http import HttpResponseForbidden, JsonResponse
from django.urls import path
from django.utils.decorators import async_only_middleware

HEALTHY = "--healthy" in sys.argv
settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["127.0.0.1"],
    MIDDLEWARE=[f"{__name__}.partner_auth"],
)
EXAMPLE_KEY = "example-partner-key"
STORED_KEY = "pbkdf2_sha256$600000$examplesalt$0PY0nHl74SZq6HfMHUJ+YDHUiYmG+hi+JnqSabYAhek="


def verify_partner_key(key):
    return PBKDF2PasswordHasher().verify(key, STORED_KEY)


@async_only_middleware
def partner_auth(get_response):
    async def authenticate_partner(request):
        if request.path == "/token":
            key = request.headers.get("X-Partner-Key", "")
            if HEALTHY:
                valid = await asyncio.to_thread(verify_partner_key, key)
            else:
                valid = verify_partner_key(key)
            if not valid:
                return HttpResponseForbidden()
        return await get_response(request)

    return authenticate_partner


async def issue_token(request):
    return JsonResponse({"expires_in": 3600})


async def stock_level(request, item):
    await asyncio.sleep(0.01)
    return JsonResponse({"item": item, "in_stock": item % 7})


urlpatterns = [path("token", issue_token), path("stock/<int:item>", stock_level)]


def call_api(urls, pause):
    with requests.Session() as client:
        client.trust_env = False
        for url in urls:
            client.get(url, headers={"X-Partner-Key": EXAMPLE_KEY}).raise_for_status()
            time.sleep(pause)
    return len(urls)


def main():
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    config = uvicorn.Config(get_asgi_application(), log_level="warning", lifespan="off")
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    while not server.started:
        time.sleep(0.01)
    base = f"http://127.0.0.1:{listener.getsockname()[1]}"
    with ThreadPoolExecutor(2) as pool:
        stock = pool.submit(call_api, [f"{base}/stock/{n}" for n in range(60)], 0)
        tokens = pool.submit(call_api, [f"{base}/token"] * 4, 0.1)
        print("requests:", stock.result() + tokens.result())
    server.should_exit = True
    thread.join()


if __name__ == "__main__":
    main()
