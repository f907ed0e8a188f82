import json
import time
import types
from contextlib import suppress

from work import steps


def encode(value):
    return "odd"


def nap():
    time.sleep(0.03)


def numbers():
    yield from range(3)


def key(item):
    return abs(item)


def main():
    for _ in range(5):
        json.dumps({1j}, default=encode)
        steps(4)
    nap()
    ordered = sorted(numbers(), key=key)
    ordered.append(len(ordered))
    bound = types.MethodType(repr, 1)
    bound(), bound(*())
    with suppress(TypeError):
        len(1)
    steps(1)


main()
