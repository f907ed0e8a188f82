"""Writing any trace as Chrome's JSON, an event on each line."""

import gzip
import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracereel._columnar.binaries import offsets_and_data
from tracereel._columnar.lanes import coalesce_batches
from tracereel._columnar.lookup import factorize, map_numbers
from tracereel._columnar.sampled_calls import has_only_samples
from tracereel._model.columns import NumpyArray, appended, to_arrow, to_numpy
from tracereel._model.rows import Row
from tracereel._model.source import Source
from tracereel._model.values import array_of, fill_null, scalar_of
from tracereel._util.files import atomic_file
from tracereel._util.parallel import prefetch
from tracereel.formats._chrome.profile_events import ProfileEvents
from tracereel.formats._shared.omissions import Omissions, rows_to_mention
from tracereel.formats._shared.trace_events import roundtrip
from tracereel.formats._shared.trace_events.exporter import EventExporter
from tracereel.formats._shared.trace_events.flow_points import END
from tracereel.formats._shared.trace_events.output_tracks import OutputTrack
from tracereel.formats._shared.trace_events.roundtrip import args_with_text, quoted

# Viewers read microseconds into a double, which past this no longer holds each nanosecond.
_LATEST_EXACT_NS = 2**50
_TEXT = pa.large_string()
_FRACTIONS = array_of([f".{rest:03}".rstrip(".0") for rest in range(1000)], _TEXT)
# Indices into "tpg", the letters of an instant's scope, by the kind of its track.
_SCOPES: dict[str | None, int] = {"process": 1, "none": 2}


def write(source: Source, path: str, of: str | None = None) -> None:
    omissions = Omissions()
    if of is None:
        # Programs that read the events expect no profiles, and an idle thread's would be large.
        of = "samples" if has_only_samples(source) else "zones"
        if of == "zones":
            omissions.left_out("samples (--of both keeps them)", rows_to_mention(source, "samples"))
    with atomic_file(path) as file, ExitStack() as stack:
        out: BinaryIO | gzip.GzipFile = file
        if path.lower().endswith(".gz"):
            out = stack.enter_context(gzip.GzipFile("", "wb", 3, file, mtime=0))
        encoder = _Encoder(source, omissions, of)
        out.write(encoder.opening().encode())
        skip = 1  # Each line begins with a comma, which the first must not.
        for lines in filter(len, prefetch(encoder.lines())):
            offsets, data = offsets_and_data(lines)
            out.write(data[offsets[0] + skip : offsets[-1]])
            skip = 0
        out.write(encoder.closing().encode())
    omissions.warn(path)


class _Encoder:
    def __init__(self, source: Source, omissions: Omissions, of: str) -> None:
        self._source, self._omissions = source, omissions
        self._exporter = EventExporter(source, omissions, of)
        start, end = source.time_range() or (0, 0)
        self._origin_ns = start if start < 0 or end > _LATEST_EXACT_NS else 0
        # speedscope shows the profiles, in place of the zones, if the first event has a category.
        self._metadata_head = {"ph": "M", "cat": "__metadata"} if of == "samples" else {"ph": "M"}
        self._named_processes: set[int] = set()
        self._counter_owners: dict[tuple[int, str], int] = {}
        self._last_start: tuple[int, int] | None = None  # a track's number, and a time

    def opening(self) -> str:
        members: Row = {"displayTimeUnit": "ns"}
        offset_ns = self._source.checked_metadata.unix_offset_ns or 0
        if offset_ns or self._origin_ns > 0:
            members["baseTimeNanoseconds"] = offset_ns + self._origin_ns
        sites = [{k: v for k, v in site.items() if v is not None} for site in self._exporter.sites]
        header = roundtrip.header(self._source, self._origin_ns)
        members["tracereel"] = header | {"sites": [site for site in sites if "id" in site]}
        return roundtrip.strict_json(json.dumps(members))[:-1] + ',\n"traceEvents":['

    def closing(self) -> str:
        return f'\n],"tracereel_trailer":{json.dumps(self._exporter.trailer())}}}\n'

    def lines(self) -> Iterator[pa.Array]:
        for events in (self._instants(), self._counters(), self._slices(), self._profiles()):
            for lines in events:
                yield self._new_tracks()
                yield lines
        yield self._new_tracks()

    def _new_tracks(self) -> pa.Array:
        events: list[Row] = []
        for track in self._exporter.tracks.take_new():
            about: Row = self._metadata_head | {"pid": track.pid, "tid": track.tid}
            if track.process and track.pid not in self._named_processes:
                self._named_processes.add(track.pid)
                events.append(about | {"name": "process_name", "args": {"name": track.process}})
            about |= {"name": "thread_name", "args": {"name": track.name}, "tr": track.row}
            events.append(about)
        return array_of((f",\n{_compact(event)}" for event in events), _TEXT)

    def _instants(self) -> Iterator[pa.Array]:
        for tracks, batch in self._exporter.instants():
            used, indices = factorize(tracks)
            ids = _ids(map(self._exporter.tracks.get, used.tolist())).take(to_arrow(indices))
            lines = _join(
                self._instant_heads(tracks, batch["flows"]),
                quoted(fill_null(batch["name"], "")),
                ids,
                self._times(to_numpy(batch["ts_ns"])),
                _member("cat", quoted(batch["level"])),
                _member("args", args_with_text(None, batch["args"])),
                "}",
            )
            yield self._with_flows(lines, batch, ids, is_hidden=np.zeros(len(batch), np.bool_))

    def _instant_heads(self, tracks: NumpyArray, flows: pa.Array) -> pa.Array:
        def scope(track: int) -> int:
            return _SCOPES.get(self._exporter.tracks.get(track).row.get("kind"), 0)

        # A viewer looks for a flow's slice only on a thread.
        scopes = np.where(to_numpy(flows.is_null()), map_numbers(tracks, scope), 0)
        heads = array_of([f',\n{{"ph":"i","s":"{letter}","name":' for letter in "tpg"], _TEXT)
        return heads.take(to_arrow(scopes))

    def _counters(self) -> Iterator[pa.Array]:
        for indices, series, batch in self._exporter.counters():
            heads = array_of(map(self._counter_head, series), _TEXT).take(to_arrow(indices))
            exact = (batch[name].cast(_TEXT) for name in ("int_value", "uint_value"))
            doubles = pc.replace_substring_regex(batch["value"].cast(_TEXT), r"^-?\d+$", r"\0.0")
            times = self._times(to_numpy(batch["ts_ns"]))
            lines = _join(heads, times, ',"args":{"value":', pc.coalesce(*exact, doubles), "}}")
            lines = lines.filter(pc.is_finite(batch["value"]))
            not_finite = len(batch) - len(lines)
            self._omissions.left_out("counters' values that are no numbers", not_finite)
            yield lines

    def _counter_head(self, series: Row) -> str:
        track, name = self._exporter.tracks.get(series["track"]), series["name"] or ""
        event: Row = {"ph": "C", "name": name, "pid": track.pid, "tid": track.tid}
        # Viewers tell a process's counters apart by name and id.
        if self._counter_owners.setdefault((track.pid, name), track.tid) != track.tid:
            event["id"] = str(track.tid)
        if about := {key: series[key] for key in ("unit", "kind") if series[key]}:
            event["tr"] = about
        return f",\n{_compact(event)[:-1]}"

    def _slices(self) -> Iterator[pa.Array]:
        sites = self._exporter.sites
        names = quoted(array_of((site["name"] or "" for site in sites), pa.string()))
        categories = quoted(array_of((site.get("category") for site in sites), pa.string()))
        about = _join(',"tr":', to_arrow(np.arange(len(sites))), _member("cat", categories))
        for tracks, owners, edges in coalesce_batches(self._exporter.slices(with_lengths=True)):
            zones = edges.filter(edges["begins"])
            owners = owners.filter(edges["begins"])
            ids = _ids(tracks).take(owners)
            finished = zones["unfinished"].is_null()
            lengths = _join(',"dur":', _microseconds(to_numpy(zones["length"])))
            lines = _join(
                pc.if_else(
                    finished, scalar_of(',\n{"ph":"X","name":'), scalar_of(',\n{"ph":"B","name":')
                ),
                pc.coalesce(quoted(zones["name"]), names.take(zones["site"])),
                about.take(zones["site"]),
                ids,
                self._times(to_numpy(zones["ts_ns"])),
                pc.if_else(finished, lengths, scalar_of(None, _TEXT))
                if finished.false_count
                else lengths,
                _member("args", args_with_text(zones["text"], zones["args"])),
                "}",
            )
            is_hidden = np.zeros(len(zones), np.bool_)
            if len(zones) and self._exporter.flows.has_sites:
                numbers = np.array([track.number for track in tracks])[to_numpy(owners)]
                is_hidden = self._hidden_starts(numbers, to_numpy(zones["ts_ns"]))
                is_hidden &= to_numpy(finished)
            yield self._with_flows(lines, zones, ids, is_hidden)

    def _profiles(self) -> Iterator[pa.Array]:
        profiles: dict[int, ProfileEvents] = {}
        for track, chunk in self._exporter.profiles():
            if track.number not in profiles:
                profiles[track.number] = ProfileEvents(track, self._origin_ns)
            events = profiles[track.number].of(chunk)
            yield array_of((f",\n{_compact(event)}" for event in events), _TEXT)

    def _hidden_starts(self, tracks: NumpyArray, starts: NumpyArray) -> NumpyArray:
        """Which zones are the outermost of several that start together, or may be."""
        with_next = (starts[1:] == starts[:-1]) & (tracks[1:] == tracks[:-1])
        with_last = appended(self._last_start == (tracks[0], starts[0]), with_next)
        self._last_start = int(tracks[-1]), int(starts[-1])
        return np.asarray(appended(with_next, True) & ~with_last & (starts > self._origin_ns))

    def _with_flows(
        self, lines: pa.Array, slices: pa.RecordBatch, ids: pa.Array, is_hidden: NumpyArray
    ) -> pa.Array:
        """Put each flow's point after its slice, since a viewer keeps the order of equal times.

        At a start that a zone shares with its child, a viewer takes the child. So a flow that ends
        in the parent ends 1 ns earlier, and is bound to the next slice.
        """
        if (bound := slices["flows"]).null_count == len(bound):
            return lines
        flows, owners = self._exporter.flows, pc.list_parent_indices(bound)
        points = to_numpy(bound.flatten())
        steps, sites = flows.step[points], flows.site[points]
        starts = to_numpy(slices["ts_ns"].take(owners))
        times = np.maximum(flows.ts_ns[points], starts)
        is_early = (steps == END) & (sites >= 0) & (times == starts) & flows.is_later[points]
        is_early &= is_hidden[to_numpy(owners)]
        phases = *(f'"{phase}","bp":"e"' for phase in "stf"), '"f"'
        kinds = array_of(
            [f',\n{{"ph":{phase},"cat":"flow","name":' for phase in phases], pa.string()
        )
        more = _join(
            kinds.take(to_arrow(steps + is_early)),
            quoted(fill_null(flows.names.take(to_arrow(flows.flow[points] - 1)), "")),
            ',"id":',
            to_arrow(flows.flow[points]),
            ids.take(owners),
            self._times(times - is_early),
            _member("tr", to_arrow(sites, sites >= 0).cast(pa.string())) if flows.has_sites else "",
            "}",
        )
        order = np.argsort(appended(np.arange(len(lines)), to_numpy(owners)), kind="stable")
        return pa.concat_arrays([lines, more]).take(to_arrow(order))

    def _times(self, ts_ns: NumpyArray) -> pa.Array:
        return _join(',"ts":', _microseconds(np.maximum(0, ts_ns - self._origin_ns)))


def _compact(event: Row) -> str:
    return json.dumps(event, ensure_ascii=False, separators=(",", ":"))


def _ids(tracks: Iterable[OutputTrack]) -> pa.Array:
    return array_of((f',"pid":{track.pid},"tid":{track.tid}' for track in tracks), _TEXT)


def _microseconds(ns: NumpyArray) -> pa.Array:
    whole, rest = np.divmod(ns, 1000)
    return _join(to_arrow(whole), _FRACTIONS.take(to_arrow(rest)))


def _member(key: str, values: pa.Array) -> pa.Array | str:
    if values.null_count == len(values):
        return ""
    return pc.binary_join_element_wise(scalar_of(f',"{key}":'), values, scalar_of(""))


def _join(*pieces: pa.Array | str) -> pa.Array:
    """Join texts and columns row by row. Nulls add nothing."""
    texts = [scalar_of(p, _TEXT) if isinstance(p, str) else p.cast(_TEXT) for p in (*pieces, "")]
    return pc.binary_join_element_wise(*texts, null_handling="replace")
