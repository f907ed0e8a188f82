"""How tables and pages show functions that a budget muted."""

MARK = " (muted)"
#: The values of the column `accuracy`, in call trees and tables of callers.
ACCURACIES = ("exact", "estimated", "partial")
GUESSED_CALLERS = (
    "Which muted function made a call is not recorded, so counts by caller (~) are estimates, and a"
    " call may show under that function's own caller."
)
_ESTIMATED = (
    "A muted function had only some calls recorded: its count (+) and its figures for one call are"
    " of those alone. Samples divide the time between it (~) and its callers."
)
_UNSAMPLED = (
    "A muted function had only some calls recorded, and its figures (+) are of those alone. No"
    " samples are used here, so the time of the others is in its callers' self time."
)


def explanation(has_estimates: bool) -> str:
    return _ESTIMATED if has_estimates else _UNSAMPLED


def mark_for(name: str | None) -> str:
    """A row such as "(idle)" has muted functions' time, but is no function."""
    return "" if (name or "").startswith("(") else MARK


def partial_count(count: str) -> str:
    return f"{count}+"


def muted_time(time: str, is_estimate: bool) -> str:
    if time == "-":
        return time
    return f"~{time}" if is_estimate else f"{time}+"
