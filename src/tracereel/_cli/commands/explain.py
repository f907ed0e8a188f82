"""`tracereel explain`."""

from typing import Any

import tracereel
from tracereel._cli import options
from tracereel._cli.parsing import Argument
from tracereel._cli.part import describe_part
from tracereel._cli.reading import open_one_or_many, split_off_name

_NOTHING = "Nothing stands out: no function takes much of the time, and no call is unusually slow."

ARGUMENTS = (
    Argument(
        "traces",
        "TRACE",
        "Traces of any formats, folders of them, or patterns. After one trace may come a NAME:"
        " a function, a route or a set of frames, to compare its slowest with its usual ones.",
        nargs="+",
        usage="TRACE [NAME]",
    ),
    options.TOP,
    options.choice("--format", "table|markdown|csv|json", "The default is table.", dest="output"),
    *options.EXPLAINED_PART,
    *options.WORKERS,
    *options.READING,
)


def explain(traces: list[str], output: str = "table", **given: Any) -> None:
    from tracereel._cli.findings import finding_lines, markdown_lines
    from tracereel._cli.rows import print_arrow

    traces, name = split_off_name(traces)
    opening, choices = options.split_opening(given)
    with open_one_or_many(traces, **opening) as opened:
        if isinstance(opened, tracereel.Trace):
            opened._part_listener = describe_part
        table = opened.explain(name, **choices)
    if output in ("csv", "json"):
        print_arrow(output, table)
    else:
        lines = (finding_lines if output == "table" else markdown_lines)(table.to_pylist())
        print("\n".join(lines).rstrip("\n") or _NOTHING)
