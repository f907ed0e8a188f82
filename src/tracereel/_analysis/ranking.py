"""Which rows a table of statistics has, and in which order."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self, TypedDict

import numpy as np
import pyarrow as pa

from tracereel._columnar.keys import check_grouping, compile_match
from tracereel._errors import UsageError
from tracereel._model.columns import NumpyArray
from tracereel._model.rows import Row
from tracereel._model.schemas import batch_from_rows
from tracereel._model.values import table_of

SITE_COLUMNS = ("name", "file", "line")


class RowOptions(TypedDict, total=False):
    """`by` and `sort` are not among these keywords, as each method has its own defaults."""

    top: int | None
    match: str | None


class _Choices(NamedTuple):
    by: str = "site"
    sort: str | None = None
    top: int | None = None
    match: str | None = None
    #: As in tables for people: a total leaves out the calls that lie inside others of its row.
    counts_recursion_once: bool = False


class Ranking(_Choices):
    """The options `by`, `sort`, `top` and `match`, checked before any long work begins."""

    def __init__(self, *choices: object, **named_choices: object) -> None:
        check_grouping(self.by)
        compile_match(self.match)
        check_top(self.top)

    @classmethod
    def of(
        cls, by: str, sort: str | None, options: RowOptions, is_for_people: bool = False
    ) -> Self:
        return cls(by, sort, options.get("top"), options.get("match"), is_for_people)

    @property
    def pattern(self) -> re.Pattern[str] | None:
        return compile_match(self.match)

    def sort_column(
        self, default: str, numbers: Sequence[str], labels: Sequence[str] = SITE_COLUMNS
    ) -> str:
        return _column_named(self.sort or default, [*numbers, *labels])

    def column_of(self, schema: pa.Schema, default: str) -> str:
        return _column_named(self.sort or default, schema.names)

    def top_rows(self, table: pa.Table) -> pa.Table:
        return table.slice(0, self.top or None)


def check_top(top: int | None) -> None:
    if top is not None and top < 0:
        raise UsageError(f"top must be a number of rows, not {top}")


def ranked_rows(rows: Iterable[Row], schema: pa.Schema, ranking: Ranking, default: str) -> pa.Table:
    """The rows that the ranking keeps, in its order. Ties stay as they come, and nulls go last."""
    column, pattern = ranking.column_of(schema, default), ranking.pattern
    rows = [row for row in rows if not pattern or pattern.search(row["name"] or "")]
    rises = column.endswith("line") or schema.field(column).type == pa.string()
    known = (row for row in rows if row.get(column) is not None)
    ranked = sorted(known, key=lambda row: row[column], reverse=not rises)
    ranked += [row for row in rows if row.get(column) is None]
    return table_of(batch_from_rows(schema, ranked[: ranking.top or None]))


def sorted_table(table: pa.Table, sort: str) -> pa.Table:
    """Largest first by an amount, and in ascending order by a text, a line or a moment."""
    column = sort if sort in table.column_names else _column_named(sort, table.column_names)
    rises = column in (*SITE_COLUMNS, "trace", "track", "start_ns", "ts_ns")
    return table.sort_by([(column, "ascending" if rises else "descending")])


def sorted_rows(columns: Mapping[str, NumpyArray | pa.Array], column: str) -> NumpyArray:
    """Row numbers: largest first by a number, and in ascending order by name, file or line."""
    if isinstance(values := columns[column], np.ndarray):
        return np.argsort(-values, kind="stable")
    labels = values.to_pylist()
    order = sorted(range(len(labels)), key=lambda row: (labels[row] is None, labels[row]))
    return np.array(order, np.int64)


def _column_named(sort: str, columns: Sequence[str]) -> str:
    """A column may be named with or without its `_ns`."""
    choices = {name.removesuffix("_ns"): name for name in columns}
    if sort.removesuffix("_ns") not in choices:
        raise UsageError(f"cannot sort by {sort!r}; choose one of {', '.join(choices)}")
    return choices[sort.removesuffix("_ns")]
