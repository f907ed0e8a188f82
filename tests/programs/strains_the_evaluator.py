"""Runs the case that its argument names. It prints what happened, and how often it called step."""

import sys
import threading
from itertools import pairwise

steps = 0


def step():
    global steps
    steps += 1


def frames():
    """Frame objects outlive their calls at each depth, so also at the ends of blocks of frames."""

    def keeps(depth, kept):
        step()
        kept.append(sys._getframe())
        if depth:
            keeps(depth - 1, kept)

    def reads_variables(marker):
        return len(locals())

    def bare():
        raise KeyError

    def fails(depth):
        try:
            bare()
        except KeyError as error:
            name = error.__traceback__.tb_next.tb_frame.f_code.co_name
        return {name} | (fails(depth - 1) if depth else set())

    for _ in range(3):
        kept, marker = [], object()
        keeps(600, kept)
        print(sum(frame.f_locals["depth"] for frame in kept), fails(600))
        print(all(inner.f_back is outer for outer, inner in pairwise(kept)))
        print(reads_variables(marker), sys.getrefcount(marker))


def finalizers():
    """Each finalizer leaves the next one's object in its frame."""
    errors = []
    sys.unraisablehook = errors.append

    class Link:
        left = 20_000 if sys.version_info < (3, 12) else 200

        def __del__(self):
            if Link.left:
                Link.left -= 1
                following = Link()  # noqa: F841

    Link()
    step()
    print(Link.left > 0)


def small_stack():
    def down(depth):
        step()
        return down(depth - 1) + 1 if depth else 0

    def by_name(*, depth):
        return by_name(depth=depth - 1) + 1 if depth else 0

    def iterates(depth):
        if depth:
            for value in iterates(depth - 1):
                yield value + 1
        else:
            yield 0

    class Chain:
        left = 0

        @property
        def length(self):
            self.left -= 1
            return self.length + 1 if self.left else 0

        def __getitem__(self, depth):
            return self[depth - 1] + 1 if depth else 0

    def through_instructions(depth):
        chain = Chain()
        chain.left = depth
        return sum(iterates(depth)), chain.length, chain[depth]

    def work():
        if sys.version_info >= (3, 12):  # Before, these take C stack untraced too.
            print({through_instructions(20) for _ in range(50)}, through_instructions(900))
        print(down(900), by_name(depth=900))

    threading.stack_size(128 << 10)
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    print(down(900))


def closures():
    """No function of the chain is called twice."""

    def wrap(inner):
        return lambda *values: inner(*values) + 1

    sys.setrecursionlimit(100_000)
    chain = abs
    for _ in range(30_000):
        chain = wrap(chain)
    step()
    if sys.version_info >= (3, 12):  # Before, such calls take C stack untraced too.
        print(chain(0))


def profiled():
    import cProfile
    import pstats

    def work(items):
        step()
        return sorted(items, key=lambda item: -item)

    work([1])
    with cProfile.Profile() as profile:
        for _ in range(100):
            work([1, 2, 3])
    work([1])
    found = pstats.Stats(profile).stats
    print(sorted((name, row[0]) for (_, _, name), row in found.items() if "disable" not in name))


def traced():
    class Numbers:
        left = 3

        def __aiter__(self):
            return self

        async def __anext__(self):
            self.left -= 1
            if not self.left:
                raise StopAsyncIteration
            return self.left

    async def total():
        return sum([number async for number in Numbers()])

    def trace(frame, event, value):
        print(frame.f_code.co_name, event, frame.f_lineno)
        return trace

    sys.settrace(trace)
    try:
        total().send(None)
    except StopIteration:
        sys.settrace(None)


def greenlets():
    from greenlet import getcurrent, greenlet

    def down(depth, held):
        step()
        if depth:
            return down(depth - 1, [depth]) + len(held)
        try:
            raise KeyError(main.switch())
        except KeyError as error:
            return error.args[0]

    main = getcurrent()
    # From 3.12, the last is deep enough for the evaluator to give way while others are suspended.
    deepest = 20_000 if sys.version_info >= (3, 12) else 900
    sys.setrecursionlimit(30_000)
    others = [greenlet(down) for _ in range(4)]
    for other, depth in zip(others, (3, 300, 30, deepest), strict=True):
        other.switch(depth, [])
    print([other.switch(1000) for other in others])


def outlasts():
    """A call begins in an ordinary recording, and raises during one with a budget."""
    import tracereel

    is_inside, may_end = threading.Event(), threading.Event()

    def job(held):
        if held:
            is_inside.set()
            may_end.wait()
            raise ValueError

    def work():
        job([])
        try:
            job([1])
        except ValueError as error:
            print(error.__traceback__.tb_next.tb_frame.f_locals["held"])

    thread = threading.Thread(target=work)
    with tracereel.record("first.reel"):
        thread.start()
        is_inside.wait()
    with tracereel.record("second.reel", budget=3):
        may_end.set()
        thread.join()


def warm():
    import tracereel

    class Box:
        def __init__(self):
            pass

        def __getitem__(self, index):
            return index

        @property
        def size(self):
            return 1

        def method(self):
            pass

    class Proxy:
        def __getattribute__(self, name):
            return name

    def once():
        yield 1

    def delegates():
        yield from once()

    def work():
        for _ in range(200):
            box = Box()
            box.method()
            found = [box[0], box.size, proxy.anything]
            for value in once():
                found.append(value)
            for value in delegates():
                found.append(value)

    proxy = Proxy()
    for _ in range(10):
        work()
    with tracereel.record("run.reel"):
        work()


globals()[sys.argv[1]]()
print(steps)
