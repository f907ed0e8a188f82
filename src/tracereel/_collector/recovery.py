"""Finishing a recording whose collector died, or salvaging a damaged file."""

import os
from collections import defaultdict
from contextlib import closing
from typing import Any, NamedTuple

from tracereel._collector._drain import Line
from tracereel._collector.collector import Collector
from tracereel._collector.process import TracedProcess
from tracereel._collector.session import Session
from tracereel._collector.streams import ThreadStream
from tracereel._collector.tables import SITE_FIELDS
from tracereel._errors import FormatError, UsageError
from tracereel._model import progress
from tracereel._model.files import file_errors, refuse_to_replace, whole_file
from tracereel._model.rows import Row
from tracereel.formats._reel import replay
from tracereel.formats._reel.appender import Appender, parse_settings
from tracereel.formats._reel.chunk_file import ChunkFile, describe_damage
from tracereel.formats._reel.layout import Chunk, Kind
from tracereel.formats._reel.payloads import rows_payload


class Recovery(NamedTuple):
    path: str | None  # None if there was nothing to do
    kept_chunks: int
    used_pools: int
    faults: list[Row]


def recover(path: str, name: str, output: str | None) -> Recovery:
    """Without `output`, a recording whose pools remain is finished under its own name. Any other
    file is left as it is, and its sound parts go to NAME.recovered.reel.
    """
    with file_errors(name, "read"):
        file = ChunkFile(path, name)
    with closing(file):
        faults = file.scan()
        metadata = replay.read_metadata(file, lambda chunk, error: None)
        session = None if file.is_finished else Session.find(metadata.get("session"))
        if file.is_being_written or (session and session.has_collector()):
            raise UsageError(
                f"{name}: it is still being written; recover it once its collector ends"
            )
        if not faults and output is None:
            return Recovery(None, len(file.chunks), 0, [])
        if session and session.pool_names():
            faults.pop()  # The pools hold what the missing end would have held.
        in_place = bool(session) and not faults and path == name
        if output is None:
            output = name if in_place else _unused_name(name)
        elif not in_place:
            refuse_to_replace(output, name)
        with whole_file(output) as target, Appender(target, parse_settings()) as appender:
            kept = _whole_rounds(file) if session else file.chunks
            _copy(file, kept, appender)
            if faults:
                appender.add(rows_payload, "losses", faults)
            pools = 0
            if file.is_finished:
                appender.finish()
            else:
                pools = _resume(file, name, kept, session, appender, metadata)
    if session:
        session.remove()
    return Recovery(output, len(kept), pools, faults)


def _unused_name(path: str) -> str:
    output = path.removesuffix(".gz").removesuffix(".reel") + ".recovered.reel"
    if os.path.lexists(output):
        raise UsageError(f"{output}: it exists already; name the output with -o")
    return output


def _whole_rounds(file: ChunkFile) -> list[Chunk]:
    """The chunks up to the last whole round. The pools still hold the events of any later one."""
    for chunk in reversed(file.chunks):
        if chunk.kind == Kind.CHECKPOINT:
            last = chunk.number + file.json(chunk)["chunks"]
            if last <= file.chunks[-1].number:
                return [kept for kept in file.chunks if kept.number <= last]
    return [chunk for chunk in file.chunks if chunk.kind == Kind.METADATA]


def _copy(file: ChunkFile, chunks: list[Chunk], appender: Appender) -> None:
    with progress.task("Copying", len(chunks)) as advance:
        for chunk in chunks:
            if chunk.kind not in (Kind.INDEX, Kind.END):
                appender.add_stored(chunk, file.stored(chunk))
            advance(1)


def _resume(
    file: ChunkFile,
    name: str,
    chunks: list[Chunk],
    session: Session | None,
    appender: Appender,
    metadata: dict[str, Any],
) -> int:
    """Carry on as the collector would have, for one last round. Returns the number of pools."""

    def on_damage(chunk: Chunk, error: Exception) -> None:
        appender.add(rows_payload, "losses", [describe_damage(chunk, str(error))])

    try:
        state = _SavedState(metadata)
        for checkpoint in replay.read_checkpoints(file, chunks, on_damage):
            state.apply(checkpoint)
        collector = Collector(session, appender, state.calibrate, recovering=True)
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

    def calibrate(self) -> tuple[Line, int]:
        return self._line, self._open.time_ns

    def apply(self, checkpoint: dict[str, Any] | None) -> None:
        if checkpoint is None:
            self._open = replay.OpenZones()
            return
        self._open.apply(checkpoint)
        self._line = Line(*checkpoint["clock"])
        for pool_name, change in checkpoint["pools"].items():
            saved = self._pools[pool_name]
            saved["streams"] |= {number: (track, at) for number, track, at in change.pop("streams")}
            first, added = change.pop("sites")
            if first == 1 + len(saved["sites"]):
                saved["sites"] += added
            else:
                saved["lost_sites"] = True
            saved |= change

    def restore(self, collector: Collector, tracks: list[Row], sites: list[Row]) -> None:
        tables = collector.tables
        tables.track_count, tables.site_count = len(tracks), len(sites)
        tables.site_ids = {tuple(map(site.get, SITE_FIELDS)): site["id"] for site in sites}
        for pool_name, saved in self._pools.items():
            if pool_name not in collector.processes:
                collector.processes[pool_name] = TracedProcess(pool_name, None, tables)
            process = collector.processes[pool_name]
            process.name, process.description = saved["name"], saved["description"]
            process.frame_starts, process.reported_drops = saved["frames"], saved["dropped"]
            process.restore_sites(saved["sites"])
            for number, (track, position) in saved["streams"].items():
                if track < 0:
                    # Past a missing definition, the later ones would get the wrong numbers.
                    process.definitions.position = 2**63 if "lost_sites" in saved else position
                else:
                    process.threads[number] = self._thread(process, tracks[track], position, sites)
            self._restore_spans(process, tracks, sites)

    def _thread(
        self, process: TracedProcess, track: Row, position: int, sites: list[Row]
    ) -> ThreadStream:
        thread = ThreadStream(process, track)
        thread.position = position
        for zone in self._open.stacks.get(track["id"], ()):
            site = sites[zone.site]["id"]
            thread.stack.restore(
                site, zone.start_ns, zone.covered_ns, _details(zone), zone.level, zone.token
            )
        return thread

    def _restore_spans(self, process: TracedProcess, tracks: list[Row], sites: list[Row]) -> None:
        threads = {(t.track.get("pid"), t.track.get("tid")): t for t in process.threads.values()}
        for track in tracks:
            thread = threads.get((track.get("pid"), track.get("tid")))
            if thread and track.get("kind") == "span":
                thread.span_track = track
                for zone in self._open.spans.pop(track["id"], ()):
                    site = sites[zone.site]["id"]
                    process.spans.begin(
                        track["id"], zone.token, site, zone.start_ns, _details(zone)
                    )


def _details(zone: replay.OpenZone) -> dict[str, str]:
    return {
        name: text for name, text in (("text", zone.text), ("args", zone.args)) if text is not None
    }
