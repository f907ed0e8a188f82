"""Chrome's JSON as a Source. The file is read once, as it is opened."""

import json
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._columnar.lookup import hash_combine, is_in, map_numbers, text_hash
from tracereel._columnar.pairing import NONE
from tracereel._errors import TraceWarning
from tracereel._model.columns import to_arrow
from tracereel._model.limits import TIME_LIMIT, check_nesting
from tracereel._model.rows import Row, TimeRange, counter_values
from tracereel._model.schemas import SCHEMAS, batch_from_arrays, batch_from_rows, make_schema
from tracereel._util.files import mapped_file, release_pages
from tracereel._util.parallel import prefetch
from tracereel.formats._chrome import _splitter, mending
from tracereel.formats._chrome.backslashes import Backslashes
from tracereel.formats._chrome.blocks import Block, Scan, as_utf8, decoded, distinct_values
from tracereel.formats._chrome.outline import MOST_AROUND, Outline, find_events
from tracereel.formats._chrome.python_names import placed
from tracereel.formats._chrome.rare_members import Notes
from tracereel.formats._chrome.skipped import Unread
from tracereel.formats._chrome.stacks import Stacks
from tracereel.formats._chrome.threads import Threads, plain_id
from tracereel.formats._shared.trace_events import importer as assembly
from tracereel.formats._shared.trace_events import roundtrip as own
from tracereel.formats._shared.trace_events.importer import EventImporter, Events, Label

_NOT_READ_BESIDE = ("samples", "systemTraceEvents", "powerTraceAsString")
_LARGEST_METADATA = 16_384
_COUNTER_EVENTS = make_schema("track:i32 name:str id:str ts_ns:i64 unit:str kind:str args:str")
_OF_THREAD, _OF_PROCESS, _GLOBAL = _SCOPES = range(3)


class ChromeSource(EventImporter):
    format = "chrome"
    version = "JSON"

    def __init__(self, path: str, name: str, strict: bool) -> None:
        super().__init__(name, strict)
        self._threads, self._stacks, self._unread = Threads(self), Stacks(self), Unread(self)
        self._timeless = 0
        with mapped_file(path) as data:
            outline = find_events(data) or Outline(0, "lines")
            opening = data[: outline.start] + b"]}" if outline.form == "object" else b"{}"
            before = _members(opening, None) or {}
            self._take_own_header(before.get("tracereel"))
            backslashes = None if self.is_own else Backslashes(data, "schemaVersion" in before)
            if backslashes and backslashes.may_change_values(opening):
                before = _members(opening, backslashes) or {}
            scan = Scan(data, outline.start, backslashes)
            for block in prefetch(scan.blocks()):
                self._add_block(block)
            after = self._read_ending(data, outline, scan, backslashes)
        self._describe(before | after)
        self._threads.name_tracks()
        if self._timeless:
            reason = f"events with no kind, no time, or one out of range: {self._timeless:,}"
            scan.faults.append({"count": self._timeless, "reason": reason})
        self.report_damage(scan.faults[:1000])
        if scan.mended:
            text = f"{name}: {scan.mended:,} events had unescaped quotes or backslashes"
            warnings.warn(f"{text}, and were mended", TraceWarning, stacklevel=2)
        self.finish()

    def read(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        batches = super().read(table, window)
        return map(_counter_rows, batches) if table == "counters" else batches

    def _take_own_header(self, header: Any) -> None:
        self.take_header(header)
        rows = (own.checked_row(self.name, "sites", row) for row in own.part(header, "sites", list))
        self.sites += [row | {"id": number} for number, row in enumerate(rows)]
        self._own_sites = len(self.sites)

    def _read_ending(
        self, data: Any, outline: Outline, scan: Scan, backslashes: Backslashes | None
    ) -> Row:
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
        elif outline.form == "object" and (
            found := _members(b'{"traceEvents":[]' + rest, backslashes)
        ):
            return found
        elif outline.form == "object" or rest.strip():
            reason = f"what follows its events, from byte {scan.position:,} on, is cut or broken"
            scan.faults.append({"reason": reason})
        return {}

    def _describe(self, members: Row) -> None:
        for key in ("traceEvents", "tracereel"):
            members.pop(key, None)
        self._stacks.store(members.pop("stackFrames", None))
        if self.is_own:
            self.take_trailer(members.get("tracereel_trailer"))
            return
        small = {k: v for k, v in members.items() if len(json.dumps(v)) <= _LARGEST_METADATA}
        for key, value in members.items():
            if key not in small or (key in _NOT_READ_BESIDE and value):
                self._unread.count_section(key)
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
        phase, ts_ns, dur_ns, flags = (
            np.ascontiguousarray(rows[name]) for name in ("phase", "ts", "dur", "flags")
        )
        for row in np.flatnonzero(phase == ord("M")).tolist():
            name, _, own_row = raw_labels[label[row]]
            args = decoded(block.args[row].as_py() or "{}")
            if not self._threads.describe(name, places[place[row]], args, self.is_own and own_row):
                self._unread.count_metadata_event(name)
        limit = TIME_LIMIT - abs(self.origin_ns)
        has_time = (ts_ns > -limit) & (ts_ns < limit) & (dur_ns < TIME_LIMIT)
        needs_time = is_in(phase, assembly.ON_TRACKS + b"C")
        self._timeless += int((needs_time & ~has_time | (phase == 0)).sum())
        self._unread.count_kinds(phase)
        ts_ns = ts_ns + self.origin_ns
        text, args = pa.nulls(len(rows), pa.string()), block.args
        if self.is_own:
            text, args = own.text_and_args(args)
        notes = None if block.notes is None else Notes(block.notes)
        if notes:
            notes.count_unknown(self._unread)
            args = notes.args_with_stacks(args, phase, self._stacks, self._unread)
        # Until its tracks are found, an event has its place there.
        events = Events(phase, place, label, ts_ns, dur_ns, rows["id"], text, args)
        events = events._replace(thread_ns=block.thread_ts, thread_dur_ns=block.thread_dur)
        if not self.is_own:
            self._unread.count_details(events, labels, flags)
        if (is_counter := has_time & (phase == ord("C"))).any():
            ids = notes.counter_ids().filter(to_arrow(is_counter)) if notes else None
            self._add_counters(events.where(is_counter), ids, places, raw_labels)
        is_kept = has_time & is_in(phase, assembly.ON_TRACKS)
        self._add_on_tracks(events.where(is_kept), flags[is_kept], labels, places)

    def _add_on_tracks(
        self, events: Events, flags: Any, labels: list[Label], places: list[Any]
    ) -> None:
        in_next = (events.phase == ord("f")) & (flags & _splitter.BINDS_ENCLOSING == 0)
        if self.is_own and in_next.any():
            # Our writer puts such an end 1 ns before its zone, and notes the site.
            is_noted = in_next & np.array([x.site is not None for x in labels])[events.label]
            events, in_next = events._replace(ts_ns=events.ts_ns + is_noted), in_next & ~is_noted
        if in_next.any():
            events = events._replace(ends_in_next=in_next)
        keys = _keys(events, labels, places, flags)
        events = events._replace(track=self._tracks(events, flags, places))
        self.add(events._replace(key=keys), labels)
        self._add_bound_flows(events, labels, flags)

    def _tracks(self, events: Events, flags: Any, places: list[Any]) -> Any:
        """An instant's scope may be wider than its thread."""

        def track(number: int, scope: int = _OF_THREAD) -> int:
            place = places[number]
            if scope == _OF_THREAD or self._threads.is_own(place):
                return self._threads.track(*place)
            return self._threads.process_track(*place) if scope == _OF_PROCESS else NONE

        if not (flags & (_splitter.OF_PROCESS | _splitter.IS_GLOBAL)).any():
            return map_numbers(events.track, track)
        scopes = np.where(flags & _splitter.OF_PROCESS, _OF_PROCESS, _OF_THREAD)
        scopes[flags & _splitter.IS_GLOBAL > 0] = _GLOBAL
        scopes[~is_in(events.phase, b"iIR")] = _OF_THREAD
        both = events.track * len(_SCOPES) + scopes
        return map_numbers(both, lambda number: track(*divmod(number, len(_SCOPES))))

    def _label(self, name: Any, category: Any, own_value: Any) -> Label:
        name, category = own.as_text(name), own.as_text(category) or None
        if self.is_own and type(own_value) is int and 0 <= own_value < self._own_sites:
            return Label(name, category, site=own_value)
        return placed(Label(name, category))

    def _add_counters(
        self, events: Events, ids: Any, places: list[Any], raw_labels: list[Any]
    ) -> None:
        import pyarrow.compute as pc

        def texts(values: Iterator[Any]) -> Any:
            return pa.array(map(own.as_text, values), pa.string()).take(to_arrow(events.label))

        tracks = map_numbers(
            events.track, lambda number: self._threads.process_track(*places[number])
        )
        columns = {
            key: texts(own.part(about, key, str) or None for _, _, about in raw_labels)
            for key in (("unit", "kind") if self.is_own else ())
        }
        columns |= {"name": texts(name for name, _, _ in raw_labels), "args": events.args}
        columns |= {"track": to_arrow(tracks, tracks >= 0), "ts_ns": to_arrow(events.ts_ns)}
        if ids is not None:  # Those that we wrote stand for tracks, which are known.
            is_own = np.array(list(map(self._threads.is_own, places)))[events.track]
            columns["id"] = ids.take(to_arrow(np.arange(len(ids)), ~is_own))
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
            slices = events._replace(key=hash_combine(events.key)).where(is_bound)
            self.add_carried_flows(slices, phase[is_bound], labels)


def _keys(events: Events, labels: list[Label], places: list[Any], flags: Any) -> Any:
    if is_in(events.phase, assembly.WHOLE + assembly.INSTANTS).all():
        return events.key

    def hashes(numbers: Any, value: Any) -> Any:
        return map_numbers(numbers, lambda number: text_hash(repr(value(number))), np.int64)

    process = hashes(events.track, lambda n: places[n][0]) * (flags & _splitter.IS_LOCAL > 0)
    name = hashes(events.label, lambda n: labels[n].name) * is_in(events.phase, assembly.FLOWS)
    by_id = hash_combine(
        events.key, hashes(events.label, lambda n: labels[n].category), process, name
    )
    by_thread = hash_combine(hashes(events.track, places.__getitem__))
    return np.where(is_in(events.phase, assembly.ASYNC + assembly.FLOWS), by_id, by_thread)


def _members(text: bytes, backslashes: Backslashes | None) -> Row | None:
    found = mending.Mender(text).mended(as_utf8(text).lstrip("\ufeff \t\r\n"))
    if not found or found[1].strip():
        return None
    sound = backslashes.in_values(found[0].encode()) if backslashes else found[0]
    try:
        return dict(check_nesting(decoded(sound)))
    except (ValueError, RecursionError):
        return None


def _counter_rows(events: pa.RecordBatch) -> pa.RecordBatch:
    """Each of an event's args is a series. Its id is a part of its name, as in Perfetto."""
    all_args = decoded(f"[{','.join(events['args'].fill_null('{}').to_pylist())}]")
    rows = []
    for event, args in zip(events.drop_columns("args").to_pylist(), all_args, strict=True):
        counter = event["name"]
        if event["id"] is not None:
            counter = f"{counter or ''} id: {event['id']}".strip()
        for key, value in args.items():
            if (number := _number(value)) is not None:
                name = counter if key == "value" else f"{counter or ''} {key}".strip()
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
