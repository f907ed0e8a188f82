"""The cost of findings: `python benchmarks/explaining.py [SECTION ...]`. It needs SymPy."""

import json
import random
import statistics
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

from measure import ENVIRONMENT, TRACEREEL, heading, row, run, run_sections, verdict
from sample_reports import cpu_seconds

import tracereel
from tracereel.formats._reel.appender import Appender, parse_settings
from tracereel.formats._reel.payloads import Payload
from tracereel.formats._reel.sample_encoding import SampleEncoder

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
# Every switch of the GIL begins a new row of samples for each thread that waits.
CONTENDING = """
import json, sys, threading, time
lock, end = threading.Lock(), time.monotonic() + float(sys.argv[1])
def descend(depth):
    if depth: return descend(depth - 1)
    sum(range(200_000))
    with lock: json.dumps(list(range(300)), indent=1)
def work():
    while time.monotonic() < end: descend(20)
for _ in range(100): threading.Thread(target=work).start()
"""
#: It prints the CPU time of the summary's reading, in a process that has done its imports.
SUMMARY = """
import sys, time, numpy.ma, pyarrow.compute, tracereel, tracereel._analysis.explain.digest
from tracereel._cli.summary.answer import answer_lines
pyarrow.array([""])
start = time.process_time()
answer_lines(tracereel.open(sys.argv[1]))
print(time.process_time() - start)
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


def write_a_million_rows(path):
    """As the collector stores them: 100 threads, and 5,000 stacks of 30 frames in 500 functions."""
    chance, encoder = random.Random(1), SampleEncoder(10**7)
    places = [(site, site + 1) for site in range(500)]
    stacks = [(*places[:15], *chance.choices(places, k=15)) for _ in range(5000)]
    stacks_of = [chance.choices(stacks, k=200) for _ in range(100)]
    with open(path, "wb") as file, Appender(file, parse_settings()) as appender:
        appender.set_metadata({"python": "3.11.7", "sampling": {"interval_ns": 10**7}})
        appender.define(
            "tracks", [{"id": n, "kind": "thread", "name": f"t{n}"} for n in range(100)]
        )
        names = ({"id": site, "name": f"f{site}", "function": f"f{site}"} for site, _ in places)
        appender.define("sites", [name | {"file": "/app/a.py", "line": 1} for name in names])
        for second in range(1, 101):
            rows = []
            for ns, track in product(
                range(second * 10**9, (second + 1) * 10**9, 10**7), range(100)
            ):
                wait = chance.choice([None, "io"]), None, None, None, False
                rows.append((track, ns, ns, 1, 1, chance.choice(stacks_of[track]), *wait))
            for payload in encoder.encode(rows):
                appender.add(Payload, *payload)
        appender.finish()


def samples(folder):
    commands = {"`stats --of lines`": ("stats", "--of", "lines"), "`explain`": ("explain",)}
    columns = "Samples", "Rows", *commands, "The summary", "MB of `explain`"
    heading("Many samples, CPU seconds", "Trace", *columns)
    paths = {"100 threads": folder / "threads.reel", "Made up": folder / "made_up.reel"}
    options = "-q", "--sample-interval", "1ms", "-o", paths["100 threads"]
    run(TRACEREEL, "record", *options, "--", sys.executable, "-c", CONTENDING, 15)
    write_a_million_rows(paths["Made up"])
    for name, path in paths.items():
        with tracereel.open(path) as trace:
            counts = trace.sql("select sum(coalesce(count, 1))::bigint n, count(*) r from samples")
        seconds = []
        for words in commands.values():
            before = cpu_seconds()
            peak_mb = run(TRACEREEL, *words, path, watch_memory=True).own_mb
            seconds.append(cpu_seconds() - before)
        seconds.append(float(run(sys.executable, "-c", SUMMARY, path).output))
        sizes = (f"{number:,}" for number in counts.to_pylist()[0].values())
        row(name, *sizes, *(f"{each:.2f}" for each in seconds), f"{peak_mb:.0f}")


if __name__ == "__main__":
    run_sections(summary, long_run, samples)
