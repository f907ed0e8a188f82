"""Audit of refunds; planted: a comprehension scans all payments for each order."""

import random
import sys
from collections import defaultdict
from dataclasses import dataclass

HEALTHY = "--healthy" in sys.argv


@dataclass
class Payment:
    order: int
    cents: int
    method: str


def audit(orders, payments):
    by_order = defaultdict(list)
    for payment in payments:
        by_order[payment.order].append(payment)
    report = []
    for order, refunded in orders.items():
        if order not in by_order:
            report.append(f"{order}: never paid")
            continue
        candidates = by_order[order] if HEALTHY else payments
        own = [payment for payment in candidates if payment.order == order]
        paid = sum(payment.cents for payment in own)
        methods = sorted({payment.method for payment in own})
        if refunded > paid:
            report.append(f"{order}: {(refunded - paid) / 100:.2f} over, by {'/'.join(methods)}")
    report.sort()
    return report


def main():
    rng = random.Random(3)
    orders = {number: rng.randrange(6000) for number in range(8000)}
    payments = [
        Payment(rng.randrange(8000), rng.randrange(9000), rng.choice(["card", "bank", "gift"]))
        for _ in range(16_000)
    ]
    print("to review:", len(audit(orders, payments)))


if __name__ == "__main__":
    main()
