"""The rows that one round of draining produces, and the ids that outlast it."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tracereel._collector._drain import ZoneSink
from tracereel._collector.context._rows import EarlierRows
from tracereel._collector.site import Site
from tracereel._model.rows import BATCH_ROWS, Row, ZoneColumns
from tracereel._util.ids import Interner
from tracereel.formats._reel.payloads import (
    Payload,
    Texts,
    context_payload,
    rows_payload,
    zones_payload,
)
from tracereel.formats._reel.running_rows import BEGIN_COLUMNS

# With long statements, a whole batch could exceed the largest size of a chunk.
_CONTEXT_BATCH_ROWS = 4096
_MOST_LIBRARY_FOLDERS = 256
_MOST_REASONS = 3
_MOST_UNRECORDED = 4096


class Tables:
    def __init__(self) -> None:
        self.zones = ZoneSink()
        #: Looking a new site up defines it. All processes share the ids.
        self.site_ids = Interner[Site](on_new=self._define_site)
        #: The same, by id.
        self.sites: dict[int, Site] = {}
        #: The ids of those that a budget has muted at any time.
        self.muted_sites: set[int] = set()
        #: Whether `--keep-of` names a site, which a budget then must not mute.
        self.is_chosen: Callable[[int], bool] = lambda site: False
        self.track_count = 0
        #: How many processes have served requests.
        self.server_count = 0
        #: How many ids of `stacks` have been used.
        self.stack_count = 0
        #: What makes the payloads that end this round.
        self.last_chunks: list[Callable[[], Payload]] = []
        #: Of all the processes' interpreters, for the file's metadata.
        self.library_folders: list[str] = []
        #: For the summary: how many events were lost, a few reasons, and how long threads waited.
        self.lost = 0
        self.loss_reasons: set[str] = set()
        self.stalled_ns = 0
        #: For the estimate of overhead: the marks that are no zones, and the notes of `--args`.
        self.mark_count = self.argument_count = 0
        #: The numbers of those patterns of `--args` that have chosen a function.
        self.matched_args: set[int] = set()
        #: For the latest processes that were not recorded: the cause, by pid.
        self.unrecorded: dict[int, str] = {}
        self._unrecorded_count = 0
        #: Ids of tracks that no row of the file refers to any more, highest first.
        self.free_tracks: list[int] = []
        self._definitions: dict[str, dict[int, Row]] = defaultdict(dict)
        self._rows: dict[str, list[Row]] = defaultdict(list)
        #: By table, as `context_payload` takes them.
        self.context_rows: dict[str, list[tuple[object, ...]]] = defaultdict(list)
        self.earlier_rows = EarlierRows()
        self.sample_chunks: list[Payload] = []

    def restore(self, tracks: list[Row], sites: list[Row]) -> None:
        """Carry on after the tracks and sites that a file has already."""
        self.track_count = len(tracks)
        known = {Site(*map(site.get, Site._fields)): site["id"] for site in sites}
        # The stand-ins for lost sites are all alike, but each has taken an id.
        self.site_ids = Interner(len(sites) - len(known), self._define_site)
        self.site_ids.update(known)
        self.sites = {id_: site for site, id_ in known.items()}
        self.muted_sites = {site["id"] for site in sites if site.get("muted")}

    def mark_muted(self, site_id: int) -> None:
        if site_id not in self.muted_sites:
            self.muted_sites.add(site_id)
            self._definitions["sites"][site_id] = self._site_row(site_id)

    def new_track(self, **fields: object) -> Row:
        id_ = self.free_tracks.pop() if self.free_tracks else self.track_count
        self.track_count = max(self.track_count, id_ + 1)
        track = {"id": id_, **fields}
        self.update_track(track)
        return track

    def update_track(self, track: Row, **fields: object) -> None:
        track |= fields
        self._definitions["tracks"][track["id"]] = dict(track)

    def add(self, table: str, **row: object) -> None:
        self._rows[table].append(row)

    def take_rows(self, table: str) -> list[Row]:
        """Those that were added, which then do not go into the file."""
        return self._rows.pop(table, [])

    def add_library_folders(self, folders: list[str]) -> None:
        known = dict.fromkeys([*self.library_folders, *filter(None, folders)])
        self.library_folders = list(known)[:_MOST_LIBRARY_FOLDERS]

    def add_loss(
        self,
        reason: str,
        start_ns: int | None = None,
        end_ns: int | None = None,
        track: int | None = None,
        count: int | None = None,
    ) -> None:
        self.lost += count or 0
        if len(self.loss_reasons) < _MOST_REASONS:
            self.loss_reasons.add(reason)
        times = {"start_ns": start_ns, "end_ns": end_ns}
        self.add("losses", track=track, **times, count=count, reason=reason)

    def add_unrecorded(self, pid: int, cause: str, time_ns: int | None) -> None:
        self._unrecorded_count += 1
        self.unrecorded[pid] = cause
        if len(self.unrecorded) > _MOST_UNRECORDED:
            del self.unrecorded[next(iter(self.unrecorded))]
        self.add_loss(unrecorded_reason(pid, cause), time_ns)

    def describe_unrecorded(self) -> str:
        """A warning about the processes that were not recorded. Empty if there were none."""
        causes = "; ".join(list(dict.fromkeys(self.unrecorded.values()))[:_MOST_REASONS])
        count = self._unrecorded_count
        who = "a process was" if count == 1 else f"{count:,} processes were"
        return f"{who} not recorded: {causes}" if count else ""

    def all_sites(self) -> list[Row]:
        return [self._site_row(id_) for id_ in self.sites]

    def count_muted(self) -> int:
        return len(self.muted_sites)

    def take_definitions(self) -> dict[str, list[Row]]:
        taken, self._definitions = self._definitions, defaultdict(dict)
        return {table: list(rows.values()) for table, rows in taken.items()}

    def take_chunks(self) -> Iterator[Callable[[], Payload]]:
        """For each of the file's next chunks, a function that makes its payload."""
        for columns, details in self.zones.take():
            yield partial(self._zones_payload, columns, details)
        taken, self._rows = self._rows, defaultdict(list)
        context, self.context_rows = self.context_rows, defaultdict(list)
        by_table: list[tuple[str, list[Any]]] = [*taken.items(), *context.items()]
        for table, rows in by_table:
            yield from chunks_of_rows(table, rows)
        last_chunks, self.last_chunks = self.last_chunks, []
        yield from last_chunks

    def _define_site(self, site: Site, id_: int) -> None:
        self.sites[id_] = site
        self._definitions["sites"][id_] = self._site_row(id_)

    def _site_row(self, id_: int) -> Row:
        row = {"id": id_, **self.sites[id_]._asdict()}
        return row | {"muted": True} if id_ in self.muted_sites else row

    def _zones_payload(self, columns: ZoneColumns, details: dict[int, dict[str, str]]) -> Payload:
        payload = detailed_zones_payload(columns, details)
        self.zones.recycle(columns)
        return payload


def chunks_of_rows(table: str, rows: list[Any]) -> Iterator[Callable[[], Payload]]:
    """The rows are tuples in a table that `context_payload` takes, and else dicts."""
    make = context_payload if table in BEGIN_COLUMNS else rows_payload
    size = _CONTEXT_BATCH_ROWS if table in BEGIN_COLUMNS else BATCH_ROWS
    for start in range(0, len(rows), size):
        yield partial(make, table, rows[start : start + size])


def detailed_zones_payload(columns: ZoneColumns, details: dict[int, dict[str, str]]) -> Payload:
    names = {name for texts in details.values() for name in texts}
    return zones_payload(columns, {name: _texts(details, name, columns.rows) for name in names})


def unrecorded_reason(pid: int, cause: str) -> str:
    return f"process {pid} was not recorded: {cause}"


def _texts(details: dict[int, dict[str, str]], name: str, rows: int) -> Texts:
    """One column of the zones' details. A length counts one more, since 0 stands for null."""
    lengths = array("I", bytes(4 * rows))
    data = bytearray()
    for row, texts in details.items():
        if name in texts:
            text = texts[name].encode()
            lengths[row] = len(text) + 1
            data += text
    return lengths, bytes(data)
