"""The cost of findings: `python benchmarks/explaining.py [SECTION ...]`. It needs SymPy."""

import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from measure import ENVIRONMENT, TRACEREEL, heading, row, run, run_sections, verdict

import tracereel

HERE = Path(__file__).parent
WORKLOADS = HERE / "workloads.py"
#: It runs a program, and prints when that has ended.
TIMED = """
import runpy, sys, time
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
print(time.time(), flush=True)
import os; os._exit(0)
"""
# The worst case: nearly all calls are own code, and yet every batch has something to fold.
MIXED = """
import json
def leaf(number): return number
def step(number):
    for inner in range(20): leaf(inner)
    if not number % 50: json.dumps(number)
for number in range(4_800_000): step(number)
"""
# The service of the examples, with more requests.
SERVICE = f"""
import runpy, socket, sys, threading, uvicorn
web = runpy.run_path({str(HERE.parent / "examples/web.py")!r})
listener = socket.create_server(("127.0.0.1", 0))
server = uvicorn.Server(uvicorn.Config(web["app"], log_level="warning"))
threading.Thread(target=server.run, args=[[listener]]).start()
for _ in range(int(sys.argv[1])):
    web["visit"](listener.getsockname()[1])
server.should_exit = True
"""


def calls_in(path):
    with tracereel.open(path) as trace:
        return trace._row_count("zones")


def seconds_after_the_program(output, program, *options):
    words = [
        TRACEREEL,
        "record",
        "-o",
        output,
        *options,
        "--",
        sys.executable,
        "-c",
        TIMED,
        *program,
    ]
    done = subprocess.run(list(map(str, words)), capture_output=True, env=ENVIRONMENT, check=True)
    return time.time() - float(done.stdout.split()[-1])


def summary(folder):
    columns = "Workload", "Calls", "With `-q` s", "With the summary s", "Slowest s"
    heading("From the program's end to the command's", *columns)
    output, service = folder / "run.reel", folder / "service.py"
    service.write_text(SERVICE)
    programs = [("fib", (WORKLOADS, "fib", 30), 0.5), ("SymPy", (WORKLOADS, "sympy", 2), 0.5)]
    programs += [("FastAPI", (service, 13), 0.5), ("Nothing", (WORKLOADS, "fib", 1), 0.5)]
    programs += [("fib", (WORKLOADS, "fib", 33), 2), ("SymPy", (WORKLOADS, "sympy", 7), 2)]
    programs += [("fib", (WORKLOADS, "fib", 36), 2)]
    for name, program, limit in programs:
        rounds = 5 if limit < 1 else 1
        quiet = seconds_after_the_program(output, program, "-q")
        times = [seconds_after_the_program(output, program) for _ in range(rounds)]
        median = verdict(statistics.median(times), limit)
        row(
            name,
            f"{calls_in(output):,}",
            f"{quiet:.2f}",
            median,
            f"{max(times):.2f}",
        )


def long_run(folder):
    heading("100 million calls", "Workload", "Calls", "Command", "Seconds", "To `stats`", "MB")
    service = folder / "service.py"
    service.write_text(SERVICE)
    programs = {"fib": (WORKLOADS, "fib", 38), "SymPy": (WORKLOADS, "sympy", 72)}
    for name, program in (programs | {"FastAPI": (service, 520), "Mixed": ("-c", MIXED)}).items():
        if not (output := folder / f"{name}.reel").exists():
            run(TRACEREEL, "record", "-q", "-o", output, *program)
        commands = ["stats"], ["stats", "--mine"], ["explain"]
        rounds = [
            [
                run(TRACEREEL, *words, output, "--format", "json", watch_memory=True)
                for words in commands
            ]
            for _ in range(3)
        ]
        assert all(json.loads(done.output) for done in rounds[0])
        seconds = [
            statistics.median(done.seconds for done in runs) for runs in zip(*rounds, strict=True)
        ]
        for number, words in enumerate(commands):
            ratio = verdict(seconds[number] / seconds[0], 2)
            memory = verdict(max(runs[number].own_mb for runs in rounds), 400, 0)
            row(
                name,
                f"{calls_in(output):,}",
                " ".join(words),
                f"{seconds[number]:.1f}",
                ratio,
                memory,
            )


if __name__ == "__main__":
    run_sections(summary, long_run)
