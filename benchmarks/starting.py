"""How long the commands take on a small recording, beside an earlier commit.

EARLIER_SOURCE is the `src` folder of that commit, compiled in place. For the rows with pandas,
PANDAS_FOLDER has it, from `pip install --target`; the environment itself should not.
"""

import functools
import os
import sys

from measure import TRACEREEL, heading, medians, row, run, run_sections, verdict

PROGRAM = """import json
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
json.dumps(fib(16))"""
API = "import sys, tracereel; tracereel.open(sys.argv[1]).stats()"
LIBRARIES = """import os
from tracereel._columnar import fast_start
fast_start.use_one_blas_thread()
fast_start.import_libraries()
os._exit(0)"""


@functools.cache
def recording_in(scratch):
    path = scratch / "small.reel"
    run(TRACEREEL, "record", "-q", "-o", path, "-c", PROGRAM)
    print(f"\nThe recording has {path.stat().st_size / 1000:.0f} kB.")
    return path


def compare(name, command, rounds, target=None, earlier_command=None):
    for pandas in dict.fromkeys(["", os.environ.get("PANDAS_FOLDER", "")]):
        earlier_path = ":".join(filter(None, [os.environ["EARLIER_SOURCE"], pandas]))
        sides = (
            ("env", f"PYTHONPATH={pandas}", *command),
            ("env", f"PYTHONPATH={earlier_path}", *(earlier_command or command)),
        )
        medians(*sides, rounds=1)  # Both get their bytecode.
        now, earlier = medians(*sides, rounds=rounds)
        ratio = verdict(now / earlier, target) if target else f"{now / earlier:.2f}"
        row(name, "yes" if pandas else "no", f"{now:.2f} s", f"{earlier:.2f} s", ratio)


def stats(scratch):
    command = TRACEREEL, "stats", recording_in(scratch)
    heading("Whole process", "", "pandas", "now", "earlier", "ratio")
    compare("stats", command, rounds=15, target=0.5)
    imports = sys.executable, "-c", LIBRARIES
    compare("Only importing NumPy and pyarrow", imports, rounds=7, earlier_command=command)


def others(scratch):
    path = recording_in(scratch)
    heading("Whole process", "", "pandas", "now", "earlier", "ratio")
    compare("info", (TRACEREEL, "info", path), rounds=5)
    compare("explain", (TRACEREEL, "explain", path), rounds=5)
    compare("Trace.stats", (sys.executable, "-c", API, path), rounds=5)
    record = (TRACEREEL, "record", "-o", scratch / "again.reel", "-c", PROGRAM)
    compare("record, with its summary", record, rounds=5)


if __name__ == "__main__":
    if "EARLIER_SOURCE" not in os.environ:
        print(f"Skipped: {__doc__}")
        sys.exit()
    run_sections(stats, others)
