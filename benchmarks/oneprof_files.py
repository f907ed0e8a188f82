"""oneprof's storage beside plain files, and `metrics` beside DuckDB. Arguments pick sections."""

import json
import statistics
import struct
import sys
import time

import numpy as np
from measure import heading, peak_mb, row, run, run_sections, verdict

from tracereel.formats.oneprof import MetricReader, MetricStorage

SAMPLES, METRICS, RUNS = 1_000_000, 45, 100_000
NAMES = ["GpuTime", "GpuCoreClocks", "QueryBeginTime", *(f"m{n}" for n in range(3, METRICS))]
RATIOS = range(3, 18)

# Each prints its seconds from the files to the result, and two figures of that result.
OURS = """import json, sys, time, duckdb
import tracereel.formats.oneprof._reader, tracereel._analysis.metrics.zone_metrics
start = time.perf_counter()
table = tracereel.open(sys.argv[1]).metrics(by="run")
"""
DUCKDB = f"""import json, sys, time, duckdb, numpy as np, pyarrow as pa
duckdb.sql("set enable_progress_bar = false")
start = time.perf_counter()
cells = np.memmap(sys.argv[1] + "/data.1.0.bin", "u8", "r").reshape(-1, {METRICS}, 2)[:, :, 1]
columns = np.ascontiguousarray(cells.T)
samples = pa.table({{name: np.ascontiguousarray(column.view("f4")[::2]) if n in {RATIOS} else column
                    for n, (name, column) in enumerate(zip({NAMES}, columns))}})
runs = pa.table(dict(np.load(sys.argv[1] + "/runs.npz")))
sums = [f"sum({{name}} * GpuCoreClocks) / sum(GpuCoreClocks) as {{name}}" if n in {RATIOS}
        else f"{{'min' if n == 2 else 'sum'}}({{name}}) as {{name}}"
        for n, name in enumerate({NAMES})]
start = time.perf_counter() if sys.argv[2:] else start
table = duckdb.sql(f'''select id, {{", ".join(sums)}} from runs join samples
                       on QueryBeginTime between first_ns and last_ns group by id''')
table = table.to_arrow_table()
"""
REPORT = """seconds = time.perf_counter() - start
print(json.dumps([seconds, *(float(sum(table[name].to_pylist())) for name in ("m3", "m44"))]))"""


def take_turns(*actions, rounds, prepare=lambda: None):
    def seconds(action):
        prepare()
        start = time.perf_counter()
        action()
        return time.perf_counter() - start

    steps = [1, -1] * (rounds // 2)  # Each goes first in half of the rounds.
    times = [[seconds(action) for action in actions[::step]][::step] for step in steps]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def storage(scratch):
    large, small, path = bytes(8 << 20), bytes(256), scratch / "data.1.raw"

    def remove():
        path.unlink(missing_ok=True)

    def append(data, count, is_ours):
        with MetricStorage(0, 1, "raw", scratch) if is_ours else open(path, "wb", 1 << 20) as file:
            add = file.append if is_ours else file.write
            for _ in range(count):
                add(data)

    def read(is_ours):
        with MetricReader(0, 1, "raw", scratch) if is_ours else open(path, "rb") as file:
            take = file.read_chunk if is_ours else file.read
            while take(len(large)):
                pass

    heading("Storage", "", "tracereel", "A plain file", "Ratio of times")
    for title, action in (("Appends", lambda ours: append(large, 64, ours)), ("Reads", read)):
        prepare = remove if action is not read else lambda: None
        sides = lambda a=action: a(True), lambda a=action: a(False)
        times = take_turns(*sides, rounds=20, prepare=prepare)
        speeds = (f"{64 * len(large) / seconds / 1e9:.2f} GB/s" for seconds in times)
        row(f"{title} of 8 MiB", *speeds, verdict(times[0] / times[1], round(1 / 0.9, 2)))
    count = 500_000
    times = take_turns(
        *(lambda o=ours: append(small, count, o) for ours in (1, 0)), rounds=12, prepare=remove
    )
    costs = (f"{seconds / count * 1e9:.0f} ns" for seconds in times)
    row("An append of 256 bytes", *costs, verdict(times[0] / times[1], 2.5))


def write_result(folder):
    generator = np.random.default_rng(7)
    with open(folder / "data.1.0.bin", "wb") as file:
        for start in range(0, SAMPLES, 50_000):
            cells = np.ones((50_000, METRICS, 2), "<u8")
            cells[:, :, 1] = generator.integers(1, 10**6, (50_000, METRICS))
            cells[:, 2, 1] = 1000 * np.arange(start, start + 50_000)
            cells[:, RATIOS, 0] = 2
            cells[:, RATIOS, 1] = generator.random((50_000, len(RATIOS)), "f4").view("u4")
            cells.tofile(file)
    runs = np.ones(
        RUNS,
        [("kernel", "<u4"), ("count", "<u8"), ("start", "<u8"), ("end", "<u8"), ("tile", "<u4")],
    )
    runs["kernel"], runs["tile"], runs["start"] = 0, 0, 10_000 * np.arange(RUNS)
    runs["end"] = runs["start"] + generator.integers(5000, 12_000, RUNS).astype("u8")
    head = struct.pack("<IIQQ1s5Q1sQ", 1, 0, 0, 1, b"G", 1, 10**9, 2**64 - 1, 1, 1, b"k", RUNS)
    (folder / "result.1.bin").write_bytes(head + runs.tobytes())
    np.savez(folder / "runs.npz", id=np.arange(RUNS), first_ns=runs["start"], last_ns=runs["end"])
    kinds = {2: "UINT64, TIMESTAMP"} | dict.fromkeys(RATIOS, "FLOAT32, RATIO")
    lines = (
        f"Metric {n}: {name} () [{kinds.get(n, 'UINT64, EVENT')}, G]\n"
        for n, name in enumerate(NAMES)
    )
    (folder / "metric-list.txt").write_text("".join(lines))


def metrics(scratch):
    write_result(scratch)
    ours, theirs = ((sys.executable, "-c", code + REPORT, scratch) for code in (OURS, DUCKDB))
    commands = ours, theirs, (*theirs, "the query alone")
    results = np.array([[json.loads(run(*c).output) for c in commands] for _ in range(5)])
    np.testing.assert_allclose(results[:, 0, 1:], results[:, 1, 1:], 1e-6)
    mine, whole, alone = np.median(results[:, :, 0], axis=0)
    heading(
        f"{SAMPLES:,} samples of {METRICS} metrics, {RUNS:,} runs", "", "tracereel", "DuckDB", ""
    )
    row("From the files", f"{mine:.2f} s", f"{whole:.2f} s", verdict(mine / whole, 1))
    row("Against the query alone", "", f"{alone:.2f} s", verdict(mine / alone, 1))
    mine, peers = peak_mb(*ours), peak_mb(*theirs)
    row("Memory", f"{mine:.0f} MB", f"{peers:.0f} MB", verdict(mine, 500, digits=0))


if __name__ == "__main__":
    run_sections(storage, metrics)
