"""A mailing list cleaner; planted: duplicates are found by scanning a list for every row."""

import csv
import io
import json
import random
import re
import sys

HEALTHY = "--healthy" in sys.argv
ADDRESS = re.compile(r"[\w.]+@[\w.]+\.[a-z]+")


def export_signups(count):
    rng = random.Random(3)
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow(["name", "email", "source"])
    for _ in range(count):
        number = rng.randrange(10_000, 60_000)
        source = rng.choice(["shop", "blog", "fair"])
        writer.writerow([f"reader {number}", f" Reader.{number}@Example.org", source])
    return out.getvalue()


def parse_signups(text):
    for row in csv.DictReader(io.StringIO(text)):
        email = row["email"].strip().lower()
        if ADDRESS.fullmatch(email):
            yield {"name": row["name"].title(), "email": email, "source": row["source"]}


def unique_subscribers(signups):
    seen = set() if HEALTHY else []
    remember = seen.add if HEALTHY else seen.append
    subscribers = []
    for signup in signups:
        if signup["email"] not in seen:
            remember(signup["email"])
            subscribers.append(signup)
    return subscribers


def main():
    signups = list(parse_signups(export_signups(17_000)))
    subscribers = sorted(unique_subscribers(signups), key=lambda row: row["email"])
    print(f"{len(subscribers)} subscribers, {len(json.dumps(subscribers))} bytes")


if __name__ == "__main__":
    main()
