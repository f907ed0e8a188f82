"""Traces from trees of calls with exact times, so that a test knows what it planted."""

import os
from typing import NamedTuple

import tracereel

MS = 1_000_000
APP = "/checkout/app.py"


class Call(NamedTuple):
    name: str
    self_ms: float
    inner: tuple
    times: int
    file: str


def call(name, self_ms=0.001, *inner, times=1, file=APP):
    return Call(name, self_ms, inner, times, file)


def library(name, self_ms=0.001, *inner, times=1, module="orm"):
    """`module` may be one of the standard library's, such as "threading"."""
    folder = "/venv/lib/python3.11" + ("/site-packages" if module == "orm" else "")
    return Call(name, self_ms, inner, times, f"{folder}/{module}.py")


def under(names, *inner, make=call):
    """The calls, below a chain of callers that take next to no time themselves."""
    for name in reversed(names):
        inner = (make(name, 0.001, *inner),)
    return inner[0]


def write(path, *threads, moved=("", ""), pace=1):
    """Each of `threads` is a thread's outermost call. `moved` replaces a text in the files."""
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)

    def add(track, each, time):
        for _ in range(each.times):
            start, self_ns = time, round(each.self_ms * MS * pace)
            time += self_ns // 2
            for inner in each.inner:
                time = add(track, inner, time)
            time += self_ns - self_ns // 2
            writer.zone(
                track, each.name, start, time - start, file=each.file.replace(*moved), line=1
            )
        return time

    with tracereel.Writer(path) as writer:
        for number, outermost in enumerate(threads):
            add(f"thread {number}", outermost, 0)
    return path
