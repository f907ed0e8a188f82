"""Zones that do not nest in their thread's calls. Each thread has a side track for them."""

from typing import Any, NamedTuple

from tracereel._collector.tables import Tables


class _Span(NamedTuple):
    track: int
    site: int
    start_ns: int
    details: dict[str, str]


class Spans:
    """One process's open spans. They are stored as they end, and the reader nests them."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        # A zone object can be entered again before it has ended, so a token may have several.
        self._open: dict[int, list[_Span]] = {}
        self._changed_tracks: set[int] = set()

    def begin(
        self, track: int, token: int, site: int, start_ns: int, details: dict[str, str]
    ) -> None:
        self._open.setdefault(token, []).append(_Span(track, site, start_ns, details))
        self._changed_tracks.add(track)

    def details_of(self, token: int) -> dict[str, str] | None:
        if token not in self._open:
            return None
        span = self._open[token][-1]
        self._changed_tracks.add(span.track)
        return span.details

    def end(self, token: int, time_ns: int) -> bool:
        if token not in self._open:
            return False
        span = self._open[token].pop()
        if not self._open[token]:
            del self._open[token]
        dur_ns = max(0, time_ns - span.start_ns)
        self._store(span, dur_ns)
        self._tables.zones.count(span.site, dur_ns, dur_ns)
        return True

    def abandon(self) -> None:
        for spans in self._open.values():
            for span in spans:
                self._store(span, None)
        self._open.clear()

    def changes(self) -> list[Any]:
        """For a checkpoint: all the open spans of each track on which something happened."""
        zones: dict[int, list[Any]] = {track: [] for track in self._changed_tracks}
        self._changed_tracks = set()
        for token, spans in self._open.items() if zones else ():
            for span in spans:
                if span.track in zones:
                    zones[span.track].append(
                        checkpoint_zone(span.site, span.start_ns, 0, span.details, 0, token)
                    )
        return [[track, 0, held] for track, held in zones.items()]

    def _store(self, span: _Span, dur_ns: int | None) -> None:
        self._changed_tracks.add(span.track)
        place = {"track": span.track, "site": span.site, "start_ns": span.start_ns}
        self._tables.add("spans", **place, dur_ns=dur_ns, **span.details)


def checkpoint_zone(
    site: int, start_ns: int, covered_ns: int, details: dict[str, str], level: int, token: int
) -> list[Any]:
    return [site, start_ns, covered_ns, details.get("text"), details.get("args"), level, token]
