"""Sorting rows of statistics, and keeping the top ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracereel._errors import UsageError

PLACE = ("name", "file", "line")


def sort_column(sort: str, numbers: Sequence[str], labels: Sequence[str] = PLACE) -> str:
    """The column that `sort` names, with or without its `_ns`."""
    choices = {name.removesuffix("_ns"): name for name in (*numbers, *labels)}
    if sort.removesuffix("_ns") not in choices:
        raise UsageError(f"cannot sort by {sort!r}; choose one of {', '.join(choices)}")
    return choices[sort.removesuffix("_ns")]


def sorted_table(table: pa.Table, sort: str) -> pa.Table:
    """Largest first by an amount, and in ascending order by a text, a line or a moment."""
    column = sort if sort in table.column_names else sort_column(sort, table.column_names, ())
    rises = column in (*PLACE, "trace", "track", "start_ns", "ts_ns")
    return table.sort_by([(column, "ascending" if rises else "descending")])


def check_top(top: int | None) -> None:
    if top is not None and top < 0:
        raise UsageError(f"top must be a number of rows, not {top}")


def ranking(columns: Mapping[str, Any], column: str) -> npt.NDArray[Any]:
    """Row numbers: largest first by a number, and in ascending order by name, file or line."""
    if column not in PLACE:
        return np.argsort(-columns[column], kind="stable")
    values = columns[column].to_pylist()
    order = sorted(range(len(values)), key=lambda row: (values[row] is None, values[row]))
    return np.array(order, np.int64)
