"""Running commands for their time and memory, and printing results."""

import os
import platform
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

TRACEREEL = str(Path(sys.executable).with_name("tracereel"))
# Installed packages have their bytecode cached, so a checkout should too.
ENVIRONMENT = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}


class Run(NamedTuple):
    seconds: float
    output: str
    #: Peak resident MB of the command itself, and of its largest child.
    own_mb: float
    child_mb: float


def run(*command, one_core=False, watch_memory=False, cwd=None):
    prefix = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] if one_core else []
    start = time.perf_counter()
    process = subprocess.Popen(
        [*prefix, *map(str, command)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=ENVIRONMENT,
        cwd=cwd,
    )
    peaks = {}
    if watch_memory:
        threading.Thread(target=_watch, args=(process, peaks), daemon=True).start()
    output, errors = process.communicate()
    seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(f"{command} failed:\n{errors}")
    return Run(seconds, output, peaks.pop(process.pid, 0), max(peaks.values(), default=0))


def medians(*commands, rounds):
    """Seconds, of runs that take turns so that a busy moment costs every side."""
    times = [[run(*command).seconds for command in commands] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def interval(ordered):
    """Where the true median of sorted values lies, with a confidence of 95%."""
    outside = round(len(ordered) / 2 - 0.98 * len(ordered) ** 0.5) - 1
    return ordered[outside], ordered[-1 - outside]


def peak_mb(*command):
    return run(*command, watch_memory=True).own_mb


def _watch(process, peaks):
    """The kernel keeps each process's high-water mark, so sampling misses only the last moment."""
    while process.returncode is None:
        with suppress(OSError, IndexError):
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
            for pid in [process.pid, *map(int, children.split()[:1])]:
                status = Path(f"/proc/{pid}/status").read_text()
                peaks[pid] = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
        time.sleep(0.02)


def run_sections(*sections):
    """Those that the command line names, or all. Each gets a scratch folder."""
    by_name = {section.__name__: section for section in sections}
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or by_name:
            by_name[name](Path(scratch))


def print_machine():
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].split("\n")[0].strip("\t: ")
    print(f"Python {platform.python_version()}, {cpu}, {len(os.sched_getaffinity(0))} cores")


def heading(title, *columns):
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def verdict(value, limit, digits=2):
    return f"{value:.{digits}f} ({'met' if value <= limit else 'MISSED'}: {limit:g})"
