"""What a comparison shows to people: each cause, with the changes that it explains under it."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from tracereel._model.rows import Row
from tracereel._util.wording import counted, duration, location, shortened

if TYPE_CHECKING:
    from tracereel._analysis.diff.comparison import Comparison
    from tracereel._analysis.diff.outline import Group

_MOST_FOLDED = 3
#: So many changes without a cause are shown below the causes.
_MOST_OTHERS = 5
#: The titles of the columns. People get the total with recursion counted once.
_TIMES = {"self": "self_ns", "total": "outer_ns"}
_COUNTS = {"count": "count"}
_ABOUT_MUTING = (
    "Muted functions have no whole count (?). Changes that the chance of sampling or the cost of"
    " recording them may explain are ignored."
)


class SiteLine(NamedTuple):
    change: str
    is_regression: bool
    #: For each measure: both sides' values, and the percentage.
    figures: list[tuple[str, str]]
    name: str
    where: str
    is_folded: bool = False
    #: For a cause, what it does.
    why: str = ""
    is_muted: bool = False


#: A line of words belongs to the cause above it.
Line = SiteLine | str


class Layout:
    """`quote` makes a name safe within a line of words."""

    def __init__(self, found: "Comparison", limit: int | None, quote: Callable[[str], str]) -> None:
        self._is_by_count, self._quote = found.on == "count", quote
        self._floor_ns = found.noise_floor_ns
        self._most_folded = None if limit is None else _MOST_FOLDED
        times = {} if self._is_by_count else _TIMES
        self.measures = times | _COUNTS if found.of == "zones" else times
        groups, others = found._groups()
        room = None if limit is None else max(0, limit - len(groups))
        if groups and room:
            room = min(room, _MOST_OTHERS)
        #: The lines of each cause, and then those of the other changes.
        self.blocks = [list(self._lines_of(group)) for group in groups[:limit]]
        if shown := others[:room]:
            self.blocks.append([self._line(row) for row in shown])
        self.notes = []
        if left_out := len(groups) + len(others) - len(groups[:limit]) - len(shown):
            self.notes.append(
                f"{counted(left_out, 'smaller change')} not shown; --top 0 shows all."
            )
        elif limit and any(map(_is_abridged, groups)):
            self.notes.append("--top 0 shows a row for each site under its cause.")
        has_muted = any(found.table["muted"].to_pylist())
        if not self.blocks:
            what = (
                ("No whole count" if has_muted else "No count") if self._is_by_count else "Nothing"
            )
            self.notes.append(f"{what} changed by more than noise.")
        if has_muted and not self._is_by_count:
            self.notes.append(_ABOUT_MUTING)

    def _lines_of(self, group: "Group") -> Iterator[Line]:
        if group.row:
            line = self._line(group.row)
            why = group.cause.describe(self._quote, with_place=False)
            yield line._replace(change="cause" if line.change == "same" else line.change, why=why)
        else:
            yield group.cause.describe(self._quote)
        callees = [row for row in group.callees if self._matters(row) or not group.row]
        yield from self._folded(callees, "callee", len(group.callees))
        # Callers all say the same, so their names do. But something must show the regression.
        is_marked = any(row["regression"] for row in filter(None, [group.row, *callees]))
        needs_rows = not group.row or (group.is_regression and not is_marked)
        for rows, noun in ((group.callers, "caller"), (group.waiters, "waiting site")):
            if self._most_folded is None or needs_rows:
                yield from self._folded(rows, noun, len(rows))
            elif rows:
                names = [self._quote(shortened(row["name"])) for row in rows[:_MOST_FOLDED]]
                more = f" and {len(rows) - len(names):,} more" if len(rows) > len(names) else ""
                yield f"{counted(len(rows), noun)} changed with it: {', '.join(names)}{more}"

    def _matters(self, callee: Row) -> bool:
        is_large = abs(callee["new_outer_ns"] - callee["old_outer_ns"]) > self._floor_ns
        return is_large or callee["regression"] or self._is_by_count or self._most_folded is None

    def _folded(self, rows: list[Row], noun: str, count: int) -> Iterator[Line]:
        """The first rows, and how many of `count` that leaves."""
        rows = sorted(rows, key=lambda row: not row["regression"])
        shown = rows[: self._most_folded]
        yield from (self._line(row)._replace(is_folded=True) for row in shown)
        if shown and count > len(shown):
            yield f"and {counted(count - len(shown), f'more {noun}')}"
        elif count > len(shown):
            yield f"{counted(count, noun)} changed with it, by little time"

    def _line(self, row: Row) -> SiteLine:
        change = row["change"]
        if self._is_by_count and change not in ("new", "gone"):
            added = 0 if row["muted"] else row["new_count"] - row["old_count"]
            change = "more calls" if added > 0 else "fewer calls" if added else "same"
        figures = [_figure(row, column) for column in self.measures.values()]
        where = location(row["file"], row["line"])
        return SiteLine(
            change, row["regression"], figures, row["name"], where, is_muted=row["muted"]
        )


def _is_abridged(group: "Group") -> bool:
    return max(map(len, (group.callees, group.callers, group.waiters))) > _MOST_FOLDED


def _figure(row: Row, column: str) -> tuple[str, str]:
    if column == "count" and row["muted"]:
        return "?", ""
    text = duration if column.endswith("_ns") else "{:,}".format
    old, new = row[f"old_{column}"], row[f"new_{column}"]
    if row["change"] in ("new", "gone") or old == new:
        return text(old if row["change"] == "gone" else new), ""
    percent = row[f"{column.removesuffix('_ns')}_percent"]
    return f"{text(old)} -> {text(new)}", "" if percent is None else f"{percent:+,.1f}%"
