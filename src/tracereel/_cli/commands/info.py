"""`tracereel info`."""

import itertools
import json
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tracereel._cli import options
from tracereel._cli.reading import reading
from tracereel._cli.terminal import (
    counted,
    duration,
    file_size,
    location,
    printable,
    shortened,
    table_lines,
)
from tracereel._model.metadata import command_line, ending_of, entry, texts
from tracereel._util.files import size_on_disk

_MOST_LISTED = 20
_MOST_STACKS = 64
_STACK_ENDS = (10, 30)


ARGUMENTS = (
    options.TRACE,
    options.choice("--format", "table|csv|json", "CSV has a row for each key.", dest="output"),
    options.STRICT,
    *options.READING,
)


def info(trace: str, output: str = "table", strict: bool = False, **how: Any) -> None:
    from tracereel._analysis.overview import overview
    from tracereel._cli.rows import plain, print_data

    with reading(trace, strict, mention_losses=output != "table", **how) as source:
        facts = overview(source)
    if output == "json":
        print(json.dumps(plain(facts), indent=2))
    elif output == "csv":
        print_data(output, ("key", "value"), facts.items())
    else:
        sections = (_header(facts), _tracks(facts), _losses(facts), _stacks(facts))
        print("\n".join(map(printable, itertools.chain(*sections))))


def _header(facts: dict[str, Any]) -> Iterator[str]:
    metadata, start_ns, end_ns = facts["metadata"], facts["start_ns"], facts["end_ns"]
    python, hook = entry(metadata, "python", str), entry(metadata, "hook", str)
    settings, ending = entry(metadata, "options", dict) or {}, ending_of(metadata)
    sections = (entry(metadata, "sections", list) or [])[:_MOST_LISTED]
    section_names = (entry(s, "name", str) for s in sections if isinstance(s, dict))
    skipped = entry(metadata, "skipped", dict) or {}
    rows = ", ".join(_rows(n, table) for table, n in facts["rows"].items() if n)
    lines = {
        "File": f"{facts['file']} ({file_size(size_on_disk(facts['file']))})",
        "Format": f"{facts['format']} {facts['version']}",
        "Program": command_line(metadata),
        "Tracer": _tracer(entry(metadata, "env", dict) or {}),
        "App info": "; ".join(texts(metadata, "app_info")),
        "Python": f"{python}, hook: {hook}" if python and hook else None,
        "Options": ", ".join(f"{name}={value}" for name, value in settings.items()),
        "Started": _date(_time(metadata, "unix_offset_ns"), start_ns),
        "Ended": ending.how if ending else None,
        "Sections": ", ".join(name for name in section_names if name is not None),
        "Time span": None if start_ns is None else duration(end_ns - start_ns),
        "Kept": _kept(_time(metadata, "kept_since_ns"), end_ns),
        "Rows": rows or "none",
        "Not read": ", ".join(f"{n:,} {what}" for what, n in skipped.items() if isinstance(n, int)),
        "Losses": counted(len(facts["losses"]), "gap") if facts["losses"] else "none",
    }
    if facts["stalled_ns"]:
        lines["Stalls"] = f"{duration(facts['stalled_ns'])} of waiting for the collector"
    yield from (f"{label:<11}{text}" for label, text in lines.items() if text)


def _tracer(environment: dict[str, Any]) -> str | None:
    name, major, minor = (environment.get(f"tracer_{key}") for key in ("name", "major", "minor"))
    return None if None in (name, major, minor) else f"{name} {major}.{minor}"


def _time(metadata: dict[str, Any], key: str) -> int | None:
    ns = entry(metadata, key, int)
    return ns if ns is not None and abs(ns) < 2**63 else None


def _date(offset_ns: int | None, start_ns: int | None) -> str | None:
    if offset_ns is None or start_ns is None:
        return None
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime((offset_ns + start_ns) // 10**9))


def _kept(since_ns: int | None, end_ns: int | None) -> str | None:
    return None if since_ns is None or end_ns is None else f"the last {duration(end_ns - since_ns)}"


def _rows(count: int, table: str) -> str:
    singular = {"losses": "loss", "switches": "switch"}.get(table, table.removesuffix("s"))
    return f"{count:,} {singular if count == 1 else table}"


def _tracks(facts: dict[str, Any]) -> Iterator[str]:
    header = ("id", "pid", "tid", "kind", "name", "process")
    tracks = [track for track in facts["tracks"] if track["kind"] != "unused"]
    rows = [["" if t[name] is None else str(t[name]) for name in header] for t in tracks]
    yield from _listing("Tracks", header, rows, 3)


def _losses(facts: dict[str, Any]) -> Iterator[str]:
    def moment(ns: int | None) -> str:
        return "?" if ns is None else duration(ns - (facts["start_ns"] or 0))

    rows = [
        [
            moment(r["start_ns"]),
            moment(r["end_ns"]),
            "?" if r["count"] is None else f"{r['count']:,}",
            r["reason"] or "",
        ]
        for r in facts["losses"]
    ]
    yield from _listing("Losses", ("from", "to", "count", "reason"), rows, 3)


def _stacks(facts: dict[str, Any]) -> Iterator[str]:
    outer, inner = _STACK_ENDS
    tracks = facts["tracks"]
    has_processes = len({track["pid"] for track in tracks} - {None}) > 1

    def label(track: int) -> str:
        process = " of {process} (pid {pid})".format(**tracks[track]) if has_processes else ""
        return f"{tracks[track]['name']}{process}"

    stacks = [list(z) for _, z in itertools.groupby(facts["unfinished"], lambda z: z["track"])]
    stacks.sort(key=lambda zones: tracks[zones[0]["track"]]["kind"] != "thread")
    # A pool's idle threads would bury the one that matters.
    alike = defaultdict(list)
    for zones in stacks:
        alike[tuple((z["name"], z["file"], z["line"], z["text"]) for z in zones)].append(zones)
    groups = list(alike.values())
    for group in groups[:_MOST_STACKS]:
        zones = max(group, key=lambda zones: zones[-1]["dur_ns"])
        rows = [
            [
                duration(z["dur_ns"]),
                shortened(z["name"] or ""),
                location(z["file"], z["line"]),
                z["text"] or "",
            ]
            for z in zones
        ]
        if len(rows) > outer + inner + 1:
            rows[outer:-inner] = [["", f"... {len(rows) - outer - inner:,} more", "", ""]]
        yield ""
        others = f" and {len(group) - 1:,} more with this stack" * (len(group) > 1)
        yield f"Still running on {label(zones[0]['track'])}{others}, innermost last"
        for line in table_lines(("for", "name", "where", ""), rows, [True, False, False, False]):
            yield f"  {line}"
    if left_out := sum(map(len, groups[_MOST_STACKS:])):
        yield ""
        yield f"... and on {left_out:,} more tracks; --format json lists all"


def _listing(
    title: str, header: tuple[str, ...], rows: list[list[str]], numbers: int
) -> Iterator[str]:
    if not rows:
        return
    yield ""
    yield title
    numeric = [index < numbers for index in range(len(header))]
    for line in table_lines(header, rows[:_MOST_LISTED], numeric):
        yield f"  {line}"
    if len(rows) > _MOST_LISTED:
        yield f"  ... {len(rows) - _MOST_LISTED:,} more; --format json lists all"
