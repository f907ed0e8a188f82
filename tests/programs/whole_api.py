"""Uses the API on every format, and prints the stack if anything asks for pandas."""

import os
import sys
import traceback
import warnings

import tracereel


class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "pandas":
            traceback.print_stack()
            os._exit(1)


sys.meta_path.insert(0, Finder)
warnings.simplefilter("ignore", tracereel.TraceWarning)
recording, *others = sys.argv[1:]
for path in (recording, *others):
    with tracereel.open(path) as trace:
        for table in ("tracks", "sites", "zones", "instants", "counters", "samples", "flows"):
            getattr(trace, table).to_pylist()
        trace.stats(by="name", since=1)
        trace.tree(mine=True)
        trace.explain()
        trace.events_by_name()
with tracereel.open(recording) as trace:
    for of in ("lines", "waits", "samples", "imports", "locks", "allocations"):
        trace.stats(of=of)
    trace.sql("select count(*) from zones where depth > ?", [0])
tracereel.diff(recording, recording, jobs=1)
tracereel.merge(others[:2], "merged.reel")
tracereel.open_many(others[:2], jobs=1).stats(by_trace=True)
with tracereel.open("merged.reel") as trace:
    for name in ("parquet", "tracy", "ctf", "easy_profiler", "chrome", "perfetto"):
        trace.save(name, format=name)
        tracereel.open(name).zones.validate()

# The program's own pyarrow still looks for pandas, as if tracereel had not been there.
sys.meta_path.remove(Finder)
import pyarrow as pa  # noqa: E402

pa.array([1])
