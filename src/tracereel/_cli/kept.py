"""What commands say of a recording that has the detail of only its slow requests."""

import enum
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from tracereel._analysis.part_options import Part
from tracereel._cli.terminal import say
from tracereel._util.wording import counted, duration
from tracereel.formats._registry import format_for

if TYPE_CHECKING:
    from tracereel._analysis.left_out.coverage import Kept
    from tracereel._model.source import Source

_HOLDING_TOTALS = ("reel", "parquet", "ctf")
_NOUNS = {
    "zones": ("call", "calls"),
    "requests": ("request", "requests"),
    "queries": ("query", "queries"),
    "http_calls": ("HTTP call", "HTTP calls"),
    "instants": ("message", "messages"),
    "counters": ("counter's value", "counters' values"),
    "switches": ("switch", "switches"),
}


class Scope(enum.Enum):
    """What a command's output covers of such a recording."""

    DETAIL = enum.auto()
    WITH_TOTALS = enum.auto()
    #: It is of tables that are whole, or it tells what is kept in its own way.
    NONE_LEFT_OUT = enum.auto()


class OwnCodeScope(NamedTuple):
    """With the totals, if the own-code view can fold them."""

    #: As it was given. It may leave no own code.
    exclude: Any


AnyScope = Scope | OwnCodeScope


def scope_with_totals(given: Mapping[str, object]) -> AnyScope:
    """That of a report which takes the totals in, unless these options choose a part."""
    chosen = {name for name in Part.__annotations__ if given.get(name) not in (None, False)}
    if chosen - {"mine", "exclude"}:
        return Scope.DETAIL
    return OwnCodeScope(given.get("exclude")) if chosen else Scope.WITH_TOTALS


def scope_of_copy(path: str, format: str | None, given: Mapping[str, object]) -> AnyScope:
    holds_totals = format_for(path, format).name in _HOLDING_TOTALS
    return scope_with_totals(given) if holds_totals else Scope.DETAIL


def mention_kept(source: "Source", scope: AnyScope) -> None:
    if scope == Scope.NONE_LEFT_OUT or not source.checked_metadata.keeps_slow:
        return
    from tracereel._analysis.left_out.coverage import describe_kept, what_is_kept
    from tracereel._analysis.part import own_code_of

    kept = what_is_kept(source)
    assert kept
    if not kept["ranges"] and not kept["left_out"]:
        if source.row_count("zones"):  # It has been through a format that holds neither.
            say(
                f"{source.name} has only the detail that --keep-slow kept. The other calls are"
                " missing, and their time may be in their callers' self time."
            )
        return
    is_whole = scope != Scope.DETAIL and bool(kept["left_out"])
    if is_whole and isinstance(scope, OwnCodeScope):
        with warnings.catch_warnings(action="ignore"):  # The report has given them.
            is_whole = own_code_of(source, {"exclude": scope.exclude}).can_fold_totals
    covers = "Its totals for the rest are included." if is_whole else "This covers only those."
    start_ns, end_ns = source.time_range() or (0, 0)
    held = max(start_ns, source.checked_metadata.kept_since_ns or start_ns), end_ns
    say(f"{source.name} has {describe_kept(kept, held)}. {covers}")


def kept_lines(kept: "Kept") -> dict[str, str]:
    """For `info`."""
    counts = ((kept["left_out"].get(table), nouns) for table, nouns in _NOUNS.items())
    return {
        "Detail": f"{duration(kept['dur_ns'])}, in {counted(kept['ranges'], 'time range')}",
        "In totals": ", ".join(f"{n:,} {nouns[n > 1]}" for n, nouns in counts if n),
    }
