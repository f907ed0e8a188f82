"""A small benchmark to compare with a changed copy of itself: see docs/using/recipes.md."""

import functools


def parse(text):
    return [(line[0], int(line[2:])) for line in text.splitlines()]


@functools.cache
def tax_rate(region):
    # Slow on purpose, with no Python calls inside, so that only its own count can change.
    return sum(map(ord(region).__mod__, range(1, 500))) % 25


def add_tax(orders):
    return [cents * (100 + tax_rate(region)) // 100 for region, cents in orders]


def render(amounts):
    return "\n".join([f"{cents / 100:10,.2f}" for cents in amounts])


if __name__ == "__main__":
    text = "\n".join([f"{'ABCD'[number % 4]} {number}" for number in range(500)])
    for _ in range(10):
        render(add_tax(parse(text)))
