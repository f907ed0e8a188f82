"""What a report of samples must say about how they were taken, or why there are none."""

from typing import NamedTuple

from tracereel._model.missing_calls import has_muted_sites
from tracereel._model.samples import gaps_of
from tracereel._model.source import Source
from tracereel._model.wrapper import unwrapped
from tracereel._util.wording import duration


class SamplingNotes(NamedTuple):
    trace: str
    #: If the whole trace has no samples: the cause, and what to do.
    why_none: str | None
    #: If it has some, but the system denied a part of the sampling.
    refusal: str | None
    #: Whether its samples all have the same moment, as Tracy's do in some virtual machines.
    are_timeless: bool
    interval_ns: int | None
    #: Whether it is a recording of Python, whose locks only samples can see.
    is_recording: bool
    #: When it began, counted from 1970. A source file that is newer may not be the one that ran.
    unix_start_ns: int | None
    #: Whether a budget muted functions, whose time only samples can tell.
    has_muted_sites: bool = False


def sampling_notes(part: Source) -> SamplingNotes:
    source = unwrapped(part)
    metadata, has_samples = source.checked_metadata, any(map(len, source.batches("samples")))
    sampling, offset_ns = metadata.sampling, metadata.unix_offset_ns
    times = source.time_range() if offset_ns and has_samples else None
    return SamplingNotes(
        source.name,
        None if has_samples else _why_none(source),
        sampling.refusal if sampling and has_samples else None,
        has_samples and not sampling and _are_timeless(source),
        sampling.interval_ns if sampling else metadata.sampling_period_ns,
        metadata.python is not None or sampling is not None,
        offset_ns + times[0] if offset_ns and times else None,
        has_muted_sites(source),
    )


def _are_timeless(source: Source) -> bool:
    has_repeats = False
    for gaps in map(gaps_of, source.batches("samples")):
        if gaps.any():
            return False
        has_repeats |= len(gaps) > 0
    return has_repeats


def _why_none(source: Source) -> str:
    metadata = source.checked_metadata
    if sampling := metadata.sampling:
        if sampling.refusal:
            return sampling.refusal
        if sampling.taken:
            return "they were left out when it was converted or cut; use the recording itself"
        if metadata.options.get("include") or metadata.options.get("exclude"):
            return "none found a thread in recorded code; hide less with --include and --exclude"
        every = (
            f", which comes every {duration(sampling.interval_ns)}" if sampling.interval_ns else ""
        )
        return f"it ended before the first{every}; record with a shorter --sample-interval"
    if metadata.options.get("samples") is False:
        return "it was recorded with --no-samples; record it again without that"
    if metadata.options.get("manual"):
        return "--manual takes none; record it again with --sample-interval 10ms"
    if metadata.python is not None:
        return "it was recorded without them; `tracereel record` takes them by default"
    return "its maker took none; `tracereel record` does, and so does Tracy with enough privileges"
