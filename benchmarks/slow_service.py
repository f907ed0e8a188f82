"""The service that keep_slow.py records: `slow_service.py SECONDS RATE`.

It is django_requests.py with a second route. One request in 1,000 is slow: it runs 100 queries and
waits 0.3 s. RATE is in requests a second, or 0 for as many as it can. It prints how many requests
it served, the paths of the slow ones, and the CPU seconds of itself and of the collector.
"""

import io
import json
import sys
import time

seconds, rate = map(float, sys.argv[1:])
sys.argv[1:] = ["0"]

from django.http import JsonResponse  # noqa: E402
from django.urls import clear_url_caches, path  # noqa: E402
from django_requests import Item, application, cpu_seconds, urlpatterns  # noqa: E402

SLOW_ONE_IN = 1000


def prices(count):
    return [Item.objects.get(id=1 + number % 10).price for number in range(count)]


def orders(request, user):
    if is_slow(user):
        time.sleep(0.3)
    return JsonResponse({"total": sum(prices(100 if is_slow(user) else 3))})


def is_slow(user):
    return user % SLOW_ONE_IN == SLOW_ONE_IN // 2


def get(url):
    environ = {"REQUEST_METHOD": "GET", "PATH_INFO": url, "HTTP_HOST": "shop"}
    response = application(environ | {"wsgi.input": io.BytesIO()}, lambda status, headers: None)
    assert response.status_code == 200
    response.close()


urlpatterns.append(path("users/<int:user>/orders", orders))
clear_url_caches()
began, served, slow = time.monotonic(), 0, []
while (elapsed := time.monotonic() - began) < seconds:
    if rate:
        time.sleep(max(0, served / rate - elapsed))
    get(url := f"/users/{served}/{'basket' if served % 2 else 'orders'}")
    if is_slow(served):
        slow.append(url)
    served += 1
print(json.dumps({"served": served, "slow": slow, "cpu": cpu_seconds()}))
