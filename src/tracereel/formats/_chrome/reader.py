"""Chrome's JSON as a Source. The file is read once, as it is opened."""

import functools
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._errors import TraceWarning
from tracereel._model.arrays import to_arrow
from tracereel._model.files import mapped_file, release_pages
from tracereel._model.limits import TIME_LIMIT, shallow
from tracereel._model.parallel import one_ahead
from tracereel._model.rows import Row, Span, counter_values
from tracereel._model.tables import SCHEMAS, batch_from_arrays, batch_from_rows, make_schema
from tracereel.formats._chrome import _splitter, mending
from tracereel.formats._chrome.blocks import Block, Scan, as_utf8, decoded, distinct_values
from tracereel.formats._chrome.outline import MOST_AROUND, Outline, find_events
from tracereel.formats._chrome.threads import Threads, plain_id
from tracereel.formats._events import assembly, own
from tracereel.formats._events.arrays import among, mapped, mixed, text_hash
from tracereel.formats._events.assembly import Assembly, Events, Label

_ON_TRACKS = assembly.WHOLE + assembly.BEGINS + assembly.ENDS + assembly.INSTANTS + assembly.FLOWS
_NOT_READ = {"object events": b"NOD", "samples": b"P", "memory dumps": b"Vv", "clock syncs": b"c"}
_NOT_READ_BESIDE = ("samples", "systemTraceEvents")
_LARGEST_METADATA = 16_384
_COUNTER_EVENTS = make_schema("track:i32 name:str ts_ns:i64 unit:str kind:str args:str")
# How VizTracer and PyTorch name a Python function.
_PLACED_NAMES = (
    re.compile(r"(?P<function>.+?) \((?P<file>.+):(?P<line>[0-9]{1,9})\)"),
    re.compile(r"(?P<file>\S*\.py|<[^<>]+>)\((?P<line>[0-9]{1,9})\): (?P<function>\S+)"),
)


class ChromeSource(Assembly):
    format = "chrome"
    version = "JSON"

    def __init__(self, path: str, name: str, strict: bool) -> None:
        super().__init__(name, strict)
        self._threads = Threads(self)
        self._timeless = 0
        with mapped_file(path) as data:
            outline = find_events(data) or Outline(0, "lines")
            around = _members(data[: outline.start] + b"]}") if outline.form == "object" else {}
            self._take_own_header((around or {}).pop("tracereel", None))
            scan = Scan(data, outline.start)
            for block in one_ahead(scan.blocks()):
                self._add_block(block)
            after = self._read_ending(data, outline, scan)
        self._describe((around or {}) | after)
        self._threads.name_tracks()
        if self._timeless:
            reason = f"events with no kind, no time, or one out of range: {self._timeless:,}"
            scan.faults.append({"count": self._timeless, "reason": reason})
        self.report_damage(scan.faults[:1000])
        if scan.mended:
            text = f"{name}: {scan.mended:,} events had unescaped quotes or backslashes"
            warnings.warn(f"{text}, and were mended", TraceWarning, stacklevel=2)
        self.finish()

    def read(self, table: str, window: Span | None) -> Iterator[pa.RecordBatch]:
        batches = super().read(table, window)
        return map(_counter_rows, batches) if table == "counters" else batches

    def _take_own_header(self, header: Any) -> None:
        self.take_header(header)
        rows = (own.checked_row(self.name, "sites", row) for row in own.part(header, "sites", list))
        self.sites += [row | {"id": number} for number, row in enumerate(rows)]
        self._own_sites = len(self.sites)

    def _read_ending(self, data: Any, outline: Outline, scan: Scan) -> Row:
        rest = data[scan.position + 1 : scan.position + 1 + MOST_AROUND]
        release_pages(data, 0, len(data))
        if scan.position == len(data):
            if outline.form == "object" and not scan.faults:
                scan.faults.append({"reason": "it is cut short: its array of events has no end"})
            elif outline.form == "array" and not scan.faults:  # The format allows it.
                text = f"{self.name}: its array has no end, so its writer may have been killed"
                warnings.warn(text, TraceWarning, stacklevel=2)
        elif len(rest) == MOST_AROUND and outline.form == "object":
            self.skipped["bytes after its events"] += len(data) - scan.position
        elif outline.form == "object" and (found := _members(b'{"traceEvents":[]' + rest)):
            return found
        elif outline.form == "object" or rest.strip():
            reason = f"what follows its events, from byte {scan.position:,} on, is cut or broken"
            scan.faults.append({"reason": reason})
        return {}

    def _describe(self, members: Row) -> None:
        members.pop("traceEvents", None)
        if self.is_own:
            self.take_trailer(members.get("tracereel_trailer"))
            return
        for key in _NOT_READ_BESIDE:
            self.skipped[f'section "{key}"'] += bool(members.get(key))
        small = {k: v for k, v in members.items() if len(json.dumps(v)) <= _LARGEST_METADATA}
        self.metadata |= {"header": small} if small else {}
        viztracer = own.part(members, "viztracer_metadata", dict)
        base_ns = own.part(viztracer | members, "baseTimeNanoseconds", int)
        if offset_ns := base_ns or 1000 * own.part(members, "beginningOfTime", int):
            self.metadata["unix_offset_ns"] = offset_ns
        if viztracer.get("overflow") is True:
            self.losses.append({"reason": "VizTracer's buffer was full, and lost its oldest calls"})

    def _add_block(self, block: Block) -> None:
        rows = block.rows
        label, raw_labels = distinct_values(block.labels)
        place, raw_places = distinct_values(block.places)
        labels = [self._label(*raw) for raw in raw_labels]
        places = [(plain_id(pid), plain_id(tid)) for pid, tid in raw_places]
        phase, ts_ns, dur_ns = (np.ascontiguousarray(rows[n]) for n in ("phase", "ts", "dur"))
        for row in np.flatnonzero(phase == ord("M")).tolist():
            name, _, own_row = raw_labels[label[row]]
            args = decoded(block.args[row].as_py() or "{}")
            self._threads.describe(name, places[place[row]], args, self.is_own and own_row)
        limit = TIME_LIMIT - abs(self.origin_ns)
        has_time = (ts_ns > -limit) & (ts_ns < limit) & (dur_ns < TIME_LIMIT)
        self._count_the_rest(phase, has_time)
        ts_ns = ts_ns + self.origin_ns
        text, args = pa.nulls(len(rows), pa.string()), block.args
        if self.is_own:
            text, args = own.text_and_args(args)
        # Until its tracks are found, an event has its place there.
        events = Events(phase, place, label, ts_ns, dur_ns, rows["id"], text, args)
        if (is_counter := has_time & (phase == ord("C"))).any():
            counters = events.where(is_counter)
            self._add_counters(counters, places, raw_labels)
        is_kept = has_time & among(phase, _ON_TRACKS)
        events, flags = events.where(is_kept), rows["flags"][is_kept]
        tracks = mapped(events.track, lambda number: self._threads.track(*places[number]))
        self._add_bound_flows(events._replace(track=tracks), labels, flags)
        keys = _keys(events, labels, places, flags)
        self.add(events._replace(track=tracks, key=keys), labels)

    def _count_the_rest(self, phase: Any, has_time: Any) -> None:
        self._timeless += int((among(phase, _ON_TRACKS + b"C") & ~has_time | (phase == 0)).sum())
        counts = np.bincount(phase, minlength=256)
        counts[list(_ON_TRACKS + b"CM\0")] = 0
        for letter in np.flatnonzero(counts).tolist():
            known = (what for what, letters in _NOT_READ.items() if letter in letters)
            self.skipped[next(known, f"events of kind {chr(letter)!r}")] += int(counts[letter])

    def _label(self, name: Any, category: Any, own_value: Any) -> Label:
        name, category = own.as_text(name), own.as_text(category) or None
        if self.is_own and type(own_value) is int and 0 <= own_value < self._own_sites:
            return Label(name, category, site=own_value)
        label = Label(name, category)
        return _placed(label) if label.name and len(label.name) < 2000 else label

    def _add_counters(self, events: Events, places: list[Any], raw_labels: list[Any]) -> None:
        import pyarrow.compute as pc

        def texts(values: Iterator[Any]) -> Any:
            return pa.array(map(own.as_text, values), pa.string()).take(to_arrow(events.label))

        tracks = mapped(events.track, lambda number: self._threads.counter_track(*places[number]))
        columns = {
            key: texts(own.part(about, key, str) or None for _, _, about in raw_labels)
            for key in (("unit", "kind") if self.is_own else ())
        }
        columns |= {"name": texts(name for name, _, _ in raw_labels), "args": events.args}
        columns |= {"track": to_arrow(tracks, tracks >= 0), "ts_ns": to_arrow(events.ts_ns)}
        odd = events.args.filter(pc.match_substring_regex(events.args, '":[^-0-9]')).to_pylist()
        values = (value for args in odd for value in decoded(args).values())
        self.skipped["counters' values that are no numbers"] += sum(
            _number(v) is None for v in values
        )
        self.extend_span(events.ts_ns)
        self.store("counters", batch_from_arrays(_COUNTER_EVENTS, **columns))

    def _add_bound_flows(self, events: Events, labels: list[Label], flags: Any) -> None:
        """A slice may carry a flow itself."""
        enters, leaves = flags & _splitter.FLOWS_IN > 0, flags & _splitter.FLOWS_OUT > 0
        if (is_bound := (enters | leaves) & (flags & _splitter.HAS_ID > 0)).any():
            phase = np.frombuffer(assembly.FLOWS, np.uint8)[enters * (2 - leaves)]
            self.add(events._replace(phase=phase, key=mixed(events.key)).where(is_bound), labels)


@functools.lru_cache(4096)
def _placed(label: Label) -> Label:
    for pattern in _PLACED_NAMES:
        if found := pattern.fullmatch(label.name or ""):
            function, file, line = found.group("function", "file", "line")
            return label._replace(function=function, file=file, line=int(line))
    return label


def _keys(events: Events, labels: list[Label], places: list[Any], flags: Any) -> Any:
    if among(events.phase, assembly.WHOLE + assembly.INSTANTS).all():
        return events.key

    def hashes(numbers: Any, value: Any) -> Any:
        return mapped(numbers, lambda number: text_hash(repr(value(number))), np.int64)

    process = hashes(events.track, lambda n: places[n][0]) * (flags & _splitter.IS_LOCAL > 0)
    name = hashes(events.label, lambda n: labels[n].name) * among(events.phase, assembly.FLOWS)
    by_id = mixed(events.key, hashes(events.label, lambda n: labels[n].category), process, name)
    by_thread = mixed(hashes(events.track, places.__getitem__))
    return np.where(among(events.phase, assembly.ASYNC + assembly.FLOWS), by_id, by_thread)


def _members(text: bytes) -> Row | None:
    found = mending.Mender(text).mended(as_utf8(text).lstrip("\ufeff \t\r\n"))
    try:
        return dict(shallow(decoded(found[0]))) if found and not found[1].strip() else None
    except (ValueError, RecursionError):
        return None


def _counter_rows(events: pa.RecordBatch) -> pa.RecordBatch:
    """Each of an event's args is a series."""
    all_args = decoded(f"[{','.join(events['args'].fill_null('{}').to_pylist())}]")
    rows = []
    for event, args in zip(events.drop_columns("args").to_pylist(), all_args, strict=True):
        for key, value in args.items():
            if (number := _number(value)) is not None:
                name = event["name"] if key == "value" else f"{event['name'] or ''} {key}".strip()
                rows.append(event | {"name": own.as_text(name)} | counter_values(number))
    return batch_from_rows(SCHEMAS["counters"], rows)


def _number(value: Any) -> int | float | None:
    if not isinstance(value, str):
        return value if isinstance(value, int | float) else None
    try:
        return float(value)
    except ValueError:
        return None


open_source = ChromeSource
