"""The report of `stats --of lines`, for people."""

from collections import defaultdict
from collections.abc import Sequence

from tracereel._cli.figures import figure
from tracereel._cli.source_listing import Sources, print_listing
from tracereel._cli.terminal import say_after_table
from tracereel._model.rows import Row
from tracereel._util.wording import counted, cut_short, location, shortened, table_lines

IDLE_TITLE = "Idle, or waiting for another thread:"
MOST_IDLE_ROWS = 5
_MOST_LISTINGS = 5
_WIDEST_SOURCE = 60
_TEXTS = ("mostly", "trace", "name", "where", "source", "reason", "holder")


def by_function(rows: Sequence[Row]) -> list[list[Row]]:
    """The rows of each function, the one with the most time first."""
    functions = defaultdict(list)
    for row in rows:
        functions[row["name"], row["file"], row["function_line"]].append(row)
    return sorted(functions.values(), key=lambda rows: -sum(row["total_ns"] for row in rows))


def print_listings(functions: Sequence[Sequence[Row]], sources: Sources) -> None:
    for number, rows in enumerate(functions[:_MOST_LISTINGS]):
        if number:
            print()
        print_listing(rows, sources)
    if len(functions) > _MOST_LISTINGS:
        others = counted(len(functions) - _MOST_LISTINGS, "more function")
        say_after_table(f"The name also fits {others}; --format csv has them all.")


def print_lines(rows: Sequence[Row], sources: Sources) -> None:
    print_cells([_cells(row, sources) for row in rows])


def print_busy_and_idle(
    rows: Sequence[Row], busy_ns: int, sources: Sources, limit: int | None
) -> bool:
    """Idle threads would bury the lines that do the work. Returns whether some were left out."""
    busy = busy_rows(rows, busy_ns)
    print_lines(busy[:limit], sources)
    if idle := sorted((row for row in rows if row["idle_ns"]), key=lambda row: -row["idle_ns"]):
        print(f"\n{IDLE_TITLE}" if busy else IDLE_TITLE)
        print_cells([_idle_cells(row, sources) for row in idle[: limit and MOST_IDLE_ROWS]])
    return limit is not None and len(busy) > limit


def busy_time(rows: Sequence[Row]) -> int:
    return sum(row["self_ns"] - row["idle_ns"] for row in rows)


def busy_rows(rows: Sequence[Row], busy_ns: int) -> list[Row]:
    """Without their idle time, and the longest first. Shares are of `busy_ns`."""
    busy = [_without_idle(row, busy_ns) for row in rows if row["self_ns"] > row["idle_ns"]]
    return sorted(busy, key=lambda row: -row["self_ns"])


def _without_idle(row: Row, busy_ns: int) -> Row:
    times = {name: row[name] - row["idle_ns"] for name in ("self_ns", "total_ns", "wait_ns")}
    reason = None if row["idle_ns"] else row["reason"]  # It may be that of the idle time.
    return row | times | {"self_percent": 100 * times["self_ns"] / busy_ns, "reason": reason}


def _cells(row: Row, sources: Sources) -> dict[str, str]:
    return {
        "self": figure("_ns", row["self_ns"] or None),
        "share": figure("_percent", row["self_percent"]),
        "waiting": figure("_ns", row["wait_ns"]) if row["wait_ns"] else "",
        "mostly": row["reason"] or "",
        "total": figure("_ns", row["total_ns"]),
        **place_cells(row),
        "source": cut_short(sources.text_of(row), _WIDEST_SOURCE),
    }


def _idle_cells(row: Row, sources: Sources) -> dict[str, str]:
    source = cut_short(sources.text_of(row), _WIDEST_SOURCE)
    return {"idle": figure("_ns", row["idle_ns"]), **place_cells(row), "source": source}


def place_cells(row: Row) -> dict[str, str]:
    return {
        "threads": figure("", row["threads"]) if row["threads"] > 1 else "",
        "trace": row.get("trace", ""),
        "name": shortened(row["name"]),
        "where": location(row["file"], row["line"]),
    }


def print_cells(rows: Sequence[dict[str, str]]) -> None:
    """A table of those columns that have something in them."""
    if rows:
        titles = [title for title in rows[0] if any(row[title] for row in rows)]
        cells = ([row[title] for title in titles] for row in rows)
        print("\n".join(table_lines(titles, cells, [title not in _TEXTS for title in titles])))
