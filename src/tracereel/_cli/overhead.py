"""What a recording cost, in words: for the closing summary, and for `info`."""

from collections.abc import Iterator, Mapping

from tracereel._model.metadata import Overhead
from tracereel._util.wording import counted, duration

_HIGH_PERCENT = 10
_SUGGESTED_BUDGET = 3
# A shorter run is over before a budget has settled, and has lost little.
_LONG_ENOUGH_NS = 3_000_000_000
# An estimate a little over the budget is within its own error.
_TOLERANCE, _TOLERANCE_POINTS = 1.25, 0.5
#: For options whose cost leaves no event to count: what the estimate then lacks.
_LEFT_OUT = {
    "include": "calls that were filtered out",
    "exclude": "calls that were filtered out",
    "max_depth": "calls that were filtered out",
    "allocations": "--allocations",
    "native": "--native",
}


def summary_lines(overhead: Overhead, options: Mapping[str, object]) -> Iterator[str]:
    yield f"The collector took {collector_time(overhead)}."
    yield f"Estimated overhead: {slowdown(overhead, options)}."
    if budget := _budget(options):
        yield f"The budget of {budget:g}% {budget_outcome(overhead, options)}."
    elif (
        overhead.percent >= _HIGH_PERCENT
        and overhead.busy_ns >= _LONG_ENOUGH_NS
        and 2 * overhead.calls_ns >= overhead.marks_ns + overhead.context_ns
    ):
        advice = f"--budget {_SUGGESTED_BUDGET}{_in_place_of(options)}"
        yield f"{advice} would cut that, by muting short and frequent calls."


def _in_place_of(options: Mapping[str, object]) -> str:
    """The options that a budget refuses."""
    refused = ["--c-calls"] if options.get("c_calls") else []
    if options.get("hook") == "profile":
        refused.append("--hook profile")
    return f" in place of {' and '.join(refused)}" if refused else ""


def slowdown(overhead: Overhead, options: Mapping[str, object]) -> str:
    parts = _parts(overhead)
    total_ns = sum(parts.values())
    listed = [f"{name} {duration(ns)}" for name, ns in parts.items() if 100 * ns > total_ns]
    run = " in the whole run" if options.get("last") else ""
    text = f"{_rounded(overhead.percent)} slower, in {duration(overhead.busy_ns)} of CPU time{run}"
    if listed:
        text += f" ({', '.join(listed)})"
    if left_out := dict.fromkeys(what for name, what in _LEFT_OUT.items() if options.get(name)):
        text += f", not counting {' and '.join(left_out)}"
    return text


def collector_time(overhead: Overhead) -> str:
    text = f"{duration(overhead.collector_ns)} of CPU time"
    if overhead.elapsed_ns < _LONG_ENOUGH_NS:  # The share would be that of its own start.
        return text
    return f"{text}, {_rounded(100 * overhead.collector_ns / overhead.elapsed_ns)} of a core"


def budget_outcome(overhead: Overhead, options: Mapping[str, object]) -> str | None:
    """What the budget did, as a predicate. None if there was none."""
    if not (budget := _budget(options)):
        return None
    muted = f"muted {counted(overhead.muted, 'function')}"
    limit, settled = budget * _TOLERANCE + _TOLERANCE_POINTS, overhead.settled_percent
    if settled is None and overhead.percent > limit:
        return f"{muted}, but was not kept: the run ended before it had settled"
    if settled is not None and settled > limit:
        return f"{muted}, but could not be kept: {_rounded(settled)} remained, {_cause(overhead)}"
    if settled is not None and overhead.percent > limit:
        return f"{muted}, and the overhead was {_rounded(settled)} once it had settled"
    return muted


def _cause(overhead: Overhead) -> str:
    parts = _parts(overhead)
    return {
        "calls": "mostly from calls that it had not muted",
        "marks": "mostly from marks and --args, which are never muted",
        "context": "mostly from context, which only --no-context leaves out",
        "stalls": "mostly from waiting for the collector",
    }[max(parts, key=parts.__getitem__)]


def _parts(overhead: Overhead) -> dict[str, int]:
    return {
        "calls": overhead.calls_ns,
        "marks": overhead.marks_ns,
        "context": overhead.context_ns,
        "stalls": overhead.stalls_ns,
    }


def _budget(options: Mapping[str, object]) -> float | None:
    """In percent. A file's options may hold anything."""
    try:
        budget = float(str(options.get("budget")).removesuffix("%"))
    except ValueError:
        return None
    return budget if 0 < budget < float("inf") else None


def _rounded(percent: float) -> str:
    return f"{percent:.1f}%" if percent < 9.95 else f"{percent:,.0f}%"
