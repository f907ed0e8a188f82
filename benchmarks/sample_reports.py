"""Trees, comparisons and exports of a million samples: `sample_reports.py reports`."""

import resource

import numpy as np
import pyarrow as pa
from measure import TRACEREEL, heading, row, run, run_sections

import tracereel
from tracereel._columnar.trace_builder import TraceBuilder
from tracereel._model.schemas import SCHEMAS, batch_from_arrays

SAMPLES, THREADS, FUNCTIONS, STACKS, DEPTH, INTERVAL_NS = 1_000_000, 8, 2000, 5000, 30, 10**7
BATCH = 10_000


class Sampled(TraceBuilder):
    """Each sample is one of STACKS at random. They share their outer half, as a server's do."""

    def __init__(self):
        super().__init__("made up")
        for n in range(THREADS):
            self.add("tracks", (n, "thread", f"worker {n}", 1, 1 + n))
        for n in range(FUNCTIONS):
            self.add("sites", (n, f"function_{n}", f"function_{n}", f"/app/m{n % 50}.py", n))

    def read(self, table, window):
        return self._samples() if table == "samples" else super().read(table, window)

    def _samples(self):
        chance = np.random.default_rng(1)
        stacks = chance.integers(0, FUNCTIONS, (STACKS, DEPTH), np.int32)
        stacks[:, DEPTH // 2 :] = stacks[0, DEPTH // 2 :]
        offsets = np.arange(BATCH + 1, dtype=np.int32) * DEPTH
        for first in range(0, SAMPLES, BATCH):
            numbers = np.arange(first, first + BATCH)
            sites = stacks[chance.integers(0, STACKS, BATCH)].ravel()
            yield batch_from_arrays(
                SCHEMAS["samples"],
                track=pa.array(numbers % THREADS),
                ts_ns=pa.array(numbers // THREADS * INTERVAL_NS),
                stack=pa.ListArray.from_arrays(offsets, sites),
                lines=pa.ListArray.from_arrays(offsets, sites + 1),
                waiting=pa.repeat(False, BATCH),
                weight_ns=pa.repeat(INTERVAL_NS, BATCH),
            )


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def reports(folder):
    heading(f"{SAMPLES:,} samples, {DEPTH} frames deep", "Command", "CPU seconds", "Peak MB")
    path = folder / "samples.reel"
    with tracereel.Trace(Sampled()) as trace:
        trace.save(path)
    commands = {
        "stats": ("stats", path),
        "stats --tree": ("stats", path, "--tree"),
        "stats --of lines": ("stats", path, "--of", "lines"),
        "diff, of two such": ("diff", path, path, "--jobs", "1"),
        "report": ("report", path, "-o", folder / "out.html"),
    }
    for extension in ("folded", "json", "pftrace", "tracy"):
        commands[f"convert to .{extension}"] = ("convert", path, folder / f"out.{extension}")
    for name, arguments in commands.items():
        before = cpu_seconds()
        peak_mb = run(TRACEREEL, *arguments, watch_memory=True).own_mb
        row(name, f"{cpu_seconds() - before:.1f}", f"{peak_mb:.0f}")


if __name__ == "__main__":
    run_sections(reports)
