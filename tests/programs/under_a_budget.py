"""Each argument names a function to run. A flood of calls is more than a pool holds, so the
collector has seen it before it ends."""

import asyncio
import cProfile
import gc
import marshal
import os
import pstats
import select
import sys
import threading
import time
import types
import warnings

import tracereel

FLOOD = 1_500_000


def tiny(seconds=0):
    if seconds:
        time.sleep(seconds)


def numbers(count):
    yield from range(count)


def flood():
    for _ in numbers(FLOOD):
        tiny()


def long_call():
    time.sleep(0.002)


def passes_on(function):
    function()


def rare():
    pass


def mixed():
    """Calls that must stay exact, amid and under those that are muted."""
    for _ in range(150):
        for _ in numbers(FLOOD // 150):
            passes_on(tiny)
        passes_on(long_call)
        with tracereel.zone("mark"):
            tiny()
    for _ in range(50):
        passes_on(rare)


def fib(n, kept_frames=None):
    if kept_frames is not None:
        kept_frames.append(sys._getframe())
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def recursion():
    fib(30)
    rare()


def recursion_whose_frame_is_kept():
    kept_frames = []
    fib(30, kept_frames)
    rare()


def turns_slow():
    """After the flood it calls nothing but the muted function, until its input ends."""
    flood()
    print("flooded", flush=True)
    while not select.select([sys.stdin], [], [], 0)[0]:
        sum(range(100_000))  # Only CPU time earns the credit for a trial.
        tiny(0.01)


def forks():
    flood()
    if not os.fork():
        for _ in range(77):
            tiny()
        list(numbers(9))
        os._exit(0)
    os.wait()


def forks_and_turns_slow():
    import logging  # noqa: F401  It has handlers of the fork that come after ours.

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            if not os.fork():
                os._exit(0)
            os.wait()
    assert not caught, caught[0].message
    turns_slow()


def until_told(work):
    print("working", flush=True)
    while not select.select([sys.stdin], [], [], 0)[0]:
        work()


def below_the_depth():
    until_told(lambda: [passes_on(tiny) for _ in range(1000)])


def in_a_pause():
    tracereel.pause()
    below_the_depth()


def waits_amid_a_crowd(hub):
    hub.switch()


def crowd():
    """Each call lasts for a whole round, in which all other greenlets make theirs."""
    import greenlet

    def serve():
        while True:
            waits_amid_a_crowd(hub)

    def one_round():
        for each in greenlets:
            each.switch()
        time.sleep(0.002)

    hub, greenlets = greenlet.getcurrent(), [greenlet.greenlet(serve) for _ in range(500)]
    until_told(one_round)


def parks(depth, hub):
    return parks(depth - 1, hub) if depth else hub.switch()


def many_open_calls():
    import greenlet

    greenlets = [greenlet.greenlet(parks) for _ in range(1000)]
    for each in greenlets:
        each.switch(20, greenlet.getcurrent())
    rare()


async def step():
    pass


def awaited_and_then_a_task():
    async def main():
        for _ in range(FLOOD):
            await step()
        await asyncio.gather(*(step() for _ in range(77)))

    asyncio.run(main())


def marshals():
    data = marshal.dumps({"codes": [rare.__code__, has_cells.__code__]}, 2)
    print(data.hex())
    rare()


def records_twice():
    size = tiny.__code__.co_stacksize, rare.__code__.co_stacksize
    with tracereel.record("first.reel", budget=3):
        flood()
        assert (tiny.__code__.co_stacksize, rare.__code__.co_stacksize) == size
    for name, options in (("second", {"budget": 3}), ("third", {})):
        with tracereel.record(f"{name}.reel", **options):
            for _ in range(77):
                passes_on(tiny)


def beside_cprofile():
    with cProfile.Profile() as profile:
        for _ in range(77):
            passes_on(rare)
    calls = {name: row[1] for (_, _, name), row in pstats.Stats(profile).stats.items()}
    assert (calls["passes_on"], calls["rare"]) == (77, 77)


class Finalized:
    def __del__(self):
        rare()


def has_cells(*arguments):
    return lambda: arguments


def takes_one(argument):
    pass


def delegates():
    try:
        yield from numbers(3)
    finally:
        rare()


async def yields_twice():
    try:
        yield await asyncio.sleep(0)
        yield
    finally:
        await asyncio.sleep(0)


async def is_cancelled():
    await asyncio.sleep(60)


async def awaits():
    generator = yields_twice()
    await anext(generator)
    await generator.aclose()
    task = asyncio.create_task(is_cancelled())
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])


def every_way_to_run():
    """No function is called often enough to be muted."""
    gc.collect()
    gc.set_threshold(1)
    for _ in range(20):  # Collections come between a frame's allocation and its start.
        cycle = Finalized()
        cycle.cycle = cycle
        del cycle
        has_cells(1, 2)()
    gc.set_threshold(700)
    gc.collect()
    try:
        takes_one()
    except TypeError:
        takes_one(1)
    for end in ("close", "__next__", "__del__"):
        generator = delegates()
        generator.send(None)
        getattr(generator, end)()
        del generator
    asyncio.run(awaits())
    thread = threading.Thread(target=takes_one, args=[1])
    thread.start()
    thread.join()
    made = compile("def made(): pass", "made", "exec").co_consts[0]
    types.FunctionType(made, {})()
    has_cells.__code__ = takes_one.__code__.replace(co_qualname="replaced")
    has_cells(1)
    variables = "".join(f" v{number} = {number}\n" for number in range(3000))
    exec(f"def huge():\n{variables} takes_one(1)\nhuge()", {"takes_one": takes_one})


for name in sys.argv[1:]:
    globals()[name]()
