"""The cost of recording, beside VizTracer and cProfile. Arguments pick sections; none runs all.

RELEASE_PYTHON names the Python of an environment that has the last release, with its `bench` extra.
EARLIER_CHECKOUT names a checkout of an earlier commit that was built in place, for `collector`.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import sysconfig
from pathlib import Path

import argument_calls
from measure import TRACEREEL, heading, interval, row, run, run_sections, verdict

import tracereel

HERE = Path(__file__).resolve().parent
WORKLOADS = HERE / "workloads.py"
IN_PROCESS = HERE / "in_process.py"
# The size of a run, and how many are timed in a round. Pygments makes so few calls for its time
# that the difference is close to the noise, and needs more tries.
SHORT = {"fib": (27, 1), "pygments": (1, 5), "sympy": (1, 1)}
THREE_MILLION = {"fib": 30, "pygments": 55, "sympy": 2}
FOR_THE_COLLECTOR = {
    "fib": (WORKLOADS, "fib", 33),
    "sympy": (WORKLOADS, "sympy", 3),
    "django": (HERE / "django_requests.py", 1000),
}
# It ends at once, so that all the CPU time that it does not print is the collector's.
TIMED_PROGRAM = """
import os, runpy, sys, time
if sys.argv[1:]:
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
print(time.process_time(), flush=True)
os._exit(0)
"""


def count_calls(path):
    with tracereel.open(path, strict=True) as trace:
        assert not trace.losses.num_rows, trace.losses.to_pylist()
        return sum(trace.stats()["count"].to_pylist())


def per_call(folder, one_core=False):
    title = "Added ns per call" + (", program and collector on one core" if one_core else "")
    heading(title, "Workload", "Calls", "tracereel", "VizTracer", "cProfile", "Ratio to VizTracer")
    for name, (size, repeats) in SHORT.items():
        output = folder / "calls.reel"
        command = (sys.executable, IN_PROCESS, "per_call", output, name, size, 15, repeats)
        times = json.loads(run(*command, one_core=one_core).output)
        calls = count_calls(output) // (1 + repeats)
        bare = times.pop("bare")
        ours, viztracer, cprofile = ((time - bare) / calls for time in times.values())
        limit = 0.5 if sys.version_info < (3, 12) else 0.8
        ratio = f"{ours / viztracer:.2f}" if one_core else verdict(ours / viztracer, limit)
        row(name, f"{calls:,}", f"{ours:.0f}", f"{viztracer:.0f}", f"{cprofile:.0f}", ratio)


def beside_release(folder):
    if "RELEASE_PYTHON" not in os.environ:
        print("\nRELEASE_PYTHON is not set, so there is no release to compare with.")
        return
    release = os.environ["RELEASE_PYTHON"]
    heading("Recorded fib, rise in ns per call", "Over the release", "Median", "95% interval")
    for name, python in {"tracereel": sys.executable, "the release itself": release}.items():
        rises = sorted(rise_per_call(folder, release, python) for _ in range(20))
        median = verdict(statistics.median(rises), 5, 1)
        row(name, median, "{:.1f} to {:.1f}".format(*interval(rises)))


def rise_per_call(folder, *pythons, turns=100):
    """Two processes take turns of a few milliseconds, since the machine's speed keeps changing."""
    outputs = (folder / "before.reel", folder / "after.reel")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    before, after = (
        subprocess.Popen([python, IN_PROCESS, "on_request", output, "fib", "22"], **pipes)
        for python, output in zip(pythons, outputs, strict=True)
    )

    def turn(process):
        process.stdin.write(b"\n")
        return int(process.stdout.readline())

    rise = statistics.median(-turn(before) + turn(after) for _ in range(turns))
    for process in (before, after):
        process.communicate()
    calls = 2 * 28_657 - 1  # F(23)
    assert all(count_calls(output) >= turns * calls for output in outputs)
    return rise / calls


def collector(folder):
    if "EARLIER_CHECKOUT" not in os.environ:
        print("\nEARLIER_CHECKOUT is not set, so there is no collector to compare with.")
        return
    checkouts = Path(os.environ["EARLIER_CHECKOUT"]).absolute(), HERE.parent
    output = folder / "collector.reel"

    def children_seconds():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    def seconds(checkout, *program):
        record = (
            TRACEREEL,
            "record",
            "-q",
            "--no-samples",
            "-o",
            output,
            "-c",
            TIMED_PROGRAM,
            *program,
        )
        before = children_seconds()
        printed = run("env", f"PYTHONPATH={checkout / 'src'}", *record).output
        return children_seconds() - before - float(printed.split()[-1])

    def compare(title, figure, rounds):
        pairs = [[figure(checkout) for checkout in checkouts] for _ in range(rounds)]
        medians = [statistics.median(side) for side in zip(*pairs, strict=True)]
        ratio = statistics.median(ours / earlier for earlier, ours in pairs)
        row(title, *(f"{median:.0f}" for median in medians), f"{ratio:.2f}")
        return dict(zip(checkouts, medians, strict=True))

    heading("The collector's CPU time, without samples", "Measure", "Earlier", "Now", "Ratio")
    fixed_ms = compare("Start and end, ms", lambda checkout: 1e3 * seconds(checkout), 9)
    for name, program in FOR_THE_COLLECTOR.items():

        def ns_per_call(checkout, program=program):
            return (1e9 * seconds(checkout, *program) - 1e6 * fixed_ms[checkout]) / count_zones(
                output
            )

        compare(f"A call of {name}, ns", ns_per_call, 3)


def count_zones(path):
    with tracereel.open(path) as trace:
        return trace._row_count("zones")


def wall_time(folder):
    title = "Added seconds, launch to finished file and summary"
    tools = ("tracereel", "VizTracer", "cProfile")
    heading(title, "Workload", "Calls", "Bare", *tools, "To VizTracer", "To cProfile", "Bytes/call")
    output = folder / "wall.reel"
    viztracer = ("-m", "viztracer", "--ignore_c_function", "-o", folder / "viz.json", "--")
    launchers = {
        "bare": ((sys.executable,), 7),
        "tracereel": ((TRACEREEL, "record", "-q", "-o", output), 7),
        "VizTracer": ((sys.executable, *viztracer), 2),
        "cProfile": ((sys.executable, "-m", "cProfile", "-s", "tottime"), 7),
    }
    for name, size in THREE_MILLION.items():
        times = {tool: [] for tool in launchers}
        for round_ in range(7):
            for tool, (launcher, rounds) in launchers.items():
                if round_ < rounds:
                    result = run(*launcher, WORKLOADS, name, size)
                    times[tool].append(result.seconds)
        bare = min(times.pop("bare"))
        ours, viz, cprofile = added = [min(values) - bare for values in times.values()]
        calls = count_calls(output)
        checks = ((ours / viz, 0.05, 3), (ours / cprofile, 1), (output.stat().st_size / calls, 2.5))
        ratios = [verdict(*check) for check in checks]
        row(name, f"{calls:,}", *(f"{value:.2f}" for value in (bare, *added)), *ratios)


def one_core(folder):
    per_call(folder, one_core=True)


def zones(folder):
    include = sysconfig.get_path("include")
    source, library = HERE / "empty_manager.c", folder / "empty_manager.so"
    subprocess.run(
        ["cc", "-O3", "-shared", "-fPIC", "-I", include, source, "-o", library], check=True
    )
    ns = json.loads(run(sys.executable, IN_PROCESS, "zones", folder / "z.reel", folder, 10).output)
    heading("Marks by hand, ns each", "Mark", "tracereel", "Beside", "Result")
    fresh, reused, empty, log_event = (ns[k] for k in ("fresh", "reused", "empty", "log_event"))
    row(
        '`with zone("x")`',
        f"{fresh:.0f}",
        f"`log_event` {log_event:.0f}",
        verdict(fresh / log_event, 0.125, 3),
    )
    row(
        "a reused zone",
        f"{reused:.0f}",
        f"empty C manager {empty:.0f}",
        verdict(reused - empty, 30, 0),
    )
    row('`with zone("x")`, not recording', f"{ns['idle']:.0f}", "", "")


def arguments(folder):
    calls, output = 200_000, folder / "arguments.reel"

    def cpu_ns_per_call(kind, *options):
        before = sum(os.times()[2:4])
        result = run(
            TRACEREEL, "record", "-q", "-o", output, *options, argument_calls.__file__, kind, calls
        )
        loop, program = map(float, result.output.split())
        collector = sum(os.times()[2:4]) - before - program
        return loop * 1e9 / calls, collector * 1e9 / calls

    def best(*command):
        return map(min, zip(*(cpu_ns_per_call(*command) for _ in range(3)), strict=True))

    heading("CPU ns that --args adds to a chosen call", "Arguments", "Program", "Collector")
    for kind in argument_calls.ARGUMENTS:
        pairs = zip(best(kind), best(kind, "--args", "chosen"), strict=True)
        row(kind, *(f"{chosen - plain:,.0f}" for plain, chosen in pairs))


def long_run(folder):
    columns = ("Calls", "Record s", "Program grows MB", "Collector MB", "`stats` s")
    heading("100 million calls", "Workload", *columns, "To record", "`stats` MB", "File MB")
    output = folder / "long.reel"
    for name, size in {"fib": 38, "sympy": 72}.items():
        program = (WORKLOADS, name, size)
        bare = run(sys.executable, *program, watch_memory=True)
        record = run(TRACEREEL, "record", "-q", "-o", output, *program, watch_memory=True)
        stats = run(TRACEREEL, "stats", output, "--format", "json", watch_memory=True)
        if name == "fib":
            counts = {site["name"]: site["count"] for site in json.loads(stats.output)}
            assert counts["fib.<locals>.fib"] == 2 * 63_245_986 - 1  # F(39)
        row(
            name,
            f"{count_calls(output):,}",
            f"{record.seconds:.1f}",
            verdict(record.child_mb - bare.own_mb, 40, 0),
            verdict(record.own_mb, 200, 0),
            f"{stats.seconds:.1f}",
            verdict(stats.seconds / record.seconds, 0.5),
            verdict(stats.own_mb, 400, 0),
            f"{output.stat().st_size / 1e6:.0f}",
        )


def compression(folder):
    heading("Compression, on sympy", "Mode", "Record s", "Stalled s", "Bytes/call")
    output = folder / "mode.reel"
    for mode in ("fast", "slow", "extreme", "zstd", "zstd:9"):
        command = (
            TRACEREEL,
            "record",
            "-q",
            "-o",
            output,
            "--compression",
            mode,
            WORKLOADS,
            "sympy",
            2,
        )
        seconds = min(run(*command).seconds for _ in range(3))
        stalled = sum(tracereel.open(output).stalls["dur_ns"].to_pylist()) / 1e9
        size = output.stat().st_size / count_calls(output)
        row(mode, f"{seconds:.2f}", f"{stalled:.2f}", f"{size:.2f}")


if __name__ == "__main__":
    run_sections(
        per_call,
        beside_release,
        collector,
        wall_time,
        zones,
        arguments,
        long_run,
        one_core,
        compression,
    )
