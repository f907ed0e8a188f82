"""The cost and accuracy of `--allocations`, beside memray. Arguments pick sections; none runs all.

memray is left out unless it can be imported. CPU=1 compares CPU times, for a busy machine.
"""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

from measure import TRACEREEL, heading, row, run, run_sections, verdict
from whole_programs import recording, results

PROGRAMS = Path(__file__).resolve().parent / "allocating_programs.py"
HAS_MEMRAY = find_spec("memray") is not None
CLOCK = 1 if os.environ.get("CPU") else 0
ROUNDS = int(os.environ.get("ROUNDS", "5"))


def memray(folder, *flags):
    return sys.executable, "-m", "memray", "run", "-q", "-f", "-o", folder / "memray.bin", *flags


def cost(folder):
    columns = "Recorded, s", "With `--allocations`, % more", "kB more"
    heading("The least of several runs", "Program", *columns, "Bare, s", "memray, % more")
    for name in ("sympy", "dicts_and_strings", "integers", "growing_text", "arrays"):
        launchers = [recording(folder), recording(folder, "--allocations"), (sys.executable,)]
        seconds, sizes = [[] for _ in launchers], [0] * len(launchers)
        for _ in range(ROUNDS):
            for number, how in enumerate(launchers):
                seconds[number].append(results(run(*how, PROGRAMS, name).output)[CLOCK])
                sizes[number] = (folder / "run.reel").stat().st_size
        plain, sampled, bare = map(min, seconds)
        theirs = "-"
        if HAS_MEMRAY:
            outputs = (run(*memray(folder), PROGRAMS, name).output for _ in range(ROUNDS // 2))
            theirs = f"{100 * (min(results(o)[CLOCK] for o in outputs) / bare - 1):.0f}"
        ours, added_kb = verdict(100 * (sampled / plain - 1), 5, 1), (sizes[1] - sizes[0]) / 1e3
        row(name, f"{plain:.2f}", ours, f"{added_kb:,.0f}", f"{bare:.2f}", theirs)


def leaks(folder):
    heading("A leak of 100 MB", "Made of", "Found, MB", "Error, %")
    for name in ("blocks", "arrays", "objects"):
        run(*recording(folder, "--allocations", "--manual"), PROGRAMS, f"leak_of_{name}")
        options = "--of", "allocations", "--mine", "--match", "lambda", "--format", "json"
        lines = json.loads(run(TRACEREEL, "stats", folder / "run.reel", *options).output)
        found_mb = sum(line["leaked_bytes"] for line in lines) / 1e6
        row(name, f"{found_mb:.1f}", verdict(abs(found_mb - 100), 10, 1))


if __name__ == "__main__":
    run_sections(cost, leaks)
