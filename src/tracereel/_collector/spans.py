"""Zones that do not nest in their thread's calls. They lie on a task's track, or a span track."""

from tracereel._collector.tables import Tables
from tracereel._model.rows import Row


class _Span:
    __slots__ = ("covered_ns", "details", "site", "start_ns", "token", "track")

    def __init__(
        self, track: Row, token: int, site: int, start_ns: int, details: dict[str, str]
    ) -> None:
        self.track, self.token, self.site = track, token, site
        self.start_ns, self.details = start_ns, details
        self.covered_ns = 0


class Spans:
    """One process's open spans. They are stored as they end, and the reader nests them."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        # By token and then by track: tasks can share a zone object, and each can enter it again.
        self._by_token: dict[int, dict[int, list[_Span]]] = {}
        self._by_track: dict[int, list[_Span]] = {}  # Each list is in the order of the starts.
        self._changed_tracks: set[int] = set()

    def begin(
        self, track: Row, token: int, site: int, start_ns: int, details: dict[str, str]
    ) -> None:
        span = _Span(track, token, site, start_ns, details)
        _insert(self._by_token.setdefault(token, {}).setdefault(track["id"], []), span)
        _insert(self._by_track.setdefault(track["id"], []), span)
        self._changed_tracks.add(track["id"])

    def details_of(self, token: int, likely_track: int | None) -> dict[str, str] | None:
        span = self._find(token, likely_track)
        return span.details if span else None

    def end(self, token: int, time_ns: int, likely_track: int | None = None) -> bool:
        """End the latest span with this token, preferably on that track. False if there is none."""
        span = self._find(token, likely_track)
        if not span:
            return False
        parent = self._remove(span)
        dur_ns = max(0, time_ns - span.start_ns)
        if dur_ns >= self._tables.zones.shortest_ns:
            self._store(span, dur_ns)
            if parent:
                parent.covered_ns += dur_ns
            if token >= 0:  # A task's life is no hot spot.
                self._tables.zones.count(span.site, dur_ns, max(0, dur_ns - span.covered_ns))
        return True

    def abandon(self, time_ns: int) -> None:
        for track in list(self._by_track):
            self.abandon_track(track, time_ns, 2**63)

    def abandon_track(self, track: int, time_ns: int, begun_by_ns: int) -> None:
        """Store the track's open spans as unfinished, if one of them began by `begun_by_ns`."""
        spans = self._by_track.get(track)
        if spans and spans[0].start_ns <= begun_by_ns:
            self._changed_tracks.add(track)
            self._tables.add("span_ends", track=track, ts_ns=time_ns)
            for span in spans[::-1]:
                self._remove(span)
                self._store(span, None)

    def tracks(self) -> list[Row]:
        return [spans[0].track for spans in self._by_track.values()]

    def running(self) -> list[tuple[int, int, int]]:
        """The track, site and start of each open span."""
        by_track = self._by_track.items()
        return [(track, span.site, span.start_ns) for track, spans in by_track for span in spans]

    def changes(self, in_full: bool) -> list[object]:
        """For a checkpoint: all the open spans of each track on which something happened."""
        changed, self._changed_tracks = self._changed_tracks, set()
        return [
            [track, 0, list(map(_checkpoint_span, self._by_track.get(track, ())))]
            for track in (self._by_track if in_full else changed)
        ]

    def _find(self, token: int, likely_track: int | None) -> _Span | None:
        tracks = self._by_token.get(token)
        if not tracks:
            return None
        track = likely_track if likely_track in tracks else next(reversed(tracks))
        self._changed_tracks.add(track)
        return tracks[track][-1]

    def _remove(self, span: _Span) -> _Span | None:
        """Take it out of the open ones, and return the span that was open around it."""
        track = span.track["id"]
        entries, neighbours = self._by_token[span.token], self._by_track[track]
        entries[track].pop()
        index = neighbours.index(span)
        del neighbours[index]
        if not entries[track]:
            del entries[track]
        if not entries:
            del self._by_token[span.token]
        if not neighbours:
            del self._by_track[track]
        return neighbours[index - 1] if index else None

    def _store(self, span: _Span, dur_ns: int | None) -> None:
        row = {"track": span.track["id"], "site": span.site, "start_ns": span.start_ns}
        self._tables.add("spans", **row, dur_ns=dur_ns, **span.details)


def _insert(spans: list[_Span], span: _Span) -> None:
    index = len(spans)
    while index and spans[index - 1].start_ns > span.start_ns:  # Inner zones escape first.
        index -= 1
    spans.insert(index, span)


def _checkpoint_span(span: _Span) -> list[object]:
    return checkpoint_zone(span.site, span.start_ns, 0, span.details, 0, span.token)


def checkpoint_zone(
    site: int, start_ns: int, covered_ns: int, details: dict[str, str], level: int, token: int
) -> list[object]:
    """An open zone or span, as a checkpoint stores it."""
    return [site, start_ns, covered_ns, details.get("text"), details.get("args"), level, token]
