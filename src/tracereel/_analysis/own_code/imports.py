"""Naming importlib's zones and frames after the modules that they loaded."""

import operator
from typing import NamedTuple

import numpy as np

from tracereel._analysis.own_code.roles import Roles
from tracereel._model.columns import NumpyArray, to_numpy
from tracereel._model.rows import ZoneColumns
from tracereel._model.source import Source


class _OfTrack(NamedTuple):
    """A track's imports by their start."""

    starts: NumpyArray
    ends: NumpyArray
    #: Those of the `import` statements.
    lines: NumpyArray
    sites: NumpyArray


class Imports:
    """The table `imports`, with a site of the own-code view for each module."""

    def __init__(self, source: Source, roles: Roles) -> None:
        self._unnamed_site = roles.unnamed_import_site
        self._by_track: dict[int, _OfTrack] = {}
        parts = []
        for batch in source.batches("imports"):
            names = batch["name"].dictionary_encode(null_encoding="encode")
            sites = np.array([roles.import_site(name) for name in names.dictionary.to_pylist()])
            starts, lengths, lines = (to_numpy(batch[n], 0) for n in ("start_ns", "dur_ns", "line"))
            columns = starts, starts + lengths, lines, sites.take(to_numpy(names.indices))
            parts.append(np.stack([to_numpy(batch["track"], -1), *columns]))
        if parts:
            table = np.hstack(parts)
            table = table[:, np.argsort(table[1], kind="stable")]
            for track in np.unique(table[0]).tolist():
                self._by_track[track] = _OfTrack(*table[1:, table[0] == track])

    def name_zones(self, zones: ZoneColumns) -> None:
        """Give each import's zone the site of the first import that begins in it."""
        unnamed = np.flatnonzero(zones.site == self._unnamed_site)
        for track in self._by_track.keys() & set(zones.track[unnamed].tolist()):
            starts, _, _, sites = self._by_track[track]
            rows = unnamed[zones.track[unnamed] == track]
            found = np.searchsorted(starts, zones.start_ns[rows]).clip(max=len(starts) - 1)
            offsets = starts[found] - zones.start_ns[rows]
            is_inside = (offsets >= 0) & (offsets <= zones.dur_ns[rows])
            zones.site[rows[is_inside]] = sites[found[is_inside]]

    def sites_at(self, track: int, ts_ns: int, lines: list[int]) -> list[int]:
        """The sites of a sample's imports, outermost first, given the lines that began them.

        The lines tell apart those that began before the recording, and so have no row.
        """
        if not (imports := self._by_track.get(track)):
            return [self._unnamed_site] * len(lines)
        running = np.flatnonzero((imports.starts <= ts_ns) & (ts_ns <= imports.ends))
        known, unnamed = imports.lines[running].tolist(), [self._unnamed_site]
        counts = range(max(0, len(lines) - len(known)) + 1)
        older = max(counts, key=lambda count: sum(map(operator.eq, lines[count:], known)))
        sites = [*unnamed * older, *imports.sites[running].tolist(), *unnamed * len(lines)]
        return sites[: len(lines)]
