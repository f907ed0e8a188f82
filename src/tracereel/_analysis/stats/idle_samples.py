"""Which samples are of a thread that had nothing to do, or waited for another to do something."""

import functools

import numpy as np
import pyarrow as pa

from tracereel._analysis.own_code import roles
from tracereel._analysis.own_code.imports import Imports
from tracereel._analysis.own_code.stacks import StackFolder
from tracereel._model.columns import NumpyArray, appended, filter_rows, to_numpy
from tracereel._model.earlier_calls import still_running
from tracereel._model.samples import SiteLines, has_reason, stacks_of, waits_for_outside
from tracereel._model.source import Source
from tracereel._model.wrapper import unwrapped

#: A call that lasts this much of its thread's life is what the thread is there for.
_LIFELONG = 0.9


class IdleSamples:
    def __init__(self, source: Source, site_lines: SiteLines) -> None:
        self._whole, self._site_lines = unwrapped(source), site_lines
        own_code = roles.Roles(source, (), ())
        self._folder = StackFolder(own_code, Imports(source, own_code))
        self._idle_sites, self._waiting_sites = (
            [site["id"] for site in own_code.sites if site["category"] == category]
            for category in (roles.IDLE, roles.WAIT)
        )

    def among(
        self, samples: pa.RecordBatch, distinct: pa.RecordBatch, alike: NumpyArray
    ) -> NumpyArray:
        """`alike` gives each row one of `distinct` with its stack and its `waits_for_outside`."""
        sites = self._site_lines.innermost(self._site_lines.running(distinct))[0]
        # The own-code view has idle time as a site, whatever the thread did in it.
        is_idle = (np.isin(sites, self._idle_sites) | self._folds_to_a_wait(distinct))[alike]
        is_passive = waits_for_outside(samples)
        is_idle |= is_passive & has_reason(samples, "lock")
        if len(rows := np.flatnonzero(is_passive & ~is_idle)):
            tracks = to_numpy(samples["track"], -1)[rows].astype(np.int64)
            is_idle[rows] = np.isin(tracks << 32 | sites[alike[rows]], self._background_loops)
        return np.asarray(is_idle)

    def _folds_to_a_wait(self, samples: pa.RecordBatch) -> NumpyArray:
        is_passive, wanted = waits_for_outside(samples), self._idle_sites + self._waiting_sites
        found = [np.zeros(0, np.bool_)]
        for folded in map(stacks_of, self._folder.fold(filter_rows(samples, is_passive))):
            innermost = appended(folded.sites, -1)[folded.offsets[:-1]]
            found.append(np.isin(innermost, wanted) | (folded.depths == 0))
        is_idle = np.zeros(len(samples), np.bool_)
        is_idle[is_passive] = np.concatenate(found)
        return is_idle

    @functools.cached_property
    def _background_loops(self) -> NumpyArray:
        """As `track << 32 | site`: the calls, such as a heartbeat's, that a thread never left."""
        tracks = self._whole.table("tracks").to_pylist()
        others = {track["id"] for track in tracks if track["tid"] != track["pid"]}
        batches = still_running(self._whole) if others else ()
        zones = [z for batch in batches for z in batch.to_pylist() if z["track"] in others]
        lives = {zone["track"]: zone["dur_ns"] for zone in zones if not zone["depth"]}
        lifelong = (z for z in zones if z["dur_ns"] >= _LIFELONG * lives.get(z["track"], 0))
        return np.array([zone["track"] << 32 | zone["site"] for zone in lifelong], np.int64)
