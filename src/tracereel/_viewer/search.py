"""Finding zones and messages by a part of their name, text or arguments, one after another."""

import json
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracereel._model.columns import to_numpy
from tracereel._model.rows import Row
from tracereel._model.source import EARLIEST, LATEST
from tracereel._util.parallel import parallel_map
from tracereel._viewer.detail_levels import Piece
from tracereel._viewer.details import details, locate
from tracereel._viewer.index import Index
from tracereel._viewer.indexed_source import Check, wait_until_built

_LAYERS = ("zones", "instants", "events")

#: Matches are in the order of their start, the number of their part, and their row.
Place = tuple[int, int, int]


class _Part(NamedTuple):
    """A piece that has matches."""

    layer: str
    piece: Piece
    matches: int


class Search:
    def __init__(self, index: Index, text: str, check: Check) -> None:
        wait_until_built(index, check)
        self.text, self._index = text, index
        names = (site["name"] or "" for site in index.sites)
        self._sites = np.array([text.lower() in name.lower() for name in names], np.bool_)
        self._parts = []
        for part in parallel_map(
            self._count, [(name, piece) for name in _LAYERS for piece in index.layers[name].pieces]
        ):
            check()
            self._parts += [part] if part.matches else []

    def step(self, after: Place, backwards: bool) -> Row:
        """The match after or before a place, and round again at the end."""
        edge = (LATEST if backwards else EARLIEST, 0, 0)
        place = self._next(after, backwards) or self._next(edge, backwards)
        total = sum(part.matches for part in self._parts)
        if not place:
            return {"total": total}
        cursor = list(map(str, place))
        position = self._position(place)
        return {"total": total, "position": position, "cursor": cursor, "found": self._at(place)}

    def _count(self, named: tuple[str, Piece]) -> _Part:
        name, piece = named
        summary = self._index.layers[name].summarise(piece)
        if summary.has_texts:
            return _Part(name, piece, len(self._rows(name, piece.read())))
        # Without texts of their own, zones match by their site, and need not be read.
        counts = summary.site_counts[self._sites[summary.sites]] if name == "zones" else ()
        return _Part(name, piece, int(np.sum(counts)))

    def _rows(self, layer: str, batch: pa.RecordBatch) -> npt.NDArray[Any]:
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

    def _matches(self, number: int) -> tuple[npt.NDArray[Any], npt.NDArray[Any]]:
        """Their starts and rows."""
        name, piece, _ = self._parts[number]
        layer = self._index.layers[name]
        batch = layer.batch(piece.number)
        rows = self._rows(name, batch)
        return layer.as_zones(batch).start_ns[rows], rows

    def _next(self, after: Place, backwards: bool) -> Place | None:
        # Backwards is forwards with every number negated.
        sign = -1 if backwards else 1
        spans = [sorted(sign * time for time in part.piece.span) for part in self._parts]
        best: Place | None = None
        for number in sorted(range(len(spans)), key=spans.__getitem__):
            if best and spans[number][0] > best[0]:
                break
            if spans[number][1] >= sign * after[0]:
                starts, rows = self._matches(number)
                beyond = _compare(starts, number, rows, after) == sign
                starts, rows = sign * starts[beyond], sign * rows[beyond]
                if len(rows):
                    first = starts.min()
                    place = (int(first), sign * number, int(rows[starts == first].min()))
                    best = min(best or place, place)
        return best and (sign * best[0], sign * best[1], sign * best[2])

    def _position(self, place: Place) -> int:
        earlier = 0
        for number, part in enumerate(self._parts):
            if part.piece.span[1] < place[0]:
                earlier += part.matches
            elif part.piece.span[0] <= place[0]:
                starts, rows = self._matches(number)
                earlier += int(np.sum(_compare(starts, number, rows, place) < 0))
        return earlier + 1

    def _at(self, place: Place) -> Row | None:
        start, number, row = place
        name, piece, _ = self._parts[number]
        found = details(self._index, name, piece.number, row)
        if name != "zones" or found["track"] not in self._index.spread_tracks:
            return found
        span = start, start + found["end"] - found["start"]
        return locate(self._index, span, found["track"], found["site"]["id"])


def _pattern(text: str, in_json: bool) -> str:
    """In JSON, a character may be written as an escape, which has no other case."""

    def spellings(character: str) -> str:
        escapes = (json.dumps(c)[1:-1] for c in (character.lower(), character.upper()) if in_json)
        forms = ("".join(f"\\x{{{ord(c):x}}}" for c in form) for form in {character, *escapes})
        return f"(?:{'|'.join(forms)})"

    return "".join(map(spellings, text))


def _compare(starts: npt.NDArray[Any], part: int, rows: npt.NDArray[Any], place: Place) -> Any:
    """For each match: -1 if it comes before the place, 1 if after, and else 0."""
    ties = np.sign(part - place[1]) or np.sign(rows - place[2])
    return np.where(starts == place[0], ties, np.where(starts > place[0], 1, -1))
