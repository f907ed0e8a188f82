"""What the page can ask. Each public method is a route, whose keywords `parameters.py` checks."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import NotRequired, TypedDict

from tracereel._model.rows import Row
from tracereel._model.selection import Selection
from tracereel._model.source import Source
from tracereel._viewer import details, outline, viewport
from tracereel._viewer.index import Index
from tracereel._viewer.indexed_source import (
    Check,
    IndexedSource,
    source_for_totals,
    wait_until_built,
)
from tracereel._viewer.parameters import bad_parameter, check_position
from tracereel._viewer.search import Cursor, Search

_ROWS = 20_000
_BOXES = 20_000
_PAUSE_SECONDS = 0.15
_MOST_PATIENCE_SECONDS = 3600


class PageSelection(TypedDict):
    """What is selected on the page. Where a route takes None instead, that is the whole trace."""

    start: float
    end: float
    tracks: NotRequired[list[int] | None]


class Routes:
    """The server calls each route with a `check` that tells when the page has stopped waiting."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._search: Search | None = None
        self._of_whole_trace: dict[str, Row] = {}
        self._last_picture_time = 0.0

    def outline(self, check: Check, patience: float = 0) -> Row:
        """The page's layout, after waiting up to `patience` seconds for the index to be built."""
        self._index.is_built.wait(min(patience, _MOST_PATIENCE_SECONDS))
        return outline.outline(self._index)

    def picture(
        self,
        check: Check,
        start: float,
        end: float,
        width: int,
        strips: Mapping[str, Sequence[viewport.Strip]],
        plots: Sequence[int] = (),
    ) -> bytes:
        for layer in strips:
            self._check_layer("strips", layer)
        for number in plots:
            check_position("plots", number, len(self._index.plots))
        if end < start:
            raise bad_parameter("end", "is before `start`")
        self._last_picture_time = time.monotonic()
        return viewport.pack_viewport(self._index, start, end, width, strips, plots)

    def details(self, check: Check, layer: str, piece: int, row: int) -> Row:
        """One zone or mark. `piece` is the number of its batch."""
        self._check_layer("layer", layer)
        found = self._index.layers[layer]
        if not found.is_preview(piece):
            check_position("piece", piece, found.batch_count)
        check_position("row", row, len(found.read(piece)))
        return details.details(self._index, layer, piece, row)

    def locate(
        self, check: Check, start: str, end: str, track: int | None = None, site: int | None = None
    ) -> Row | None:
        """The zone that best fits these times, which are on the trace's clock."""
        wait_until_built(self._index, check)
        return details.locate(self._index, (int(start), int(end)), track, site)

    def locate_mark(self, check: Check, start: str, end: str, track: int | None) -> Row | None:
        wait_until_built(self._index, check)
        return details.locate_mark(self._index, (int(start), int(end)), track)

    def search(self, check: Check, text: str, cursor: Sequence[str], backwards: bool) -> Row:
        search = self._search
        if not search or search.text != text:
            search = self._search = Search(self._index, text, check)
        return search.step(Cursor(*map(int, cursor)), backwards)

    def statistics(self, check: Check, part: PageSelection | None) -> Row:
        from tracereel._viewer.totals import Statistics

        return self._totals("rows", lambda s: Statistics(self._index, s).top(_ROWS), part, check)

    def flames(self, check: Check, part: PageSelection | None, of: str = "zones") -> Row:
        """`of` may also be "samples", or "running" for those that did not wait."""
        from tracereel._viewer.sampled_flames import SampledFlameGraphs
        from tracereel._viewer.totals import FlameGraphs

        def graphs(source: Source) -> Row:
            if of == "zones":
                return FlameGraphs(self._index, source).widest(_BOXES)
            return SampledFlameGraphs(source).widest(_BOXES, with_waits=of == "samples")

        return self._totals(f"flames of {of}", graphs, part, check)

    def histogram(self, check: Check, site: int, part: PageSelection | None) -> Row:
        from tracereel._viewer.totals import histogram, same_sites

        wait_until_built(self._index, check)
        check_position("site", site, len(self._index.sites))
        source = IndexedSource(self._index, self._pausing(check), same_sites(self._index, site))
        return histogram(self._index, self._select(source, part), site)

    def sql(self, check: Check, query: str) -> Row:
        from tracereel._viewer.sql_box import run_sql

        return run_sql(IndexedSource(self._index, self._pausing(check)), query, check)

    def _check_layer(self, name: str, layer: str) -> None:
        if layer not in self._index.layers:
            known = ", ".join(self._index.layers)
            raise bad_parameter(name, f"names no layer; the layers are {known}")

    def _totals(
        self, name: str, compute: Callable[[Source], Row], part: PageSelection | None, check: Check
    ) -> Row:
        """`compute` of the part. The result for the whole trace is remembered under `name`."""
        known = {} if part else self._of_whole_trace
        if name not in known:
            source = self._select(source_for_totals(self._index, self._pausing(check)), part)
            known[name] = compute(source)
        return known[name]

    def _select(self, source: Source, part: PageSelection | None) -> Source:
        if part is None:
            return source
        if part["end"] < part["start"]:
            raise bad_parameter("part", "ends before its start")
        return Selection(source, self._index.window(part["start"], part["end"]), part.get("tracks"))

    def _pausing(self, check: Check) -> Check:
        """A check that also pauses, so that statistics give way while the timeline is drawn."""
        began = time.monotonic()

        def pause_and_check() -> None:
            check()
            # Not at once, or a small trace's answer would wait for nothing.
            if time.monotonic() > began + _PAUSE_SECONDS:
                time.sleep(max(0, self._last_picture_time + _PAUSE_SECONDS - time.monotonic()))

        return pause_and_check
