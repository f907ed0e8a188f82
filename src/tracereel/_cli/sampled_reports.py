"""`stats --of lines`, `waits` and `locks`: their forms, and what samples cannot tell."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import tracereel
from tracereel._cli import line_table, wait_table
from tracereel._cli.part import describe_part
from tracereel._cli.rows import print_arrow
from tracereel._cli.source_listing import Sources
from tracereel._cli.terminal import say, say_after_table, say_cut
from tracereel._columnar.keys import compile_match
from tracereel._model.rows import Row
from tracereel._util.shell import quoted
from tracereel._util.wording import duration, is_library_file, location

if TYPE_CHECKING:
    from tracereel._analysis.part import Slowest
    from tracereel._analysis.part_options import Part
    from tracereel._analysis.sampling import SamplingNotes
    from tracereel._model.source import Source

_MOST_NOTED_TRACES = 3
_ROWS_BELOW_A_LISTING = 10
_OWN_ROWS = 5
_MOST_NAMED_FUNCTIONS = 3
_TO_SEE_SOURCE = "Add a function's name to see its source."
_FOLDING = {"mine", "include", "exclude"}
_BY_TIME = {"since", "until", "slowest", "during"}
#: Such a function is part of the source of the one that holds it.
_ANONYMOUS = re.compile(r"(?:\.<locals>)?\.<(?:listcomp|setcomp|dictcomp|genexpr|lambda)>.*")


class Form(NamedTuple):
    output: str
    limit: int | None
    #: Whether the user gave the limit.
    has_top: bool


def report_lines(
    opened: "tracereel.Trace | tracereel.Traces", name: str | None, form: Form, **choices: Any
) -> None:
    """With a `name`, several traces have been opened together, as one."""
    slowest = _Slowest(opened)
    is_whole_table = form.output == "table" and not choices.get("by_trace")
    # Shares are of all lines, and a listing has all of its function's.
    pattern = compile_match(choices.pop("match", None)) if is_whole_table else None
    choices["top"] = None if is_whole_table else form.limit
    if name is not None and isinstance(opened, tracereel.Trace):
        choices.setdefault("sort", "line")
        table = opened.callees(name, of="lines", **choices)
    else:
        table = opened.stats(of="lines", **choices)
    notes, every_row = opened._sampling_notes(), table.to_pylist()
    rows = [row for row in every_row if not pattern or pattern.search(row["name"])]
    starts = [note.unix_start_ns for note in notes if note.unix_start_ns]
    sources = Sources(min(starts, default=None))
    is_by_line = choices.get("by") != "name"
    if form.output != "table":
        print_arrow(form.output, table)
    elif not is_whole_table:
        line_table.print_lines(rows, sources)
    elif rows and is_by_line and name is not None and isinstance(opened, tracereel.Trace):
        _print_named(rows, opened, sources, is_folded=bool(_FOLDING & choices.keys()))
    elif rows and is_by_line and pattern and _is_one_function(rows):
        line_table.print_listings(line_table.by_function(rows), sources)
    elif rows:
        root = _rows_of_root(rows, slowest.site) if is_by_line and slowest.site else []
        _print_lines(rows, root, every_row, sources, form, choices)
        if not root:
            has_own = not pattern and _print_own_lines(rows, opened, sources, choices)
            hints = [_TO_SEE_SOURCE] if any(row["line"] for row in rows) else []
            _say_how_to_go_on([] if has_own else rows[: form.limit], choices, *hints)
    if not say_what_is_missing(notes, choices) and not rows:
        found = f"found {name} running" if name else "lies in this part of the trace"
        found = f"is in a function that matches {pattern.pattern!r}" if pattern else found
        say(f"No sample {found}{_how_often(notes)}.")
        if (name or pattern) and _FOLDING & choices.keys():
            say("The own-code view has no lines of libraries.")
        elif "slowest" in choices and not slowest.is_on_a_thread:
            say("Only threads have samples; --during has those of all threads in that time.")
        elif "slowest" in choices and any(note.is_recording for note in notes):
            say("A shorter --sample-interval finds shorter calls.")


def _print_named(
    rows: list[Row], trace: "tracereel.Trace", sources: Sources, is_folded: bool
) -> None:
    """If a name fits own code, that is meant. The libraries' functions are then only mentioned."""
    from tracereel._analysis.stats.line_stats import are_own

    flags = are_own(rows, trace._source)
    own = [row for row, is_own in zip(rows, flags, strict=True) if is_own or is_folded]
    line_table.print_listings(line_table.by_function(own or rows), sources)
    if own and len(own) < len(rows):
        others = [row for row, is_own in zip(rows, flags, strict=True) if not is_own]
        functions = [lines[0] for lines in line_table.by_function(others)]
        names = [f"{location(row['file'], None)}:{row['name']}" for row in functions]
        listed = ", ".join(map(quoted, names[:_MOST_NAMED_FUNCTIONS]))
        if len(names) > _MOST_NAMED_FUNCTIONS:
            listed += f", and {len(names) - _MOST_NAMED_FUNCTIONS:,} more"
        say_after_table(f"The name also fits library code. To see that, give it as {listed}")


def _print_lines(
    rows: list[Row],
    root: list[Row],
    every_row: list[Row],
    sources: Sources,
    form: Form,
    choices: dict[str, Any],
) -> None:
    """`root` has the lines of the slowest call, whose waits are the point, and so not idle."""
    limit = form.limit
    if root:
        line_table.print_listings([root], sources)
        rows = [row for row in rows if row["self_ns"] and row not in root]
        limit = limit if form.has_top else _ROWS_BELOW_A_LISTING
        if rows:
            print("\nIn the functions that it called:")
    if "sort" in choices or "slowest" in choices:
        rows = rows if "sort" in choices else [row for row in rows if row["self_ns"]]
        line_table.print_lines(rows[:limit], sources)
        is_cut = limit is not None and len(rows) > limit
    else:
        busy_ns = line_table.busy_time(every_row)
        is_cut = line_table.print_busy_and_idle(rows, busy_ns, sources, limit)
    if is_cut and limit and not form.has_top:
        say_cut(limit)


def _print_own_lines(
    rows: Sequence[Row],
    opened: "tracereel.Trace | tracereel.Traces",
    sources: Sources,
    choices: dict[str, Any],
) -> bool:
    """If libraries have most of the time, print the lines that called them. Returns if it did."""
    library_ns = line_table.busy_time([row for row in rows if _is_in_library(row)])
    has_other_wish = {*_FOLDING, "sort", "by", "slowest", "during"} & choices.keys()
    if has_other_wish or 2 * library_ns <= line_table.busy_time(rows):
        return False
    if not isinstance(opened, tracereel.Trace):  # Each of many would give its warnings again.
        return False
    folded = opened.stats(of="lines", mine=True, **choices).to_pylist()
    busy = line_table.busy_rows(folded, line_table.busy_time(folded))
    if own := [row for row in busy if row["line"] and not _is_in_library(row)]:
        print("\nYour own lines, with the time of the libraries that they called (--mine):")
        line_table.print_lines(own[:_OWN_ROWS], sources)
    return bool(own)


def _is_in_library(row: Row) -> bool:
    return is_library_file(row["file"]) or (row["file"] or "").startswith("<frozen ")


def report_waits(opened: "tracereel.Trace | tracereel.Traces", form: Form, **choices: Any) -> None:
    is_whole_table = form.output == "table" and not choices.get("by_trace")
    table = opened.stats(of="waits", top=None if is_whole_table else form.limit, **choices)
    notes, rows = opened._sampling_notes(), table.to_pylist()
    if form.output != "table":
        print_arrow(form.output, table)
    elif rows:
        sets_idle_apart = is_whole_table and not {"sort", "slowest"} & choices.keys()
        limit = form.limit if is_whole_table else None
        if wait_table.print_waits(rows, limit, sets_idle_apart) and limit and not form.has_top:
            say_cut(limit)
        rows = [row for row in rows if not (sets_idle_apart and row["idle"])][:limit] or rows
        _say_how_to_go_on(rows, choices)
    if any(map(wait_table.has_unknown_holder, rows)):
        say_after_table(wait_table.WHY_NO_HOLDER)
    if not say_what_is_missing(notes, choices) and not rows:
        where = f" in a function that matches {choices['match']!r}" if "match" in choices else ""
        say(f"No sample found a thread waiting{where}{_how_often(notes)}.")
        if not any(note.is_recording for note in notes):
            say("Other tools sample only threads that run; their zones may have off-CPU times.")


def report_locks(opened: "tracereel.Trace | tracereel.Traces", form: Form, **choices: Any) -> None:
    table = opened.stats(of="locks", top=form.limit, **choices)
    rows = table.to_pylist()
    notes = [note for note in opened._sampling_notes() if note.is_recording]
    sampled = [row for row in rows if row["count"] is None]
    if form.output != "table":
        print_arrow(form.output, table)
    elif rows:
        wait_table.print_locks(rows)
    elif not notes:
        which = f"that match {choices['match']!r}" if "match" in choices else "to report on"
        say(f"There are no locks {which}.")
    if not form.has_top and len(rows) == form.limit:
        say_cut(len(rows))
    if any(row["holder"] is None for row in sampled):
        say_after_table(wait_table.WHY_NO_HOLDER)
    if say_what_is_missing(notes, choices):
        say("A recording sees locks only in samples, so they may have been contended.")
    elif sampled:
        say_after_table(f"These waits were sampled{_how_often(notes)}. {wait_table.NOT_LOCKS}")
    elif notes:
        where = f" in a function that matches {choices['match']!r}" if "match" in choices else ""
        say_after_table(f"No sample found a thread waiting for a mutex{where}{_how_often(notes)}.")
        say(f"Brief or rare waits may lie between samples. {wait_table.NOT_LOCKS}")


class _Slowest:
    """Learns of the zone that `--slowest` chooses, once a report has found it."""

    def __init__(self, opened: "tracereel.Trace | tracereel.Traces") -> None:
        self.site: Row | None = None
        self.is_on_a_thread = False
        if isinstance(opened, tracereel.Trace):
            opened._part_listener = self._listen

    def _listen(self, source: "Source", part: "Part", slowest: "Slowest | None") -> None:
        describe_part(source, part, slowest)
        if part.get("slowest") and slowest and slowest.site >= 0 and slowest.track is not None:
            self.site = source.table("sites").slice(slowest.site, 1).to_pylist()[0]
            self.is_on_a_thread = source.table("tracks")["kind"][slowest.track].as_py() == "thread"


def _rows_of_root(rows: Sequence[Row], site: Row) -> list[Row]:
    """Those of the site's function. For a mark, that is the function which it is in."""
    from tracereel._analysis.rooting import is_frame_of

    def is_root(row: Row) -> bool:
        is_itself = (row["name"], row["file"]) == (site["name"], site["file"])
        return is_itself or is_frame_of(row, site)

    functions = line_table.by_function(list(filter(is_root, rows)))
    return functions[0] if functions else []


def _is_one_function(rows: Sequence[Row]) -> bool:
    return len({(_ANONYMOUS.sub("", row["name"]), row["file"]) for row in rows}) == 1


def _say_how_to_go_on(rows: Sequence[Row], choices: dict[str, Any], *hints: str) -> None:
    if not _FOLDING & choices.keys() and any(map(_is_in_library, rows)):
        hints = (*hints, "--mine gives a library's time to your line that called it.")
    if hints:
        say_after_table(" ".join(hints))


def say_what_is_missing(notes: Sequence["SamplingNotes"], choices: Mapping[str, Any]) -> bool:
    """Returns whether there are traces, and none of them has samples that can be chosen so."""
    lines = [f"{note.trace} has no samples: {note.why_none}." for note in notes if note.why_none]
    if _BY_TIME & choices.keys():
        cause = "its samples have no times, as Tracy's lack them in some virtual machines"
        timeless = (note.trace for note in notes if note.are_timeless)
        lines += [f"{trace}: {cause}. Only --thread can choose among them." for trace in timeless]
    has_none = 0 < len(lines) == len(notes)
    lines += [f"{note.trace}: {note.refusal}." for note in notes if note.refusal]
    for line in lines[:_MOST_NOTED_TRACES]:
        say_after_table(line)
    if len(lines) > _MOST_NOTED_TRACES:
        say(f"{len(lines) - _MOST_NOTED_TRACES:,} more of the traces lack some or all samples.")
    return has_none


def _how_often(notes: Sequence["SamplingNotes"]) -> str:
    intervals = [note.interval_ns for note in notes if note.interval_ns]
    return f" (one sample every {duration(max(intervals))})" if intervals else ""
