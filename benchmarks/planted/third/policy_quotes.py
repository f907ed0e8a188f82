"""Insurance quotes in a worker thread; planted: each quote deep-copies the whole rate book."""

import copy
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from decimal import Decimal

HEALTHY = "--healthy" in sys.argv
RATE_BOOK = {
    "fees": {"broker": 12, "stamp": 3},
    "regions": {f"R{n}": {"base": 200 + n, "bands": [90, 100, 125, 160]} for n in range(60)},
}


def own_fees(book):
    return {**book, "fees": dict(book["fees"])}


snapshot = own_fees if HEALTHY else copy.deepcopy


def prepare_quote(request):
    customer = json.loads(request)
    starts = date.fromisoformat(customer["starts"])
    ends = starts + timedelta(days=365)
    book = snapshot(RATE_BOOK)
    if customer["direct"]:
        book["fees"]["broker"] = 0
    region = book["regions"][customer["region"]]
    premium = Decimal(region["base"]) * region["bands"][customer["claims"]] / 100
    premium += sum(book["fees"].values())
    monthly = (premium / 12).quantize(Decimal("0.01"))
    return json.dumps({"ends": ends.isoformat(), "monthly": str(monthly)})


def quote_batch(numbers):
    size = 0
    for n in numbers:
        fields = {"starts": "2025-03-01", "direct": n % 3, "region": f"R{n % 60}", "claims": n % 4}
        size += len(prepare_quote(json.dumps(fields)))
    return size


def main():
    with ThreadPoolExecutor(1, thread_name_prefix="quotes") as pool:
        print("bytes:", sum(pool.map(quote_batch, [range(n, 7500, 4) for n in range(4)])))


if __name__ == "__main__":
    main()
