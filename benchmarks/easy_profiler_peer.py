"""Reading .prof files, C++ zones and listening, beside easy_profiler. Arguments pick sections.

`profiler_reader` must be on the PATH, with the library's `include` and `lib` beside its `bin`.
"""

import shutil
import statistics
import sys
import time
from pathlib import Path

from measure import TRACEREEL, heading, interval, medians, peak_mb, row, run, run_sections, verdict
from workloads import WORKLOADS

import tracereel

SOURCE = Path(__file__).resolve().parent / "easy_profiler/blocks.cpp"
BLOCKS = 5_000_000
CALL_LIBRARY = """import ctypes, sys
measure = ctypes.CDLL(sys.argv[1]).nanoseconds_per_zone
measure.restype = ctypes.c_double
print(measure(ctypes.c_long(int(sys.argv[2]))))"""


def build_peer(scratch):
    reader = shutil.which("profiler_reader") or sys.exit("profiler_reader is not on the PATH")
    prefix = Path(reader).parents[1]
    library = f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-leasy_profiler"
    flags = "-O2", "-DBUILD_WITH_EASY_PROFILER", f"-I{prefix}/include"
    run("c++", *flags, SOURCE, "-o", scratch / "blocks", *library)
    return scratch / "blocks"


def stats(scratch):
    program, small, large = build_peer(scratch), scratch / "small.prof", scratch / "large.prof"
    run(program, BLOCKS, small)
    run(program, 10 * BLOCKS, large)
    with tracereel.open(small, strict=True) as trace:
        assert sum(trace.stats()["count"].to_pylist()) == BLOCKS
    ours, theirs = (TRACEREEL, "stats", small), ("profiler_reader", small, "-")
    assert f"Blocks count: {BLOCKS}" in run(*theirs).output
    heading(f"stats on {BLOCKS:,} blocks, whole process", "", "tracereel", "reader", "ratio")
    mine, peers = medians(ours, theirs, rounds=11)
    row("Time", f"{mine:.2f} s", f"{peers:.2f} s", verdict(mine / peers, 0.7))
    mine, peers, tenfold = peak_mb(*ours), peak_mb(*theirs), peak_mb(TRACEREEL, "stats", large)
    row("Memory", f"{mine:.0f} MB", f"{peers:.0f} MB", verdict(mine / peers, 0.5))
    row("Memory at ten times the size", f"{tenfold:.0f} MB", "", verdict(tenfold / mine, 1.1))


def zones(scratch):
    program, library = build_peer(scratch), scratch / "blocks.so"
    run("c++", "-O2", "-shared", "-fPIC", f"-I{tracereel.get_include()}", SOURCE, "-o", library)
    output = scratch / "zones.reel"
    record = TRACEREEL, "record", "-q", "--manual", "-o", output
    heading("ns for a C++ zone", "Zones", "tracereel", "EASY_BLOCK", "ratio", "Listening", "Absent")
    # The first fits the pool. The second goes no faster than the collector.
    for count in (200_000, BLOCKS):
        call = "-c", CALL_LIBRARY, library, count
        commands = [
            (program, count),
            (*record, "--listen", "0", *call),
            (sys.executable, *call),
            (*record, *call),
        ]
        times = [[float(run(*command).output) for command in commands] for _ in range(11)]
        peer, idle, absent, ours = map(statistics.median, zip(*times, strict=True))
        with tracereel.open(output, strict=True) as trace:
            assert sum(trace.stats()["count"].to_pylist()) == count
        cells = f"{ours:.1f}", f"{peer:.1f}", verdict(ours / peer, 1)
        row(f"{count:,}", *cells, f"{idle:.1f}", f"{absent:.1f}")


def seconds_of(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def listening(scratch):
    """After a capture, in case that leaves anything behind. The sides take turns to go first."""
    columns = "Workload", "Untraced", "Listening", "Median of 100 pairs", "Its 95% interval"
    heading("A program that listens", *columns)
    for name, size in (("fib", 30), ("pygments", 1)):
        work, pairs = WORKLOADS[name](size), []
        work()
        for number in range(100):
            bare = seconds_of(work) if number % 2 else None
            with tracereel.listen(0) as listener:
                if not number:
                    run(
                        TRACEREEL,
                        "capture",
                        listener.address,
                        "-o",
                        scratch / "c.prof",
                        "--seconds",
                        0.1,
                    )
                idle = seconds_of(work)
            pairs.append((bare or seconds_of(work), idle))
        bare, idle = map(statistics.median, zip(*pairs, strict=True))
        ratios = sorted(idle / bare for bare, idle in pairs)
        ratio, (low, high) = verdict(statistics.median(ratios), 1.02, digits=3), interval(ratios)
        row(name, f"{bare:.3f} s", f"{idle:.3f} s", ratio, f"{low:.3f} to {high:.3f}")


if __name__ == "__main__":
    run_sections(stats, zones, listening)
