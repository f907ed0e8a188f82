"""Carrying on from a file's checkpoints, as its collector would have."""

from collections import defaultdict
from typing import Any

from tracereel._collector._pool import Line
from tracereel._collector.collector import Collector
from tracereel._collector.process import TracedProcess
from tracereel._collector.session import Session
from tracereel._collector.streams import ThreadStream
from tracereel._collector.tables import SITE_FIELDS
from tracereel._errors import FormatError
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.rows import BATCH_ROWS, Row
from tracereel.formats._reel import replay
from tracereel.formats._reel.appender import Appender
from tracereel.formats._reel.chunk_file import ChunkFile, describe_damage
from tracereel.formats._reel.layout import Chunk
from tracereel.formats._reel.payloads import rows_payload
from tracereel.formats._reel.replay import integer, text


def resume(
    file: ChunkFile,
    name: str,
    chunks: list[Chunk],
    session: Session | None,
    appender: Appender,
    metadata: dict[str, Any],
) -> int:
    """Run one last round and finish the file. Returns the number of pools that were read."""

    def on_damage(chunk: Chunk, error: Exception) -> None:
        appender.add(rows_payload, "losses", [describe_damage(chunk, str(error))])

    try:
        state = _SavedState(metadata)
        for checkpoint in replay.read_checkpoints(file, chunks, on_damage):
            state.apply(checkpoint)
        collector = Collector(session, appender, state.calibrate, recovering=True)
        collector.known_pools = state.closed_pools
        collector.adopt_new_pools()
        pools = len(collector.processes)
        tracks, sites = (
            replay.read_definitions(file, chunks, t, on_damage) for t in ("tracks", "sites")
        )
        state.restore(collector, tracks, sites)
    except replay.MALFORMED as error:
        raise FormatError(
            f"{name}: its checkpoints are malformed ({error!r}); `tracereel convert` saves the rest"
        ) from error
    if not appender.has_definitions:
        appender.define("tracks", tracks)
        appender.define("sites", sites)
    collector.run_round(is_last=True)
    collector.finish(metadata.get("ending") or {"clean": False, "how": "unknown; it was recovered"})
    return pools


class _SavedState:
    """What the checkpoints say of the collector's state after its last whole round."""

    def __init__(self, metadata: dict[str, Any]) -> None:
        self._open = replay.OpenZones()
        self._line = Line(*metadata.get("clock", (0, 0, 1.0)))
        self._pools: dict[str, dict[str, Any]] = defaultdict(lambda: {"streams": {}, "sites": []})
        self.closed_pools: set[str] = set()
        self._description: dict[str, str] = {}

    def calibrate(self) -> tuple[Line, int]:
        return self._line, self._open.time_ns

    def apply(self, checkpoint: dict[str, Any] | None) -> None:
        if checkpoint is None:
            self._open = replay.OpenZones()
            return
        self._open.apply(checkpoint)
        self._line = Line(*checkpoint["clock"])
        for pool_name, change in checkpoint["pools"].items():
            if change is None:
                self._pools.pop(pool_name, None)
                self.closed_pools.add(pool_name)
                continue
            saved = self._pools[pool_name]
            self._description = self._description or dict(change["description"].items())
            saved["streams"] |= {number: place for number, *place in change.pop("streams")}
            first, added = change.pop("sites")
            if first <= 1 + len(saved["sites"]):
                saved["sites"][first - 1 :] = added
            else:
                saved["lost_sites"] = True
            saved |= change

    def restore(self, collector: Collector, tracks: list[Row], sites: list[Row]) -> None:
        tables = collector.tables
        tables.track_count, tables.site_count = len(tracks), len(sites)
        tables.site_ids = {tuple(map(site.get, SITE_FIELDS)): site["id"] for site in sites}
        collector.description = self._description
        for pool_name, saved in self._pools.items():
            if pool_name not in collector.processes:
                collector.processes[pool_name] = TracedProcess(pool_name, None, tables)
            process = collector.processes[pool_name]
            process.name, process.pid = text(saved["name"]), integer(saved["pid"], below=2**32)
            process.reported_drops = integer(saved["dropped"], below=2**64)
            for name, start_ns in saved["frames"].items():
                process.frame_starts[name] = integer(start_ns, below=TIME_LIMIT)
            # The site of a process's last round may be lost in both copies.
            process.restore_sites(
                [integer(s, below=len(sites) + BATCH_ROWS) for s in saved["sites"]]
            )
            self._restore_streams(process, saved, tracks, sites)
            self._restore_spans(process, tracks, sites)

    def _restore_streams(
        self, process: TracedProcess, saved: dict[str, Any], tracks: list[Row], sites: list[Row]
    ) -> None:
        for number, (track, position, _) in saved["streams"].items():
            integer(number, -(2**32), 2**32), integer(position, below=2**65)
            if track < 0:
                # Past a missing definition, the later ones would get the wrong numbers.
                process.definitions.position = 2**63 if "lost_sites" in saved else position
            else:
                thread = self._thread(process, number, tracks[track], position, sites)
                process.threads[number] = thread
        by_track = {thread.track["id"]: thread for thread in process.threads.values()}
        for number, thread in process.threads.items():
            if number > 0:
                thread.running = by_track.get(saved["streams"][number][2], thread)

    def _thread(
        self, process: TracedProcess, number: int, track: Row, position: int, sites: list[Row]
    ) -> ThreadStream:
        thread = ThreadStream(process, number, track)
        thread.position = position
        for zone in self._open.stacks.get(track["id"], ()):
            site = sites[zone.site]["id"]
            thread.stack.restore(
                site, zone.start_ns, zone.covered_ns, _details(zone), zone.level, zone.token
            )
        return thread

    def _restore_spans(self, process: TracedProcess, tracks: list[Row], sites: list[Row]) -> None:
        for id_ in [id_ for id_ in self._open.spans if tracks[id_].get("pid") == process.pid]:
            track = tracks[id_]
            for thread in process.threads.values():
                if track.get("name") == f"{thread.track.get('name')} spans":
                    thread.span_track = track
            for zone in self._open.spans.pop(id_):
                site = sites[zone.site]["id"]
                token = integer(zone.token, -(2**63), 2**63)
                process.spans.begin(track, token, site, zone.start_ns, _details(zone))


def _details(zone: replay.OpenZone) -> dict[str, str]:
    details = {"text": zone.text, "args": zone.args}
    return {name: value for name, value in details.items() if value is not None}
