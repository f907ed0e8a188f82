"""Reading and writing CTF, beside Babeltrace, on traces that LTTng and tracereel make first.

It needs Debian's babeltrace2. All sections but `own` and `own_long` also need lttng-tools,
liblttng-ust-dev and python3-bt2, and no running session daemon.
"""

import functools
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from measure import TRACEREEL, heading, medians, peak_mb, row, run, run_sections, verdict

import tracereel
from tracereel.formats import ctf

EVENTS = 5_000_000
SOURCES = Path(__file__).with_name("lttng")
PAIR = ("--pair", "app:work_begin", "app:work_end")
#: fib(30) has 2.7 million calls, which are 5.4 million events. fib(33) has 23 million events.
FIB = "def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)\nfib({})"
ALL_FIELDS = "import sys, tracereel; tracereel.open(sys.argv[1]).events_by_name()"
BATCHES = """import sys, tracereel
trace = tracereel.open(sys.argv[1])
for batches in trace.batches("events"), trace.event_batches("app:work_begin"):
    sum(map(len, batches))"""
READINGS = """import sys, tracereel
sum(map(len, tracereel.open(sys.argv[1]).event_batches("reading")))"""
BT2 = """import sys, bt2
for message in bt2.TraceCollectionMessageIterator(sys.argv[1]):
    if type(message) is bt2._EventMessageConst:
        event = message.event
        values = [event.name, message.default_clock_snapshot.ns_from_origin]
        for scope in event.common_context_field, event.payload_field:
            for field in scope.values():
                is_list = isinstance(field, bt2._ArrayFieldConst)
                values.append([item._value for item in field] if is_list else field._value)"""


@functools.cache
def recorded(scratch, events=EVENTS):
    program, folder = scratch / "workload", scratch / f"trace-{events}"
    run("cc", "-O2", "-I", SOURCES, SOURCES / "workload.c", "-o", program, "-llttng-ust", "-ldl")
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    with subprocess.Popen(["lttng-sessiond", "--no-kernel", "--quiet", "--sig-parent"]) as daemon:
        try:
            if not signal.sigtimedwait([signal.SIGUSR1], 20):
                sys.exit("lttng-sessiond did not start")
            for command in (
                f"create bench --output {folder}",
                "enable-channel -u --subbuf-size 1M --num-subbuf 8 --blocking-timeout inf ch",
                "add-context -u -c ch -t vpid -t vtid -t procname",
                "enable-event -u -c ch app:*",
                "start",
            ):
                run("lttng", "--no-sessiond", *command.split())
            run("env", "LTTNG_UST_ALLOW_BLOCKING=1", program, events)
            run("lttng", "--no-sessiond", "destroy", "bench")
        finally:
            daemon.terminate()
    print(f"\n{run(TRACEREEL, 'check', folder).output.split(': ')[-1].strip()}")
    return folder


def dummy(folder):
    return "babeltrace2", folder, "-o", "dummy"


def read(scratch):
    folder = recorded(scratch)
    ours, theirs = medians((sys.executable, "-c", ALL_FIELDS, folder), dummy(folder), rounds=7)
    heading("All fields, whole process", "peer", "its time", "tracereel", "ratio")
    row("babeltrace2 -o dummy", f"{theirs:.2f} s", f"{ours:.2f} s", verdict(ours / theirs, 0.25))
    theirs = run("/usr/bin/python3", "-c", BT2, folder).seconds
    row("bt2", f"{theirs:.0f} s", f"{ours:.2f} s", verdict(ours / theirs, 0.01, 4))


def written(folder, events):
    with ctf.Writer(folder) as writer:
        fields = {"id": "i64", "name": "string", "value": "f64"}
        event_type = writer.stream_type("app").event_type("reading", fields)
        names = pa.array([f"sensor {n}" for n in range(100)])
        for ids in np.array_split(np.arange(events), 100):
            columns = {"id": ids, "name": names.take(ids % 100), "value": ids / 7}
            event_type.add_batch(100 * ids, columns)
    return folder


def converted(folder, program):
    recording = folder.with_suffix(".reel")
    run(TRACEREEL, "record", "-q", "-o", recording, "-c", program)
    run(TRACEREEL, "convert", recording, folder, "--to", "ctf")
    return folder


def compare_own(title, recording, events, rounds):
    heading(f"{title}, whole process", "", "tracereel", "babeltrace2 -o dummy", "ratio")
    python = sys.executable, "-c"
    of_recording = {"stats": (TRACEREEL, "stats"), "every field": (*python, ALL_FIELDS)}
    of_events = {"in batches": (*python, READINGS), "every field": (*python, ALL_FIELDS)}
    for kind, folder, commands in (
        ("A converted recording", recording, of_recording),
        ("From ctf.Writer", events, of_events),
    ):
        sides = [(*command, folder) for command in commands.values()]
        *our_times, theirs = medians(*sides, dummy(folder), rounds=rounds)
        for name, ours in zip(commands, our_times, strict=True):
            row(f"{kind}: {name}", f"{ours:.2f} s", f"{theirs:.2f} s", verdict(ours / theirs, 0.25))
        shutil.rmtree(folder)


def own(scratch):
    folders = converted(scratch / "fib", FIB.format(30)), written(scratch / "events", EVENTS)
    compare_own("Our own CTF, 5 million events", *folders, rounds=5)


def own_long(scratch):
    folders = converted(scratch / "long", FIB.format(33)), written(scratch / "more", 4 * EVENTS)
    compare_own("Our own CTF, 20 million events", *folders, rounds=3)


def memory(scratch):
    folders = recorded(scratch), recorded(scratch, 10 * EVENTS)
    heading("Peak memory, MB", "", "5 million events", "50 million", "ratio")
    for name, before, after in (
        ("stats --pair", (TRACEREEL, "stats"), PAIR),
        ("In batches", (sys.executable, "-c", BATCHES), ()),
    ):
        small, large = (peak_mb(*before, folder, *after) for folder in folders)
        row(name, verdict(small, 400, 0), verdict(large, 400, 0), f"{large / small:.2f}")


def write(scratch):
    folder, output = recorded(scratch), scratch / "written"
    tables = tracereel.open(folder).events_by_name()
    context = {"cpu_id": "u32", "vpid": "i32", "vtid": "i32", "procname": "string"}
    payloads = {
        "app:work_begin": {"id": "i64", "name": "string"},
        "app:work_end": {"id": "i64", "status": "i32"},
        "app:reading": {"sensor": "ptr", "value": "f64"},
        "app:batch": {"items": "i32[]"},
    }
    ours = []
    for _ in range(5):
        shutil.rmtree(output, ignore_errors=True)
        start = time.perf_counter()
        with ctf.Writer(output) as writer:
            for name, payload in payloads.items():
                event_type = writer.stream_type("app").event_type(name, context | payload)
                for batch in tables[name].select(["ts_ns", *context, *payload]).to_batches():
                    event_type.add_batch("ts_ns", batch)
        ours.append(time.perf_counter() - start)
    (theirs,), our_time = medians(dummy(folder), rounds=5), sorted(ours)[2]
    run(*dummy(output))
    heading("Million events a second", "ctf.Writer writes", "babeltrace2 reads", "ratio of times")
    rates = (f"{EVENTS / seconds / 1e6:.2f}" for seconds in (our_time, theirs))
    row(*rates, verdict(our_time / theirs, 1))


if __name__ == "__main__":
    if not shutil.which("babeltrace2"):
        print(f"Skipped: {__doc__}")
        sys.exit()
    run_sections(own, own_long, *([read, memory, write] if shutil.which("lttng-sessiond") else []))
