"""What `tracereel dump` prints for people."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any

from tracereel._cli.stack_words import describe_state, without_the_middle
from tracereel._util.wording import cut_short, location, shortened, table_lines

if TYPE_CHECKING:
    from tracereel._collector.outside.dump import ProcessDump

_Thread = dict[str, Any]

_WIDEST_COMMAND, _WIDEST_SOURCE = 100, 80
_MOST_NAMES = 3


def dump_lines(processes: "list[ProcessDump]") -> Iterator[str]:
    groups: dict[Hashable, list[_Thread]] = defaultdict(list)
    for process in processes:
        yield from _overview(process)
        for thread in process.threads:
            groups[_likeness(thread)].append(thread)
    by_pid = {process.pid: process for process in processes}
    # A pool's idle threads would bury the one that matters.
    for group in sorted(groups.values(), key=lambda group: _idleness(group[0])):
        first = group[0]
        yield ""
        yield f"{_label(group, len(processes) > 1)}: {_state(first)}"
        yield from (f"  {line}" for line in _table(first["stack"], by_pid[first["pid"]]))


def _overview(process: "ProcessDump") -> Iterator[str]:
    command = cut_short(" ".join(process.command), _WIDEST_COMMAND)
    yield f"Process {process.pid}, Python {process.python}: {command}"
    if process.is_stopped:
        yield f"  It is stopped; `kill -CONT {process.pid}` lets it go on."
    holder = next((thread for thread in process.threads if thread["has_gil"]), None)
    waiting = sum(thread["state"] == "gil" for thread in process.threads)
    waiters = f", and {waiting:,} {'waits' if waiting == 1 else 'wait'} for it" if waiting else ""
    nobody = "A thread that is not listed" if process.is_gil_locked else "No thread"
    yield f"  {holder['thread'] if holder else nobody} has the GIL{waiters}."
    for names in process.deadlocks:
        holders = ", which waits for ".join([*names[1:], names[0]]) if names[1:] else "itself"
        yield f"  Deadlock: {names[0]} waits for {holders}."


def _likeness(thread: _Thread) -> Hashable:
    return tuple(tuple(frame.values()) for frame in thread["stack"]), _state(thread)


def _idleness(thread: _Thread) -> tuple[bool, ...]:
    is_busy = thread["state"] in ("running", "cpu", "gil")
    return not thread["lock"], not thread["has_gil"], not is_busy


def _label(group: list[_Thread], has_processes: bool) -> str:
    names = []
    for thread in group[:_MOST_NAMES]:
        process = f"pid {thread['pid']}, " if has_processes else ""
        names.append(f"{thread['thread']} ({process}tid {thread['tid']})")
    more = len(group) - _MOST_NAMES
    return ", ".join(names) + (f" and {more:,} more with this stack" if more > 0 else "")


def _state(thread: _Thread) -> str:
    holder = thread["holder"] or {}
    reason = None if thread["state"] == "running" else thread["state"]
    state = describe_state(
        reason,
        bool(thread["lock"]),
        *(holder.get(key) for key in ("thread", "name", "file", "line")),
    )
    if thread["has_gil"]:
        return f"{state}, with the GIL"
    return f"{state}, whose holder is not known" if thread["lock"] and not holder else state


def _table(stack: list[dict[str, Any]], process: "ProcessDump") -> list[str]:
    """The innermost call comes last, as in a traceback."""
    if not stack:
        return ["It runs no Python code."]

    def cells_of(frame: dict[str, Any]) -> list[str]:
        source = cut_short(process.sources.text_of(frame["file"], frame["line"]), _WIDEST_SOURCE)
        return [shortened(frame["name"]), location(frame["file"], frame["line"]), source]

    first, *others = without_the_middle(stack[::-1], cells_of, name_column=0)
    return table_lines(first, others, [False] * len(first))
