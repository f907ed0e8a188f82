"""Kills a recording at random moments, and checks what is left: `kills.py [RUNS [SEED]]`.

The moment is anywhere from the launch to the last write, under the command or `tracereel.start`.
It exits with 1 if a committed event is missing, or a pool or a process stays behind.
"""

import ctypes
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import victim
from measure import ENVIRONMENT, TRACEREEL, heading, print_machine, row

import tracereel

TARGETS = ("the program", "a child", "the collector", "all")
OPTIONS = ({}, {}, {"compression": "fast"}, {"last": "1m"}, {"metrics": True})
WORK_SECONDS = 0.7
PR_SET_CHILD_SUBREAPER = 36


def descendants():
    """Of a subreaper, so a detached collector and orphans are among them."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return psutil.Process().children(recursive=True)


def launch(folder, in_code, options):
    command = [victim.__file__, folder / "ledger", time.monotonic() + WORK_SECONDS]
    if in_code:
        command = [sys.executable, *command, json.dumps({"path": "run.reel", **options})]
    else:
        flags = [f"--{name}" + f"={value}" * (value is not True) for name, value in options.items()]
        command = [TRACEREEL, "record", "-q", "-o", "run.reel", *flags, *command]
    environment = ENVIRONMENT | {"TRACEREEL_POOL_DIR": str(folder / "pools")}
    with open(folder / "stderr", "w") as errors:
        return subprocess.Popen(list(map(str, command)), cwd=folder, env=environment, stderr=errors)


def read_ledger(folder):
    """Each worker's committed batches, and its pid."""
    numbers = memoryview((folder / "ledger").read_bytes()).cast("q").tolist()
    return numbers[: len(victim.WORKERS)], numbers[len(victim.WORKERS) :]


def kill(target, first, in_code, folder, chance):
    """Whether any process was hit."""
    alive = {}
    for process in descendants():
        with suppress(psutil.NoSuchProcess):
            alive[process] = " ".join(process.cmdline())
    if target == "all":
        chosen = chance.sample(list(alive), len(alive))
    elif target == "a child":
        chosen = [p for p in alive if p.pid in read_ledger(folder)[1][2:]]
        chosen = chance.sample(chosen, min(1, len(chosen)))
    elif (target == "the program") == in_code:
        chosen = [p for p in alive if p.pid == first.pid]
    elif in_code:
        chosen = [p for p, command in alive.items() if "_collector.launch.detached" in command]
    else:
        chosen = [
            p for p, command in alive.items() if f"{sys.executable} {victim.__file__}" in command
        ]
        chosen = sorted(chosen, key=lambda process: process.pid)[:1]
    for process in chosen:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    return bool(chosen)


def wait_for_all():
    deadline = time.monotonic() + 20
    while (left := descendants()) and time.monotonic() < deadline:
        time.sleep(0.01)
    faults = [f"a process stayed: {process.cmdline()}" for process in left]
    for process in left:
        process.kill()
    return faults


def missing_events(path, batches):
    with warnings.catch_warnings(action="ignore"), tracereel.open(path, strict=True) as trace:
        calls = Counter({r["name"]: r["count"] for r in trace.stats(by="name").to_pylist()})
        counters = trace.counters.to_pylist()
    for name, count in zip(victim.WORKERS, batches, strict=True):
        values = sorted(row["value"] for row in counters if row["name"] == name)
        # The batch that was under way may be there too, and nothing may be there twice.
        if not (
            count <= calls[name] / victim.CALLS_PER_BATCH <= count + 1
            and count <= calls[f"{name} batch"] <= count + 1
            and values in (list(range(count)), list(range(count + 1)))
        ):
            yield f"{name} committed {count} batches, but has {calls[name]} calls"


def one_run(folder, target, chance):
    """Its tally and its faults. None if the target was not there to be killed."""
    (folder / "pools").mkdir()
    (folder / "ledger").write_bytes(bytes(16 * len(victim.WORKERS)))
    in_code, options = chance.random() < 0.5, chance.choice(OPTIONS)
    first = launch(folder, in_code, options)
    time.sleep(chance.uniform(0, WORK_SECONDS + 0.15))
    was_hit = kill(target, first, in_code, folder, chance)
    faults = wait_for_all()
    first.poll()
    batches, path = read_ledger(folder)[0], folder / "run.reel"
    tally = Counter(runs=1, events=sum(batches) * (victim.CALLS_PER_BATCH + 2))
    if os.listdir(folder / "pools") and path.exists() and path.stat().st_size:
        tally["recovered"] = 1
        recover = subprocess.run([TRACEREEL, "recover", path], capture_output=True, text=True)
        faults += [recover.stderr] * bool(recover.returncode)
        path = next(folder.glob("run.recovered.reel"), path)  # if no pool was left to vouch for it
    try:
        faults += missing_events(path, batches) if any(batches) else []
    except tracereel.TraceError as error:
        faults.append(str(error))
    left = [*folder.glob("pools/**/[0-9]*"), *folder.glob(".*")]
    faults += [f"{file.relative_to(folder)} stayed" for file in left]
    if "Traceback" in (errors := (folder / "stderr").read_text()):
        faults += [errors] * (not in_code or "could not be started" not in errors)
    how = f"{'in code' if in_code else 'command'}, {options}"
    return (tally, [f"{how}: {fault}" for fault in faults]) if was_hit or faults else None


def main(runs=500, seed=0):
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    print_machine()
    chance, tallies = random.Random(seed), {target: Counter() for target in TARGETS}
    for number in range(runs):
        target, outcome = TARGETS[number % len(TARGETS)], None
        while not outcome:
            with tempfile.TemporaryDirectory() as folder:
                outcome = one_run(Path(folder), target, chance)
        tallies[target] += outcome[0] + Counter(failed=bool(outcome[1]))
        for fault in outcome[1]:
            print(f"Run {number}, killing {target}, {fault}", flush=True)
    heading("SIGKILL at a random moment", "Killed", "Runs", "Recovered", "Committed", "Failed")
    for target, tally in tallies.items():
        row(target, *(f"{tally[key]:,}" for key in ("runs", "recovered", "events", "failed")))
    return any(tally["failed"] for tally in tallies.values())


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
