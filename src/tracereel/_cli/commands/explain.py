"""`tracereel explain`."""

from typing import Any

import tracereel
from tracereel._cli import options
from tracereel._cli.kept import scope_with_totals
from tracereel._cli.parsing import Argument
from tracereel._cli.part import describe_part
from tracereel._cli.reading import open_one_or_many, split_off_name
from tracereel._util.wording import counted

_NOTHING = "Nothing stands out: no function takes much of the time, and no call is unusually slow."
_NO_ZONES = (
    "Nothing stands out: the trace has no zones or samples to explain."
    " `tracereel info` shows what it has."
)
_MOST_SHOWN = 12

ARGUMENTS = (
    Argument(
        "traces",
        "TRACE",
        "Traces of any formats, folders of them, or patterns. After them may come a NAME: a"
        " function, a route or a set of frames. In one trace its slowest are compared with its"
        " usual ones, and in many the traces are compared.",
        nargs="+",
        usage="TRACE... [NAME]",
    ),
    Argument("--name", "NAME", "For a NAME that could be taken for a trace or an option."),
    options.TOP,
    options.choice("--format", "table|markdown|csv|json", "The default is table.", dest="output"),
    *options.EXPLAINED_PART,
    *options.WORKERS,
    *options.READING,
)


def explain(
    traces: list[str],
    name: str | None = None,
    top: int | None = None,
    output: str = "table",
    **given: Any,
) -> None:
    from tracereel._cli.findings import finding_lines, markdown_lines
    from tracereel._cli.rows import print_arrow, row_limit

    limit = row_limit(top, output, _MOST_SHOWN)
    if name is None:
        traces, name = split_off_name(traces)
    opening, choices = options.split_opening(given)
    with open_one_or_many(
        traces, scope=scope_with_totals(choices | {"mine": True}), **opening
    ) as opened:
        if isinstance(opened, tracereel.Trace):
            opened._part_listener = describe_part
        table = opened.explain(name, **choices)
        nothing = _NOTHING if len(table) or _has_zones(opened) else _NO_ZONES
        if not len(table) and name is None and isinstance(opened, tracereel.Trace):
            nothing = "\n".join([nothing, *opened._standing_by(choices)])
    if output in ("csv", "json"):
        print_arrow(output, table.slice(0, limit))
        return
    lines = [*(finding_lines if output == "table" else markdown_lines)(table.to_pylist()[:limit])]
    if top is None and len(table) > _MOST_SHOWN:
        lines.append(f"{counted(len(table) - _MOST_SHOWN, 'more finding')}; --top 0 shows all.")
    print("\n".join(lines).rstrip("\n") or nothing)


def _has_zones(opened: "tracereel.Trace | tracereel.Traces") -> bool:
    if not isinstance(opened, tracereel.Trace):
        return True
    return any(len(batch) for table in ("zones", "samples") for batch in opened.batches(table))
