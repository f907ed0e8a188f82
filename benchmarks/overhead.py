"""What recording costs real programs, beside other profilers.

    overhead.py times PYTHON... [--earlier COMMIT]   slowdowns, and the CPU time of the tools
    overhead.py instructions PYTHON...               the program's instructions; needs Valgrind
    overhead.py estimate PYTHON...                   the summary's estimate beside the slowdown

Each PYTHON needs this checkout's tracereel, except one from 3.15 on, which only runs its own
sampler. The first run installs overhead-requirements.txt for each.
"""

import argparse
import functools
import os
import random
import re
import shutil
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from measure import heading, print_machine, row, run, verdict
from overhead_programs import PROGRAMS
from overhead_ratios import Ratio, combine, ratio_of
from overhead_workers import RECORDERS, Python, Worker

ROOT = Path(__file__).resolve().parents[1]
REPLAY = Path(__file__).with_name("overhead_replay.py")
TITLES = {
    "budget": "Budget",
    "all": "Every call",
    "earlier": "Every call, earlier",
    "py-spy": "py-spy",
    "pyinstrument": "pyinstrument",
    "cProfile": "cProfile",
    "sampler": "`profiling.sampling`",
}
# These cost so much that fewer processes and rounds tell enough.
COARSE = ("earlier", "py-spy", "pyinstrument", "cProfile")
TURN_SECONDS, WARM_UP_SECONDS = 0.03, 0.1
# How long a tool's own process is watched while its program works without a pause.
WATCH_SECONDS = {"budget": 1.0, "all": 0.4, "earlier": 0.4, "py-spy": 0.3, "sampler": 0.3}
DRAIN_SECONDS = 0.25
# Enough for the garbage collections in them to even out. One loop is, for the other programs.
COUNTED_LOOPS = {"django_service": 20, "sympy_integrate": 3, "xdsl": 3, "yaml": 5}


class Result(NamedTuple):
    time: Ratio
    cpu: Ratio
    #: The CPU time of the tool's own process, over the program's meanwhile and over the time.
    tool_over_program: float | None
    tool_over_elapsed: float | None

    def added_cpu(self):
        """The program's and the tool's, as a share of the untraced program's."""
        return combine([self.cpu], lambda cpu: cpu[0] * (1 + (self.tool_over_program or 0)) - 1)


def tools_for(python, wanted):
    has_sampler = tuple(map(int, python.version.split("."))) >= (3, 15)
    tools = [tool for tool in TITLES if tool in wanted and (tool == "sampler") == has_sampler]
    return [tool for tool in tools if tool != "earlier" or python.earlier]


def in_parallel(function, items):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(function, items))


@contextmanager
def started(python, program, groups, budget, **wrappers):
    """For each list of tools, a worker for each tool. A group has one seed for its hashes."""
    with tempfile.TemporaryDirectory() as scratch:
        workers = []
        try:
            for seed, tools in enumerate(groups, 1):
                for tool in tools:
                    workers.append(Worker(python, program, tool, scratch, seed, budget, **wrappers))
            for worker in workers:
                worker.wait_until_ready()
            remaining = iter(workers)
            yield [{tool: next(remaining) for tool in tools} for tools in groups]
        finally:
            end(workers)


def end(workers):
    for worker in workers:
        worker.ask_to_end()
    for worker in workers:
        worker.wait_until_ended()


def loops_for(worker, seconds):
    loop_ns = statistics.median(turn.cpu_ns for turn in worker.run_for(0.05, 1))
    return max(1, round(seconds * 1e9 / loop_ns)), loop_ns / 1e9


def warm_up(workers, loops, seconds_by_tool):
    def seconds(worker):
        return seconds_by_tool.get(worker.tool, WARM_UP_SECONDS)

    longest_first = sorted(workers, key=seconds, reverse=True)
    in_parallel(lambda worker: worker.run_for(seconds(worker), loops), longest_first)


def take_rounds(groups, loops, count):
    """For each tool and group: (the untraced turn, the tool's) of each round that it was in."""
    rounds = {tool: [[] for group in groups if tool in group] for tool in groups[0]}
    for number in range(count):
        for index, group in enumerate(groups):
            tools = [tool for tool in group if tool not in COARSE or number % 4 == 0]
            tools = [tool for tool in tools if tool != "untraced"]
            if not tools:
                continue
            # The finest comparison gets the nearest turn, before and after by turns.
            nearest, others = tools[:1], random.sample(tools[1:], len(tools[1:]))
            middle = ["untraced", *nearest][:: 1 if number % 2 else -1]
            order = others[: len(others) // 2] + middle + others[len(others) // 2 :]
            turns = {tool: group[tool].run(loops) for tool in order}
            for tool in tools:
                rounds[tool][index].append((turns["untraced"], turns[tool]))
    del rounds["untraced"]
    return rounds


def ratio_by(clock, pairs):
    return ratio_of([[[getattr(t, clock) for t in turns] for turns in rounds] for rounds in pairs])


def watch_tools(workers, loops):
    """Between turns a tool still samples, so its own CPU time is taken from an unbroken stretch."""

    def watch(worker):
        # A collector lags behind: start with nothing left to drain, and let it catch up at the end.
        before_ns = worker.tool_cpu_ns()
        turns = worker.run_for(WATCH_SECONDS[worker.tool], loops)
        elapsed_ns, cpu_ns = sum(t.time_ns for t in turns), sum(t.cpu_ns for t in turns)
        if worker.tool in ("all", "earlier"):
            time.sleep(DRAIN_SECONDS)
        tool_ns = worker.tool_cpu_ns() - before_ns
        return tool_ns / cpu_ns, tool_ns / elapsed_ns

    time.sleep(DRAIN_SECONDS)
    return {worker.tool: watch(worker) for worker in workers if worker.tool_pid}


def time_program(python, program, tools, options):
    fine = ["budget"] if "budget" in tools else tools
    plan = [["untraced", *(tools if number < 2 else fine)] for number in range(options.pairs)]
    with started(python, program, plan, options.budget) as groups:
        loops, loop_seconds = loops_for(groups[0]["untraced"], TURN_SECONDS)
        workers = [worker for group in groups for worker in group.values()]
        warm_up(workers, loops, {"budget": options.settle})
        rounds = take_rounds(groups, loops, max(6, round(options.seconds / (loops * loop_seconds))))
        shares = watch_tools(groups[0].values(), 4 * loops)
        for worker in workers:
            worker.check_tool()
    return {
        tool: Result(
            ratio_by("time_ns", pairs), ratio_by("cpu_ns", pairs), *shares.get(tool, (None, None))
        )
        for tool, pairs in rounds.items()
    }


def times(pythons, options):
    results = {}
    for python in pythons:
        tools = tools_for(python, options.tools)
        if not tools:
            continue
        title = f"Python {python.version}: {options.clock} over the untraced program's"
        heading(title, "Program", *(TITLES[tool] for tool in tools))
        measured = results[python] = {}
        for program in options.programs:
            measured[program] = time_program(python, program, tools, options)
            row(program, *(getattr(measured[program][tool], options.clock) for tool in tools))
        row("Geometric mean", *(mean_of(measured, tool, options.clock) for tool in tools))
        print_added_cpu(python, measured, tools)
    print_comparison(results, options.clock)
    print_targets(results, options)


def real_programs(measured):
    """Means leave fib out, unless it is all there is."""
    return [results for name, results in measured.items() if name != "fib"] or [measured["fib"]]


def mean_of(measured, tool, clock):
    return combine([getattr(results[tool], clock) for results in real_programs(measured)])


def added_cpu(measured, tool):
    added = [results[tool].added_cpu() for results in real_programs(measured)]
    return combine(added, statistics.mean)


def print_added_cpu(python, measured, tools):
    recorders = [tool for tool in ("all", "earlier") if tool in tools]
    columns = [f"{TITLES[tool]}: {part}" for tool in recorders for part in ("program", "collector")]
    if "budget" in tools:
        columns.append(f"{TITLES['budget']}: collector, of a core")
    if not columns:
        return
    heading(f"Python {python.version}: added CPU time, of the untraced", "Program", *columns)
    for program, results in measured.items():
        shares = []
        for result in (results[tool] for tool in recorders):
            shares += result.cpu.value - 1, result.cpu.value * result.tool_over_program
        cells = [f"{share:.0%}" for share in shares]
        if "budget" in tools:
            cells.append(f"{results['budget'].tool_over_elapsed:.1%}")
        row(program, *cells)


def print_comparison(results, clock):
    columns = "Tool", "Python", "Geometric mean", "Highest", "fib", "Its own process, of a core"
    heading(f"All tools: {clock} over the untraced program's", *columns)
    for tool, title in TITLES.items():
        for python, measured in results.items():
            real = real_programs(measured)
            if tool not in real[0]:
                continue
            highest = max(getattr(each[tool], clock).value for each in real)
            fib = f"{getattr(measured['fib'][tool], clock).value:.2f}" if "fib" in measured else ""
            shares = [each[tool].tool_over_elapsed for each in real]
            share = "" if None in shares else f"{statistics.mean(shares):.1%}"
            row(title, python.version, mean_of(measured, tool, clock), f"{highest:.2f}", fib, share)


def print_targets(results, options):
    clock = options.clock
    heading("Targets", "Measure", "Python", "Result")
    for python, measured in results.items():
        tools = real_programs(measured)[0]
        found = {}
        if "budget" in tools and float(options.budget) == 3:
            budgets = [each["budget"] for each in measured.values()]
            highest = max(getattr(result, clock).value for result in budgets)
            collector = max(result.tool_over_elapsed for result in budgets)
            found["Budget, mean"] = verdict(mean_of(measured, "budget", clock).value, 1.03, 3)
            found["Budget, highest, with fib"] = verdict(highest, 1.06, 3)
            found["Budget, the collector's highest % of a core"] = verdict(100 * collector, 5, 1)
        if "all" in tools:
            found["Every call, mean"] = verdict(mean_of(measured, "all", clock).value, 1.15, 3)
        if "all" in tools and "earlier" in tools:
            added = [added_cpu(measured, tool) for tool in ("all", "earlier")]
            share = combine(added, lambda both: both[0] / both[1])
            interval = "{:.2f} to {:.2f}".format(*share.interval())
            found["Every call, added CPU over earlier"] = f"{verdict(share.value, 0.5)}, {interval}"
        for name, text in found.items():
            row(name, python.version, text)


def count_instructions(python, program, tool, options):
    """Of one loop of the program, once it is warm. Callgrind counts nothing until then."""
    with tempfile.TemporaryDirectory() as scratch:
        muted, counts = Path(scratch, "muted.json"), Path(scratch, "counts")
        plan, wrappers = [[tool]], {}
        if tool == "budget":
            saving = REPLAY, "save", muted
            with started(python, program, plan, options.budget, launcher=saving) as [group]:
                loops, _ = loops_for(group[tool], TURN_SECONDS)
                group[tool].run_for(options.settle + 1, loops)
            wrappers["launcher"] = REPLAY, "replay", muted
        callgrind = (
            "valgrind",
            "-q",
            "--tool=callgrind",
            "--instr-atstart=no",
            "--trace-children=yes",
        )
        wrappers["under"] = *callgrind, f"--callgrind-out-file={counts}.%p"
        loops = COUNTED_LOOPS.get(program, 1)
        with started(python, program, plan, options.budget, **wrappers) as [group]:
            worker = group[tool]
            for _ in range(2):
                time.sleep(2 * DRAIN_SECONDS)  # The collector mutes what it has seen by now.
                worker.run(loops)
            run("vgdb", f"--pid={worker.pid}", "instrumentation", "on")
            worker.run(loops)
            run("vgdb", f"--pid={worker.pid}", "dump")
            dump = Path(f"{counts}.{worker.pid}.1").read_text()
        return int(re.search(r"^summary: (\d+)", dump, re.MULTILINE)[1]) / loops


def instructions(pythons, options):
    for python in pythons:
        tools = [tool for tool in tools_for(python, options.tools) if tool in RECORDERS]
        if not tools:
            continue
        title = f"Python {python.version}: instructions over the untraced program's"
        heading(title, "Program", "Untraced, millions", *(TITLES[tool] for tool in tools))
        measured = {}
        for program in options.programs:
            count = functools.partial(count_instructions, python, program, options=options)
            untraced, *counts = in_parallel(count, ["untraced", *tools])
            measured[program] = [each / untraced for each in counts]
            row(program, f"{untraced / 1e6:,.1f}", *(f"{ratio:.3f}" for ratio in measured[program]))
        columns = zip(*real_programs(measured), strict=True)
        row("Geometric mean", "", *(f"{statistics.geometric_mean(each):.3f}" for each in columns))


def check_estimate(python, program, tools, options):
    """For each tool: its measured ratio, the estimated one, and the µs between recorded calls."""
    import tracereel

    plan = [["untraced", *tools]] * options.pairs
    with started(python, program, plan, options.budget) as groups:
        loops, loop_seconds = loops_for(groups[0]["untraced"], TURN_SECONDS)
        workers = [worker for group in groups for worker in group.values()]
        # `settled_percent` is then of this work alone, and needs a second of it.
        warm_up(workers, loops, dict.fromkeys(tools, 2.1))
        seconds = max(options.seconds, 1.3)
        rounds = take_rounds(groups, loops, max(6, round(seconds / (loops * loop_seconds))))
        end(workers)
        for tool, pairs in rounds.items():
            traces = [tracereel.open(group[tool].trace) for group in groups]
            percents = [trace.metadata["overhead"]["settled_percent"] for trace in traces]
            turns = [turn for _, turn in pairs[0]]
            query = f"SELECT count(*) FROM zones WHERE start_ns >= {turns[0].start_ns}"
            calls = traces[0].sql(query)[0][0].as_py()
            spacing_us = sum(turn.cpu_ns for turn in turns) / max(1, calls) / 1e3
            percent = statistics.mean(each for each in percents if each is not None)
            yield tool, ratio_by(f"{options.clock}_ns", pairs), 1 + percent / 100, spacing_us


def estimate(pythons, options):
    for python in pythons:
        tools = [tool for tool in tools_for(python, options.tools) if tool in ("budget", "all")]
        if not tools:
            continue
        columns = "Program", "Recording", "µs for a call", "Measured", "Estimated", "Error, points"
        heading(f"Python {python.version}: the estimate of overhead", *columns)
        for program in options.programs:
            for tool, ratio, guess, spacing_us in check_estimate(python, program, tools, options):
                error = f"{100 * (guess - ratio.value):+.1f}"
                row(program, TITLES[tool], f"{spacing_us:,.2f}", ratio, f"{guess:.3f}", error)


def prepare(executable, options):
    version = run(executable, "-c", "import sys; print(*sys.version_info[:2], sep='.')").output
    version = version.strip()
    # By that name, tracereel takes them for libraries and not for own code.
    libraries = options.libraries.resolve() / f"python{version}" / "site-packages"
    if not libraries.exists():
        requirements = Path(__file__).with_name("overhead-requirements.txt")
        run(executable, "-m", "pip", "install", "--target", libraries, "-r", requirements)
    python = Python(executable, version, libraries, options.earlier)
    if "earlier" in tools_for(python, options.tools):
        return python._replace(earlier=build_earlier(options.earlier, executable))
    return python


def build_earlier(earlier, executable):
    if Path(earlier, "src").is_dir():
        return Path(earlier, "src").resolve()
    commit = run("git", "rev-parse", earlier, cwd=ROOT).output.strip()
    folder = ROOT / "build" / "overhead" / commit
    if not folder.exists():
        with tempfile.NamedTemporaryFile(suffix=".tar") as archive:
            run("git", "archive", "-o", archive.name, commit, cwd=ROOT)
            shutil.unpack_archive(archive.name, folder)
    run(executable, "setup.py", "build_ext", "--inplace", cwd=folder)
    return folder / "src"


def names_among(known):
    def parse(text):
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(
                f"{', '.join(unknown)}: choose from {', '.join(known)}"
            )
        return text.split(",")

    return parse


def main():
    modes = {mode.__name__: mode for mode in (times, instructions, estimate)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("mode", choices=modes)
    add("pythons", nargs="*", metavar="PYTHON", default=[sys.executable])
    add("--programs", type=names_among(PROGRAMS), default=PROGRAMS, help=",".join(PROGRAMS))
    add("--tools", type=names_among(TITLES), default=TITLES, help=",".join(TITLES))
    add("--budget", default="3", help="in percent")
    add("--earlier", help="a commit, or the folder of a checkout that has been built")
    add("--clock", choices=("time", "cpu"), default="time", help="CPU time leaves out stalls")
    add("--pairs", type=int, default=4, help="how many processes a tool gets")
    add("--seconds", type=float, default=0.6, help="the length of a process's turns together")
    add("--settle", type=float, default=4.0, help="the CPU seconds that a budget gets first")
    add("--libraries", type=Path, default=ROOT / "build" / "overhead", help="where to install")
    options = parser.parse_args()
    pythons = [prepare(os.path.abspath(shutil.which(p) or p), options) for p in options.pythons]
    print_machine()
    start = time.monotonic()
    modes[options.mode](pythons, options)
    print(f"\nThe budget was {options.budget}%. All took {time.monotonic() - start:.0f} s.")


if __name__ == "__main__":
    main()
