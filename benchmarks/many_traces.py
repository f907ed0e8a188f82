"""`diff` as a gate, the cost of its causes, and 64 traces on Dask."""

import itertools
import os
import shutil
from collections import Counter
from pathlib import Path

from measure import TRACEREEL, heading, medians, peak_mb, row, run, run_sections, verdict

import tracereel

WORKLOADS = Path(__file__).with_name("workloads.py")
PAIRS, PERCENT, RUNS = 20, 15, 3
# A little indexer. `checksum` is about a third of it, and takes 13 turns in place of 10 if slowed.
PROGRAM = """
import json, re

def tokenize(text):
    return re.findall(r"\\w+", text.lower())

def count_words(words):
    counts = {}
    for word in words:
        counts[word] = counts.get(word, 0) + 1
    return counts

def checksum(data):
    total = 0
    for _ in range(TURNS):
        for byte in data:
            total = (total * 31 + byte) % 65521
    return total

def index(number):
    text = " ".join([f"Word{n * number % 997} and more" for n in range(1500)])
    return json.dumps(count_words(tokenize(text))), checksum(text[:1200].encode())

for number in range(400):
    index(number)
"""
# It recurses, so it has far more paths of calls than functions.
UNPARSE = """
import argparse, ast, inspect, sys
source = inspect.getsource(argparse)
for _ in range(int(sys.argv[1])):
    ast.unparse(ast.parse(source))
"""


def diff(folder):
    def record(output, turns):
        script = folder / f"checkout-{output.stem}" / "indexer.py"
        script.parent.mkdir(exist_ok=True)
        script.write_text(PROGRAM.replace("TURNS", str(turns)))
        run(TRACEREEL, "record", "--quiet", "-o", output, script)

    def is_right(runs, relative, new):
        paths = ([folder / f"{side}{n}.reel" for n in range(runs)] for side in ("old", new))
        found = tracereel.diff(*paths, fail_above=PERCENT, relative=relative)
        flagged = found.table.filter(found.table["regression"])["name"].to_pylist()
        return "checksum" in flagged if new == "slowed" else not found.failed

    sides, ways = (
        {"old": 10, "same": 10, "slowed": 13},
        [*itertools.product((1, RUNS), (False, True))],
    )
    right = Counter()
    for _ in range(PAIRS):
        for number, side in itertools.product(range(RUNS), sides):
            record(folder / f"{side}{number}.reel", sides[side])
        for way, new in itertools.product(ways, ("same", "slowed")):
            right[way, new] += is_right(*way, new)
    columns = "Runs on a side", "Times", "Unchanged: passed", "Slowed: failed"
    heading(f"diff --fail-above {PERCENT}", *columns)
    for runs, relative in ways:
        counts = (right[(runs, relative), new] for new in ("same", "slowed"))
        cells = (f"{n} of {PAIRS} ({'met' if n == PAIRS else 'MISSED'})" for n in counts)
        row(runs, "--relative" if relative else "as they are", *cells)


def causes(folder):
    def cpu_seconds(*command):
        def once():
            before = sum(os.times()[2:4])
            run(*command)
            return sum(os.times()[2:4]) - before

        return min(once() for _ in range(5))

    script, sides = folder / "unparse.py", (folder / "old.reel", folder / "new.reel")
    script.write_text(UNPARSE)
    heading("Finding causes", "Zones", "diff, CPU s", "stats of both, CPU s", "diff, peak MB")
    for turns in (10, 100):
        for path, factor in zip(sides, (1, 2), strict=True):
            run(TRACEREEL, "record", "--quiet", "-o", path, script, factor * turns)
        zones = sum(tracereel.open_many(sides).stats()["count"].to_pylist())
        commands = [(TRACEREEL, name, *sides, "--jobs", 1) for name in ("diff", "stats")]
        seconds = (f"{cpu_seconds(*command):.2f}" for command in commands)
        row(f"{zones:,}", *seconds, f"{peak_mb(*commands[0]):.0f}")


def dask(folder):
    from distributed import LocalCluster

    ranks = folder / "ranks"
    ranks.mkdir()
    run(TRACEREEL, "record", "--quiet", "-o", folder / "rank.reel", WORKLOADS, "fib", 31)
    for rank in range(64):
        shutil.copy(folder / "rank.reel", ranks / f"rank{rank}.reel")
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    heading("64 traces of 4.4 million zones, seconds", "Command", "One worker", "Two", "Ratio")
    with LocalCluster(n_workers=1, **settings) as one, LocalCluster(n_workers=2, **settings) as two:
        output = folder / "out.parquet"
        jobs = {
            "stats": (TRACEREEL, "stats", ranks),
            "convert": (
                "sh",
                "-c",
                'rm -rf "$0"; "$@"',
                output,
                TRACEREEL,
                "convert",
                ranks,
                output,
            ),
        }
        for name, job in jobs.items():
            commands = [(*job, "--scheduler", cluster.scheduler_address) for cluster in (one, two)]
            alone, together = medians(*commands, rounds=3 if name == "stats" else 1)
            row(name, f"{alone:.1f}", f"{together:.1f}", verdict(together / alone, 0.65))


if __name__ == "__main__":
    run_sections(diff, causes, dask)
