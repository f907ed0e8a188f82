"""The reports of `stats --of waits` and `--of locks`, for people."""

from collections import Counter
from collections.abc import Sequence

from tracereel._cli.figures import figure, print_figures
from tracereel._cli.line_table import IDLE_TITLE, MOST_IDLE_ROWS, place_cells, print_cells
from tracereel._model.rows import Row
from tracereel._util.wording import location

_UNKNOWN = "(cannot tell)"
WHY_NO_HOLDER = "A Lock's holder shows only inside `with lock:`, and not after `acquire()`."
NOT_LOCKS = "--of waits also has the GIL, events and queues."


def has_unknown_holder(row: Row) -> bool:
    return row["reason"] == "lock" and not row["idle"] and row["holder"] is None


def print_waits(rows: Sequence[Row], limit: int | None, sets_idle_apart: bool) -> bool:
    """Returns whether rows were left out."""
    idle = [row for row in rows if row["idle"]] if sets_idle_apart else []
    rows = [row for row in rows if not row["idle"]] if sets_idle_apart else rows
    print_cells(list(map(_wait_cells, rows[:limit])))
    if len(rows) > 1:
        print(_totals_by_reason(rows))
    if idle:
        print(f"\n{IDLE_TITLE}" if rows else IDLE_TITLE)
        print_cells(list(map(_wait_cells, idle[: limit and MOST_IDLE_ROWS])))
    return limit is not None and len(rows) > limit


def _totals_by_reason(rows: Sequence[Row]) -> str:
    """Waits for the GIL are spread over every line, and may have no row near the top."""
    totals = Counter[str]()
    for row in rows:
        totals[row["reason"]] += row["total_ns"]
    parts = (f"{reason} {figure('_ns', total_ns)}" for reason, total_ns in totals.most_common())
    return f"In all: {', '.join(parts)}."


def _wait_cells(row: Row) -> dict[str, str]:
    is_held = row["reason"] == "gil" or (row["reason"] == "lock" and not row["idle"])
    return {
        "total": figure("_ns", row["total_ns"]),
        "reason": row["reason"],
        **place_cells(row),
        "holder": _holder(row) if is_held else "",
    }


def print_locks(rows: Sequence[Row]) -> None:
    """A row without a `count` is of samples. Another tool's has every hold of a lock."""
    labels = [name for name in ("trace", "name") if name in rows[0]]
    if all(row["count"] is None for row in rows):
        waits = [{"wait": figure("_ns", row["wait_ns"])} | place_cells(row) for row in rows]
        print_cells([cells | {"holder": _holder(r)} for cells, r in zip(waits, rows, strict=True)])
        return
    texts = (*labels, "file", "line", "holder", "holder_file", "holder_line")
    numbers = [name for name in rows[0] if name not in texts]

    def cell(row: Row, name: str) -> str:
        has_no_time = name.endswith("_ns") and not (row[name] or row["count"])
        return figure(name, None if has_no_time else row[name])

    figures = [(name.removesuffix("_ns"), [cell(row, name) for row in rows]) for name in numbers]
    print_figures(figures, rows, [*labels, "holder"] if "holder" in rows[0] else labels)


def _holder(row: Row) -> str:
    where = location(row["holder_file"], row["holder_line"])
    if row["holder_line"] and row["holder_file"] == row["file"]:
        where = f"line {row['holder_line']}"
    return f"{row['holder']}, at {where}" if where else row["holder"] or _UNKNOWN
