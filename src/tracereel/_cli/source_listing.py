"""A function's source code, with the sampled time beside each line."""

import functools
from collections.abc import Sequence

from tracereel._cli.figures import figure
from tracereel._cli.terminal import say_after_table
from tracereel._model.rows import Row
from tracereel._util.source_code import NoSourceError, SourceFile, read_source
from tracereel._util.wording import (
    counted,
    cut_short,
    duration,
    location,
    printable,
    shortened,
    table_lines,
)

#: Of a longer function, only the lines around those that were sampled are shown.
_LONGEST_WHOLE = 60
_CONTEXT_LINES = 2
_WIDEST_SOURCE = 160


class Sources:
    """The source files of a trace that began at some time, counted from 1970."""

    def __init__(self, unix_start_ns: int | None) -> None:
        self._start_ns = unix_start_ns
        self._read = functools.cache(read_source)

    def of_function(self, rows: Sequence[Row]) -> tuple[SourceFile, range]:
        """Its file and its lines, if its sampled lines still fit them. Raises NoSourceError."""
        name, first_line = rows[0]["name"], rows[0]["function_line"]
        file = self._read(rows[0]["file"])
        sampled = [row["line"] for row in rows if row["line"]]
        if first_line is None:  # Tracy does not say where a function begins.
            extent: range | None = range(1, len(file.lines) + 1)
        else:
            extent = file.extent_of(name, first_line)
        # A function that is just being entered is at its first line, whatever a module has there.
        others = (line for line in sampled if line != first_line)
        if not extent or not all(line in extent and file.has_code_at(line) for line in others):
            if self.is_newer(file):
                raise NoSourceError("has changed since the recording")
            raise NoSourceError("does not hold the code that ran")
        if first_line is None or (name.endswith(">") and not name.endswith("<module>")):
            low = first_line or min(sampled, default=1) - _CONTEXT_LINES
            high = max(sampled, default=low) + (0 if first_line else _CONTEXT_LINES)
            extent = range(max(extent.start, low), min(extent.stop, high + 1))
        return file, extent

    def is_newer(self, file: SourceFile) -> bool:
        return self._start_ns is not None and file.modified_unix_ns > self._start_ns

    def text_of(self, row: Row) -> str:
        """A row's line of code, if there is no reason to doubt that it is the one that ran."""
        if not (row["file"] and row["line"]):
            return ""
        try:
            file, _ = self.of_function([row])
        except NoSourceError:
            return ""
        return "" if self.is_newer(file) else file.lines[row["line"] - 1].strip()


def print_listing(rows: Sequence[Row], sources: Sources) -> None:
    """`rows` are those of `stats --of lines` for one function."""
    first, by_line = rows[0], {row["line"] or 0: row for row in rows}
    texts, note = _texts(rows, sources)
    self_ns, count = (sum(row[name] for row in rows) for name in ("self_ns", "samples"))
    where = location(first["file"], first["function_line"])
    title = f"{shortened(first['name'])} ({where})" if where else shortened(first["name"])
    own = f"{duration(self_ns)} of self time, in {counted(count, 'sample')}"
    print(printable(f"{title}: {own if count else 'every sample is in a function that it called'}"))

    whole_ns = max(1, sum(row["total_ns"] for row in rows))
    header = ["total", "share", "self", "waiting", "mostly", "line", "source"]
    table, previous = [], None
    for line in sorted(by_line.keys() | texts.keys()):
        if texts and previous and line > previous + 1:
            table.append([""] * 5 + ["...", ""])
        figures = _figures(by_line[line], whole_ns) if line in by_line else [""] * 5
        table.append([*figures, str(line or "?"), texts.get(line, "")])
        previous = line
    shown = [index for index in range(len(header)) if any(row[index] for row in table)]
    titles = [header[index] for index in shown]
    cells = ([row[index] for index in shown] for row in table)
    print("\n".join(table_lines(titles, cells, [t not in ("mostly", "source") for t in titles])))
    if note:
        say_after_table(note)


def _figures(row: Row, whole_ns: int) -> list[str]:
    total, own, waiting = (
        duration(row[name]) if row[name] else "" for name in ("total_ns", "self_ns", "wait_ns")
    )
    share = figure("_percent", 100 * row["total_ns"] / whole_ns)
    return [total, share, own, waiting, row["reason"] or ""]


def _texts(rows: Sequence[Row], sources: Sources) -> tuple[dict[int, str], str | None]:
    """The lines to show by their numbers, and what the reader should know about them."""
    path, sampled = rows[0]["file"], [row["line"] for row in rows if row["line"]]
    if not path or not sampled:
        return {}, "The trace has no lines for this function."
    try:
        file, extent = sources.of_function(rows)
    except NoSourceError as error:
        return {}, f"The source is not shown, since {path} {error}."
    shown = set(extent)
    if len(extent) > _LONGEST_WHOLE:
        offsets = range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)
        shown &= {extent[0], *(line + offset for line in sampled for offset in offsets)}
    texts = {line: file.lines[line - 1].expandtabs().rstrip() for line in shown}
    indent = min((len(text) - len(text.lstrip()) for text in texts.values() if text), default=0)
    texts = {line: cut_short(text[indent:], _WIDEST_SOURCE) for line, text in texts.items()}
    if sources.is_newer(file):
        return texts, f"{path} is newer than the recording, so these may not be the lines that ran."
    return texts, None
