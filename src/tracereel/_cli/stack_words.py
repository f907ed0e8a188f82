"""How `info` and `dump` show a thread's stack, and what it waits for."""

from collections.abc import Callable, Sequence
from typing import Any

from tracereel._util.wording import location, shortened

_Call = dict[str, Any]

#: How many of a deep stack's outermost and innermost calls are shown.
_STACK_ENDS = (10, 30)
_WAITS = {
    "gil": "waiting for the GIL",
    "lock": "waiting to be notified, or for another thread to end",
    "io": "waiting for I/O",
    "sleep": "sleeping",
    "cpu": "waiting for a CPU",
}


def describe_state(
    reason: str | None,
    is_mutex: bool,
    holder_thread: str | None,
    holder_function: str | None,
    holder_file: str | None,
    holder_line: int | None,
) -> str:
    if reason is None:
        return "running"
    state = "waiting for a lock" if is_mutex else _WAITS.get(reason, "waiting")
    holder = []
    if holder_thread is not None:
        holder.append(f"by thread {holder_thread}")
    if holder_function:
        holder.append(f"in {shortened(holder_function)} ({location(holder_file, holder_line)})")
    return f"{state}, held {' '.join(holder)}" if holder else state


def without_the_middle(
    calls: Sequence[_Call], cells_of: Callable[[_Call], list[str]], name_column: int
) -> list[list[str]]:
    """A row of cells for each call. Of a deep stack, only its ends."""
    outer, inner = _STACK_ENDS
    if len(calls) <= outer + inner + 1:
        return list(map(cells_of, calls))
    rows = list(map(cells_of, [*calls[:outer], *calls[-inner:]]))
    gap = [""] * len(rows[0])
    gap[name_column] = f"... {len(calls) - outer - inner:,} more"
    return [*rows[:outer], gap, *rows[outer:]]
