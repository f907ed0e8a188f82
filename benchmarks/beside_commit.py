"""The time of each main operation, beside another build of tracereel.

Usage: beside_commit.py OTHER_PYTHON [WORD]...

OTHER_PYTHON has the other build installed. With words, only the rows that contain one are run.
Both sides get the same inputs and take turns. A row that looks slower gets more turns.
"""

import glob
import shlex
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from measure import TRACEREEL, heading, interval, print_machine, row, run, verdict
from oneprof_files import write_result

from tracereel.formats import ctf

LIMIT = 1.05
FEWEST_PAIRS, MOST_PAIRS = 6, 24
FORMATS = ("tracy", "prof", "json", "pftrace", "parquet")
PROGRAM = """
import argparse, ast, inspect, sys
source = inspect.getsource(argparse)
for _ in range(int(sys.argv[1])):
    ast.unparse(ast.parse(source))
"""
MARKS = """
import tracereel
for _ in range(2_000_000):
    with tracereel.zone("x"):
        pass
"""
SCRIPTS = {
    "Reading every field of CTF": "import tracereel; tracereel.open('events').events_by_name()",
    "`ctf.Writer`, event by event": """
from tracereel.formats import ctf
with ctf.Writer("out") as writer:
    event_type = writer.stream_type("app").event_type("tick", {"id": "i64", "name": "string"})
    for time in range(300_000):
        event_type.add(time, {"id": time, "name": "a"})
""",
    "oneprof's small appends": """
import os
from tracereel.formats.oneprof import MetricStorage
os.mkdir("out")
with MetricStorage(0, 1, "raw", "out") as storage:
    for _ in range(3_000_000):
        storage.append(b"sixteen of these")
""",
}
COMMANDS = [
    "--help",
    "record -q -o out.reel -c pass",
    "record -q -o out.reel program.py 20",
    "record -q -o out.reel --manual marks.py",
    "info small.reel",
    "stats small.reel",
    *(f"stats a.{extension}" for extension in ("reel", *FORMATS)),
    "stats a.ctf",
    "stats events --pair begin end",
    "stats events --pair begin end --pair-key id",
    "stats a.reel --tree",
    "stats a.reel --since 100ms",
    "stats a.reel a.reel a.reel a.reel --jobs 2",
    "sql a.reel 'select name, max(dur_ns) from zones group by all'",
    "metrics oneprof",
    "diff a.reel a.reel",
    "report a.reel -o out.html",
    "report a.reel -o out.html --since 100ms",
    "merge a.reel small.reel -o out.reel",
    *(f"convert a.reel out.{extension}" for extension in ("reel", *FORMATS, "pstats")),
    "convert a.reel out --to ctf",
    "convert a.tracy out.tracy",
]


def write_inputs(folder):
    (folder / "program.py").write_text(PROGRAM)
    (folder / "marks.py").write_text(MARKS)
    run(TRACEREEL, "record", "-o", "a.reel", "program.py", 20, cwd=folder)
    run(TRACEREEL, "record", "-o", "small.reel", "-c", "pass", cwd=folder)
    for extension in FORMATS:
        run(TRACEREEL, "convert", "a.reel", f"a.{extension}", cwd=folder)
    run(TRACEREEL, "convert", "a.reel", "a.ctf", "--to", "ctf", cwd=folder)
    (folder / "oneprof").mkdir()
    write_result(folder / "oneprof")
    ids = np.arange(1_000_000)
    with ctf.Writer(folder / "events") as writer:
        for delay, name in enumerate(("begin", "end")):
            event_type = writer.stream_type("app").event_type(name, {"vtid": "i64", "id": "i64"})
            columns = {"ts_ns": 10 * ids + delay, "vtid": 1 + ids % 4, "id": ids}
            event_type.add_batch("ts_ns", pa.record_batch(columns))


def compare(title, arguments, other_python, folder):
    def seconds(python):
        shutil.rmtree(folder / "out", ignore_errors=True)
        shutil.rmtree(folder / "out.parquet", ignore_errors=True)
        for path in glob.glob("out.*", root_dir=folder):
            (folder / path).unlink()
        return run(python, *arguments, cwd=folder).seconds

    pairs, ratios = [], []
    while len(pairs) < FEWEST_PAIRS or (
        statistics.median(ratios) > 1.03 and len(pairs) < MOST_PAIRS
    ):
        # Each side goes first in half of the pairs.
        theirs, ours, ours_again, theirs_again = map(
            seconds, (other_python, sys.executable, sys.executable, other_python)
        )
        pairs += [(theirs, ours), (theirs_again, ours_again)]
        ratios = sorted(ours / theirs for theirs, ours in pairs)
    times = (f"{statistics.median(column):.3f} s" for column in zip(*pairs, strict=True))
    spread = "{:.2f} to {:.2f}".format(*interval(ratios))
    row(title, *times, verdict(statistics.median(ratios), LIMIT), spread)


def main():
    other_python, *words = sys.argv[1:]
    rows = {f"`{line}`": ["-m", "tracereel", *shlex.split(line)] for line in COMMANDS}
    rows |= {title: ["-c", script] for title, script in SCRIPTS.items()}
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(Path(scratch))
        heading("Whole processes", "", "The other build", "This one", "Ratio", "95% interval")
        for title, arguments in rows.items():
            if not words or any(word in title for word in words):
                compare(title, arguments, Path(other_python).absolute(), Path(scratch))


if __name__ == "__main__":
    main()
