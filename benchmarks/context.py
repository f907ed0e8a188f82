"""What context costs on a Django request with ten queries, over recording without it.

Usage: context.py [times] [instructions] [under_budget]. The second needs Valgrind.
"""

import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

from measure import ENVIRONMENT, TRACEREEL, heading, interval, row, run, run_sections, verdict

PROGRAM = Path(__file__).with_name("django_requests.py")
PAIRS_OF_PROCESSES, ROUNDS, REQUESTS = 5, 40, 60
FEW_REQUESTS, MORE_REQUESTS = 10, 110
TARGET_PERCENT = 3
SETTLING_SECONDS, MEASURED_SECONDS, TARGET_PERCENT_OF_CORE = 4, 8, 5
PARTS = "The program", "The collector", "Both"


def recording(path, has_context):
    options = [] if has_context else ["--no-context"]
    return TRACEREEL, "record", "-q", *options, "-o", path, "--"


def with_sum(program, collector):
    return program, collector, program + collector


def take_turns(scratch, seconds):
    """Two recordings serve short rounds in turn, so that both meet the same noise."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": ENVIRONMENT}
    processes = {
        side: subprocess.Popen(
            [*recording(scratch / f"{side}.reel", side), sys.executable, PROGRAM], **pipes
        )
        for side in seconds
    }

    def serve(side):
        print(REQUESTS, file=processes[side].stdin, flush=True)
        return with_sum(*map(float, processes[side].stdout.readline().split()))

    so_far = {side: serve(side) for side in seconds}
    for number in range(ROUNDS):
        for side in sorted(seconds, reverse=number % 2 == 1):
            before, so_far[side] = so_far[side], serve(side)
            seconds[side].append([b - a for a, b in zip(before, so_far[side], strict=True)])
    for process in processes.values():
        process.communicate()


def times(scratch):
    seconds = {False: [], True: []}
    for _ in range(PAIRS_OF_PROCESSES):
        take_turns(scratch, seconds)
    heading("CPU time of a request", "", "Without, µs", "With, µs", "More, %", "95% interval")
    for index, part in enumerate(PARTS):
        without, with_ = ([parts[index] for parts in seconds[side]] for side in (False, True))
        percents = sorted(100 * (b / a - 1) for a, b in zip(without, with_, strict=True))
        micros = (f"{1e6 * statistics.median(side) / REQUESTS:,.0f}" for side in (without, with_))
        more = statistics.median(percents)
        row(part, *micros, f"{more:.1f}", "{:.1f} to {:.1f}".format(*interval(percents)))
    print_sizes(scratch / "True.reel")


def print_sizes(path):
    from tracereel.formats._reel.chunk_file import ChunkFile

    file = ChunkFile(str(path), str(path))
    requests = sum(chunk.rows for chunk in file.chunks if chunk.table == "requests")
    heading("Stored bytes of a request", "Table", "Bytes")
    for table in ("requests", "request_work", "queries", "zones"):
        chunks = [chunk for chunk in file.chunks if chunk.table == table]
        row(table, f"{sum(chunk.stored_size for chunk in chunks) / requests:,.0f}")
    file.close()


def count_instructions(scratch, has_context, requests):
    """Each runs under Valgrind alone, so that the collector's rounds keep their usual size."""
    path, counts = scratch / "counted.reel", scratch / "counts"
    valgrind = "valgrind", "--tool=cachegrind", "--cache-sim=no", f"--cachegrind-out-file={counts}"

    def count(*command):
        run("env", "PYTHONHASHSEED=0", *command)
        return int(re.search(r"^summary: (\d+)", counts.read_text(), re.MULTILINE)[1])

    record = recording(path, has_context)
    program = count(*record, *valgrind, sys.executable, PROGRAM, requests)
    collector = count(*valgrind, sys.executable, *record, sys.executable, PROGRAM, 4 * requests)
    return program, collector / 4


def instructions(scratch):
    """The difference between a short run and a longer one leaves the start-up out."""
    each = {}
    for has_context in (False, True):
        few = count_instructions(scratch, has_context, FEW_REQUESTS)
        more = count_instructions(scratch, has_context, MORE_REQUESTS)
        requests = MORE_REQUESTS - FEW_REQUESTS
        each[has_context] = with_sum(*((b - a) / requests for a, b in zip(few, more, strict=True)))
    heading("Instructions of a request", "", "Without", "With", "More, %")
    for part, without, with_ in zip(PARTS, each[False], each[True], strict=True):
        more = 100 * (with_ / without - 1)
        judged = f"{more:.1f}" if part == "The collector" else verdict(more, TARGET_PERCENT, 1)
        row(part, f"{without:,.0f}", f"{with_:,.0f}", judged)


def under_budget(scratch):
    """The collector's work, while the program serves requests without a pause."""
    command = TRACEREEL, "record", "-q", "--budget", "3", "-o", scratch / "budget.reel", PROGRAM
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": ENVIRONMENT}
    with subprocess.Popen(command, **pipes) as process:

        def serve_for(seconds):
            requests, start = 0, time.monotonic()
            while time.monotonic() - start < seconds:
                print(REQUESTS, file=process.stdin, flush=True)
                _, collector = map(float, process.stdout.readline().split())
                requests += REQUESTS
            return requests, time.monotonic() - start, collector

        *_, before = serve_for(SETTLING_SECONDS)
        requests, seconds, after = serve_for(MEASURED_SECONDS)
    heading("The collector with --budget 3", "Requests a second", "µs for each", "% of a core")
    share = verdict(100 * (after - before) / seconds, TARGET_PERCENT_OF_CORE, 1)
    row(f"{requests / seconds:.0f}", f"{1e6 * (after - before) / requests:.0f}", share)


if __name__ == "__main__":
    run_sections(times, instructions, under_budget)
