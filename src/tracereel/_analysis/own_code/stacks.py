"""Folding the stacks of samples. Each poses as a nest of zones, so that one set of rules serves."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracereel._analysis.own_code._folding import Folder, Straddlers
from tracereel._analysis.own_code.imports import Imports
from tracereel._analysis.own_code.roles import Role, Roles
from tracereel._columnar.arrays import slices_within
from tracereel._model.columns import NumpyArray, appended, new_zone_columns, to_numpy
from tracereel._model.rows import ZoneColumns
from tracereel._model.samples import Stacks, stacks_of, waits_for_outside, with_stacks
from tracereel._model.source import EARLIEST, LATEST

_MOST_FRAMES_AT_ONCE = 1 << 18
#: How long each made-up zone lasts. It is long enough to count as idle time.
_POSED_NS = 10**6


class StackFolder:
    """Only `stack` and `lines` change, so no weight is lost."""

    def __init__(self, roles: Roles, imports: Imports) -> None:
        self._roles, self._imports = roles, imports
        self._role_of_site = roles.table[:, 0]

    def fold(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """It takes a batch of `samples` or of `stacks`."""
        depths = to_numpy(batch["stack"].value_lengths(), 0)
        for rows in slices_within(depths, _MOST_FRAMES_AT_ONCE):
            yield with_stacks(batch[rows], self._folded(batch[rows]))

    def _folded(self, batch: pa.RecordBatch) -> Stacks:
        roles, has_moments = self._roles, "ts_ns" in batch.schema.names
        stored = self._without_native(stacks_of(batch).among(len(roles.table)))
        table = roles.table if has_moments else roles.table_without_moments
        rows, sites, origins = self._keep(stored, table)
        offsets = np.searchsorted(rows, np.arange(len(batch) + 1))
        # A frame that is shown as something else, such as an import, has no line there.
        is_itself = (origins >= 0) & (stored.sites[origins] == sites)
        folded = Stacks(offsets, sites, np.where(is_itself, stored.lines[origins], 0))
        if roles.has_own_code:
            self._mark_outside(folded, stored.sites[origins])
        if not has_moments:
            return folded
        self._name_imports(batch, stored, folded, origins)
        return self._with_idle(folded, stored, waits_for_outside(batch))

    def _without_native(self, stacks: Stacks) -> Stacks:
        """A thread that runs no Python keeps one frame, which is shown as its library."""
        is_kept = ~self._roles.is_native_library[stacks.sites]
        if is_kept.all():
            return stacks
        has_only_those = (stacks.innermost(is_kept) < 0) & (stacks.depths > 0)
        is_kept[stacks.offsets[:-1][has_only_those]] = True
        return stacks.only(is_kept)

    def _keep(self, stacks: Stacks, table: NumpyArray) -> tuple[NumpyArray, NumpyArray, NumpyArray]:
        """For each frame that stays: its row, its new site, and its index in `stacks` or -1."""
        rows, count = stacks.rows, len(stacks.sites)
        frames = np.arange(count)
        posed = ZoneColumns(
            count,
            np.zeros(count, np.int32),
            np.ascontiguousarray(stacks.sites, np.int32),
            rows * _POSED_NS,
            np.full(count, _POSED_NS),
            np.where(frames == stacks.offsets[rows], _POSED_NS, 0),
            (stacks.offsets[rows + 1] - 1 - frames).astype(np.int32),
            np.ones(count, np.uint8),
        )
        roles = self._roles
        window = EARLIEST, LATEST
        folder = Folder(Straddlers(), table, roles.outside_site, roles.idle_site, window)
        kept = new_zone_columns(folder.add(posed))
        origins = np.empty(kept.rows, np.int32)
        folder.fill(kept, origins)
        return kept.start_ns // _POSED_NS, kept.site, origins

    def _mark_outside(self, folded: Stacks, stored_sites: NumpyArray) -> None:
        """An outermost zone is outside own code if it ever calls some. A moment cannot tell."""
        roles, roots = self._roles, folded.offsets[1:][folded.depths > 0] - 1
        keeps_its_name = np.isin(self._role_of_site[stored_sites[roots]], (Role.OWN, Role.IMPORT))
        keeps_its_name |= roles.is_native_library[stored_sites[roots]]
        roots = roots[~keeps_its_name & (folded.sites[roots] != roles.idle_site)]
        folded.sites[roots], folded.lines[roots] = roles.outside_site, 0

    def _name_imports(
        self, batch: pa.RecordBatch, stored: Stacks, folded: Stacks, origins: NumpyArray
    ) -> None:
        unnamed = np.flatnonzero(folded.sites == self._roles.unnamed_import_site)
        if not len(unnamed):
            return
        is_import = self._roles.table[stored.sites, 1] == self._roles.unnamed_import_site
        # The line of an import is that of the first frame above it that is not importlib's.
        is_caller = ~is_import & (self._role_of_site[stored.sites] != Role.HIDDEN)
        imports, callers = np.flatnonzero(is_import), np.flatnonzero(is_caller)
        above = appended(callers, len(stored.sites))[np.searchsorted(callers, imports)]
        has_caller = above < stored.offsets[stored.rows[imports] + 1]
        lines = np.where(has_caller, appended(stored.lines, 0)[above], -1).tolist()
        edges = np.searchsorted(imports, stored.offsets).tolist()
        tracks, moments = to_numpy(batch["track"], -1), to_numpy(batch["ts_ns"], 0)
        positions = np.searchsorted(imports, origins[unnamed]).tolist()
        for frame, row, position in zip(unnamed, folded.rows[unnamed], positions, strict=True):
            first, stop = edges[row], edges[row + 1]
            sites = self._imports.sites_at(tracks[row], moments[row], lines[first:stop][::-1])
            folded.sites[frame] = sites[stop - 1 - position]

    def _with_idle(self, folded: Stacks, stored: Stacks, is_waiting: NumpyArray) -> Stacks:
        """Zones know a wait by its function. A sample also knows those of other functions."""
        roles = self._roles
        is_work = np.isin(self._role_of_site[stored.sites], (Role.OWN, Role.IMPORT))
        is_idle = is_waiting & (stored.innermost(is_work) < 0) & (stored.depths > 0)
        is_idle &= folded.innermost(folded.sites == roles.idle_site) < 0
        if not roles.has_own_code or not is_idle.any():
            return folded
        places = folded.offsets[:-1][is_idle]
        return Stacks(
            folded.offsets + appended(0, np.cumsum(is_idle)),
            np.insert(folded.sites, places, roles.idle_site),
            np.insert(folded.lines, places, 0),
        )
