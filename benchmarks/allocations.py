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
ROUNDS = int(os.environ.get("ROUNDS", "6"))


def memray(folder):
    """As it runs by default, which leaves out Python's small objects."""
    return sys.executable, "-m", "memray", "run", "-q", "-f", "-o", folder / "memray.bin"


def least_seconds(name, *launchers, rounds):
    """Of runs that take turns, so that a busy moment costs every side."""
    times = [
        [results(run(*how, PROGRAMS, name).output)[CLOCK] for how in launchers]
        for _ in range(rounds)
    ]
    return map(min, zip(*times, strict=True))


def cost(folder):
    columns = "Recorded, s", "With `--allocations`, % more", "memray, % more than untraced"
    heading("The least of several runs", "Program", *columns)
    for name in ("sympy", "dicts_and_strings", "integers", "growing_text", "arrays"):
        both = recording(folder), recording(folder, "--allocations")
        plain, sampled = least_seconds(name, *both, rounds=ROUNDS)
        theirs = "not installed"
        if HAS_MEMRAY:
            bare, traced = least_seconds(name, (sys.executable,), memray(folder), rounds=2)
            theirs = f"{100 * (traced / bare - 1):.0f}"
        row(name, f"{plain:.2f}", verdict(100 * (sampled / plain - 1), 5, 1), theirs)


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
