"""The rows that one round of draining produces, and the ids that outlast it."""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tracereel._collector._drain import ZoneSink
from tracereel._model.rows import BATCH_ROWS, Row, ZoneColumns
from tracereel._util.ids import Interner
from tracereel.formats._reel.payloads import Payload, Texts, rows_payload, zones_payload

SITE_FIELDS = ("name", "function", "file", "line", "color", "category")
#: The values of SITE_FIELDS.
Site = tuple[Any, ...]
_MOST_REASONS = 3
_MOST_UNRECORDED = 4096


class Tables:
    def __init__(self) -> None:
        self.zones = ZoneSink()
        #: Looking a new site up defines it. All processes share the ids.
        self.site_ids = Interner[Site](on_new=self._define_site)
        self.track_count = 0
        #: For the summary.
        self.lost = 0
        self.loss_reasons: set[str] = set()
        self.stalled_ns = 0
        #: Why the latest processes that were not recorded were not, by pid.
        self.unrecorded: dict[int, str] = {}
        self._unrecorded_count = 0
        #: Ids of tracks that no row of the file refers to any more, highest first.
        self.free_tracks: list[int] = []
        self._definitions: dict[str, dict[int, Row]] = defaultdict(dict)
        self._rows: dict[str, list[Row]] = defaultdict(list)

    def restore(self, tracks: list[Row], sites: list[Row]) -> None:
        """Carry on after the tracks and sites that a file has already."""
        self.track_count = len(tracks)
        known = {tuple(map(site.get, SITE_FIELDS)): site["id"] for site in sites}
        # The stand-ins for lost sites are all alike, but each has taken an id.
        self.site_ids = Interner(len(sites) - len(known), self._define_site)
        self.site_ids.update(known)

    def new_track(self, **fields: Any) -> Row:
        track = {"id": self.free_tracks.pop() if self.free_tracks else self.track_count, **fields}
        self.track_count = max(self.track_count, track["id"] + 1)
        self.update_track(track)
        return track

    def update_track(self, track: Row, **fields: Any) -> None:
        track |= fields
        self._definitions["tracks"][track["id"]] = dict(track)

    def add(self, table: str, **row: Any) -> None:
        self._rows[table].append(row)

    def add_loss(
        self,
        track: int | None,
        start_ns: int | None,
        end_ns: int | None,
        count: int | None,
        reason: str,
    ) -> None:
        self.lost += count or 0
        if len(self.loss_reasons) < _MOST_REASONS:
            self.loss_reasons.add(reason)
        self.add(
            "losses", track=track, start_ns=start_ns, end_ns=end_ns, count=count, reason=reason
        )

    def add_unrecorded(self, pid: int, cause: str, time_ns: int | None) -> None:
        self._unrecorded_count += 1
        self.unrecorded[pid] = cause
        if len(self.unrecorded) > _MOST_UNRECORDED:
            del self.unrecorded[next(iter(self.unrecorded))]
        self.add_loss(None, time_ns, None, None, unrecorded_reason(pid, cause))

    def describe_unrecorded(self) -> str:
        """Empty if every process was recorded."""
        causes = "; ".join(list(dict.fromkeys(self.unrecorded.values()))[:_MOST_REASONS])
        count = self._unrecorded_count
        who = "a process was" if count == 1 else f"{count:,} processes were"
        return f"{who} not recorded: {causes}" if count else ""

    def all_sites(self) -> list[Row]:
        return [_site_row(id_, site) for site, id_ in self.site_ids.items()]

    def take_definitions(self) -> dict[str, list[Row]]:
        taken, self._definitions = self._definitions, defaultdict(dict)
        return {table: list(rows.values()) for table, rows in taken.items()}

    def take_chunks(self) -> Iterator[tuple[Any, ...]]:
        """For each chunk, the function that makes its payload and then that one's arguments."""
        for columns, details in self.zones.take():
            yield self._zones_payload, columns, details
        taken, self._rows = self._rows, defaultdict(list)
        for table, rows in taken.items():
            for start in range(0, len(rows), BATCH_ROWS):
                yield rows_payload, table, rows[start : start + BATCH_ROWS]

    def _define_site(self, site: Site, id_: int) -> None:
        self._definitions["sites"][id_] = _site_row(id_, site)

    def _zones_payload(self, columns: ZoneColumns, details: dict[int, dict[str, str]]) -> Payload:
        names = {name for held in details.values() for name in held}
        payload = zones_payload(columns, {n: _texts(details, n, columns.rows) for n in names})
        self.zones.recycle(columns)
        return payload


def unrecorded_reason(pid: int, cause: str) -> str:
    return f"process {pid} was not recorded: {cause}"


def _site_row(id_: int, site: Site) -> Row:
    return {"id": id_, **dict(zip(SITE_FIELDS, site, strict=True))}


def _texts(details: dict[int, dict[str, str]], name: str, rows: int) -> Texts:
    lengths = array("I", bytes(4 * rows))
    data = bytearray()
    for row, held in details.items():
        if name in held:
            text = held[name].encode()
            lengths[row] = len(text) + 1
            data += text
    return lengths, bytes(data)
