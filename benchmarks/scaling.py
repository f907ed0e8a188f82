"""Every command on a usual trace and on one ten times as large, for five ways of being large.

Times are CPU seconds, which a busy machine changes little. Memory is the peak resident size.
"""

import os
import subprocess
import time
from pathlib import Path

from measure import ENVIRONMENT, TRACEREEL, heading, row, run_sections

SHAPES = Path(__file__).with_name("shapes.py")
FILES = ("reel", "json", "pftrace", "tracy", "prof")
FOLDERS = ("ctf", "parquet", "oneprof")
COMMANDS = [
    *(f"{command} run.reel" for command in ("info", "check", "stats", "metrics")),
    "stats run.reel --tree",
    "stats run.reel --callers leaf",
    "sql run.reel from(zones)select(sum(dur_ns))",
    "recover run.reel -o recovered.reel",
    "diff run.reel run.reel",
    "merge run.reel recovered.reel -o merged.reel",
    "report run.reel -o run.html",
    "view run.reel --no-browser",
    *(f"convert run.reel a.{kind}" for kind in (*FILES, "pstats", "folded")),
    *(f"convert run.reel a.{kind} --to {kind}" for kind in FOLDERS),
    *(f"stats a.{kind}" for kind in (*FILES[1:], *FOLDERS)),
    "events a.ctf --until 50ms",
]
# A little more than tenfold is what sorting takes.
MOST_TIME_RATIO, MOST_MB = 13, 600


def cost(words, folder):
    words = [word.replace("(zones)", " zones ") for word in words]
    process = subprocess.Popen(
        [TRACEREEL, *words],
        cwd=folder,
        env=ENVIRONMENT,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    line = ""
    for line in process.stderr:
        if line.startswith("Serving"):  # The viewer has read everything.
            time.sleep(0.1)
            process.terminate()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        print(f"{' '.join(words)} failed: {line}", end="")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def compare(scratch, shape, usual):
    sizes = {size: scratch / f"{shape}-{size}" for size in (usual, 10 * usual)}
    heading(f"{usual:,} and {10 * usual:,} {shape}", "Command", "Seconds", "Ratio", "MB", "")
    for command in ["record", *COMMANDS]:
        costs = []
        for size, folder in sizes.items():
            folder.mkdir(exist_ok=True)
            recording = ["record", "-o", "run.reel", str(SHAPES), shape, str(size)]
            costs.append(cost(recording if command == "record" else command.split(), folder))
        (seconds, mb), (more_seconds, more_mb) = costs
        ratio = more_seconds / seconds
        remark = "MISSED" if ratio > MOST_TIME_RATIO or more_mb > MOST_MB else ""
        times = f"{seconds:.2f}, {more_seconds:.2f}"
        row(command, times, f"{ratio:.1f}", f"{mb:.0f}, {more_mb:.0f}", remark)


def zones(scratch):
    compare(scratch, "zones", 3_000_000)


def sites(scratch):
    compare(scratch, "sites", 10_000)


def threads(scratch):
    compare(scratch, "threads", 2_000)


def depth(scratch):
    compare(scratch, "depth", 1_000)


def marks(scratch):
    compare(scratch, "marks", 100_000)


run_sections(zones, sites, threads, depth, marks)
