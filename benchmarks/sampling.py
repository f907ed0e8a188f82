"""Sampling lines and waits: how right it is, what it costs, its size, and whether it holds up.

Usage: sampling.py [shares] [cost] [size] [endurance]. The first needs py-spy. The last takes a
million samples, or as many as the variable SAMPLES says.
"""

import itertools
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from measure import ENVIRONMENT, TRACEREEL, heading, interval, row, run, run_sections, verdict

import tracereel
from tracereel._collector import procfs
from tracereel.formats._reel.chunk_file import ChunkFile

PROGRAMS = Path(__file__).with_name("sampled_programs.py")
WORKLOADS = Path(__file__).with_name("workloads.py")
SECONDS = 10
PAIRS_OF_PROCESSES, ROUNDS = 4, 30
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": ENVIRONMENT}
#: Idle threads, threads that wake ten times a second, and busy threads; and the collector's target.
THREADS = {
    "1 busy": (0, 0, 1, 2),
    "1 busy, 99 idle": (99, 0, 1, 10),
    "1 busy, 99 that wake 10 times a second": (0, 99, 1, 10),
    "100 busy": (0, 0, 100, 10),
}
#: Who may call the functions of `awkward`.
CALLERS = {
    "compute": ["descend"],
    "descend": ["descend", "recurse", "bounce", "run", "(outer frames)"],
    "recurse": ["repeat", "fork", "(outer frames)"],
    "made": ["<module>"],
    **{name: ["repeat"] for name in ("start_threads", "fork", "switch", "make_code")},
}


def recording(path, *arguments):
    return list(map(str, [TRACEREEL, "record", "-q", "-o", path, *arguments]))


def as_percent(times):
    return Counter({line: 100 * time / sum(times.values()) for line, time in times.items()})


def largest_difference(one, other):
    return max(abs(one[line] - other[line]) for line in one | other)


def our_shares(path):
    rows = tracereel.open(path).stats(of="lines").to_pylist()
    return as_percent({r["line"]: r["self_ns"] for r in rows if r["file"] == str(PROGRAMS)})


def py_spy_shares(pid, path):
    py_spy = shutil.which("py-spy") or Path(sys.executable).with_name("py-spy")
    # At 100 a second, its own noise would be as large as ours.
    options = ["--format", "raw", "--idle", "--rate", "500", "--duration", SECONDS - 1]
    run(py_spy, "record", *options, "--pid", pid, "--output", path)
    counts = Counter()
    for line, count in re.findall(r"sampled_programs.py:(\d+)\) (\d+)$", path.read_text(), re.M):
        counts[int(line)] += int(count)
    return as_percent(counts)


def shares(scratch):
    columns = "Program", "Interval", "Own clock", "py-spy"
    heading("Largest error of a line's share, in points", *columns)
    for name, every in (("timed_lines", "10ms"), ("short_calls", "10ms"), ("short_calls", "1ms")):
        path = scratch / f"{name}.reel"
        command = recording(path, "--sample-interval", every, PROGRAMS, name, SECONDS)
        process = subprocess.Popen(command, **PIPES)
        theirs = py_spy_shares(process.stdout.readline().strip(), scratch / "py-spy.txt")
        clocked = {int(line): time for line, time in json.loads(process.communicate()[0]).items()}
        ours = our_shares(path)
        by_clock = verdict(largest_difference(ours, as_percent(clocked)), 3, 1) if clocked else ""
        row(name, every, by_clock, verdict(largest_difference(ours, theirs), 3, 1))


def start_rounds(scratch, threads, has_samples):
    options = [] if has_samples else ["--no-samples"]
    command = recording(scratch / f"{has_samples}.reel", *options, PROGRAMS, "rounds", *threads)
    process = subprocess.Popen(command, start_new_session=True, **PIPES)
    do_round(process)
    return process


def do_round(process):
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


def take_turns(scratch, threads):
    """Two recordings do short rounds in turn. The other is stopped meanwhile, collector and all."""
    processes = [start_rounds(scratch, threads, has_samples) for has_samples in (False, True)]
    for process in processes:
        os.killpg(process.pid, signal.SIGSTOP)
    for number in range(ROUNDS):
        seconds = {}
        for process in processes[:: 1 if number % 2 else -1]:
            os.killpg(process.pid, signal.SIGCONT)
            time.sleep(0.02)
            seconds[process] = do_round(process)
            os.killpg(process.pid, signal.SIGSTOP)
        yield 100 * (seconds[processes[1]] / seconds[processes[0]] - 1)
    for process in processes:
        os.killpg(process.pid, signal.SIGCONT)
        process.communicate()


def collector_percent(scratch, threads, has_samples):
    process = start_rounds(scratch, threads, has_samples)
    began_ns, cpu_ns = time.monotonic_ns(), procfs.cpu_ns(process.pid)
    while (elapsed_ns := time.monotonic_ns() - began_ns) < SECONDS * 10**9:
        do_round(process)
    percent = 100 * (procfs.cpu_ns(process.pid) - cpu_ns) / elapsed_ns
    process.communicate()
    return percent


def cost(scratch):
    columns = "The program, % slower", "95% interval", "The collector, % of a core more"
    heading("Beside recording without samples", "Threads", *columns)
    for name, (*threads, target) in THREADS.items():
        slower = sorted(p for _ in range(PAIRS_OF_PROCESSES) for p in take_turns(scratch, threads))
        without, with_ = (collector_percent(scratch, threads, side) for side in (False, True))
        bounds = "{:.1f} to {:.1f}".format(*interval(slower))
        more = verdict(with_ - without, target, 1)
        row(name, verdict(statistics.median(slower), 1, 1), bounds, more)
    began = time.thread_time()
    for _ in range(300):
        time.sleep(0.01)
    row("A loop that only sleeps 10 ms", "", "", f"{100 * (time.thread_time() - began) / 3:.1f}")


def size(scratch):
    heading("Stored bytes", "Program", "Samples", "Bytes", "For each", "Share of the file")
    programs = {
        "timed_lines": (PROGRAMS, "timed_lines", SECONDS),
        "100 idle threads": (PROGRAMS, "idle_threads", 100, SECONDS),
        "Pygments": (WORKLOADS, "pygments", 50),
        "SymPy": (WORKLOADS, "sympy", 12),
    }
    for name, program in programs.items():
        run(*recording(path := scratch / "size.reel", *program))
        file = ChunkFile(str(path), str(path))
        # A chunk's header is in the index too.
        stored = sum(
            chunk.stored_size + 2 * 64 for chunk in file.chunks if chunk.table == "samples"
        )
        file.close()
        count = tracereel.open(path).metadata["sampling"]["taken"]
        share = f"{stored / path.stat().st_size:.2%}"
        row(name, f"{count:,}", f"{stored:,}", verdict(stored / count, 10, 1), share)
        path.unlink()


def endurance(scratch):
    heading("Awkward programs", "Runs", "Samples", "Torn", "Stacks that cannot be")
    totals = Counter()
    while totals["taken"] < int(os.environ.get("SAMPLES", 1_000_000)):
        path = scratch / "awkward.reel"
        run(*recording(path, "--sample-interval", "200us", PROGRAMS, "awkward", 20))
        with tracereel.open(path, strict=True) as trace:
            sampling = trace.metadata["sampling"]
            totals.update(runs=1, taken=sampling["taken"], torn=sampling["torn"])
            totals.update(impossible=impossible_samples(trace))
        path.unlink()
    row(*(f"{totals[name]:,}" for name in ("runs", "taken", "torn", "impossible")))


def impossible_samples(trace):
    """Those in which a function of the program has a caller that never calls it."""
    names = [
        name.rpartition(".")[2].rstrip("_0123456789") for name in trace.sites["name"].to_pylist()
    ]
    stacks = trace.sql("select stack, sum(count)::bigint as n from samples group by stack")
    impossible = 0
    for stack, count in zip(*stacks.to_pydict().values(), strict=True):
        calls = itertools.pairwise(names[site] for site in stack)
        if any(caller not in CALLERS.get(callee, [caller]) for callee, caller in calls):
            impossible += count
    return impossible


if __name__ == "__main__":
    run_sections(shares, cost, size, endurance)
