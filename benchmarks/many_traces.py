"""`diff` as a gate, and 64 traces on Dask."""

import json
import shutil
import subprocess
from pathlib import Path

from measure import ENVIRONMENT, TRACEREEL, heading, medians, row, run, run_sections, verdict

WORKLOADS = Path(__file__).with_name("workloads.py")
PAIRS, PERCENT, RUNS = 20, 15, 5
# A little indexer. `checksum` is about a third of it, and takes 13 turns in place of 10 if slowed.
PROGRAM = """
import json, re

def tokenize(text):
    return re.findall(r"\\w+", text.lower())

def count_words(words):
    counts = {}
    for word in words:
        counts[word] = counts.get(word, 0) + 1
    return counts

def checksum(data):
    total = 0
    for _ in range(TURNS):
        for byte in data:
            total = (total * 31 + byte) % 65521
    return total

def index(number):
    text = " ".join([f"Word{n * number % 997} and more" for n in range(1500)])
    return json.dumps(count_words(tokenize(text))), checksum(text[:1200].encode())

for number in range(400):
    index(number)
"""


def diff(folder):
    def record(output, turns):
        script = folder / f"checkout-{output.stem}" / "indexer.py"
        script.parent.mkdir(exist_ok=True)
        script.write_text(PROGRAM.replace("TURNS", str(turns)))
        run(TRACEREEL, "record", "--quiet", "-o", output, script)

    def verdict_of(old, new):
        command = TRACEREEL, "diff", old, new, "--fail-above", str(PERCENT), "--format", "json"
        result = subprocess.run(command, capture_output=True, env=ENVIRONMENT)
        flagged = {site["name"] for site in json.loads(result.stdout) if site["regression"]}
        return result.returncode, "checksum" in flagged

    heading(f"diff --fail-above {PERCENT}", "Runs on a side", "Unchanged: passed", "Slowed: failed")
    sides = {"old": 10, "same": 10, "slowed": 13}
    for runs in (1, RUNS):
        passed = caught = 0
        for _ in range(PAIRS):
            for side in sides:
                shutil.rmtree(folder / side, ignore_errors=True)
                (folder / side).mkdir()
            for number in range(runs):
                for side, turns in sides.items():
                    record(folder / side / f"{side}{number}.reel", turns)
            passed += verdict_of(folder / "old", folder / "same") == (0, False)
            caught += verdict_of(folder / "old", folder / "slowed") == (1, True)
        row(
            runs,
            *(f"{n} of {PAIRS} ({'met' if n == PAIRS else 'MISSED'})" for n in (passed, caught)),
        )


def dask(folder):
    from distributed import LocalCluster

    ranks = folder / "ranks"
    ranks.mkdir()
    run(TRACEREEL, "record", "--quiet", "-o", folder / "rank.reel", WORKLOADS, "fib", 31)
    for rank in range(64):
        shutil.copy(folder / "rank.reel", ranks / f"rank{rank}.reel")
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    heading("64 traces of 4.4 million zones, seconds", "Command", "One worker", "Two", "Ratio")
    with LocalCluster(n_workers=1, **settings) as one, LocalCluster(n_workers=2, **settings) as two:
        output = folder / "out.parquet"
        jobs = {
            "stats": (TRACEREEL, "stats", ranks),
            "convert": (
                "sh",
                "-c",
                'rm -rf "$0"; "$@"',
                output,
                TRACEREEL,
                "convert",
                ranks,
                output,
            ),
        }
        for name, job in jobs.items():
            commands = [(*job, "--scheduler", cluster.scheduler_address) for cluster in (one, two)]
            alone, together = medians(*commands, rounds=3 if name == "stats" else 1)
            row(name, f"{alone:.1f}", f"{together:.1f}", verdict(together / alone, 0.65))


if __name__ == "__main__":
    run_sections(diff, dask)
