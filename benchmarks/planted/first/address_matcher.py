"""A batch address matcher; planted: a full gc.collect() after each batch scans a large index."""

import gc
import json
import sys

from pydantic import BaseModel

HEALTHY = "--healthy" in sys.argv
STREETS = 40_000


class Delivery(BaseModel):
    street: str
    house: int


def build_gazetteer():
    gc.disable()
    try:
        return {
            f"street {n}": {"round": n % 80, "ranges": [[1, 40 + n % 60]]} for n in range(STREETS)
        }
    finally:
        gc.enable()


def read_batch(number):
    rows = [
        {"street": f"street {(number * 977 + n * 31) % STREETS}", "house": 1 + n % 90}
        for n in range(600)
    ]
    return json.dumps(rows)


def match_batch(gazetteer, payload):
    matched = 0
    for row in json.loads(payload):
        delivery = Delivery.model_validate(row)
        ranges = gazetteer[delivery.street]["ranges"]
        matched += any(low <= delivery.house <= high for low, high in ranges)
    return matched


def release_batch(buffers):
    buffers.clear()
    if not HEALTHY:
        gc.collect()


def main():
    gazetteer = build_gazetteer()
    buffers, matched = [], 0
    for number in range(60):
        buffers.append(read_batch(number))
        matched += match_batch(gazetteer, buffers[-1])
        release_batch(buffers)
    print(f"{matched} deliveries matched")


if __name__ == "__main__":
    main()
