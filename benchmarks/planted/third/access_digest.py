"""Digest of a web server's log; planted: one of three regexes backtracks on every line."""

import random
import re
import sys
from collections import Counter

HEALTHY = "--healthy" in sys.argv
CLIENT = re.compile(r"client=(\d+)")
STATUS = re.compile(r" status=(\d{3}) ")
CAMPAIGN = re.compile(r"utm=(\w+)" if HEALTHY else r".*utm=(\w+)")


def read_log(count):
    rng = random.Random(1)
    for n in range(count):
        query = f"?utm=mail{n % 5}" if n % 9 == 0 else ""
        yield (
            f"client={rng.randrange(900)} GET /shop/item/{n % 700}{query}"
            f" status={rng.choice([200, 200, 200, 404, 500])} size={rng.randrange(9000)}"
            f" trace={rng.randbytes(110).hex()}"
        )


def digest(lines):
    clients, failures, campaigns = Counter(), Counter(), Counter()
    sent = 0
    for line in lines:
        fields = line.split()
        client = CLIENT.match(line).group(1)
        status = int(STATUS.search(line).group(1))
        campaign = CAMPAIGN.search(line)
        clients[client] += 1
        if status >= 400:
            failures[fields[2].partition("?")[0]] += 1
        if campaign:
            campaigns[campaign.group(1)] += 1
        sent += int(fields[4].removeprefix("size="))
    return len(clients), len(failures), len(campaigns), sent


def main():
    print(*digest(read_log(30_000)))


if __name__ == "__main__":
    main()
