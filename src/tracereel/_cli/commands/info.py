"""`tracereel info`."""

import itertools
import json
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tracereel._cli import options, overhead
from tracereel._cli.kept import Scope, kept_lines
from tracereel._cli.reading import open_trace
from tracereel._model.metadata import Sampling, check_metadata
from tracereel._model.rows import TOTALS_TABLES
from tracereel._util.files import size_on_disk
from tracereel._util.wording import (
    counted,
    duration,
    file_size,
    location,
    printable,
    short_statement,
    shortened,
    table_lines,
)

if TYPE_CHECKING:
    from tracereel._analysis.overview import Overview

_MOST_LISTED = 20
_TOLD_APART = ("kept_ranges", *TOTALS_TABLES)
_SINGULARS = {"losses": "loss", "switches": "switch", "queries": "query"}
_CONTEXT_TITLES = {"requests": "Requests", "queries": "Queries", "http_calls": "HTTP calls"}

ARGUMENTS = (
    options.TRACE,
    options.choice("--format", "table|csv|json", "CSV has a row for each key.", dest="output"),
    *options.READING,
)


def info(trace: str, output: str = "table", **opening: Any) -> None:
    from tracereel._cli.rows import for_json, print_data
    from tracereel._cli.running_stacks import RunningStacks

    with open_trace(
        trace, mention_losses=output != "table", scope=Scope.NONE_LEFT_OUT, **opening
    ) as opened:
        facts = opened._overview()
    if output == "json":
        print(json.dumps(for_json(facts), indent=2))
    elif output == "csv":
        print_data(output, ("key", "value"), facts.items())
    else:
        sections = (
            _header(facts),
            _slow_requests(facts),
            _tracks(facts),
            _losses(facts),
            _muted(facts),
            _running_context(facts),
            RunningStacks(facts).lines(),
        )
        print("\n".join(map(printable, itertools.chain(*sections))))


def _header(facts: "Overview") -> Iterator[str]:
    metadata = check_metadata(facts["metadata"])
    python, hook = metadata.python, metadata.hook
    start_ns, end_ns = facts["start_ns"], facts["end_ns"]
    counts = (item for item in facts["rows"].items() if item[0] not in _TOLD_APART)
    rows = ", ".join(_rows(n, table) for table, n in counts if n)
    since_ns = metadata.kept_since_ns
    kept_ns = None if since_ns is None or end_ns is None else end_ns - since_ns
    lines = {
        "File": f"{facts['file']} ({file_size(size_on_disk(facts['file']))})",
        "Format": f"{facts['format']} {facts['version']}",
        "Program": metadata.command_line,
        "Tracer": metadata.tracer,
        "App info": "; ".join(metadata.app_info),
        "Python": f"{python}, hook: {hook}" if python and hook else None,
        "Options": ", ".join(f"{name}={value}" for name, value in metadata.options.items()),
        "Started": _date(metadata.unix_offset_ns, start_ns),
        "Ended": metadata.ending.how if metadata.ending else None,
        "Sections": ", ".join(metadata.section_names[:_MOST_LISTED]),
        "Time span": None if start_ns is None or end_ns is None else duration(end_ns - start_ns),
        "Kept": None if kept_ns is None else f"the last {duration(kept_ns)}",
        **(kept_lines(facts["kept"]) if facts["kept"] else {}),
        "Rows": rows or "none",
        "Earlier": _how_many_earlier(facts),
        "Sampling": _sampling(metadata.sampling) if metadata.sampling else None,
        "Refused": metadata.sampling.refusal if metadata.sampling else None,
        "Muted": _how_many_muted(facts),
        "Not read": ", ".join(f"{n:,} {what}" for what, n in metadata.skipped.items()),
        "Losses": counted(len(facts["losses"]), "gap") if facts["losses"] else "none",
    }
    if facts["stalled_ns"]:
        lines["Stalls"] = f"{duration(facts['stalled_ns'])} of waiting for the collector"
    if cost := metadata.overhead:
        lines["Overhead"] = f"an estimated {overhead.slowdown(cost, metadata.options)}"
        lines["Collector"] = overhead.collector_time(cost)
        lines["Budget"] = overhead.budget_outcome(cost, metadata.options)
    yield from (f"{label:<11}{text}" for label, text in lines.items() if text)


def _how_many_earlier(facts: "Overview") -> str:
    if not facts["earlier_calls"]:
        return ""
    calls = counted(facts["earlier_calls"], "call")
    return f"{calls} began before the trace; their lengths are lower bounds, and in no statistics"


def _how_many_muted(facts: "Overview") -> str:
    if not facts["muted"]:
        return ""
    rest = "samples tell their time" if facts["rows"]["samples"] else "no samples tell their time"
    return f"{counted(len(facts['muted']), 'function')}, with zones for only some calls; {rest}"


def _slow_requests(facts: "Overview") -> Iterator[str]:
    rows = []
    for request in facts["slow_requests"]:
        since_ns = request["start_ns"] - (facts["start_ns"] or 0)
        text = shortened(request["text"] or request["name"] or "")
        rows.append([duration(request["dur_ns"]), f"{since_ns / 1e9:.3f}s", text])
    yield from _listing("Slow requests", ("took", "since", "what"), rows, 2)


def _muted(facts: "Overview") -> Iterator[str]:
    rows = [[shortened(s["name"] or ""), location(s["file"], s["line"])] for s in facts["muted"]]
    yield from _listing("Muted functions", ("name", "where"), rows, 0)


def _sampling(sampling: Sampling) -> str:
    clauses = [f"every {duration(sampling.interval_ns)}"] if sampling.interval_ns else []
    if sampling.taken is not None:
        clauses.append(f"{counted(sampling.taken, 'sample')} taken")
    if sampling.torn is not None:
        clauses.append(f"{counted(sampling.torn, 'torn read')} dropped")
    if sampling.missed:
        clauses.append(f"{counted(sampling.missed, 'moment')} missed")
    return ", ".join(clauses)


def _date(offset_ns: int | None, start_ns: int | None) -> str | None:
    if offset_ns is None or start_ns is None:
        return None
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime((offset_ns + start_ns) // 10**9))


def _rows(count: int, table: str) -> str:
    singular = _SINGULARS.get(table, table.removesuffix("s"))
    return f"{count:,} {singular if count == 1 else table}"


def _tracks(facts: "Overview") -> Iterator[str]:
    header = ("id", "pid", "tid", "kind", "name", "process")
    tracks = [track for track in facts["tracks"] if track["kind"] != "unused"]
    rows = [["" if t[name] is None else str(t[name]) for name in header] for t in tracks]
    yield from _listing("Tracks", header, rows, 3)


def _losses(facts: "Overview") -> Iterator[str]:
    def moment(ns: int | None) -> str:
        return "?" if ns is None else duration(ns - (facts["start_ns"] or 0))

    rows = []
    for loss in facts["losses"]:
        count = "?" if loss["count"] is None else f"{loss['count']:,}"
        rows.append([moment(loss["start_ns"]), moment(loss["end_ns"]), count, loss["reason"] or ""])
    yield from _listing("Losses", ("from", "to", "count", "reason"), rows, 3)


def _running_context(facts: "Overview") -> Iterator[str]:
    for table, running in facts["unfinished_context"].items():
        shorten = short_statement if table == "queries" else shortened
        rows = []
        for row in running:
            # A request has no place in the source.
            where = location(row.get("file"), row.get("line"))
            where = where or facts["tracks"][row["track"]]["name"] or ""
            rows.append([duration(row["dur_ns"]), shorten(row["text"] or row["name"]), where])
        title = f"{_CONTEXT_TITLES[table]} still running"
        yield from _listing(title, ("for", "what", "where"), rows, 1)


def _listing(
    title: str, header: tuple[str, ...], rows: list[list[str]], numeric_columns: int
) -> Iterator[str]:
    if not rows:
        return
    yield ""
    yield title
    numeric = [index < numeric_columns for index in range(len(header))]
    for line in table_lines(header, rows[:_MOST_LISTED], numeric):
        yield f"  {line}"
    if len(rows) > _MOST_LISTED:
        yield f"  ... {len(rows) - _MOST_LISTED:,} more; --format json lists all"
