import os
import sys

import tracereel


def in_parent():
    pass


def in_child():
    pass


def split():
    with tracereel.zone("around the fork"):
        child = os.fork()
        for _ in range(300_000):
            in_parent() if child else in_child()
    return child


if sys.argv[1:]:
    tracereel.start(sys.argv[1])
if child := split():
    assert os.wait() == (child, 0)
