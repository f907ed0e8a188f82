"""What the page can ask. Each public method is a route, whose keywords `parameters.py` checks."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tracereel._model.rows import Row
from tracereel._model.selection import Selection
from tracereel._model.source import Source
from tracereel._viewer import details, outline
from tracereel._viewer import viewport as pictures
from tracereel._viewer.index import Index
from tracereel._viewer.indexed_source import Check, IndexedSource, wait_until_built
from tracereel._viewer.parameters import check_position, misfit
from tracereel._viewer.search import Search

_ROWS = 20_000
_BOXES = 20_000
_RIGHT_OF_WAY_SECONDS = 0.15
_MOST_PATIENCE_SECONDS = 3600


class Answers:
    """A `part` has `start` and `end`, and may have `tracks`. None is the whole trace."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._search: Search | None = None
        self._of_whole_trace: dict[str, Row] = {}
        self._last_picture = 0.0

    def outline(self, check: Check, patience: float = 0) -> Row:
        """It waits this many seconds for the index to be whole."""
        self._index.is_built.wait(min(patience, _MOST_PATIENCE_SECONDS))
        return outline.outline(self._index)

    def picture(
        self,
        check: Check,
        start: float,
        end: float,
        width: int,
        strips: Mapping[str, Sequence[pictures.Rows]],
        plots: Sequence[int] = (),
    ) -> bytes:
        for layer in strips:
            self._check_layer("strips", layer)
        for number in plots:
            check_position("plots", number, len(self._index.plots))
        if end < start:
            raise misfit("end", "is before `start`")
        self._last_picture = time.monotonic()
        return pictures.picture(self._index, start, end, width, strips, plots)

    def details(self, check: Check, layer: str, piece: int, row: int) -> Row:
        self._check_layer("layer", layer)
        check_position("piece", piece, len(self._index.layers[layer].pieces))
        check_position("row", row, len(self._index.layers[layer].batch(piece)))
        return details.details(self._index, layer, piece, row)

    def locate(
        self, check: Check, start: str, end: str, track: int | None = None, site: int | None = None
    ) -> Row | None:
        """The times are on the trace's own clock."""
        wait_until_built(self._index, check)
        return details.locate(self._index, (int(start), int(end)), track, site)

    def locate_mark(self, check: Check, start: str, end: str, track: int | None) -> Row | None:
        wait_until_built(self._index, check)
        return details.locate_mark(self._index, (int(start), int(end)), track)

    def search(self, check: Check, text: str, cursor: Sequence[str], backwards: bool) -> Row:
        search = self._search
        if not search or search.text != text:
            search = self._search = Search(self._index, text, check)
        start, part, row = map(int, cursor)
        return search.step((start, part, row), backwards)

    def statistics(self, check: Check, part: Mapping[str, Any] | None) -> Row:
        from tracereel._viewer.totals import Statistics

        return self._totals("rows", lambda s: Statistics(self._index, s).top(_ROWS), part, check)

    def flames(self, check: Check, part: Mapping[str, Any] | None) -> Row:
        from tracereel._viewer.totals import FlameGraphs

        return self._totals(
            "flames", lambda source: FlameGraphs(self._index, source).widest(_BOXES), part, check
        )

    def histogram(self, check: Check, site: int, part: Mapping[str, Any] | None) -> Row:
        from tracereel._viewer.totals import histogram, same_sites

        wait_until_built(self._index, check)
        check_position("site", site, len(self._index.sites))
        source = self._cut(
            IndexedSource(self._index, self._giving_way(check), same_sites(self._index, site)), part
        )
        return histogram(self._index, source, site)

    def sql(self, check: Check, query: str) -> Row:
        from tracereel._viewer.sql_box import run_sql

        return run_sql(IndexedSource(self._index, self._giving_way(check)), query, check)

    def _check_layer(self, name: str, layer: str) -> None:
        if layer not in self._index.layers:
            raise misfit(name, f"names no layer; the layers are {', '.join(self._index.layers)}")

    def _totals(
        self,
        name: str,
        compute: Callable[[Source], Row],
        part: Mapping[str, Any] | None,
        check: Check,
    ) -> Row:
        known = {} if part else self._of_whole_trace
        if name not in known:
            source = self._cut(IndexedSource(self._index, self._giving_way(check)), part)
            known[name] = compute(source)
        return known[name]

    def _cut(self, source: Source, part: Mapping[str, Any] | None) -> Source:
        if part is None:
            return source
        if part["end"] < part["start"]:
            raise misfit("part", "ends before its start")
        return Selection(source, self._index.window(part["start"], part["end"]), part.get("tracks"))

    def _giving_way(self, check: Check) -> Check:
        """A pass over the zones pauses while the user pans or zooms."""
        began = time.monotonic()

        def pause_and_check() -> None:
            check()
            # Not at once, or a small trace's answer would wait for nothing.
            if time.monotonic() > began + _RIGHT_OF_WAY_SECONDS:
                time.sleep(max(0, self._last_picture + _RIGHT_OF_WAY_SECONDS - time.monotonic()))

        return pause_and_check
