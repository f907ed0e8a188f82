"""A Starlette checkout; planted: an async endpoint calls the tax service with a sync client."""

import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

HEALTHY = "--healthy" in sys.argv


class TaxService(BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.12)
        body = json.dumps({"rate": 0.2}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@asynccontextmanager
async def lifespan(app):
    yield
    if HEALTHY:
        await app.state.tax.aclose()
    else:
        app.state.tax.close()


async def lookup_tax_rate(client, postcode):
    if HEALTHY:
        response = await client.get(f"/rates/{postcode}")
    else:
        response = client.get(f"/rates/{postcode}")
    return response.json()["rate"]


async def checkout(request):
    basket = await request.json()
    rate = await lookup_tax_rate(request.app.state.tax, basket["postcode"])
    return JSONResponse({"total": round(sum(basket["prices"]) * (1 + rate), 2)})


def submit_basket(client, number):
    basket = {"postcode": 1000 + number, "prices": [9.5, 20.0, number]}
    return client.post("/checkout", json=basket).json()["total"]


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


@contextmanager
def upstream(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def main():
    app = Starlette(routes=[Route("/checkout", checkout, methods=["POST"])], lifespan=lifespan)
    with upstream(TaxService) as tax_url:
        client_class = httpx.AsyncClient if HEALTHY else httpx.Client
        app.state.tax = client_class(base_url=tax_url, trust_env=False)
        with (
            serving(app) as url,
            httpx.Client(base_url=url, timeout=20, trust_env=False) as client,
            ThreadPoolExecutor(max_workers=4) as pool,
        ):
            jobs = [pool.submit(submit_basket, client, number) for number in range(20)]
            total = sum(job.result() for job in jobs)
    print(f"{len(jobs)} baskets, {total:.2f} in all")


if __name__ == "__main__":
    main()
