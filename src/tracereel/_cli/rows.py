"""Printing rows as a table, as CSV or as JSON."""

import decimal
import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from tracereel._analysis.ranking import check_top
from tracereel._util.wording import printable, table_lines

_FORMULA_STARTS = ("=", "+", "-", "@")

Rows = Iterable[Sequence[Any]]


def row_limit(top: int | None, output: str, table_rows: int | None) -> int | None:
    """How many rows to print, or None for all. Without --top, a table stops at `table_rows`."""
    check_top(top)
    if top is None and output in ("table", "markdown"):
        return table_rows
    return top or None


def rows_of(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Any, ...]]:
    for batch in batches:
        yield from zip(*(_values(column) for column in batch.columns), strict=True)


def _values(column: pa.Array) -> list[Any]:
    kind = _with_times_as_text(column.type)
    values: list[Any] = (column if kind == column.type else column.cast(kind)).to_pylist()
    return values


def _with_times_as_text(kind: pa.DataType) -> pa.DataType:
    """The type to cast to, since Python's times hold neither nanoseconds nor DuckDB's range."""
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind) or kind == pa.time64("ns"):
        return pa.string()
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_with_times_as_text(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_with_times_as_text(kind.key_type), _with_times_as_text(kind.item_type))
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(_with_times_as_text(kind.value_type))
    return kind


def print_data(output: str, names: Sequence[str], rows: Rows) -> None:
    """Print CSV or JSON, a row at a time."""
    if output == "csv":
        _print_csv(names, rows)
    else:
        _print_json(names, rows)


def print_arrow(output: str, table: pa.Table) -> None:
    print_data(output, table.column_names, rows_of(table.to_batches(4096)))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[bool]
) -> None:
    print("\n".join(table_lines(header, rows, numeric)))


def as_text(value: Any) -> str:
    if isinstance(value, decimal.Decimal) and decimal.Decimal(str(for_json(value))) != value:
        return f"{value:f}"  # A float has too few digits.
    value = for_json(value)
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def for_json(value: Any) -> Any:
    """The value as one that JSON can hold."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, decimal.Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, pa.MonthDayNano):
        seconds = decimal.Decimal(value.nanoseconds).scaleb(-9).normalize()
        amounts = zip((value.months, value.days, seconds), ("months", "days", "s"), strict=True)
        return " ".join(f"{decimal.Decimal(n):f} {unit}" for n, unit in amounts if n) or "0 s"
    if isinstance(value, dict):
        return {str(key): for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [for_json(item) for item in value]
    return value.hex() if isinstance(value, bytes) else str(value)


def _print_json(names: Sequence[str], rows: Rows) -> None:
    unique: list[str] = []
    for name in names:
        unique.append(f"{name}_{len(unique)}" if name in unique else name)
    separator = "\n"
    sys.stdout.write("[")
    for row in rows:
        sys.stdout.write(separator + json.dumps(dict(zip(unique, map(for_json, row), strict=True))))
        separator = ",\n"
    sys.stdout.write("\n]\n")


def _print_csv(names: Sequence[str], rows: Rows) -> None:
    import csv

    to_terminal = sys.stdout.isatty()

    def cell(value: Any) -> Any:
        if type(value) is int:
            return value
        text = as_text(value)
        if isinstance(value, str) and (
            text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r"))
        ):
            text = "'" + text
        return printable(text) if to_terminal else text

    writer = csv.writer(_NewlineEndings())
    writer.writerow(map(cell, names))
    writer.writerows(map(cell, row) for row in rows)


class _NewlineEndings:
    """Writes CSV rows with "\\n". Given that ending, the csv module would not quote a "\\r"."""

    def write(self, row: str) -> None:
        sys.stdout.write(row[:-2] + "\n")
