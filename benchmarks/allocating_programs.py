"""Programs that allocate. `python allocating_programs.py NAME` prints its wall and CPU seconds."""

import json
import sys
import time

import workloads

KEPT = []


def sympy():
    return workloads.sympy(1)


def dicts_and_strings():
    def work():
        for _ in range(8):
            table = {f"key {n}": {"number": n, "words": f"a b {n}".split()} for n in range(20_000)}
            json.loads(json.dumps(table))

    return work


def integers():
    """Nearly every instruction makes an object."""

    def work():
        total = 0
        for number in range(6_000_000):
            total += number * number

    return work


def growing_text():
    def work():
        for _ in range(1_000):
            text = ""
            for _ in range(5_000):
                text += "0123456789"

    return work


def arrays():
    """Each operator makes an array of 80 kB, so every one is a sample."""
    import numpy as np

    def work():
        values = np.arange(10_000.0)
        for _ in range(12_000):
            np.sqrt(values * values + 1.0).sum()

    return work


def leak_of_blocks():
    return lambda: _leak(lambda: b"x" * (200_000 - sys.getsizeof(b"")), 500)


def leak_of_arrays():
    import numpy as np

    return lambda: _leak(lambda: np.zeros(1_250), 10_000)


def leak_of_objects():
    return lambda: _leak(lambda: b"x" * (50 - sys.getsizeof(b"")), 2_000_000)


def _leak(make, count):
    """Keeps 100 MB, with as much garbage in between."""
    KEPT.append(places := [None] * count)
    for index in range(count):
        places[index] = make()
        make()


if __name__ == "__main__":
    work = globals()[sys.argv[1]]()
    start, cpu_start = time.perf_counter(), time.process_time()
    work()
    print("result", time.perf_counter() - start, time.process_time() - cpu_start)
