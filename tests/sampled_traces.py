"""Made-up traces with samples, as a recording has them."""

import tracereel
from tracereel._columnar.trace_builder import TraceBuilder
from tracereel._model.schemas import SCHEMAS

MS = 10**6
INTERVAL = 10 * MS
_LIBRARY = "/env/lib/python3.11/site-packages/codec/core.py"
#: Each function's file, first line and category.
FUNCTIONS = {
    "main": ("/app/job.py", 1, None),
    "load": ("/app/job.py", 10, None),
    "parse": ("/app/job.py", 20, None),
    "worker": ("/app/job.py", 30, None),
    "decode": (_LIBRARY, 100, None),
    "unpack": (_LIBRARY, 200, None),
    "inflate": ("/usr/lib/libz.so.1", None, "native"),
}
THREADS = ("MainThread", "helper")
#: A thread, a stack from its outermost function with the running lines, a number of samples, and
#: the reason for waiting.
JOB = [
    ("MainThread", "main:2 load:11 decode:101 unpack:201 inflate:0", 30, None),
    ("MainThread", "main:2 load:12", 20, "io"),
    ("MainThread", "main:3 parse:21", 25, None),
    ("MainThread", "main:3 parse:22 parse:21", 15, None),
    ("MainThread", "main:3 parse:22 parse:23", 10, None),
    ("helper", "worker:31 parse:21", 40, "gil"),
    ("helper", "worker:31 parse:21", 5, None),
]


def sampled_trace(
    path, stretches=JOB, with_zones=True, interval=INTERVAL, metadata=(), unfinished=()
):
    """Write a trace in which each thread goes through its stretches in turn, and open it."""
    trace, names = TraceBuilder("made up"), list(FUNCTIONS)
    trace.metadata = {"sampling": {"interval_ns": interval}} | dict(metadata)
    for number, name in enumerate(THREADS):
        trace.add("tracks", (number, "thread", name, 50, 50 + number, "job"))
    for number, (name, (file, line, category)) in enumerate(FUNCTIONS.items()):
        trace.add("sites", (number, name, None, file, line, None, category))
    ends = dict.fromkeys(range(len(THREADS)), 0)
    for thread, stack, count, reason in stretches:
        track, frames = THREADS.index(thread), [f.split(":") for f in reversed(stack.split())]
        row = {"track": track, "waiting": reason is not None, "reason": reason}
        row["stack"] = [names.index(name) for name, _ in frames]
        row["lines"] = [int(line) for _, line in frames]
        if reason == "gil":
            row |= {"holder_track": 0, "holder_site": names.index("unpack"), "holder_line": 201}
        moments = [ends[track] + interval * n + interval // 2 for n in range(count)]
        for run in [moments] if reason else [[moment] for moment in moments]:
            row |= {"ts_ns": run[0], "last_ns": run[-1], "count": len(run)}
            row["weight_ns"] = interval * len(run)
            trace.add("samples", tuple(map(row.get, SCHEMAS["samples"].names)))
        ends[track] += interval * count
    trace.track_ends = ends
    if with_zones:
        for track, name in enumerate(("main", "worker")):
            length = None if name in unfinished else ends[track]
            trace.add("zones", (track, names.index(name), None, 0, length))
    with tracereel.Trace(trace) as built:
        built.save(path)
    return tracereel.open(path, strict=True)


def named_samples(trace):
    """The rows of `samples` in order, with names in place of ids."""
    sites, tracks = (table["name"].to_pylist() for table in (trace.sites, trace.tracks))
    found = trace.samples.to_pylist()
    for row in found:
        row["stack"] = [sites[site] for site in row["stack"]]
        for column, names in (("track", tracks), ("holder_track", tracks), ("holder_site", sites)):
            row[column] = None if row[column] is None else names[row[column]]
    return sorted(found, key=lambda row: (row["track"], row["ts_ns"]))
