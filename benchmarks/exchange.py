"""Chrome's JSON, Perfetto and Parquet, beside `json.load`, VizTracer and pyarrow.

It needs 3 GB of disk and 12 GB of memory, most of it for the peers.
"""

import gzip
import itertools
import json
import statistics
import sys
from pathlib import Path

from measure import TRACEREEL, heading, medians, peak_mb, row, run, run_sections, verdict

WORKLOADS = Path(__file__).with_name("workloads.py")
GIGABYTE = 10**9
LOAD = "import json, os, sys; json.load(open(sys.argv[1])) is None or os._exit(0)"
VIZTRACER = """
import os, sys, time, viztracer
sys.path.insert(0, os.path.dirname(sys.argv[1]))
from workloads import WORKLOADS
work = WORKLOADS[sys.argv[2]](int(sys.argv[3]))
tracer = viztracer.VizTracer(tracer_entries=10**7, verbose=0, ignore_c_function=True)
tracer.start(); work(); tracer.stop()
start = time.perf_counter()
tracer.save(sys.argv[4])
print(time.perf_counter() - start, flush=True)
os._exit(0)
"""
RECORD = """
import os, sys, tracereel
sys.path.insert(0, os.path.dirname(sys.argv[1]))
from workloads import WORKLOADS
work = WORKLOADS[sys.argv[2]](int(sys.argv[3]))
with tracereel.record(sys.argv[4]):
    work()
"""
PYARROW = """
import sys, time, pyarrow.parquet, tracereel
zones = tracereel.open(sys.argv[1]).zones
start = time.perf_counter()
pyarrow.parquet.write_table(zones, sys.argv[2])
print(time.perf_counter() - start)
"""
CALLS = {"fib": 32, "sympy": 2}


def calls_of(folder, workload):
    path = folder / f"{workload}.reel"
    if not path.exists():
        run(sys.executable, "-c", RECORD, WORKLOADS, workload, CALLS[workload], path)
    facts = json.loads(run(TRACEREEL, "info", path, "--format", "json").output)
    return path, facts["rows"]["zones"]


def viztracer_saves(folder, workload):
    path = folder / f"{workload}.json"
    return float(
        run(sys.executable, "-c", VIZTRACER, WORKLOADS, workload, CALLS[workload], path).output
    )


def write_like_pytorch(path):
    """The events of a real PyTorch trace, laid out as it does, again and again at later times."""
    sample = Path(__file__).parents[1] / "tests/data/chrome/torch_cpu_train.json.gz"
    text = gzip.decompress(sample.read_bytes()).decode()
    events = text[text.index("[", text.index('"traceEvents"')) + 1 : text.rindex("]")]
    with open(path, "w") as file:
        file.write('{"traceEvents": [' + events)
        for turn in itertools.takewhile(lambda _: file.tell() < GIGABYTE, itertools.count(1)):
            file.write("," + events.replace('"ts": 73381100', f'"ts": {73381100 + turn}'))
        file.write("]}")


def perfetto(folder):
    heading(
        "Saving the same calls, seconds", "Workload", "Calls", "VizTracer", "To Perfetto", "Ratio"
    )
    for workload in CALLS:
        reel, count = calls_of(folder, workload)
        theirs = viztracer_saves(folder, workload)
        ours = median_conversion(reel, folder / "out.pftrace")
        row(
            workload,
            f"{count:,}",
            f"{theirs:.1f}",
            f"{ours:.2f}",
            verdict(ours / theirs, 1 / 20, 3),
        )


def median_conversion(trace, output, rounds=5):
    times = []
    for _ in range(rounds):
        run("rm", "-rf", output)
        times.append(run(TRACEREEL, "convert", trace, output).seconds)
    return sorted(times)[rounds // 2]


def reading_json(folder):
    heading("stats on JSON, seconds", "Like", "GB", "json.load", "stats", "Ratio", "Peak MB")
    if not (folder / "fib.json").exists():
        viztracer_saves(folder, "fib")
    write_like_pytorch(folder / "torch.json")
    for name, path in (("VizTracer", folder / "fib.json"), ("PyTorch", folder / "torch.json")):
        stats = TRACEREEL, "stats", path
        theirs, ours = medians((sys.executable, "-c", LOAD, path), stats, rounds=3)
        times = f"{theirs:.1f}", f"{ours:.1f}", verdict(ours / theirs, round(1 / 3, 3))
        row(name, f"{path.stat().st_size / GIGABYTE:.2f}", *times, verdict(peak_mb(*stats), 600, 0))


def parquet(folder):
    heading("Writing Parquet, seconds", "Workload", "Zones", "pyarrow", "convert", "Ratio")
    for workload in CALLS:
        reel, count = calls_of(folder, workload)
        command = sys.executable, "-c", PYARROW, reel, folder / "table.parquet"
        rounds = [
            (float(run(*command).output), median_conversion(reel, folder / "out.parquet", 1))
            for _ in range(15)
        ]
        theirs, ours = map(statistics.median, zip(*rounds, strict=True))
        row(workload, f"{count:,}", f"{theirs:.2f}", f"{ours:.2f}", verdict(ours / theirs, 2))


if __name__ == "__main__":
    run_sections(perfetto, reading_json, parquet)
