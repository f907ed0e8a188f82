"""rocprofiler's traces: API calls, GPU operations, the flows between them, counters and marks."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import counter_columns
from tracereel._model.columns import to_arrow, to_numpy
from tracereel._model.schemas import SCHEMAS, batch_from_arrays
from tracereel.formats.ctf._definitions import (
    THREAD_FIELDS,
    Definitions,
    for_distinct,
    integers,
    json_objects,
    strings,
)
from tracereel.formats.ctf._events import Events, Group, Numbers
from tracereel.formats.ctf._pairing import Rule
from tracereel.formats.ctf._plan import EVERYTHING, Kind

#: These events are stamped 0, and are no part of the trace's time span.
TIMELESS_EVENT = "hsa_handle_type"

_HALF = re.compile(r"(.+?)(Begin|_begin|End|_end)")
_OPERATIONS = ("hip_op", "hsa_op")
_FIELDS = THREAD_FIELDS | {"queue_id", "agent_id", "correlation_id", "kernel_name"}

Batches = Iterator[pa.RecordBatch]


class Rocprofiler:
    def __init__(self, events: Events, definitions: Definitions) -> None:
        self._events, self._definitions = events, definitions
        self._kinds = [k for k in events.present if "rocprofiler_version" in events.env(k)]
        #: For each kind that is half of something: that thing's name, and whether this begins it.
        self._halves = {
            kind.number: (found[1], found[2] in ("Begin", "_begin"))
            for kind in self._kinds
            if (found := _HALF.fullmatch(kind.event.name))
        }

    def rule(self) -> Rule:
        names = sorted({name for name, _ in self._halves.values()})

        def describe(group: Group, times: Numbers) -> dict[str, Any]:
            name, begins = self._halves[group.kind.number]
            halves = {"key": integers(group, "correlation_id"), "begins": begins}
            halves["scope"] = group.kind.trace * len(names) + names.index(name)
            return halves | self._details(group, name) if begins else halves

        wanted: dict[int, Any] = dict.fromkeys(self._halves, _FIELDS)
        return Rule("ends of calls and operations", wanted, describe, True, ends_may_lead=True)

    def flows(self) -> Batches:
        """From each call that launched an operation, to that operation."""
        begins = [k for k in self._kinds if self._halves.get(k.number, ("", False))[1]]
        operations = [k for k in begins if self._halves[k.number][0] in _OPERATIONS]
        ids = [_flow_ids(group) for _, group in self._events.groups(operations, {"correlation_id"})]
        launched = np.unique(np.concatenate([[-1], *ids]))
        for times, group in self._events.groups(begins if ids else [], _FIELDS):
            own = _flow_ids(group)
            columns = {"id": own, "track": self._tracks(group), "ts_ns": times}
            keep = launched.take(np.searchsorted(launched, own), mode="clip") == own
            arrays = {name: to_arrow(values[keep]) for name, values in columns.items()}
            yield batch_from_arrays(
                SCHEMAS["flows"], **arrays, name=pa.repeat("launch", keep.sum())
            )

    def instants(self) -> Batches:
        """roctx does not tell a mark from the edge of a range, so all are marks."""
        for times, group in self._events.groups(self._named("roctx"), EVERYTHING):
            args = json_objects(pair for pair in group.payload if pair[0] != "msg")
            yield batch_from_arrays(
                SCHEMAS["instants"],
                track=to_arrow(self._definitions.threads(group)),
                name=strings(group, "msg"),
                ts_ns=to_arrow(times),
                args=pa.nulls(len(times)) if args is None else args,
            )

    def counters(self) -> Batches:
        kinds = self._named("profiler_record", "profiler_record_with_kernel_properties")
        for times, group in self._events.groups(kinds, EVERYTHING):
            names, values = group.get("counter_names"), group.get("counter_values")
            if not all(isinstance(lists, pa.ListArray) for lists in (names, values)):
                continue
            if names.type.value_type != pa.string() or not pa.types.is_primitive(
                values.type.value_type
            ):
                continue
            is_whole = to_numpy(names.value_lengths()) == to_numpy(values.value_lengths())
            rows = np.repeat(np.arange(len(times)), to_numpy(names.value_lengths()) * is_whole)
            names, values = (
                lists.filter(to_arrow(is_whole)).flatten() for lists in (names, values)
            )
            yield batch_from_arrays(
                SCHEMAS["counters"],
                track=to_arrow(self._queues(group, "gpu_id")[rows]),
                name=names,
                ts_ns=to_arrow(times[rows]),
                **counter_columns(to_numpy(values)),
            )

    def _named(self, *names: str) -> list[Kind]:
        return [kind for kind in self._kinds if kind.event.name in names]

    def _details(self, group: Group, name: str) -> dict[str, Any]:
        """An operation is named after its kernel. A call that launches one has that as its text."""
        site, kernels = self._definitions.site, strings(group, "kernel_name")
        ids = to_arrow(integers(group, "correlation_id"))
        details = {"track": self._tracks(group), "args": json_objects([("correlation_id", ids)])}
        if name in _OPERATIONS:
            details["site"] = for_distinct(
                lambda row: site(name=kernels[row].as_py() or name, category=name), kernels
            )
            return details
        has_kernel = for_distinct(lambda row: bool(kernels[row].as_py()), kernels) > 0
        details["text"] = kernels.take(to_arrow(np.arange(len(kernels)), has_kernel))
        category = "hsa_api" if name.startswith("hsa") else "hip_api"
        return details | {"site": site(name=name, function=name, category=category)}

    def _tracks(self, group: Group) -> Numbers:
        if self._halves[group.kind.number][0] in _OPERATIONS:
            return self._queues(group, "agent_id")
        return self._definitions.threads(group)

    def _queues(self, group: Group, device_field: str) -> Numbers:
        devices, queues = integers(group, device_field), integers(group, "queue_id")

        def find(row: int) -> int:
            name = f"GPU {devices[row]} queue {queues[row]}"
            process = self._definitions.origin(group)
            return self._definitions.track(
                (group.kind.trace, name), kind="gpu", name=name, process=process
            )

        return for_distinct(find, devices, queues)


def _flow_ids(group: Group) -> Numbers:
    return integers(group, "correlation_id") + (group.kind.trace << 48)
