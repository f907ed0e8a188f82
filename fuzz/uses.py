"""What is done with a trace that opens. Native loops everywhere take the readers' values."""

import io
import itertools
from contextlib import closing, redirect_stderr, redirect_stdout, suppress

import tracereel
from tracereel._cli import commands
from tracereel._model.schemas import SCHEMAS
from tracereel._viewer.index import Index
from tracereel._viewer.routes import Routes

# A small .reel can truly hold a million equal zones, and they take their time.
_MOST_ZONES = 10_000


def read_and_use(path, use):
    with tracereel.open(path) as trace:
        if trace.format == "reel" and trace._source.row_count("zones") > _MOST_ZONES:
            return
        for table in SCHEMAS:
            for batch in trace.batches(table):
                batch.validate(full=True)
        for table in trace.events_by_name().values():
            table.validate(full=True)
        trace.metadata, trace.stats()
        if use in USES:
            USES[use](trace)


def _convert(format_name, **options):
    return lambda trace: trace.save("converted", format_name, **options)


def _select(trace):
    trace.stats(since=10, until="1ms", thread="*", by="name")
    trace.save("part.reel", since=1, until="1s", min_duration=2)
    for name in trace.stats(top=1)["name"].to_pylist():
        trace.callers(name or "")


def _other_statistics(trace):
    trace.tree()
    trace.tree(of="samples")
    for table in ("frames", "locks", "allocations", "samples"):
        if trace._source.row_count(table):
            trace.stats(of=table)


def _statistics_of(*kinds):
    def use(trace):
        for kind, mine in itertools.product(kinds, (False, True)):
            with suppress(tracereel.UsageError):  # The trace has none of these.
                trace.stats(of=kind, mine=mine)

    return use


def _own_code(trace):
    for of in ("zones", "samples"):
        with suppress(tracereel.UsageError):
            trace.tree(of=of, mine=True)


def _explain(trace):
    trace.explain()
    for name in trace.stats(top=1)["name"].to_pylist():
        trace.explain(name or "")


def _compare(trace):
    for of in ("zones", "samples"):
        with suppress(tracereel.UsageError):
            tracereel.diff(trace.path, trace.path, of=of)


def _metrics(trace):
    with suppress(tracereel.UsageError):
        trace.metrics()
    trace.metrics(by="run")


def _view(trace):
    with closing(Index(trace._source)) as index:
        index.build()
        routes = Routes(index)
        outline = routes.outline(_carry_on)
        strips = {}
        for strip in (strip for lane in outline["lanes"] for strip in lane["strips"]):
            strips.setdefault(strip["layer"], []).append((strip["track"], 0, strip["rows"]))
        view = {"start": 0, "end": outline["duration"], "width": 1000, "strips": strips}
        routes.picture(_carry_on, plots=range(len(index.plots)), **view)
        routes.statistics(_carry_on, None), routes.flames(_carry_on, None)


def _carry_on():
    pass


def _commands(trace):
    for command in ("info", "check", "stats", "events"):
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            commands.run([command, trace.path])


#: Any other first byte only reads.
USES = {
    b"r": _convert("reel"),
    b"t": _convert("tracy"),
    b"T": _convert("tracy", tracy_version="0.9"),
    b"q": _convert("parquet"),
    b"c": _convert("ctf"),
    b"e": _convert("easy_profiler"),
    b"j": _convert("chrome"),
    b"p": _convert("perfetto"),
    b"o": _convert("oneprof"),
    b"P": _convert("pstats"),
    b"f": _convert("folded"),
    b"s": _select,
    b"S": _other_statistics,
    b"l": _statistics_of("lines", "waits", "memory"),
    b"R": _statistics_of("zones", "requests", "queries", "http_calls", "imports"),
    b"O": _own_code,
    b"x": _explain,
    b"d": _compare,
    b"m": _metrics,
    b"v": _view,
    b"i": _commands,
}
