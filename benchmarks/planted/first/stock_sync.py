"""A requests stock sync; planted: one permanent 404 is retried with exponential backoff."""

import json
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

HEALTHY = "--healthy" in sys.argv
DISCONTINUED = 88


class Warehouse(BaseHTTPRequestHandler):
    def do_GET(self):
        sku = int(self.path.rsplit("/", 1)[1])
        time.sleep(0.003)
        body = json.dumps({"sku": sku, "units": sku * 7 % 50}).encode()
        self.send_response(404 if sku == DISCONTINUED else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def get_with_retries(session, url, attempts=6):
    retry_from = 500 if HEALTHY else 400
    response = session.get(url, timeout=5)
    for attempt in range(attempts - 1):
        if response.status_code < retry_from:
            break
        time.sleep(0.05 * 2**attempt)
        response = session.get(url, timeout=5)
    return response


def refresh_item(session, url, sku, stock):
    response = get_with_retries(session, f"{url}/stock/{sku}")
    stock[sku] = response.json()["units"] if response.ok else 0


@contextmanager
def upstream(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def main():
    stock = {}
    with upstream(Warehouse) as url, requests.Session() as session:
        session.trust_env = False
        for sku in range(160):
            refresh_item(session, url, sku, stock)
    print(f"{len(stock)} items, {sum(stock.values())} units")


if __name__ == "__main__":
    main()
