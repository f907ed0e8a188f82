"""What `--native` costs a program, beside `py-spy record --native`.

py-spy is found on the PATH, or through PY_SPY. Each workload times itself for two seconds.
"""

import os
import shutil
import statistics
import sys
import time

from measure import TRACEREEL, heading, row, run, run_sections, verdict

SECONDS = 2.0
WARM_UP_SECONDS = 1.0
ROUNDS = 6
# A turn of the loop that watches the clock takes a small part of this.
SHORTEST_PAUSE_NS = 5000


def turns_per_second(turn):
    def repeat(seconds):
        start, turns = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds:
            turn()
            turns += 1
        return turns / elapsed

    repeat(WARM_UP_SECONDS)
    return repeat(SECONDS)


def pauses(depth=100):
    """The share of the time that it ran, 100 calls deep. A CPU's changing speed adds no noise."""
    if depth:
        return pauses(depth - 1)
    time.sleep(WARM_UP_SECONDS)
    clock, lost_ns = time.perf_counter_ns, 0
    start = last = clock()
    while last - start < SECONDS * 1e9:
        now = clock()
        if now - last > SHORTEST_PAUSE_NS:
            lost_ns += now - last
        last = now
    return 1 - lost_ns / (last - start)


def sorting():
    import numpy as np

    values = np.random.default_rng(0).random(200_000)
    return turns_per_second(lambda: np.sort(np.sin(values)))


def blas_threads():
    import numpy as np

    matrix = np.random.default_rng(0).random((500, 500))
    return turns_per_second(lambda: matrix @ matrix)


WORKLOADS = {workload.__name__: workload for workload in (pauses, sorting, blas_threads)}


def speed(launcher, name):
    output = run(*launcher, __file__, "--workload", name).output
    return float(output.partition("result")[2].split()[0])


def slowdown(folder):
    record = TRACEREEL, "record", "-q", "-o", folder / "run.reel"
    launchers = {"bare": [sys.executable], "plain": record, "native": [*record, "--native"]}
    if py_spy := os.environ.get("PY_SPY") or shutil.which("py-spy"):
        flags = "--native", "--rate", 100, "--format", "raw", "-o", folder / "stacks.txt"
        # It sometimes fails as the program ends, when it has done its work.
        tolerant = "sh", "-c", '"$@" || true', "sh"
        launchers["py-spy"] = [*tolerant, py_spy, "record", *flags, "--", sys.executable]
    columns = "Workload", "`record`", "`record --native`", "`py-spy record --native`"
    heading("Slower than the bare program, %", *columns)
    for name in WORKLOADS:
        rounds = [{way: speed(how, name) for way, how in launchers.items()} for _ in range(ROUNDS)]
        slower = {
            way: statistics.median(100 * (speeds["bare"] / speeds[way] - 1) for speeds in rounds)
            for way in launchers
        }
        peer = f"{slower['py-spy']:.1f}" if py_spy else "not installed"
        row(name, f"{slower['plain']:.1f}", verdict(slower["native"], 5, 1), peer)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--workload"]:
        print("result", WORKLOADS[sys.argv[2]]())
    else:
        run_sections(slowdown)
