"""Tables of figures for people, as `stats` and `metrics` print them."""

from collections.abc import Mapping, Sequence
from typing import Any

from tracereel._util.wording import duration, file_size, location, shortened, table_lines

_DEEPEST_INDENT = 30


def figure(column: str, value: Any) -> str:
    """A number for people, in the unit that the end of its column's name gives."""
    if value is None:
        return "-"
    if column.endswith("_percent"):
        return f"{value:.1f}%"
    if column.endswith("_bytes"):
        return file_size(value)
    if isinstance(value, float):
        return f"{value:,.1f}"
    return duration(value) if column.endswith("_ns") else f"{value:,}"


def print_figures(
    figures: Sequence[tuple[str, Sequence[str]]],
    rows: Sequence[Mapping[str, Any]],
    labels: Sequence[str],
) -> None:
    """Each figure is a title and its cells. The rows' labels and places follow them."""
    texts = [(label, [_label(row, label) for row in rows]) for label in labels]
    places = [location(row.get("file"), row.get("line")) for row in rows]
    if any(places):
        texts.append(("where", places))
    titles, columns = zip(*figures, *texts, strict=True)
    numeric = [number < len(figures) for number in range(len(titles))]
    print("\n".join(table_lines(titles, zip(*columns, strict=True), numeric)))


def _label(row: Mapping[str, Any], label: str) -> str:
    depth, text = int(row.get("depth", 0)), str(row[label] or "")
    indent = "  " * min(depth, _DEEPEST_INDENT)
    if depth > _DEEPEST_INDENT:
        indent += f"[{depth}] "
    return indent + (text if label == "trace" else shortened(text) + str(row.get("mark", "")))
