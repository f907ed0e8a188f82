"""A FastAPI product intake; planted: one title makes a validation regex backtrack badly."""

import re
import sys
import threading
import time
from contextlib import contextmanager

import httpx
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

HEALTHY = "--healthy" in sys.argv
PLAIN_TITLE = re.compile(r"\w+(?: \w+)*" if HEALTHY else r"(?:\w+ ?)+")
app = FastAPI()
catalogue = {}


class Product(BaseModel):
    sku: int
    title: str
    price: float


def needs_review(title):
    return PLAIN_TITLE.fullmatch(title) is None


def slugify(title):
    return re.sub(r"\W+", "-", title.lower()).strip("-")


@app.post("/products")
def create_product(product: Product):
    entry = {"slug": slugify(product.title), "review": needs_review(product.title)}
    catalogue[product.sku] = product.model_dump() | entry
    return entry


def supplier_feed():
    titles = ["Oak chopping board", "Linen tea towel", "Enamel mug", "Cast iron pan"]
    feed = [{"sku": n, "title": f"{titles[n % 4]} {n}", "price": 4.5 + n} for n in range(160)]
    feed[103]["title"] = "Stainless steel cocktail mixer!"
    return feed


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
    with serving(app) as url, httpx.Client(base_url=url, timeout=20, trust_env=False) as client:
        replies = [client.post("/products", json=item).json() for item in supplier_feed()]
    print(f"{len(catalogue)} products, {sum(reply['review'] for reply in replies)} to review")


if __name__ == "__main__":
    main()
