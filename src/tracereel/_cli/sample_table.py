"""The reports of `stats --of samples`, for people."""

from typing import TYPE_CHECKING

from tracereel._cli.figures import figure, print_figures
from tracereel._cli.terminal import say_after_table

if TYPE_CHECKING:
    import pyarrow as pa

#: Each column's title.
_OF_FUNCTIONS = {
    "self": "self",
    "total": "total",
    "self_percent": "self_percent",
    "total_percent": "total_percent",
    "self_ns": "self_time",
    "total_ns": "total_time",
    "wait_ns": "waiting",
}
_OF_CALLS = {"total_ns": "total", "self_ns": "self", "wait_ns": "waiting", "samples": "samples"}


def print_samples(table: "pa.Table") -> None:
    rows, is_of_calls = table.to_pylist(), "samples" in table.column_names
    titles = dict(_OF_CALLS if is_of_calls else _OF_FUNCTIONS)
    has_waits = any(row["wait_ns"] for row in rows)
    if not has_waits:
        del titles["wait_ns"]

    def cell(name: str, value: float) -> str:
        return figure(name, None if name.endswith("_ns") and not value else value)

    figures = [(title, [cell(name, row[name]) for row in rows]) for name, title in titles.items()]
    print_figures(figures, rows, [name for name in ("trace", "name") if name in table.column_names])
    if has_waits:
        counts = "" if is_of_calls else " Counts and percentages are of the samples that ran."
        say_after_table(f"Times include waits, and `waiting` is their part of the total.{counts}")
