"""Earlier calls: those that were already running when their capture began.

Such a zone starts with the capture, so its length is only a lower bound. It is therefore never
`finished`, which keeps it out of the statistics, and its `args` say whether it returned.
"""

import functools
import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from tracereel._model.columns import NumpyArray, filter_rows, to_numpy
from tracereel._model.rows import Row
from tracereel._model.source import EARLIEST, Source

# BEGAN_EARLIER in rows.py, with whatever spacing another format has given it.
_MARK = r'^\{\s*"began_earlier":\s*true,\s*"returned":\s*(true|false)'
_TEXTS = ("args", "text")


def began_earlier(zone: Row) -> bool:
    return _mark_of(zone) is not None


def has_returned(zone: Row) -> bool:
    """Whether it is an earlier call, and is over."""
    return _mark_of(zone) == "true"


def which_began_earlier(zones: pa.RecordBatch) -> NumpyArray:
    return _among_unfinished(zones, began_earlier)


def which_returned(zones: pa.RecordBatch) -> NumpyArray:
    return _among_unfinished(zones, has_returned)


def which_have_the_mark(args: pa.Array) -> NumpyArray:
    """For a format that has no `finished`."""
    if args.null_count == len(args):
        return np.zeros(len(args), np.bool_)
    import pyarrow.compute as pc

    return to_numpy(pc.match_substring_regex(args, _MARK), False).astype(np.bool_)


def which_still_run(unfinished: list[pa.RecordBatch]) -> NumpyArray:
    """For all the rows of `Source.unfinished_zones`.

    One that comes before the return of an earlier call on its track is over too.
    """
    tracks = np.concatenate([np.zeros(0, np.int32), *(to_numpy(b["track"]) for b in unfinished)])
    returned = np.flatnonzero(np.concatenate([[], *map(which_returned, unfinished)]))
    last_returns = np.full(tracks.max(initial=0) + 1, -1)
    np.maximum.at(last_returns, tracks[returned], returned)
    return np.asarray(np.arange(len(tracks)) > last_returns[tracks])


def still_running(source: Source) -> Iterator[pa.RecordBatch]:
    """The unfinished zones, without the earlier calls that returned."""
    batches = [batch for batch in source.unfinished_zones() if len(batch)]
    is_running, first = which_still_run(batches), 0
    for batch in batches:
        yield filter_rows(batch, is_running[first : first + len(batch)])
        first += len(batch)


class EarlierCalls:
    """Tells them by their times, for views and loops that have no `args`. It reads on first use."""

    def __init__(self, whole: Source, part: Source | None = None) -> None:
        """The times are those of `part`, which may have cut off the zones' starts."""
        self._whole, self._part = whole, part or whole

    def __bool__(self) -> bool:
        return bool(self._times)

    def began_by(self, track: int, time_ns: int) -> bool:
        """Whether a zone that is not finished, and that starts then, began earlier."""
        return track in self._times and time_ns <= max(self._times[track][0], self._since_ns)

    def returned_by(self, track: int, time_ns: int) -> bool:
        """Whether a zone that is not finished, and that ends then, is over."""
        return track in self._times and time_ns <= self._times[track][1]

    @functools.cached_property
    def _since_ns(self) -> int:
        return (self._part.time_range() or (EARLIEST, EARLIEST))[0]

    @functools.cached_property
    def _times(self) -> dict[int, tuple[int, int]]:
        """For each track that has any: their start, and the last return."""
        times: dict[int, tuple[int, int]] = {}
        is_recording = self._whole.checked_metadata.python is not None
        for batch in self._whole.unfinished_zones() if is_recording else ():
            for zone in filter_rows(batch, which_began_earlier(batch)).to_pylist():
                _, returned_ns = times.get(zone["track"], (0, EARLIEST))
                if has_returned(zone):
                    returned_ns = max(returned_ns, zone["start_ns"] + zone["dur_ns"])
                times[zone["track"]] = zone["start_ns"], returned_ns
        return times


def _mark_of(zone: Row) -> str | None:
    """Tracy's files have no args, and keep them as the text."""
    mark = re.match(_MARK, zone.get("args") or zone.get("text") or "")
    return mark[1] if mark and zone.get("finished") is False else None


def _among_unfinished(zones: pa.RecordBatch, test: Callable[[Row], bool]) -> NumpyArray:
    found = np.zeros(len(zones), np.bool_)
    finished = zones.column("finished")
    if finished.false_count and any(zones[name].null_count < len(zones) for name in _TEXTS):
        is_unfinished = ~to_numpy(finished, True)
        unfinished = filter_rows(zones.select(["finished", *_TEXTS]), is_unfinished)
        found[is_unfinished] = list(map(test, unfinished.to_pylist()))
    return found
