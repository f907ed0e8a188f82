"""Opening traces for a command: with progress bars, and a word on what they lack."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import tracereel
from tracereel._cli.kept import AnyScope, Scope, mention_kept
from tracereel._cli.progress_bar import show_progress
from tracereel._cli.terminal import say
from tracereel._errors import TraceWarning
from tracereel._util.files import allow_many_open_files
from tracereel._util.wording import counted, duration

if TYPE_CHECKING:
    from tracereel._model.source import Source

_STALL_WORTH_A_WORD = 0.02


@contextmanager
def open_trace(
    path: str, *, mention_losses: bool = True, scope: AnyScope = Scope.DETAIL, **opening: Any
) -> Iterator["tracereel.Trace"]:
    """`tracereel.open`. Its gaps are mentioned at the end, when reading has found them all."""
    show_progress()
    with tracereel.open(path, **opening) as trace:
        yield trace
        if mention_losses:
            mention_gaps(trace._source, scope)


@contextmanager
def open_one_or_many(
    words: list[str], *, as_many: bool = False, **opening: Any
) -> Iterator["tracereel.Trace | tracereel.Traces"]:
    """A Trace if the words are simply one trace, which is to be read in this process."""
    from tracereel._analysis.many.discovery import find_traces

    as_many = as_many or len(words) > 1 or "scheduler" in opening
    if not as_many and find_traces(words) == words:
        opening.pop("jobs", None)
        with open_trace(words[0], **opening) as trace:
            yield trace
    else:
        yield tracereel.open_many(words, **for_many_traces(opening))


def split_off_name(words: list[str]) -> tuple[list[str], str | None]:
    """The traces, and the last word if it is no trace but a name to look for in them."""
    from tracereel._analysis.many.discovery import stands_for_traces

    *others, last = words
    return (others, last) if others and not stands_for_traces(last) else (words, None)


def for_many_traces(given: dict[str, Any]) -> dict[str, Any]:
    """Get ready for `open_many`, `merge` or `diff`, and add the keyword that mentions gaps."""
    show_progress()
    allow_many_open_files()
    others = {name: value for name, value in given.items() if name != "scope"}
    return others | {"_afterwards": partial(mention_gaps, scope=given.get("scope", Scope.DETAIL))}


def mention_gaps(source: "Source", scope: AnyScope = Scope.DETAIL) -> None:
    _mention_losses(source)
    _mention_stalls(source)
    mention_kept(source, scope)
    since_ns = source.checked_metadata.kept_since_ns
    if since_ns is not None and (time_range := source.time_range()):
        kept = duration(max(0, time_range[1] - since_ns))
        say(f"{source.name} holds the last {kept} of its run, and the zones around that.")


def _warn(text: str) -> None:
    warnings.warn(text, TraceWarning, stacklevel=2)  # A worker sends it back.


def _mention_losses(source: "Source") -> None:
    from tracereel._analysis.overview import recorded_losses

    if losses := recorded_losses(source):
        lost = sum(row["count"] or 0 for row in losses)
        # Each reason has its own unit, such as events, packets or chunks of packets.
        has_one_unit = len({row["reason"] for row in losses}) == 1
        amount = f", with {lost:,} lost" if lost and has_one_unit else ""
        _warn(
            f"{source.name}: the trace has {counted(len(losses), 'gap')}{amount}"
            f" ({losses[0]['reason']}); `tracereel info` lists them"
        )


def _mention_stalls(source: "Source") -> None:
    from tracereel._analysis.overview import stalled_ns

    if stalled := stalled_ns(source):
        start, end = source.time_range() or (0, 0)
        if stalled > _STALL_WORTH_A_WORD * (end - start):
            waited = duration(stalled)
            _warn(f"{source.name}: the times include {waited} of waiting for the collector")
