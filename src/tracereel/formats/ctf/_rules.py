"""The rules for LTTng's function tracing, for ROS 2's callbacks, and for a user's own pairs."""

import difflib
import functools
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence

import numpy as np

from tracereel._columnar.lookup import map_distinct_rows
from tracereel._columnar.pairing import ANY_NAME
from tracereel._errors import TraceWarning, UsageError
from tracereel._model.columns import NumpyArray
from tracereel._model.rows import Row
from tracereel.formats._shared.symbols import Symbols
from tracereel.formats.ctf._definitions import (
    THREAD_FIELDS,
    Definitions,
    integers,
    json_objects,
    strings,
)
from tracereel.formats.ctf._events import Events, Group
from tracereel.formats.ctf._pairing import Edges, Rule
from tracereel.formats.ctf._plan import EVERYTHING

FUNCTION_EVENTS = [
    f"lttng_ust_cyg_profile{variant}:func_{edge}"
    for variant in ("", "_fast")
    for edge in ("entry", "exit")
]
_LOADS = ("lttng_ust_statedump:bin_info", "lttng_ust_lib:load", "lttng_ust_dl:dlopen")
_BUILD_IDS = tuple(f"lttng_ust_{provider}:build_id" for provider in ("statedump", "lib", "dl"))
#: For each of ROS 2's events that describes an object: the field that has the object's address.
_ROS_OBJECTS = {
    "ros2:rclcpp_callback_register": "callback",
    "ros2:rclcpp_subscription_callback_added": "callback",
    "ros2:rclcpp_timer_callback_added": "callback",
    "ros2:rclcpp_service_callback_added": "callback",
    "ros2:rclcpp_subscription_init": "subscription",
    "ros2:rcl_subscription_init": "subscription_handle",
    "ros2:rcl_service_init": "service_handle",
    "ros2:rcl_timer_init": "timer_handle",
    "ros2:rclcpp_timer_link_node": "timer_handle",
    "ros2:rcl_node_init": "node_handle",
}
_BEGIN_SUFFIX = re.compile(r"[_:. -]*(begin|start|enter|entry)$", re.IGNORECASE)


def _payloads(
    events: Events, definitions: Definitions, *names: str
) -> Iterator[tuple[str, Hashable, Row]]:
    """Each event's name, process and payload, with its `ts_ns`. It is only for rare events."""
    for times, group in events.groups(events.named(*names), EVERYTHING):
        columns = {name: values.to_pylist() for name, values in group.payload}
        columns["ts_ns"] = times.tolist()
        for row, pid in enumerate(definitions.pids(group).tolist()):
            payload = {name: values[row] for name, values in columns.items()}
            yield group.kind.event.name, (definitions.machine(group), pid), payload


class _Addresses:
    """Sites for functions' addresses, from where LTTng says that each file was loaded."""

    def __init__(
        self, events: Events, definitions: Definitions, binaries: Sequence[Symbols]
    ) -> None:
        self._binaries = binaries
        # For each process, its files by their base addresses.
        self._loaded: dict[Hashable, dict[int, Row]] = defaultdict(lambda: defaultdict(dict))
        for _, process, row in _payloads(events, definitions, *_LOADS, *_BUILD_IDS):
            if isinstance(row.get("baddr"), int):
                self._loaded[process][row["baddr"]] |= row
        for binary in binaries:
            files = (file for loaded in self._loaded.values() for file in loaded.values())
            if binary.is_relocatable and not any(_is_same_file(binary, file) for file in files):
                warnings.warn(
                    f"{events.root}: it does not say where {binary.path} was loaded, so its names"
                    " are not used; record the same build with the events lttng_ust_statedump:*",
                    TraceWarning,
                    stacklevel=2,
                )

    def site(self, process: Hashable, address: int) -> Row:
        loaded = self._loaded.get(process, {})
        base = max((base for base in loaded if base <= address), default=0)
        file = loaded.get(base, {})
        size = file.get("memsz")
        file = file if isinstance(size, int) and address < base + size else {}
        path = file["path"] if isinstance(file.get("path"), str) else None
        for binary in self._binaries:
            if binary.is_relocatable and not _is_same_file(binary, file):
                continue
            if name := binary.name_of(address - base if binary.is_relocatable else address):
                return {"name": name, "function": name, "file": path}
        if file and file.get("is_pic", True):
            # This is the same in every run, and addr2line takes it.
            name = f"{os.path.basename(str(path))}+{address - base:#x}"
            return {"name": name, "file": path}
        return {"name": hex(address), "file": path}


def _is_same_file(binary: Symbols, file: Row) -> bool:
    if binary.build_id and isinstance(file.get("build_id"), list | bytes):
        return list(binary.build_id) == list(file["build_id"])
    return binary.has_file_name_of(str(file.get("path")))


def function_rule(
    events: Events, definitions: Definitions, binaries: Sequence[Symbols]
) -> Rule | None:
    kinds = events.named(*FUNCTION_EVENTS)
    if not kinds:
        return None
    addresses = _Addresses(events, definitions, binaries)

    @functools.cache
    def site_at(process: Hashable, address: int) -> int:
        return definitions.site(**addresses.site(process, address))

    def edges_of(group: Group, times: NumpyArray) -> Edges:
        # The exits of the fast variant have no address.
        keys, pids = integers(group, "addr", missing=ANY_NAME), definitions.pids(group)

        def site_of(row: int) -> int:
            return site_at((definitions.machine(group), int(pids[row])), int(keys[row]) % 2**64)

        begins = group.kind.event.name.endswith("entry")
        site = map_distinct_rows(site_of, keys, pids) if begins else 0
        return {"track": definitions.threads(group), "key": keys, "begins": begins, "site": site}

    wanted = THREAD_FIELDS | {"addr"}
    return Rule("function exits", {kind.number: wanted for kind in kinds}, edges_of)


class _Callbacks:
    """Sites for ROS 2's callbacks, from the events that describe its objects."""

    def __init__(self, events: Events, definitions: Definitions) -> None:
        self._descriptions: dict[Hashable, list[Row]] = defaultdict(list)
        for name, process, row in _payloads(events, definitions, *_ROS_OBJECTS):
            field = _ROS_OBJECTS[name]
            self._descriptions[process, field, str(row.get(field))].append(row)
        for rows in self._descriptions.values():
            rows.sort(key=lambda row: row["ts_ns"])
        times = [row["ts_ns"] for rows in self._descriptions.values() for row in rows]
        #: An address may be used again, and these are the moments at which one got its meaning.
        self.changes = np.unique(times)

    def site(self, process: Hashable, callback: int, time: int) -> Row:
        known: Row = {"callback": callback}
        for field in dict.fromkeys(_ROS_OBJECTS.values()):
            rows = self._descriptions.get((process, field, str(known.get(field))), [])
            for row in [row for row in rows if row["ts_ns"] <= time] or rows:
                known |= row
        node = None
        if "node_name" in known:
            node = f"{known.get('namespace')}".rstrip("/") + f"/{known['node_name']}"
        period = known.get("period")
        purposes = {
            "subscription": known.get("topic_name"),
            "service": known.get("service_name"),
            "timer": f"timer {period / 1e6:g} ms" if isinstance(period, int) else None,
        }
        category = next((category for category, text in purposes.items() if text), "callback")
        symbol = str(known.get("symbol") or f"callback {callback:#x}")
        name = " ".join(str(word) for word in (node, purposes.get(category), symbol) if word)
        return {"name": name, "function": symbol, "category": category}


def callback_rule(events: Events, definitions: Definitions) -> Rule:
    kinds = events.named("ros2:callback_start", "ros2:callback_end")
    callbacks = _Callbacks(events, definitions)

    def edges_of(group: Group, times: NumpyArray) -> Edges:
        keys, pids = integers(group, "callback"), definitions.pids(group)

        def site_of(row: int) -> int:
            process = definitions.machine(group), int(pids[row])
            return definitions.site(**callbacks.site(process, int(keys[row]) % 2**64, times[row]))

        begins = group.kind.event.name.endswith("start")
        eras = np.searchsorted(callbacks.changes, times, "right")
        site = map_distinct_rows(site_of, keys, pids, eras) if begins else 0
        return {"track": definitions.threads(group), "key": keys, "begins": begins, "site": site}

    wanted = THREAD_FIELDS | {"callback"}
    return Rule("ends of callbacks", {kind.number: wanted for kind in kinds}, edges_of)


def user_rule(
    events: Events, definitions: Definitions, begin: str, end: str, key: str | None
) -> Rule:
    if begin == end:
        raise UsageError(f"a pair takes two different events, not {begin!r} twice")
    names = sorted({kind.event.name for kind in events.kinds})
    for name in (begin, end):
        if name not in names:
            near = difflib.get_close_matches(name, names, 3, 0.4) or names[:3]
            raise UsageError(f"{events.root}: it has no event {name!r}; it has {', '.join(near)}")
    kinds = events.named(begin, end)
    for group in events.empty_groups(kinds):
        if not group.kind.stream.clock:
            raise UsageError(f"{events.root}: the event {group.kind.event.name!r} has no time")
        if key is not None and (group.get(key) is None or group.get(key).type.num_fields):
            raise UsageError(f"{events.root}: {group.kind.event.name!r} has no plain field {key!r}")

    def edges_of(group: Group, times: NumpyArray) -> Edges:
        begins = group.kind.event.name == begin
        edges: Edges = {"track": definitions.threads(group), "begins": begins}
        if key is not None:
            values = group.get(key)
            edges["key"] = map_distinct_rows(lambda row: hash(str(values[row].as_py())), values)
            edges["scope"] = definitions.pids(group)
        if begins:
            edges["site"] = definitions.site(name=_BEGIN_SUFFIX.sub("", begin) or begin)
            edges["name"] = strings(group._replace(context=[]), "name")
            edges["args"] = json_objects(group.payload)
        return edges

    needed = THREAD_FIELDS | {key or ""}
    wanted: dict[int, Container[str]] = {
        k.number: EVERYTHING if k.event.name == begin else needed for k in kinds
    }
    return Rule(f"events {end}", wanted, edges_of, is_keyed=key is not None)
