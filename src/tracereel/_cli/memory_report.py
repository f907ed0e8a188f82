"""`stats --of allocations` and `--of memory`."""

from collections.abc import Sequence
from typing import Any

import tracereel
from tracereel._cli.figures import figure, print_figures
from tracereel._cli.rows import print_arrow
from tracereel._cli.sampled_reports import Form
from tracereel._cli.terminal import say, say_after_table, say_cut
from tracereel._model.rows import Row
from tracereel._util.wording import file_size, is_library_file

_TITLES = {
    "leaked_bytes": "never freed",
    "peak_bytes": "at the peak",
    "total_bytes": "allocated",
    "count": "blocks",
    "max_bytes": "largest",
}
_HOW_TO_RECORD = "`tracereel record --allocations` records them"


def report_memory(
    opened: "tracereel.Trace | tracereel.Traces", of: str, form: Form, **choices: Any
) -> None:
    has_totals = form.output == "table" and not choices.get("by_trace")
    table = opened.stats(of=of, top=None if has_totals else form.limit, **choices)
    if form.output != "table":
        print_arrow(form.output, table)
    elif rows := table.to_pylist():
        shown = rows[: form.limit] if has_totals else rows
        labels = ("trace", "name") if choices.get("by_trace") else ("name",)
        is_by_line = "line" in table.column_names
        _print_rows(shown, labels, is_by_line, choices.get("sort"))
        if not form.has_top and len(shown) < len(rows):
            say_cut(len(shown))
        if not is_by_line:
            say_after_table("--of memory has these by function and line, where they have stacks.")
        elif has_totals:
            _say_totals(rows, shown, isinstance(opened, tracereel.Trace), choices)
    if not len(table) and (why := _why_none(opened, choices, form.output == "table")):
        say(why)


def _print_rows(rows: list[Row], labels: Sequence[str], is_by_line: bool, sort: str | None) -> None:
    numbers = [name for name in rows[0] if name not in (*labels, "file", "line")]
    titles = {name: name for name in numbers}
    if is_by_line:
        titles = _TITLES | {name: name for name in numbers if name == sort and name not in _TITLES}
    figures = [(title, [figure(name, row[name]) for row in rows]) for name, title in titles.items()]
    print_figures(figures, rows, labels)


def _say_totals(rows: list[Row], shown: list[Row], is_one: bool, choices: dict[str, Any]) -> None:
    def total(name: str) -> str:
        return file_size(sum(row[name] or 0 for row in rows))

    peak = f" {total('peak_bytes')} were alive at the peak," if is_one else ""
    which = "that match" if "match" in choices else "in all"
    say_after_table(
        f"Of {total('total_bytes')} {which},{peak} {'and ' if peak else ''}"
        f"{total('leaked_bytes')} were never freed."
    )
    is_folded = any(choices.get(name) for name in ("mine", "include", "exclude"))
    if not is_folded and any(is_library_file(row["file"]) for row in shown):
        say("--mine gives a library's memory to your line that called it.")


def _why_none(
    opened: "tracereel.Trace | tracereel.Traces", choices: dict[str, Any], is_for_people: bool
) -> str | None:
    metadata = opened._source.checked_metadata if isinstance(opened, tracereel.Trace) else None
    if metadata and metadata.python and not metadata.options.get("allocations"):
        return f"There are no allocations to report on; {_HOW_TO_RECORD}."
    if not is_for_people:
        return None
    if "match" in choices:
        return f"There are no allocations that match {choices['match']!r}."
    if metadata and metadata.options.get("allocations"):
        return "No allocation was sampled here; blocks under 64 KiB give one sample for that much."
    return f"There are no allocations to report on{'' if metadata else f'; {_HOW_TO_RECORD}'}."
