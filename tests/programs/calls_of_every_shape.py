"""Prints what calls of many kinds give, and what they leave behind. Each is made 100 times."""

import functools
import gc
import operator
import sys
import traceback
import weakref


class Point:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def moved(self, by=1):
        return self.x + by


class Renamed:
    def reset(self):
        self.size = 0

    __init__ = reset


class Mortal:
    def __del__(self, *unused):
        pass


def defaults(a, b=2, c=3):
    return a, b, c


def closes_over(a):
    return lambda b=a: a + b


def yields(a, b=5):
    yield a
    yield b


def fails(a):
    kept = [a]
    raise KeyError(kept)


def passes_on(a):
    fails(a)


def own_frame(a):
    return sys._getframe()


def holds_a_mortal():
    mortal = Mortal()
    return id(mortal) > 0


def in_a_cycle(marker):
    frame = sys._getframe()
    return weakref.ref(marker) if frame else None


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except TypeError as error:
        return str(error)


def left_by_an_exception(value):
    try:
        passes_on(value)
    except KeyError as error:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][1:]
        return [(f.f_back.f_code.co_name, f.f_lineno, dict(f.f_locals)) for f in frames]


def everything(shared):
    point, frame = Point(1, 2), own_frame(shared)
    return [
        (defaults(1), defaults(1, 5), defaults(1, 5, 6), defaults(1, c=shared)),
        (outcome(defaults), outcome(defaults, 1, 2, 3, 4), outcome(closes_over(1))),
        (point.moved(), Point.moved(point, 2), Renamed().size, list(yields(shared))),
        (operator.call(defaults, shared), functools.partial(defaults, 7)(shared)),
        (frame.f_back.f_code.co_name, dict(frame.f_locals), holds_a_mortal()),
        left_by_an_exception(shared),
    ]


def main():
    shared = ["shared"]
    print({repr(everything(shared)) for _ in range(100)})
    markers = [in_a_cycle(set()) for _ in range(100)]
    gc.collect()
    print(sys.getrefcount(shared), {marker() for marker in markers})
    defaults.__defaults__ = (8, 9, 10, 11)
    print(defaults(), defaults(1))
    defaults.__code__ = (lambda *all: all).__code__
    print(defaults(1, 2))


main()
