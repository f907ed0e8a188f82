"""A trace in which each library call that own code made is one zone, and one frame of a stack."""

import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from tracereel._analysis.own_code._folding import Folder, Straddlers
from tracereel._analysis.own_code.imports import Imports
from tracereel._analysis.own_code.left_out import FoldedTotals
from tracereel._analysis.own_code.roles import Role, Roles
from tracereel._analysis.own_code.stacks import StackFolder
from tracereel._errors import TraceWarning
from tracereel._model.columns import (
    ZONE_TEXTS,
    NumpyArray,
    filter_rows,
    new_zone_columns,
    to_arrow,
    to_numpy,
    zone_batch,
    zone_columns,
)
from tracereel._model.rows import ZONE_TOTALS_TABLES, TimeRange, ZoneColumns
from tracereel._model.samples import stacks_of
from tracereel._model.schemas import SCHEMAS, batch_from_rows, with_columns
from tracereel._model.source import EARLIEST, LATEST, Source, times_of
from tracereel._model.wrapper import SourceWrapper
from tracereel._util.parallel import cancellable

_Read = Callable[[], Iterator[pa.RecordBatch]]


class OwnCode(SourceWrapper):
    """Self times move to the zones that stay, so their sum is that of the whole trace."""

    def __init__(
        self, source: Source, include: Sequence[str] = (), exclude: Sequence[str] = ()
    ) -> None:
        self.roles = roles = Roles(source, include, exclude)
        changed = ["zones"] if roles.has_libraries else []
        if roles.has_libraries or roles.has_binary_libraries:
            changed += ["sites", "samples", "stacks"]
        if roles.has_libraries and source.checked_metadata.keeps_slow:
            changed += ZONE_TOTALS_TABLES
        super().__init__(source, changed)
        self.is_own_code_view = True
        #: Whether the paths that `--keep-slow` left out have all the frames that this view needs.
        self.can_fold_totals = not roles.has_libraries or (roles.has_own_code and not include)
        self._imports = Imports(source, roles)
        #: For each way to read the whole trace, since each may cut it into other batches.
        self._straddlers: dict[str, Straddlers] = {}
        if include and not roles.origins.has_included:
            self._warn_of_no_match("include")
        if exclude and not roles.origins.has_excluded:
            self._warn_of_no_match("exclude")

    def read_changed(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        if table == "sites":
            return iter([batch_from_rows(SCHEMAS["sites"], self.roles.sites)])
        if table in ZONE_TOTALS_TABLES:
            return self._folded_totals.read(table) if self._folded_totals else iter(())
        if table in ("samples", "stacks"):
            folder, batches = StackFolder(self.roles, self._imports), self._source.batches
            return chain.from_iterable(map(folder.fold, cancellable(batches(table, window))))
        if window is None:
            return self._fold_whole("batches", functools.partial(self._source.batches, "zones"))
        read = functools.partial(self._touching, window)
        return self._fold(read, _find_straddlers(read), window)

    def zone_times(self) -> Iterator[pa.RecordBatch]:
        if not self.roles.has_libraries:
            return super().zone_times()
        return self._fold_whole("times", self._source.zone_times)

    def row_count(self, table: str) -> int:
        is_kept_whole = table in ("samples", "stacks")
        return self._source.row_count(table) if is_kept_whole else super().row_count(table)

    def time_range(self) -> TimeRange | None:
        return self._source.time_range()  # The outermost zones all stay.

    @functools.cached_property
    def _folded_totals(self) -> FoldedTotals | None:
        can_fold = self.can_fold_totals and self._source.checked_metadata.keeps_slow
        has_any = can_fold and self._source.row_count("left_out_paths")
        return FoldedTotals(self._source, self.roles) if has_any else None

    def _name_roots(
        self, kept: ZoneColumns, stored_sites: NumpyArray, totals: FoldedTotals
    ) -> None:
        """An outermost zone may have all its own code in totals, which do not name the thread."""
        rows = np.flatnonzero((kept.depth == 0) & np.isin(stored_sites, totals.roots_of_own_code))
        if len(rows) and self._source.row_count("samples"):
            rows = rows[np.isin(kept.track[rows], self._tracks_sampled_in_own_code)]
        kept.site[rows] = self.roles.outside_site

    @functools.cached_property
    def _tracks_sampled_in_own_code(self) -> list[int]:
        is_own, tracks = self.roles.table[:, 0] == Role.OWN, set[int]()
        for batch in self._source.batches("samples"):
            stacks = stacks_of(batch).among(len(is_own))
            of_frames = np.repeat(to_numpy(batch["track"], -1), stacks.depths)
            tracks.update(np.unique(of_frames[is_own[stacks.sites]]).tolist())
        return list(tracks)

    def _warn_of_no_match(self, option: str) -> None:
        text = f"{self.name}: nothing in it matches --{option}; give a module's name, or a path"
        warnings.warn(text, TraceWarning, stacklevel=2)

    def _touching(self, window: TimeRange) -> Iterator[pa.RecordBatch]:
        """The zones in a time range. No other is sure to come with its ancestors."""
        for batch in self._source.batches("zones", window):
            start, end = times_of(batch)
            yield filter_rows(batch, (start < window[1]) & (end >= window[0]))

    def _fold_whole(self, way: str, read: _Read) -> Iterator[pa.RecordBatch]:
        if way not in self._straddlers:
            self._straddlers[way] = _find_straddlers(read)
        yield from self._fold(read, self._straddlers[way], (EARLIEST, LATEST))

    def _fold(
        self, read: _Read, straddlers: Straddlers, window: TimeRange
    ) -> Iterator[pa.RecordBatch]:
        roles = self.roles
        folder = Folder(straddlers, roles.table, roles.outside_site, roles.idle_site, window)
        for batch in cancellable(read()):
            zones = zone_columns(batch)
            depths = np.frombuffer(pa.allocate_buffer(4 * zones.rows), np.int32)
            if zones.rows and folder.pass_through(zones, depths):
                yield with_columns(batch, depth=to_arrow(depths))
                continue
            if not (rows := folder.add(zones)):
                continue
            kept, origins = new_zone_columns(rows), np.empty(rows, np.int32)
            folder.fill(kept, origins)
            is_stored = origins >= 0
            is_plain = (zones.finished == 1).all()
            kept.finished[:] = is_plain or np.where(is_stored, zones.finished.take(origins), 1)
            self._imports.name_zones(kept)
            if self._folded_totals:
                self._name_roots(kept, zones.site.take(origins), self._folded_totals)
            texts = {
                name: batch[name].take(to_arrow(origins, is_stored))
                for name in ZONE_TEXTS
                if batch[name].null_count < len(batch)
            }
            yield zone_batch(kept, texts)


def _find_straddlers(read: _Read) -> Straddlers:
    straddlers = Straddlers()
    for batch in cancellable(read()):
        straddlers.add(zone_columns(batch))
    straddlers.finish()
    return straddlers
