"""The programs of sampling.py. `python sampled_programs.py NAME ARGUMENT...` runs one."""

import json
import os
import random
import sys
import threading
import time


def timed_lines(seconds):
    """Lines of about 1 to 12 ms. It prints the time of each by its own clock."""
    print(os.getpid(), flush=True)
    clock, totals = time.perf_counter, [0.0] * 5
    numbers = [random.random() for _ in range(30_000)]
    first, end = sys._getframe().f_lineno + 3, clock() + seconds
    while clock() < end:
        a = clock()
        b = (sum(range(600_000)), clock())[1]
        c = (sorted(numbers), clock())[1]
        d = (time.sleep(0.005), clock())[1]
        e = (7**60_000, clock())[1]
        f = (",".join(map(str, range(15_000))), clock())[1]
        totals = list(map(sum, zip(totals, (b - a, c - b, d - c, e - d, f - e), strict=True)))
    print(json.dumps(dict(enumerate(totals, first))))


def short_calls(seconds):
    """Calls that end before a stack can be read. No clock could time these lines."""

    def inner(x):
        y = x * x % 7 + x * 3 % 5
        return y + 1

    def outer(x):
        y = inner(x)
        z = y * y % 11 + x * x % 13 + y % 3
        return inner(z)

    print(os.getpid(), flush=True)
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        for x in range(10_000):
            y = x * x % 17 + x * x % 19 + x * x % 23 + x * x % 29
            outer(y)
    print("{}")


def compute(steps):
    total = 0
    for step in range(steps):
        total += step * step
    return total


def rounds(idle, napping, busy):
    """For each line of input: a fixed amount of work, and the seconds that it took."""
    start, done = threading.Barrier(int(busy)), threading.Barrier(int(busy))

    def do_a_share():
        start.wait()
        for _ in range(100 // int(busy)):
            compute(20_000)
        done.wait()

    def work():
        while True:
            do_a_share()

    def nap():
        while True:
            time.sleep(random.uniform(0.05, 0.15))
            compute(100)

    for target, count in ((threading.Event().wait, idle), (nap, napping), (work, busy - 1)):
        for _ in range(int(count)):
            threading.Thread(target=target, daemon=True).start()
    for _ in sys.stdin:
        began = time.perf_counter()
        do_a_share()
        print(time.perf_counter() - began, flush=True)


def idle_threads(count, seconds):
    for _ in range(int(count)):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    time.sleep(seconds)


def awkward(seconds):
    """Threads that start, end and fork; deep recursion; greenlets; and code that is soon freed."""
    import greenlet

    def descend(depth):
        return compute(300) if not depth else descend(depth - 1) + 1

    def recurse():
        descend(random.choice([3, 200, 3000]))

    def start_threads():
        threads = [threading.Thread(target=descend, args=(20,)) for _ in range(5)]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)

    def fork():
        if not (child := os.fork()):
            end = time.monotonic() + 0.05
            while time.monotonic() < end:
                recurse()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0

    def switch():
        def bounce():
            for _ in range(50):
                descend(5)
                greenlet.getcurrent().parent.switch()

        others = [greenlet.greenlet(bounce) for _ in range(3)]
        while not others[-1].dead:
            for other in others:
                other.switch()

    def make_code():
        number = random.randrange(1000)
        exec(f"def made_{number}():\n    yield from range(999)\nsum(made_{number}())", {})

    def repeat(job):
        while time.monotonic() < end:
            job()

    sys.setrecursionlimit(10_000)
    sys.setswitchinterval(0.0005)
    threading.stack_size(64 << 20)
    end, jobs = time.monotonic() + seconds, (recurse, start_threads, fork, switch, make_code)
    for job in jobs * 4:
        threading.Thread(target=repeat, args=(job,)).start()


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(float, sys.argv[2:]))
