"""`--keep-slow` on a Django service under load: `keep_slow.py [SECONDS [RATE]]`.

slow_service.py runs twice at once for SECONDS (default 90), recorded in full and with the option.
RATE is in requests a second; the default, 0, is as many as it can serve. Sizes and CPU times are
given for each request, since the two runs may not serve the same number.

It exits with 1 if a slow request is missing, the file is above 2% of the full one, a count is
wrong, or the collector's memory grows.
"""

import json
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

MODES = {"In full": (), "`--keep-slow 250ms`": ("--keep-slow", "250ms")}
MOST_SHARE, MOST_GROWTH_MB = 0.02, 4
WARM_UP_REQUESTS, QUERIES_IF_SLOW = 20, 100
KEPT_IN_DETAIL = f"""
    select r.path from requests r join zones z
        on z.track = r.track and z.start_ns between r.start_ns and r.start_ns + r.dur_ns
    where r.dur_ns >= 300e6 and z.name = 'SQLCompiler.execute_sql'
    group by r.path having count(*) = {QUERIES_IF_SLOW}"""


class Run:
    def __init__(self, path, options, seconds, rate):
        self.path, self.megabytes = path, []
        service = Path(__file__).with_name("slow_service.py")
        self.collector = psutil.Popen(
            [TRACEREEL, "record", "-q", "-o", path, *options, service, str(seconds), str(rate)],
            stdout=subprocess.PIPE,
            env=ENVIRONMENT,
        )

    def sample(self):
        with suppress(psutil.Error):  # It has just ended.
            if resident := self.collector.memory_info().rss:
                self.megabytes.append(resident / 1e6)

    def finish(self):
        self.said = json.loads(self.collector.communicate()[0].splitlines()[-1])
        self.size = self.path.stat().st_size
        self.size_per_request = self.size / self.said["served"]
        tenth = max(1, len(self.megabytes) // 10)
        self.early_mb = median(self.megabytes[2 * tenth : 3 * tenth])
        self.late_mb = median(self.megabytes[-tenth:])


def check(run):
    """How many slow requests have all their detail, and by how many the counts are off."""
    with tracereel.open(run.path, strict=True) as trace:
        found = set(trace.sql(KEPT_IN_DETAIL)["path"].to_pylist())
        requests = sum(trace.stats(of="requests")["count"].to_pylist())
        calls = sum(trace.stats(match="^(basket|orders)$")["count"].to_pylist())
    served = run.said["served"] + WARM_UP_REQUESTS
    return len(found.intersection(run.said["slow"])), abs(requests - served) + abs(calls - served)


def main(seconds=90.0, rate=0.0):
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        paths = (Path(scratch, f"{number}.reel") for number in range(len(MODES)))
        runs = [Run(*pair, seconds, rate) for pair in zip(paths, MODES.values(), strict=True)]
        while all(run.collector.poll() is None for run in runs):
            for run in runs:
                run.sample()
            time.sleep(0.5)
        heading(
            f"{seconds:g} s of a Django service",
            *("Recording", "Requests", "File MB", "Bytes a request", "Collector's µs a request"),
            *("Collector MB, early", "Collector MB, late", "Collector MB, most"),
        )
        for title, run in zip(MODES, runs, strict=True):
            run.finish()
            served = run.said["served"]
            row(
                title,
                f"{served:,}",
                f"{run.size / 1e6:.2f}",
                f"{run.size_per_request:,.0f}",
                f"{run.said['cpu'][1] / served * 1e6:.0f}",
                *(f"{mb:.1f}" for mb in (run.early_mb, run.late_mb, max(run.megabytes))),
            )
        full, kept = runs
        found, miscount = check(kept)
    share, slow = kept.size_per_request / full.size_per_request, len(kept.said["slow"])
    print(f"\n{share:.2%} of the full file; {found} of {slow} slow requests kept in detail;")
    print(f"the counts of requests and of their handlers' calls are off by {miscount}.")
    has_grown = kept.late_mb - kept.early_mb > MOST_GROWTH_MB
    return share > MOST_SHARE or found < slow or miscount > 0 or has_grown


if __name__ == "__main__":
    sys.exit(main(*map(float, sys.argv[1:])))
