"""A web service that sends itself 200 requests. One of them is slow, as `make demo` shows."""

import functools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import tracereel

RATES = {"EUR": 1.0}


def load_order(number):
    time.sleep(0.001)  # A database answers.
    return {"amount": number, "currency": "NZD" if number == 137 else "EUR"}


def download_rate(currency):
    time.sleep(1.2)  # A distant server answers.
    return 0.55


def price(order):
    if order["currency"] not in RATES:
        RATES[order["currency"]] = download_rate(order["currency"])
    return order["amount"] * RATES[order["currency"]]


def show_order(number):
    return json.dumps({"price": price(load_order(number))}).encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        with tracereel.zone("request", text=self.path):
            body = show_order(int(self.path.rpartition("/")[2]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def visit(address, number):
    connection = HTTPConnection(*address)
    connection.request("GET", f"/orders/{number}")
    connection.getresponse().read()


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            with ThreadPoolExecutor(4, "visitor") as visitors:
                list(visitors.map(functools.partial(visit, server.server_address), range(200)))
        finally:
            server.shutdown()
