"""rocprofiler's traces: API calls, GPU operations, the flows between them, counters and marks."""

import re
from collections.abc import Container, Iterator

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import counter_columns
from tracereel._columnar.lookup import map_distinct_rows, map_to_texts
from tracereel._model.columns import NumpyArray, to_arrow, to_numpy
from tracereel._model.schemas import SCHEMAS, batch_from_arrays
from tracereel._model.values import repeated
from tracereel.formats.ctf._definitions import (
    THREAD_FIELDS,
    Definitions,
    integers,
    json_objects,
    strings,
)
from tracereel.formats.ctf._events import Events, Group
from tracereel.formats.ctf._pairing import Edges, Rule
from tracereel.formats.ctf._plan import EVERYTHING, Kind

#: These events are stamped 0, and do not count towards the trace's time range.
TIMELESS_EVENT = "hsa_handle_type"

_EDGE_NAME = re.compile(r"(.+?)(Begin|_begin|End|_end)")
_OPERATIONS = ("hip_op", "hsa_op")
_FIELDS = THREAD_FIELDS | {"queue_id", "agent_id", "correlation_id", "kernel_name"}

_Batches = Iterator[pa.RecordBatch]


class Rocprofiler:
    def __init__(self, events: Events, definitions: Definitions) -> None:
        self._events, self._definitions = events, definitions
        self._kinds = [k for k in events.present if "rocprofiler_version" in events.env(k)]
        # For each kind that begins or ends a call or operation: its name, and whether it begins.
        self._edges = {
            kind.number: (found[1], found[2] in ("Begin", "_begin"))
            for kind in self._kinds
            if (found := _EDGE_NAME.fullmatch(kind.event.name))
        }

    def rule(self) -> Rule:
        names = sorted({name for name, _ in self._edges.values()})

        def edges_of(group: Group, times: NumpyArray) -> Edges:
            name, begins = self._edges[group.kind.number]
            edges = self._begins(group, name) if begins else Edges(begins=False)
            edges["key"] = integers(group, "correlation_id")
            edges["scope"] = group.kind.trace * len(names) + names.index(name)
            return edges

        wanted: dict[int, Container[str]] = dict.fromkeys(self._edges, _FIELDS)
        description = "ends of calls and operations"
        return Rule(description, wanted, edges_of, is_keyed=True, ends_may_lead=True)

    def flows(self) -> _Batches:
        """A flow from each call that launched an operation, to that operation."""
        begins = [k for k in self._kinds if self._edges.get(k.number, ("", False))[1]]
        operations = [k for k in begins if self._edges[k.number][0] in _OPERATIONS]
        ids = [_flow_ids(group) for _, group in self._events.groups(operations, {"correlation_id"})]
        if not ids:
            return
        launched = np.unique(np.concatenate([[-1], *ids]))
        for times, group in self._events.groups(begins, _FIELDS):
            flow_ids = _flow_ids(group)
            columns = {"id": flow_ids, "track": self._tracks(group), "ts_ns": times}
            keep = launched.take(np.searchsorted(launched, flow_ids), mode="clip") == flow_ids
            arrays = {name: to_arrow(values[keep]) for name, values in columns.items()}
            names = repeated("launch", keep.sum())
            yield batch_from_arrays(SCHEMAS["flows"], name=names, **arrays)

    def instants(self) -> _Batches:
        """All of roctx's events, since it does not tell a mark from the edge of a range."""
        for times, group in self._events.groups(self._named("roctx"), EVERYTHING):
            args = json_objects(pair for pair in group.payload if pair[0] != "msg")
            yield batch_from_arrays(
                SCHEMAS["instants"],
                track=to_arrow(self._definitions.threads(group)),
                name=strings(group, "msg"),
                ts_ns=to_arrow(times),
                args=pa.nulls(len(times)) if args is None else args,
            )

    def counters(self) -> _Batches:
        kinds = self._named("profiler_record", "profiler_record_with_kernel_properties")
        for times, group in self._events.groups(kinds, EVERYTHING):
            names, values = group.get("counter_names"), group.get("counter_values")
            if not all(isinstance(lists, pa.ListArray) for lists in (names, values)):
                continue
            name_type, value_type = names.type.value_type, values.type.value_type
            if name_type != pa.string() or not pa.types.is_primitive(value_type):
                continue
            counts = to_numpy(names.value_lengths())
            is_whole = counts == to_numpy(values.value_lengths())
            rows = np.repeat(np.arange(len(times)), np.where(is_whole, counts, 0))
            names, values = (each.filter(to_arrow(is_whole)).flatten() for each in (names, values))
            yield batch_from_arrays(
                SCHEMAS["counters"],
                track=to_arrow(self._queues(group, "gpu_id")[rows]),
                name=names,
                ts_ns=to_arrow(times[rows]),
                **counter_columns(to_numpy(values)),
            )

    def _named(self, *names: str) -> list[Kind]:
        return [kind for kind in self._kinds if kind.event.name in names]

    def _begins(self, group: Group, name: str) -> Edges:
        """An operation is named after its kernel. A call that launches one has that as its text."""
        site, kernels = self._definitions.site, strings(group, "kernel_name")
        args = json_objects([("correlation_id", to_arrow(integers(group, "correlation_id")))])
        edges = Edges(begins=True, track=self._tracks(group), args=args)
        if name in _OPERATIONS:
            edges["site"] = map_distinct_rows(
                lambda row: site(name=kernels[row].as_py() or name, category=name), kernels
            )
        else:
            category = "hsa_api" if name.startswith("hsa") else "hip_api"
            edges["site"] = site(name=name, function=name, category=category)
            edges["text"] = map_to_texts(kernels, lambda kernel: kernel or None)
        return edges

    def _tracks(self, group: Group) -> NumpyArray:
        if self._edges[group.kind.number][0] in _OPERATIONS:
            return self._queues(group, "agent_id")
        return self._definitions.threads(group)

    def _queues(self, group: Group, device_field: str) -> NumpyArray:
        devices, queues = integers(group, device_field), integers(group, "queue_id")

        def track_of(row: int) -> int:
            name = f"GPU {devices[row]} queue {queues[row]}"
            key, process = (group.kind.trace, name), self._definitions.rank(group)
            return self._definitions.track(key, kind="gpu", name=name, process=process)

        return map_distinct_rows(track_of, devices, queues)


def _flow_ids(group: Group) -> NumpyArray:
    return integers(group, "correlation_id") + (group.kind.trace << 48)
