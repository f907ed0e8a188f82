"""Product feed exporter; planted: each chunk's clean-up runs a full collection over a big heap."""

import contextlib
import csv
import gc
import json
import sys
import tempfile

from pydantic import BaseModel

HEALTHY = "--healthy" in sys.argv


class Product(BaseModel):
    sku: str
    price: float
    sizes: list[str]


def load_catalog():
    record = '{"sku": "SKU-%d", "price": 19.5, "sizes": ["S", "M", "L"]}'
    return json.loads("[" + ",".join(record % n for n in range(40_000)) + "]")


@contextlib.contextmanager
def chunk_scope(output):
    try:
        yield csv.writer(output)
    finally:
        output.flush()
        if not HEALTHY:
            gc.collect()


def export_chunk(records, output):
    with chunk_scope(output) as writer:
        for record in records:
            product = Product.model_validate(record)
            writer.writerows((product.sku, size, product.price) for size in product.sizes)


def main():
    catalog = load_catalog()
    with tempfile.TemporaryFile("w+", newline="") as output:
        for start in range(0, len(catalog), 800):
            export_chunk(catalog[start : start + 800], output)
        print("bytes:", output.tell())


if __name__ == "__main__":
    main()
