"""Reading and writing a Tracy capture, beside Tracy's own tools.

`tracy-csvexport` must be on PATH, and for `recompress` also `tracy-update`. TRACY_CAPTURE names a
real capture of their version, whose threads are repeated until there are 20 million zones.
"""

import functools
import os
import shutil
import sys

from measure import TRACEREEL, heading, medians, peak_mb, row, run, run_sections, verdict

import tracereel
from tracereel.formats.tracy import container
from tracereel.formats.tracy._emitter import emit

ZONES = 20_000_000
BATCHES = """import sys, tracereel
print(sum(len(batch) for batch in tracereel.open(sys.argv[1]).batches("zones")))"""
#: Our name for each mode, the flags of `update`, and how often to run it.
MODES = {"zstd:3": ("-z 3", 5), "zstd:9": ("-z 9", 1), "fast": ("-4", 5), "slow": ("-h", 1)}


def repeated(path, zones):
    with tracereel.open(os.environ["TRACY_CAPTURE"]) as trace:
        source = trace._source
        capture = source.tables.capture
        copies = max(1, round(zones / capture["zones"]))
        threads = capture["threads"] + [
            thread | {"id": thread["id"] + (copy << 24)}
            for copy in range(1, copies)
            for thread in capture["threads"]
        ]
        totals = {name: capture[name] * copies for name in ("zones", "parents")}
        with container.open(path, "wb", compression="zstd:3", streams=4) as file:
            emit(capture | totals | {"threads": threads}, source.file_version, file)
    return path


@functools.cache
def capture_in(scratch):
    """As `tracy-capture` saves it: zstd 3, in four streams."""
    path = repeated(scratch / "repeated.tracy", ZONES)
    if shutil.which("tracy-update"):
        run("tracy-update", "-z", "3", "-j", "4", path, path := scratch / "capture.tracy")
    print(f"\n{run(TRACEREEL, 'check', path).output.split(': ')[-1].strip()}")
    return path


def stats(scratch):
    path = capture_in(scratch)
    ours, theirs = (TRACEREEL, "stats", path, "--format", "csv"), ("tracy-csvexport", path)
    heading("Statistics, whole process", "", "tracereel", "csvexport", "ratio")
    our_time, their_time = medians(ours, theirs, rounds=9)
    row("Time", f"{our_time:.2f} s", f"{their_time:.2f} s", verdict(our_time / their_time, 0.7))


def memory(scratch):
    path = capture_in(scratch)
    ours, theirs = (TRACEREEL, "stats", path, "--format", "csv"), ("tracy-csvexport", path)
    heading("Statistics, whole process", "", "tracereel", "csvexport", "ratio")
    our_mb, their_mb = peak_mb(*ours), peak_mb(*theirs)
    row("Memory", f"{our_mb:.0f} MB", f"{their_mb:.0f} MB", verdict(our_mb / their_mb, 0.333))
    large = peak_mb(TRACEREEL, "stats", repeated(scratch / "large.tracy", 10 * ZONES))
    row("Memory at ten times the size", f"{large:.0f} MB", "", verdict(large / our_mb, 1.1))


def batches(scratch):
    path = capture_in(scratch)
    theirs = ("sh", "-c", 'exec tracy-csvexport -u "$0" > /dev/null', path)
    our_time, their_time = medians((sys.executable, "-c", BATCHES, path), theirs, rounds=3)
    heading("Every zone, whole process", "Arrow batches", "csvexport -u", "ratio")
    row(f"{our_time:.2f} s", f"{their_time:.2f} s", verdict(our_time / their_time, 1 / 8, 3))


def recompress(scratch):
    if not shutil.which("tracy-update"):
        print("\nRecompressing is skipped: it needs tracy-update.")
        return
    path, ours, theirs = capture_in(scratch), scratch / "ours.tracy", scratch / "theirs.tracy"
    heading("Recompressing", "mode", "streams", "tracereel", "update", "ratio", "sizes")
    for mode, (flags, rounds) in MODES.items():
        for streams in (1, 4):
            our_time, their_time = medians(
                (TRACEREEL, "convert", path, ours, "--compression", mode, "--streams", streams),
                ("tracy-update", *flags.split(), "-j", streams, path, theirs),
                rounds=rounds,
            )
            sizes = " and ".join(f"{file.stat().st_size / 1e6:.1f}" for file in (ours, theirs))
            times = f"{our_time:.2f} s", f"{their_time:.2f} s", verdict(our_time / their_time, 1)
            row(mode, streams, *times, f"{sizes} MB")


def size(scratch):
    path, reel = capture_in(scratch), scratch / "capture.reel"
    run(TRACEREEL, "convert", path, reel)
    ours, theirs = reel.stat().st_size, path.stat().st_size
    heading("Size", ".reel", "Tracy, zstd 3", "ratio")
    row(f"{ours / 1e6:.1f} MB", f"{theirs / 1e6:.1f} MB", verdict(ours / theirs, 1))


if __name__ == "__main__":
    if not shutil.which("tracy-csvexport") or "TRACY_CAPTURE" not in os.environ:
        print(f"Skipped: {__doc__}")
        sys.exit()
    run_sections(stats, memory, batches, recompress, size)
