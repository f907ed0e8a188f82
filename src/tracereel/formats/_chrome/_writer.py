"""Writing any trace as Chrome's JSON, an event on each line."""

import gzip
import json
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracereel._columnar.binaries import offsets_and_data
from tracereel._columnar.lanes import coalesce_batches
from tracereel._columnar.lookup import map_numbers
from tracereel._model.columns import to_arrow, to_numpy
from tracereel._model.rows import Row
from tracereel._model.source import Source
from tracereel._util.files import atomic_file
from tracereel._util.parallel import prefetch
from tracereel.formats._shared.omissions import Omissions
from tracereel.formats._shared.trace_events import roundtrip as own
from tracereel.formats._shared.trace_events.exporter import Export

# Viewers read microseconds into a double, which past this no longer holds each nanosecond.
_LATEST_EXACT_NS = 2**50
_TEXT = pa.large_string()
# An instant's scope, by the kind of its track. Others have that of a thread.
_SCOPES = {"process": "p", "none": "g"}


def write(source: Source, path: str) -> None:
    omissions = Omissions()
    with atomic_file(path) as file, ExitStack() as stack:
        out: Any = file
        if path.lower().endswith(".gz"):
            out = stack.enter_context(gzip.GzipFile("", "wb", 3, file, mtime=0))
        conversion = _Conversion(source, omissions)
        out.write(conversion.opening().encode())
        is_first = True
        for lines in filter(len, prefetch(conversion.lines())):
            offsets, data = offsets_and_data(lines)
            out.write(data[offsets[0] + is_first : offsets[-1]])  # Each begins with a comma.
            is_first = False
        out.write(conversion.closing().encode())
    omissions.warn(path)


class _Conversion:
    def __init__(self, source: Source, omissions: Omissions) -> None:
        self._source, self._omissions = source, omissions
        self._export = Export(source, omissions)
        start, end = source.time_range() or (0, 0)
        self._origin_ns = start if start < 0 or end > _LATEST_EXACT_NS else 0
        self._named_processes: set[int] = set()
        self._counter_owners: dict[tuple[int, str], int] = {}
        self._last_start: tuple[int, int] | None = None  # a place's number, and a time

    def opening(self) -> str:
        members: Row = {"displayTimeUnit": "ns"}
        offset_ns = own.part(self._source.metadata, "unix_offset_ns", int)
        if offset_ns or self._origin_ns > 0:
            members["baseTimeNanoseconds"] = offset_ns + self._origin_ns
        sites = [{k: v for k, v in site.items() if v is not None} for site in self._export.sites]
        header = own.header(self._source, self._origin_ns)
        members["tracereel"] = header | {"sites": [site for site in sites if "id" in site]}
        return own.strict_json(json.dumps(members))[:-1] + ',\n"traceEvents":['

    def closing(self) -> str:
        return f'\n],"tracereel_trailer":{json.dumps(self._export.trailer())}}}\n'

    def lines(self) -> Iterator[Any]:
        for events in (self._instants(), self._counters(), self._slices()):
            for lines in events:
                yield self._names()
                yield lines
        yield self._names()

    def _names(self) -> Any:
        events: list[Row] = []
        for place in self._export.placement.take_new():
            about = {"ph": "M", "pid": place.pid, "tid": place.tid}
            if place.process and place.pid not in self._named_processes:
                self._named_processes.add(place.pid)
                events.append(about | {"name": "process_name", "args": {"name": place.process}})
            about |= {"name": "thread_name", "args": {"name": place.name}, "tr": place.track}
            events.append(about)
        return pa.array((f",\n{_compact(event)}" for event in events), _TEXT)

    def _instants(self) -> Iterator[Any]:
        for tracks, batch in self._export.instants():
            pids, tids = (self._export.place_numbers(tracks, field) for field in ("pid", "tid"))
            where = _join(',"pid":', to_arrow(pids), ',"tid":', to_arrow(tids))
            lines = _join(
                self._instant_heads(tracks, batch["flows"]),
                own.quoted(batch["name"].fill_null("")),
                where,
                self._times(to_numpy(batch["ts_ns"])),
                _member("cat", own.quoted(batch["level"])),
                _member("args", own.args_with_text(None, batch["args"])),
                "}",
            )
            yield self._with_flows(lines, batch, where)

    def _instant_heads(self, tracks: Any, flows: Any) -> Any:
        def scope(track: int) -> int:
            kind = self._export.placement.place(track).track.get("kind")
            return "tpg".index(_SCOPES.get(kind or "", "t"))

        # A viewer looks for a flow's slice only on a thread.
        scopes = map_numbers(tracks, scope) * to_numpy(flows.is_null())
        heads = pa.array([f',\n{{"ph":"i","s":"{letter}","name":' for letter in "tpg"], _TEXT)
        return heads.take(to_arrow(scopes))

    def _counters(self) -> Iterator[Any]:
        for numbers, series, batch in self._export.counters():
            heads = pa.array(map(self._counter_head, series), _TEXT).take(to_arrow(numbers))
            exact = (batch[name].cast(_TEXT) for name in ("int_value", "uint_value"))
            doubles = pc.replace_substring_regex(batch["value"].cast(_TEXT), r"^-?\d+$", r"\0.0")
            times = self._times(to_numpy(batch["ts_ns"]))
            lines = _join(heads, times, ',"args":{"value":', pc.coalesce(*exact, doubles), "}}")
            lines = lines.filter(pc.is_finite(batch["value"]))
            self._omissions.left_out(
                "counters' values that are no numbers", len(batch) - len(lines)
            )
            yield lines

    def _counter_head(self, series: Row) -> str:
        place, name = self._export.placement.place(series["track"]), series["name"] or ""
        event = {"ph": "C", "name": name, "pid": place.pid, "tid": place.tid}
        # Viewers tell a process's counters apart by name and id.
        if self._counter_owners.setdefault((place.pid, name), place.tid) != place.tid:
            event["id"] = str(place.tid)
        about = {key: series[key] for key in ("unit", "kind") if series[key]}
        return f",\n{_compact(event | ({'tr': about} if about else {}))[:-1]}"

    def _slices(self) -> Iterator[Any]:
        sites = self._export.sites
        names = own.quoted(pa.array((site["name"] or "" for site in sites), pa.string()))
        categories = own.quoted(pa.array((site.get("category") for site in sites), pa.string()))
        about = _join(',"tr":', to_arrow(np.arange(len(sites))), _member("cat", categories))
        for places, owners, edges in coalesce_batches(self._export.slices("length")):
            zones = edges.filter(edges["begins"])
            wheres = pa.array((f',"pid":{p.pid},"tid":{p.tid}' for p in places), _TEXT)
            owners = owners.filter(edges["begins"])
            where = wheres.take(owners)
            finished = zones["unfinished"].is_null()
            lengths = _join(',"dur":', _microseconds(to_numpy(zones["length"])))
            lines = _join(
                pc.if_else(finished, ',\n{"ph":"X","name":', ',\n{"ph":"B","name":'),
                pc.coalesce(own.quoted(zones["name"]), names.take(zones["site"])),
                about.take(zones["site"]),
                where,
                self._times(to_numpy(zones["ts_ns"])),
                pc.if_else(finished, lengths, None) if finished.false_count else lengths,
                _member("args", own.args_with_text(zones["text"], zones["args"])),
                "}",
            )
            is_hidden = None
            if len(zones) and self._export.flows.has_sites:
                numbers = np.array([place.number for place in places])[to_numpy(owners)]
                is_hidden = self._hidden_starts(numbers, to_numpy(zones["ts_ns"]))
                is_hidden &= to_numpy(finished)
            yield self._with_flows(lines, zones, where, is_hidden)

    def _hidden_starts(self, places: Any, starts: Any) -> Any:
        """Which zones are the outermost of several that start together, or may be."""
        with_next = (starts[1:] == starts[:-1]) & (places[1:] == places[:-1])
        with_last = np.append(self._last_start == (places[0], starts[0]), with_next)
        self._last_start = int(places[-1]), int(starts[-1])
        return np.append(with_next, True) & ~with_last & (starts > self._origin_ns)

    def _with_flows(
        self, lines: Any, slices: pa.RecordBatch, where: Any, is_hidden: Any = None
    ) -> Any:
        """A point follows its slice, since a viewer keeps the order of equal times.

        At a start that a zone shares with its child, a viewer takes the child. So a flow that ends
        in the parent ends 1 ns earlier, and is bound to the next slice.
        """
        if (bound := slices["flows"]).null_count == len(bound):
            return lines
        flows, owners = self._export.flows, pc.list_parent_indices(bound)
        points = to_numpy(bound.flatten())
        steps, sites = flows.step[points], flows.site[points]
        starts = to_numpy(slices["ts_ns"].take(owners))
        times = np.maximum(flows.ts_ns[points], starts)
        is_early = (steps == 2) & (sites >= 0) & (times == starts) & flows.is_later[points]
        is_early &= is_hidden is not None and is_hidden[to_numpy(owners)]
        phases = *(f'"{phase}","bp":"e"' for phase in "stf"), '"f"'
        kinds = pa.array([f',\n{{"ph":{phase},"cat":"flow","name":' for phase in phases])
        more = _join(
            kinds.take(to_arrow(steps + is_early)),
            own.quoted(flows.names.take(to_arrow(flows.flow[points] - 1)).fill_null("")),
            ',"id":',
            to_arrow(flows.flow[points]),
            where.take(owners),
            self._times(times - is_early),
            _member("tr", to_arrow(sites, sites >= 0).cast(pa.string())) if flows.has_sites else "",
            "}",
        )
        order = np.argsort(np.append(np.arange(len(lines)), to_numpy(owners)), kind="stable")
        return pa.concat_arrays([lines, more]).take(to_arrow(order))

    def _times(self, ts_ns: Any) -> Any:
        return _join(',"ts":', _microseconds(np.maximum(0, ts_ns - self._origin_ns)))


def _compact(event: Row) -> str:
    return json.dumps(event, ensure_ascii=False, separators=(",", ":"))


def _microseconds(ns: Any) -> Any:
    whole, rest = np.divmod(ns, 1000)
    return _join(to_arrow(whole), _FRACTIONS.take(to_arrow(rest)))


def _member(key: str, values: Any) -> Any:
    if values.null_count == len(values):
        return ""
    return pc.binary_join_element_wise(f',"{key}":', values, "")


def _join(*parts: Any) -> Any:
    """Nulls add nothing."""
    texts = [pa.scalar(p, _TEXT) if isinstance(p, str) else p.cast(_TEXT) for p in (*parts, "")]
    return pc.binary_join_element_wise(*texts, null_handling="replace")


_FRACTIONS = pa.array([f".{rest:03}".rstrip(".0") for rest in range(1000)], _TEXT)
