"""Untraced, a call from Python gives its arguments away, and takes nothing from recursion in C."""

import operator
import sys
import weakref


class Thing:
    def lets_go(self, thing):
        reference = weakref.ref(thing)
        del thing
        return "alive" if reference() else "dead"


def lets_go(thing, other=None):
    reference = weakref.ref(thing)
    del thing
    return "alive" if reference() else "dead"


def lets_go_by_name(*, thing):
    reference = weakref.ref(thing)
    del thing
    return "alive" if reference() else "dead"


def can_be_compared(depth):
    one = other = None
    for _ in range(depth):
        one, other = [one], [other]
    try:
        return one == other
    except RecursionError:
        return False


def deepest_comparison(calls_first):
    if calls_first:
        return deepest_comparison(calls_first - 1)
    return next(depth for depth in range(0, 20_000, 500) if not can_be_compared(depth))


for _ in range(20):
    print(lets_go(Thing()), lets_go(thing=Thing()), lets_go_by_name(thing=Thing()))
    print(Thing().lets_go(Thing()), sorted([3, 1, 2], key=lambda x: -x))
    print(operator.call(lambda *things: len(things), Thing(), Thing()))
if sys.version_info < (3, 14):  # From then on the limit is the stack's size.
    print(deepest_comparison(0) - deepest_comparison(800) < 1000)
