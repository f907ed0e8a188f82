"""Sorting rows of statistics, and keeping the top ones."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from tracereel._errors import UsageError

_PLACE = ("name", "file", "line")


def sort_column(sort: str, numbers: Sequence[str], labels: Sequence[str] = _PLACE) -> str:
    """The column that `sort` names, with or without its `_ns`."""
    choices = {name.removesuffix("_ns"): name for name in (*numbers, *labels)}
    if sort.removesuffix("_ns") not in choices:
        raise UsageError(f"cannot sort by {sort!r}; choose one of {', '.join(choices)}")
    return choices[sort.removesuffix("_ns")]


def check_top(top: int | None) -> None:
    if top is not None and top < 0:
        raise UsageError(f"top must be a number of rows, not {top}")


def ranking(columns: Mapping[str, Any], column: str) -> npt.NDArray[Any]:
    """Row numbers: largest first by a number, and in ascending order by name, file or line."""
    if column not in _PLACE:
        return np.argsort(-columns[column], kind="stable")
    values = columns[column].to_pylist()
    order = sorted(range(len(values)), key=lambda row: (values[row] is None, values[row]))
    return np.array(order, np.int64)
