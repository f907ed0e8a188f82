"""Price conversion; planted: the rates are fetched over HTTP with the cache's lock held."""

import http.client
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

HEALTHY = "--healthy" in sys.argv


class Bank(BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.15)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"EUR": 0.92, "GBP": 0.79}')

    def log_message(self, *_):
        pass


class RateCache:
    def __init__(self, port):
        self.port = port
        self.lock = threading.Lock()
        self.rates = {"EUR": 0.9}

    def download(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.request("GET", "/rates")
        rates = json.load(connection.getresponse())
        connection.close()
        return rates

    def refresh_rates(self):
        ready = self.download() if HEALTHY else None
        with self.lock:
            self.rates.update(ready or self.download())

    def convert_price(self, amount, currency):
        with self.lock:
            return amount * self.rates[currency]


def price_baskets(cache, end):
    totals = []
    while time.monotonic() < end:
        totals.append(cache.convert_price(19.99, "EUR"))
        time.sleep(0.004)
    return len(totals)


def keep_fresh(cache, end):
    while time.monotonic() < end:
        cache.refresh_rates()
        time.sleep(0.04)


def main():
    server = HTTPServer(("127.0.0.1", 0), Bank)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    cache, end = RateCache(server.server_port), time.monotonic() + 1.8
    with ThreadPoolExecutor(4) as pool:
        refresher = pool.submit(keep_fresh, cache, end)
        shops = [pool.submit(price_baskets, cache, end) for _ in range(3)]
        print("baskets:", sum(shop.result() for shop in shops))
        refresher.result()
    server.shutdown()


if __name__ == "__main__":
    main()
