"""Records service.py for a long time, whole and with `--last` at once: `soak.py [MINUTES]`.

It exits with 1 if memory or descriptors grow, the timeline drifts, or anything is missing.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil
from measure import ENVIRONMENT, TRACEREEL, heading, print_machine, row

import tracereel

OPTIONS = ("--tasks", "--metrics", "--switches", "--gc", "--logging")
MODES = {"Whole": (), "`--last 30s`": ("--last", "30s")}
MOST_GROWTH_MB, MOST_DESCRIPTORS, MOST_DRIFT_NS = 4, 2, 10_000
DRIFT = """
    with marks as (
        select name, ts_ns, value::bigint as clock, lead(clock) over (order by ts_ns) as next
        from counters where name in ('before', 'after'))
    select max(greatest(clock - ts_ns, ts_ns - next, 0)) from marks where name = 'before'"""


class Soak:
    def __init__(self, folder, options, seconds):
        folder.mkdir()
        self.path, self.pools, self.samples = folder / "run.reel", folder / "pools", []
        self.pools.mkdir()
        service = Path(__file__).with_name("service.py")
        self.collector = psutil.Popen(
            [TRACEREEL, "record", "-q", "-o", self.path, *OPTIONS, *options, service, str(seconds)],
            stdout=subprocess.PIPE,
            env=ENVIRONMENT | {"TRACEREEL_POOL_DIR": str(self.pools)},
        )

    def sample(self):
        with suppress(psutil.Error, ValueError):  # It is starting, or has just ended.
            program = min(self.collector.children(), key=lambda p: (p.create_time(), p.pid))
            both = (self.collector, program)
            megabytes = [process.memory_info().rss / 1e6 for process in both]
            self.samples.append([*megabytes, *(process.num_fds() for process in both)])

    def early_and_late(self):
        """For each measure, its medians in the second tenth of the run and in the last."""
        tenth = len(self.samples) // 10
        columns = zip(*self.samples, strict=True)
        return [(median(c[tenth : 2 * tenth]), median(c[-tenth:])) for c in columns]

    def report(self, title, is_whole):
        made = json.loads(self.collector.communicate()[0])
        with tracereel.open(self.path, strict=True) as trace:
            drift = trace.sql(DRIFT)[0][0].as_py()
            rows = trace.stats(by="name").to_pylist()
            losses = trace.losses.num_rows
        found = {row["name"]: row["count"] + row["unfinished"] for row in rows}
        missing = sum(abs(n - found.get(name, 0)) for name, n in made.items()) if is_whole else 0
        left = losses + missing + len(os.listdir(self.pools))
        changes = self.early_and_late()
        row(
            title,
            *(f"{early:.1f} to {late:.1f}" for early, late in changes),
            drift,
            left,
            f"{sum(found.values()):,}",
            f"{self.path.stat().st_size / 1e6:.1f}",
            made,
        )
        limits = [MOST_GROWTH_MB] * 2 + [MOST_DESCRIPTORS] * 2
        grew = any(b - a > most for (a, b), most in zip(changes, limits, strict=True))
        return grew or drift > MOST_DRIFT_NS or left or self.collector.returncode


def main(minutes=30.0):
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        soaks = {
            title: Soak(Path(scratch, str(number)), options, minutes * 60)
            for number, (title, options) in enumerate(MODES.items())
        }
        while all(soak.collector.poll() is None for soak in soaks.values()):
            for soak in soaks.values():
                soak.sample()
            time.sleep(0.5)
        heading(
            f"{minutes:g} minutes of a service",
            *("Recording", "Collector MB", "Program MB", "Collector's files", "Program's files"),
            *("Worst drift, ns", "Lost or left", "Zones", "File MB", "Made"),
        )
        failed = [soak.report(title, not MODES[title]) for title, soak in soaks.items()]
    return any(failed)


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
