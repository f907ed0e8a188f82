"""The own-code view without its idle time, which says how long a run was left going and no more."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from tracereel._analysis.diff._idle import IdleTimes
from tracereel._analysis.left_out.idle import idle_corrections
from tracereel._analysis.own_code.roles import IDLE, IDLE_NAME
from tracereel._model.columns import appended, filter_rows, to_arrow, zone_columns
from tracereel._model.rows import TimeRange
from tracereel._model.samples import stacks_of, weights_of
from tracereel._model.schemas import with_columns
from tracereel._model.source import Source
from tracereel._model.wrapper import SourceWrapper


class WithoutIdle(SourceWrapper):
    """Each zone is shorter by the idle time in it, so it is good for sums and not for a timeline.

    An idle zone stays, with no self time, only if it is unfinished or holds other zones.
    """

    def __init__(self, source: Source) -> None:
        self._sites = source.zone_sites()  # Several ask for them, and a reader may not keep them.
        self._idle_site = _idle_site(self._sites)
        changed = [] if self._idle_site is None else ["zones"]
        self._corrections: dict[str, pa.RecordBatch] = {}
        #: All that has been taken out so far.
        self.idle_ns = 0
        if self._idle_site is not None and source.checked_metadata.keeps_slow:
            self.idle_ns, self._corrections = idle_corrections(source, self._idle_site)
        super().__init__(source, ["sites", *changed, *self._corrections])

    @property
    def has_idle_site(self) -> bool:
        """A file has one too if it was written from the own-code view."""
        return self._idle_site is not None

    def read_changed(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        if table == "sites":
            batches: list[pa.RecordBatch] = self._sites.to_batches()
            return iter(batches)
        if table in self._corrections:
            return itertools.chain(self._source.batches(table), [self._corrections[table]])
        return self._shortened(self._source.batches(table, window))

    def zone_sites(self) -> pa.Table:
        return self._sites

    def zone_times(self) -> Iterator[pa.RecordBatch]:
        return self._shortened(self._source.zone_times())

    def time_range(self) -> TimeRange | None:
        return self._source.time_range()

    def _shortened(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if self._idle_site is None:
            yield from batches
            return
        idle_times = IdleTimes()
        for batch in batches:
            zones, idle_ns = zone_columns(batch), np.empty(len(batch), np.int64)
            idle_times.fill(zones, self._idle_site, idle_ns)
            is_idle = zones.site == self._idle_site
            self.idle_ns += int(zones.self_ns[is_idle].sum())
            dur_ns, self_ns = (zones.dur_ns - idle_ns).clip(0), np.where(is_idle, 0, zones.self_ns)
            holds_others = zones.dur_ns > zones.self_ns
            shortened = with_columns(batch, dur_ns=to_arrow(dur_ns), self_ns=to_arrow(self_ns))
            if len(kept := filter_rows(shortened, ~is_idle | holds_others | (zones.finished == 0))):
                yield kept


class SamplesWithoutIdle(SourceWrapper):
    def __init__(self, source: Source) -> None:
        self._idle_site = _idle_site(source.table("sites"))
        self.has_idle_site = self._idle_site is not None
        super().__init__(source, ["samples"] if self.has_idle_site else [])
        #: All that has been taken out so far.
        self.idle_ns = 0

    def read_changed(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        for batch in self._source.batches(table, window):
            stacks = stacks_of(batch)
            innermost = appended(stacks.sites, -1)[stacks.offsets[:-1]]
            is_idle = (stacks.depths > 0) & (innermost == self._idle_site)
            self.idle_ns += int(weights_of(batch)[is_idle].sum())
            yield filter_rows(batch, ~is_idle)

    def time_range(self) -> TimeRange | None:
        return self._source.time_range()


def _idle_site(sites: pa.Table) -> int | None:
    names, categories = (sites[name].to_pylist() for name in ("name", "category"))
    pairs = list(zip(names, categories, strict=True))
    return pairs.index((IDLE_NAME, IDLE)) if (IDLE_NAME, IDLE) in pairs else None
