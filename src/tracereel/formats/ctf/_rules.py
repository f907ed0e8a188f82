"""The rules for LTTng's function tracing, for ROS 2's callbacks, and for a user's own pairs."""

import difflib
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from tracereel._errors import TraceWarning, UsageError
from tracereel._model.rows import Row
from tracereel.formats._shared.symbols import Symbols
from tracereel.formats.ctf._definitions import (
    THREAD_FIELDS,
    Definitions,
    for_distinct,
    integers,
    json_objects,
    strings,
)
from tracereel.formats.ctf._events import Events, Group, Numbers
from tracereel.formats.ctf._pairing import ANY_KEY, Rule
from tracereel.formats.ctf._plan import EVERYTHING

FUNCTION_EVENTS = [
    f"lttng_ust_cyg_profile{variant}:func_{half}"
    for variant in ("", "_fast")
    for half in ("entry", "exit")
]
_LOADS = ("lttng_ust_statedump:bin_info", "lttng_ust_lib:load", "lttng_ust_dl:dlopen")
_BUILD_IDS = tuple(f"lttng_ust_{provider}:build_id" for provider in ("statedump", "lib", "dl"))
#: For each of ROS 2's events that describes an object: the field that has the object's address.
_ROS_OBJECTS = {
    "rclcpp_callback_register": "callback",
    "rclcpp_subscription_callback_added": "callback",
    "rclcpp_timer_callback_added": "callback",
    "rclcpp_service_callback_added": "callback",
    "rclcpp_subscription_init": "subscription",
    "rcl_subscription_init": "subscription_handle",
    "rcl_service_init": "service_handle",
    "rcl_timer_init": "timer_handle",
    "rclcpp_timer_link_node": "timer_handle",
    "rcl_node_init": "node_handle",
}
_HALF = re.compile(r"[_:. -]*(begin|start|enter|entry)$", re.IGNORECASE)


def _rows(events: Events, definitions: Definitions, *names: str) -> Iterator[tuple[str, Any, Row]]:
    """Each event's name, process and payload, with its `ts_ns`. They are few."""
    for times, group in events.groups(events.named(*names), EVERYTHING):
        columns = {name: values.to_pylist() for name, values in group.payload}
        columns["ts_ns"] = times.tolist()
        for row, pid in enumerate(definitions.pids(group).tolist()):
            payload = {name: values[row] for name, values in columns.items()}
            yield group.kind.event.name, (definitions.machine(group), pid), payload


class _Addresses:
    def __init__(
        self, events: Events, definitions: Definitions, binaries: Sequence[Symbols]
    ) -> None:
        self._binaries = binaries
        #: For each process: where each file lies.
        self._loaded: dict[Hashable, dict[int, Row]] = defaultdict(lambda: defaultdict(dict))
        for _, process, row in _rows(events, definitions, *_LOADS, *_BUILD_IDS):
            if isinstance(row.get("baddr"), int):
                self._loaded[process][row["baddr"]] |= row
        for binary in binaries:
            files = (file for loaded in self._loaded.values() for file in loaded.values())
            if binary.is_relocatable and not any(_is(binary, file) for file in files):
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
            if binary.is_relocatable and not _is(binary, file):
                continue
            if name := binary.name_of(address - base * binary.is_relocatable):
                return {"name": name, "function": name, "file": path}
        if file and file.get("is_pic", True):
            # This is the same in every run, and addr2line takes it.
            name = f"{os.path.basename(str(path))}+{address - base:#x}"
            return {"name": name, "file": path}
        return {"name": hex(address), "file": path}


def _is(binary: Symbols, file: Row) -> bool:
    if binary.build_id and isinstance(file.get("build_id"), list | bytes):
        return list(binary.build_id) == list(file["build_id"])
    return binary.is_file(str(file.get("path")))


def function_rule(events: Events, definitions: Definitions, binaries: Sequence[Symbols]) -> Rule:
    kinds = events.named(*FUNCTION_EVENTS)
    addresses = _Addresses(events, definitions, binaries) if kinds else None
    sites: dict[Hashable, int] = {}

    def describe(group: Group, times: Numbers) -> dict[str, Any]:
        keys, pids = integers(group, "addr", missing=ANY_KEY), definitions.pids(group)

        def find(row: int) -> int:
            assert addresses
            place = (definitions.machine(group), int(pids[row])), int(keys[row]) % 2**64
            if place not in sites:
                sites[place] = definitions.site(**addresses.site(*place))
            return sites[place]

        begins = group.kind.event.name.endswith("entry")
        site = for_distinct(find, keys, pids) if begins else 0
        return {"track": definitions.threads(group), "key": keys, "begins": begins, "site": site}

    wanted = THREAD_FIELDS | {"addr"}
    return Rule("function exits", {kind.number: wanted for kind in kinds}, describe)


class _Callbacks:
    def __init__(self, events: Events, definitions: Definitions) -> None:
        self._facts: dict[Hashable, list[Row]] = defaultdict(list)
        for name, process, row in _rows(events, definitions, *(f"ros2:{n}" for n in _ROS_OBJECTS)):
            field = _ROS_OBJECTS[name.removeprefix("ros2:")]
            self._facts[process, field, str(row.get(field))].append(row)
        for rows in self._facts.values():
            rows.sort(key=lambda row: row["ts_ns"])
        #: An address may be used again, and these are the moments at which one got its meaning.
        self.changes = np.unique([row["ts_ns"] for rows in self._facts.values() for row in rows])

    def site(self, process: Hashable, callback: int, time: int) -> Row:
        known: Row = {"callback": callback}
        for field in dict.fromkeys(_ROS_OBJECTS.values()):
            rows = self._facts.get((process, field, str(known.get(field))), [])
            for row in [row for row in rows if row["ts_ns"] <= time] or rows:
                known |= row
        node = (
            "node_name" in known
            and f"{known.get('namespace')}".rstrip("/") + f"/{known['node_name']}"
        )
        period = known.get("period")
        purposes = {
            "subscription": known.get("topic_name"),
            "service": known.get("service_name"),
            "timer": f"timer {period / 1e6:g} ms" if isinstance(period, int) else None,
        }
        category = next((category for category, text in purposes.items() if text), "callback")
        symbol = str(known.get("symbol") or f"callback {callback:#x}")
        name = " ".join(str(part) for part in (node, purposes.get(category), symbol) if part)
        return {"name": name, "function": symbol, "category": category}


def callback_rule(events: Events, definitions: Definitions) -> Rule:
    kinds = events.named("ros2:callback_start", "ros2:callback_end")
    callbacks = _Callbacks(events, definitions)

    def describe(group: Group, times: Numbers) -> dict[str, Any]:
        keys, pids = integers(group, "callback"), definitions.pids(group)

        def find(row: int) -> int:
            process = definitions.machine(group), int(pids[row])
            return definitions.site(**callbacks.site(process, int(keys[row]) % 2**64, times[row]))

        begins = group.kind.event.name.endswith("start")
        eras = np.searchsorted(callbacks.changes, times, "right")
        site = for_distinct(find, keys, pids, eras) if begins else 0
        return {"track": definitions.threads(group), "key": keys, "begins": begins, "site": site}

    wanted = THREAD_FIELDS | {"callback"}
    return Rule("ends of callbacks", {kind.number: wanted for kind in kinds}, describe)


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

    def describe(group: Group, times: Numbers) -> dict[str, Any]:
        begins = group.kind.event.name == begin
        halves = {"track": definitions.threads(group), "key": 0, "begins": begins}
        if key is not None:
            values = group.get(key)
            halves["key"] = for_distinct(lambda row: hash(str(values[row].as_py())), values)
            halves["scope"] = definitions.pids(group)
        if begins:
            halves["site"] = definitions.site(name=_HALF.sub("", begin) or begin)
            halves["name"] = strings(group._replace(context=[]), "name")
            halves["args"] = json_objects(group.payload)
        return halves

    needed = THREAD_FIELDS | {key or ""}
    wanted: dict[int, Any] = {
        k.number: EVERYTHING if k.event.name == begin else needed for k in kinds
    }
    return Rule(f"events {end}", wanted, describe, is_keyed=key is not None)
