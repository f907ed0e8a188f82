"""The cost of children, samplers and filters. Arguments pick sections; none runs all."""

import statistics
import sys
from pathlib import Path

from measure import TRACEREEL, heading, interval, row, run, run_sections, verdict

HERE = Path(__file__).resolve().parent
PROGRAMS = HERE / "programs.py"
WORKLOADS = HERE / "workloads.py"


def results(output):
    """The numbers that a program printed about itself."""
    return [float(word) for word in output.partition("result")[2].splitlines()[0].split()]


def recording(folder, *flags):
    return TRACEREEL, "record", "-q", "-o", folder / "run.reel", *flags


def children(folder):
    heading("Each traced child", "Started by", "Bare ms", "Added ms", "Added MB")
    for name in ("forked", "spawned"):
        program = (PROGRAMS, f"{name}_children", 60)
        launchers = ((sys.executable,), recording(folder))
        rounds = [[results(run(*how, *program).output) for how in launchers] for _ in range(3)]
        (bare, bare_size), (traced, size) = map(min, zip(*rounds, strict=True))
        added_ms, added_mb = (traced - bare) * 1e3, (size - bare_size) / 1e6
        row(name, f"{bare * 1e3:.1f}", verdict(added_ms, 20, 1), verdict(added_mb, 16, 1))


def samplers(folder):
    columns = "Workload", "Without", "With", "More, %", "Its 95% interval"
    heading("--metrics and --switches, seconds", *columns)
    for name, size in {"fib": 33, "sympy": 1}.items():
        both = [recording(folder), recording(folder, "--metrics", "--switches")]
        pairs = []
        for round_ in range(100):
            order = -1 if round_ % 2 else 1
            pairs.append(
                [run(*how, WORKLOADS, name, size).seconds for how in both[::order]][::order]
            )
        more = sorted(100 * (sampled / plain - 1) for plain, sampled in pairs)
        medians = (f"{statistics.median(side):.2f}" for side in zip(*pairs, strict=True))
        low, high = interval(more)
        row(name, *medians, verdict(statistics.median(more), 3, 1), f"{low:.1f} to {high:.1f}")


def beside_viztracer(folder):
    heading("Added seconds", "Program", "Measured", "Bare", "tracereel", "VizTracer", "Ratio")
    viztracer = ("-m", "viztracer", "--ignore_c_function", "-o", folder / "viz.json", "--")
    launchers = [(sys.executable,), recording(folder), (sys.executable, *viztracer)]
    for name, size in {"pool": 12, "server": 200}.items():
        rounds = [[run(*how, PROGRAMS, name, size) for how in launchers] for _ in range(5)]
        measures = {
            "the work alone": lambda result: results(result.output)[0],
            "launch to finished file": lambda result: result.seconds,
        }
        for title, measure in measures.items():
            bare, *traced = (min(map(measure, runs)) for runs in zip(*rounds, strict=True))
            ours, theirs = (seconds - bare for seconds in traced)
            times = (f"{seconds:.2f}" for seconds in (bare, ours, theirs))
            row(name, title, *times, verdict(ours / theirs, 0.5))


def filters(folder):
    calls = 2 * 5_702_887 - 1  # F(34)
    heading(f"fib, {calls:,} calls", "Options", "Added ns per call")
    choices = ("--manual", "", "--exclude workloads", "--max-depth 3", "--min-duration 1ms")
    rounds = [
        [run(*recording(folder, *flags.split()), WORKLOADS, "fib", 33).seconds for flags in choices]
        for _ in range(7)
    ]
    no_hook, *best = map(min, zip(*rounds, strict=True))
    for flags, seconds in zip(choices[1:], best, strict=True):
        row(f"`{flags}`" if flags else "none", f"{(seconds - no_hook) / calls * 1e9:.0f}")


if __name__ == "__main__":
    run_sections(children, samplers, beside_viztracer, filters)
