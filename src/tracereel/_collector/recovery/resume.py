"""Carrying on from a file's checkpoints, as its collector would have."""

import math
from collections import defaultdict
from typing import Any

from tracereel._collector._pool import TickConverter
from tracereel._collector.allocations.stream import ALLOCATIONS
from tracereel._collector.collector import Collector
from tracereel._collector.process import Checkpoint, TracedProcess
from tracereel._collector.session import Session
from tracereel._collector.streams import DefinitionStream
from tracereel._collector.threads import ThreadStream
from tracereel._errors import FormatError
from tracereel._model.checks import (
    Malformed,
    as_integer,
    as_list,
    as_object,
    as_utf8,
    required,
    wrong_type,
)
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.metadata import Metadata
from tracereel._model.rows import BATCH_ROWS, Row
from tracereel.formats._reel import replay
from tracereel.formats._reel.appender import Appender
from tracereel.formats._reel.chunk_file import ChunkFile, describe_damage
from tracereel.formats._reel.layout import Chunk
from tracereel.formats._reel.payloads import rows_payload

# `TickConverter` takes no later time.
_LATEST_CLOCK_NS = 2 * 10**18
# Any more, and their requests' ids would not fit into 64 bits.
_MOST_SERVERS = 9_000_000


def resume(
    file: ChunkFile,
    name: str,
    chunks: list[Chunk],
    session: Session | None,
    appender: Appender,
    metadata: Metadata,
) -> int:
    """Run one last round and finish the file. Returns the number of pools that were read."""

    def on_damage(chunk: Chunk, error: Malformed) -> None:
        appender.add(rows_payload, "losses", [describe_damage(chunk, str(error))])

    try:
        state = _SavedState(metadata)
        for checkpoint in replay.read_checkpoints(file, chunks, on_damage):
            state.apply(checkpoint)
        collector = Collector(session, appender, state.calibrate, recovering=True)
        collector.known_pools = state.closed_pools
        collector.adopt_new_pools()
        pools = len(collector.processes)
        tracks = replay.read_definitions(file, chunks, "tracks", on_damage)
        sites = replay.read_definitions(file, chunks, "sites", on_damage)
        state.restore(collector, tracks, sites)
    except Malformed as error:
        raise FormatError(
            f"{name}: its checkpoints are malformed ({error}); `tracereel convert` saves the rest"
        ) from error
    if not appender.has_definitions:
        appender.define("tracks", tracks)
        appender.define("sites", sites)
    collector.run_round(is_last=True)
    collector.finish(metadata.get("ending") or {"clean": False, "how": "unknown; it was recovered"})
    return pools


class _SavedPool:
    """What the checkpoints say of one pool."""

    def __init__(self) -> None:
        #: Its entry in the latest checkpoint that has one.
        self.latest: dict[str, Any] = {}
        #: For each stream's number: its track, its position, and the track of its running greenlet.
        self.streams: dict[int, list[int]] = {}
        self.sites: list[object] = []
        self.has_lost_sites = False

    def apply(self, entry: dict[str, Any]) -> None:
        self.latest = entry
        self.streams |= {number: stream for number, *stream in entry["streams"]}
        first, added = entry["sites"]
        if first <= 1 + len(self.sites):
            self.sites[first - 1 :] = added
        else:
            self.has_lost_sites = True


class _SavedState:
    """What the checkpoints say of the collector's state after its last whole round."""

    def __init__(self, metadata: Metadata) -> None:
        self._open = replay.OpenZones()
        self._line = _line(metadata.get("clock", [0, 0, 1.0]))
        self._pools: dict[str, _SavedPool] = defaultdict(_SavedPool)
        self.closed_pools: set[str] = set()
        self._description: dict[str, str] = {}
        self._server_count = 0

    def calibrate(self) -> tuple[TickConverter, int]:
        return self._line, self._open.time_ns

    def apply(self, checkpoint: Checkpoint | None) -> None:
        """Take the next checkpoint in. None stands for a lost one."""
        if checkpoint is None:
            self._open = replay.OpenZones()
            return
        self._open.apply(checkpoint)
        self._line = _line(required(checkpoint, "clock"))
        self._server_count = as_integer(checkpoint.get("servers", 0), "'servers'", 0, _MOST_SERVERS)
        for pool_name, change in as_object(required(checkpoint, "pools"), "'pools'").items():
            if change is None:
                self._pools.pop(pool_name, None)
                self.closed_pools.add(pool_name)
                continue
            _check_pool(as_object(change, "an entry of 'pools'"))
            self._description = self._description or change["description"]
            self._pools[pool_name].apply(change)

    def restore(self, collector: Collector, tracks: list[Row], sites: list[Row]) -> None:
        tables = collector.tables
        tables.restore(tracks, sites)
        tables.server_count = self._server_count
        tables.stack_count = self._open.allocations.stack_count
        collector.description = self._description
        for pool_name, saved in self._pools.items():
            if pool_name not in collector.processes:
                collector.processes[pool_name] = TracedProcess(pool_name, None, tables)
            process = collector.processes[pool_name]
            process.state.name, process.state.pid = saved.latest["name"], saved.latest["pid"]
            process.state.reported_drops = saved.latest["dropped"]
            process.state.frame_starts.update(saved.latest["frames"])
            # The site of a process's last round may be lost in both copies.
            limit = len(sites) + BATCH_ROWS
            process.restore_sites([as_integer(s, "a pool's site", 0, limit) for s in saved.sites])
            self._restore_streams(process, saved, tracks, sites)
            self._restore_spans(process, tracks, sites)
            process.state.rows.server_number = saved.latest.get("server")
            for number, (table, row) in self._open.rows.by_pool.get(pool_name, {}).items():
                _defined(tracks, row["track"], "a running row's track")
                process.state.rows.restore(number, table, row)
            if blocks := self._open.allocations.by_pool.get(pool_name):
                process.allocation_stream().restore(
                    (block, _defined(tracks, block.track, "a live block's track"))
                    for block in blocks.values()
                )

    def _restore_streams(
        self, process: TracedProcess, saved: _SavedPool, tracks: list[Row], sites: list[Row]
    ) -> None:
        for number, (track, position, _) in saved.streams.items():
            if number == ALLOCATIONS:
                process.allocation_stream().position = position
            elif track < 0:
                is_broken = saved.has_lost_sites
                process.definitions.position = DefinitionStream.BROKEN if is_broken else position
            else:
                thread = process.threads.add(number, _defined(tracks, track, "a stream's track"))
                thread.position = position
                self._restore_stack(thread, sites)
        by_track = {thread.track["id"]: thread for thread in process.threads.live.values()}
        for number, thread in process.threads.live.items():
            if number > 0:
                thread.running = by_track.get(saved.streams[number][2], thread)

    def _restore_stack(self, thread: ThreadStream, sites: list[Row]) -> None:
        for zone in self._open.stacks.get(thread.track["id"], ()):
            site = _defined(sites, zone.site, "a running zone's site")["id"]
            level = as_integer(zone.level, "a running zone's level", -(2**31))
            token = as_integer(zone.token, "a running zone's token", -(2**31))
            thread.stack.restore(site, zone.start_ns, zone.covered_ns, _details(zone), level, token)

    def _restore_spans(self, process: TracedProcess, tracks: list[Row], sites: list[Row]) -> None:
        for id_ in list(self._open.spans):
            track = _defined(tracks, id_, "a running span's track")
            if track.get("pid") != process.state.pid:
                continue
            for thread in process.threads.live.values():
                if track.get("name") == f"{thread.track.get('name')} spans":
                    thread.span_track = track
            for zone in self._open.spans.pop(id_):
                site = _defined(sites, zone.site, "a running span's site")["id"]
                token = as_integer(zone.token, "a running span's token", -(2**63), 2**63)
                process.state.spans.begin(track, token, site, zone.start_ns, _details(zone))


def _line(clock: object) -> TickConverter:
    ticks, ns, slope = as_list(clock, "'clock'", 3)
    if type(slope) is int:
        slope = float(as_integer(slope, "the slope of 'clock'", -(2**63), 2**63))
    if type(slope) is not float or not math.isfinite(slope):
        raise wrong_type(slope, "the slope of 'clock'", "a finite number")
    as_integer(ticks, "the tick count of 'clock'", 0, 2**64)
    return TickConverter(ticks, as_integer(ns, "the time of 'clock'", 0, _LATEST_CLOCK_NS), slope)


def _check_pool(pool: dict[str, Any]) -> None:
    """Check what `TracedProcess.add_to_checkpoint` wrote. The ids are checked as they are used."""
    if required(pool, "name") is not None:
        as_utf8(pool["name"], "a pool's 'name'")
    as_integer(required(pool, "pid"), "a pool's 'pid'", 0, 2**32)
    as_integer(required(pool, "dropped"), "a pool's 'dropped'", 0, 2**64)
    as_integer(pool.get("server", 0), "a pool's 'server'", 0, _MOST_SERVERS)
    for text in as_object(required(pool, "description"), "a pool's 'description'").values():
        as_utf8(text, "a value of a pool's 'description'")
    for name, start_ns in as_object(required(pool, "frames"), "a pool's 'frames'").items():
        as_utf8(name, "a name in a pool's 'frames'")
        as_integer(start_ns, "a time in a pool's 'frames'", 0, TIME_LIMIT)
    first, added = as_list(required(pool, "sites"), "a pool's 'sites'", 2)
    as_integer(first, "the first number of a pool's 'sites'", 1)
    as_list(added, "the second item of a pool's 'sites'")
    for stream in as_list(required(pool, "streams"), "a pool's 'streams'"):
        number, track, position, running = as_list(stream, "an entry of a pool's 'streams'", 4)
        as_integer(number, "a stream's number", 1 - 2**32, 2**32)
        as_integer(track, "a stream's track", -1)
        as_integer(position, "a stream's position", 0, 2**65)
        as_integer(running, "a stream's running track", -1)


def _defined(rows: list[Row], id_: int, what: str) -> Row:
    if id_ >= len(rows):
        raise Malformed(f"{what}, {id_}, is not defined")
    return rows[id_]


def _details(zone: replay.OpenZone) -> dict[str, str]:
    details = {"text": zone.text, "args": zone.args}
    return {name: value for name, value in details.items() if value is not None}
