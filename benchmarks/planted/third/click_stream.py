"""A consumer of clicks; planted: its history of small records is never trimmed."""

import sys
import time
from collections import Counter, deque

HEALTHY = "--healthy" in sys.argv
PAYLOAD = "page=/shop/spring/offers;agent=" + "browser/1.0 " * 40


class Sessions:
    def __init__(self):
        self.history = deque(maxlen=2000 if HEALTHY else None)
        self.visits = Counter()

    def remember_click(self, number, visitor, page):
        self.visits[page] += 1
        self.history.append({"id": f"click-{number:012}", "visitor": f"visitor-{visitor:08}"})


def fetch_batch(first, size):
    body = "\n".join([f"{n};{PAYLOAD}" for n in range(first, first + size)])
    return body.encode()


def consume_batch(sessions, body):
    for line in body.decode().split("\n"):
        offset, page, _ = line.split(";")
        number = int(offset)
        sessions.remember_click(number, number % 9973, page)


def main():
    sessions, started = Sessions(), time.monotonic()
    for batch in range(250):
        consume_batch(sessions, fetch_batch(batch * 1000, 1000))
        time.sleep(max(0, started + batch * 0.008 - time.monotonic()))
    print("clicks:", sessions.visits.total())


if __name__ == "__main__":
    main()
