"""The programs that scaling.py records: `shapes.py SHAPE N` makes a trace that is large one way."""

import sys
import threading

import tracereel


def leaf():
    pass


def branch():
    for _ in range(9):
        leaf()


def zones(count):
    for number in range(count // 10):
        branch()
        if number % 1000 == 0:
            tracereel.counter("done", number)


def sites(count):
    for number in range(count):
        code = branch.__code__.replace(co_qualname=f"function_{number}", co_firstlineno=number)
        exec(code)
    tracereel.counter("done", count)


def threads(count):
    for _ in range(count):
        thread = threading.Thread(target=branch)
        thread.start()
        thread.join()
    tracereel.counter("done", count)


def depth(levels):
    def descend(left):
        leaf()
        if left:
            descend(left - 1)

    sys.setrecursionlimit(levels + 100)
    for _ in range(3):
        descend(levels)
        tracereel.counter("done", levels)


def marks(count):
    for number in range(count):
        with tracereel.zone("request") as zone:
            zone.text(f"/items/{number}")
            tracereel.counter("queue", number % 100)
            tracereel.message(f"served {number}")
            leaf()
        tracereel.frame()


globals()[sys.argv[1]](int(sys.argv[2]))
