"""Calls one function many times, and prints the CPU seconds of that and of its whole process."""

import sys
import time

ARGUMENTS = {
    "numbers": (37, 2.5),
    "a text and a dict": ("GET /users/37/orders", {"page": 2, "sort": "date", "ids": [1, 2, 3]}),
    "values past the limits": ("x" * 10_000, [{"name": "y" * 100}] * 1000),
}


def chosen(first, second):
    return 1


def main(kind, count):
    first, second = ARGUMENTS[kind]
    start = time.thread_time()
    for _ in range(int(count)):
        chosen(first, second)
    print(time.thread_time() - start, time.process_time())


if __name__ == "__main__":
    main(*sys.argv[1:])
