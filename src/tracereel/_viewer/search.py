"""Finding zones and messages whose name, text or arguments contain a text, one after another."""

import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._model.columns import NumpyArray, to_numpy
from tracereel._model.rows import Row
from tracereel._model.source import EARLIEST, LATEST
from tracereel._util.parallel import parallel_map
from tracereel._viewer.detail_levels import IndexedBatch
from tracereel._viewer.details import details, locate
from tracereel._viewer.index import Index
from tracereel._viewer.indexed_source import Check, wait_until_built

_LAYERS = ("zones", "instants", "events")


class Cursor(NamedTuple):
    """Where a match is. Matches are visited in the order of their cursors."""

    start_ns: int
    #: Its batch's position among those that have matches.
    batch: int
    row: int

    def scaled(self, sign: int) -> "Cursor":
        return Cursor(*(sign * number for number in self))


class _MatchingBatch(NamedTuple):
    layer: str
    indexed: IndexedBatch
    matches: int


class Search:
    """The matches of one text. It counts them at once, and finds each when it is asked for."""

    def __init__(self, index: Index, text: str, check: Check) -> None:
        wait_until_built(index, check)
        self.text, self._index = text, index
        names = (site["name"] or "" for site in index.sites)
        self._sites = np.array([text.lower() in name.lower() for name in names], np.bool_)
        self._batches: list[_MatchingBatch] = []
        everything = [(name, batch) for name in _LAYERS for batch in index.layers[name].batches]
        for batch in parallel_map(self._count, everything):
            check()
            if batch.matches:
                self._batches.append(batch)

    def step(self, after: Cursor, backwards: bool) -> Row:
        """The match after or before a cursor. Past the last comes the first again."""
        edge = Cursor(LATEST if backwards else EARLIEST, 0, 0)
        cursor = self._next(after, backwards) or self._next(edge, backwards)
        total = sum(batch.matches for batch in self._batches)
        if not cursor:
            return {"total": total}
        return {
            "total": total,
            "position": self._position(cursor),
            "cursor": list(map(str, cursor)),
            "found": self._details(cursor),
        }

    def _count(self, named: tuple[str, IndexedBatch]) -> _MatchingBatch:
        name, indexed = named
        summary = self._index.layers[name].summarise(indexed)
        if summary.has_texts:
            return _MatchingBatch(name, indexed, len(self._matching_rows(name, indexed.read())))
        # Without texts of their own, zones match by their site, and need not be read.
        counts = summary.site_counts[self._sites[summary.sites]] if name == "zones" else ()
        return _MatchingBatch(name, indexed, int(np.sum(counts)))

    def _matching_rows(self, layer: str, batch: pa.RecordBatch) -> NumpyArray:
        import pyarrow.compute as pc

        found = np.zeros(len(batch), np.bool_)
        if layer == "zones":
            found = self._sites[to_numpy(batch.column("site"))]
        for name in {"name", "text", "args"} & set(batch.column_names):
            if batch.column(name).null_count < len(batch):
                pattern = _pattern(self.text, in_json=name == "args")
                has = pc.match_substring_regex(batch.column(name), pattern, ignore_case=True)
                found |= to_numpy(has, False)
        return np.flatnonzero(found)

    def _matches(self, number: int) -> tuple[NumpyArray, NumpyArray]:
        """The starts and the rows of one batch's matches."""
        name, indexed, _ = self._batches[number]
        layer = self._index.layers[name]
        batch = layer.read(indexed.number)
        rows = self._matching_rows(name, batch)
        return layer.as_zones(batch).start_ns[rows], rows

    def _next(self, after: Cursor, backwards: bool) -> Cursor | None:
        # Backwards is forwards with every number negated.
        sign = -1 if backwards else 1
        time_ranges = [
            sorted(sign * time for time in batch.indexed.time_range) for batch in self._batches
        ]
        best: Cursor | None = None
        for number in sorted(range(len(time_ranges)), key=time_ranges.__getitem__):
            if best and time_ranges[number][0] > best.start_ns:
                break
            if time_ranges[number][1] >= sign * after.start_ns:
                starts, rows = self._matches(number)
                beyond = _compare(starts, number, rows, after) == sign
                starts, rows = sign * starts[beyond], sign * rows[beyond]
                if len(rows):
                    first = starts.min()
                    cursor = Cursor(int(first), sign * number, int(rows[starts == first].min()))
                    best = min(best or cursor, cursor)
        return best.scaled(sign) if best else None

    def _position(self, cursor: Cursor) -> int:
        """Which of all the matches this is, counted from 1."""
        earlier = 0
        for number, batch in enumerate(self._batches):
            if batch.indexed.time_range[1] < cursor.start_ns:
                earlier += batch.matches
            elif batch.indexed.time_range[0] <= cursor.start_ns:
                starts, rows = self._matches(number)
                earlier += int(np.sum(_compare(starts, number, rows, cursor) < 0))
        return earlier + 1

    def _details(self, cursor: Cursor) -> Row | None:
        start, number, row = cursor
        name, indexed, _ = self._batches[number]
        found = details(self._index, name, indexed.number, row)
        if name != "zones" or found["track"] not in self._index.spread_tracks:
            return found
        # It is drawn from the other layer, so the page needs its address there.
        times = start, start + found["end"] - found["start"]
        return locate(self._index, times, found["track"], found["site"]["id"])


def _pattern(text: str, in_json: bool) -> str:
    """A regular expression for a text. In JSON a character may be an escape, of either case."""

    def spellings(character: str) -> str:
        escapes = (json.dumps(c)[1:-1] for c in (character.lower(), character.upper()) if in_json)
        forms = ("".join(f"\\x{{{ord(c):x}}}" for c in form) for form in {character, *escapes})
        return f"(?:{'|'.join(forms)})"

    return "".join(map(spellings, text))


def _compare(starts: NumpyArray, batch: int, rows: NumpyArray, cursor: Cursor) -> NumpyArray:
    """For each match in a batch: -1 if it comes before the cursor, 1 if after, and else 0."""
    ties = np.sign(batch - cursor.batch) or np.sign(rows - cursor.row)
    return np.where(starts == cursor.start_ns, ties, np.where(starts > cursor.start_ns, 1, -1))
