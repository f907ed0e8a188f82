"""Chrome's JSON as a Source. The file is read once, as it is opened."""

import json
import mmap
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._columnar.lookup import hash_combine, is_in, map_numbers, map_to_hashes, take_texts
from tracereel._columnar.pairing import NONE
from tracereel._errors import TraceWarning
from tracereel._model.columns import NumpyArray, to_arrow
from tracereel._model.limits import TIME_LIMIT, check_nesting
from tracereel._model.rows import Row, TimeRange, counter_values
from tracereel._model.schemas import SCHEMAS, batch_from_arrays, batch_from_rows, make_schema
from tracereel._model.values import fill_null
from tracereel._util.files import mapped_file, release_pages
from tracereel._util.parallel import prefetch
from tracereel.formats._chrome import _splitter, mending
from tracereel.formats._chrome.backslashes import Backslashes
from tracereel.formats._chrome.blocks import Block, Scanner, as_utf8, distinct_values, parse_json
from tracereel.formats._chrome.outline import MOST_SURROUNDING_BYTES, Outline, find_events
from tracereel.formats._chrome.profile_events import NOTE
from tracereel.formats._chrome.python_names import with_source_place
from tracereel.formats._chrome.rare_members import RareMembers
from tracereel.formats._chrome.skipped import SkipCounter
from tracereel.formats._chrome.stacks import Stacks
from tracereel.formats._chrome.threads import ThreadKey, Threads, parse_id
from tracereel.formats._shared.trace_events import roundtrip
from tracereel.formats._shared.trace_events.events import Events, Label, Phases
from tracereel.formats._shared.trace_events.importer import EventImporter
from tracereel.formats._shared.trace_events.profiles import NoteReader
from tracereel.formats._shared.trace_events.roundtrip import as_text

_SKIPPED_SECTIONS = ("samples", "systemTraceEvents", "powerTraceAsString")
_LARGEST_METADATA = 16_384
_COUNTER_EVENTS = make_schema("track:i32 name:str id:str ts_ns:i64 unit:str kind:str args:str")
_OF_THREAD, _OF_PROCESS, _GLOBAL = _SCOPES = range(3)

#: The values of JSON in an event's `name`, `cat` and `tr`. Only tracereel writes the last.
_RawLabel = list[Any]


def open_source(path: str, name: str, strict: bool) -> "ChromeSource":
    return ChromeSource(path, name, strict)


class ChromeSource(EventImporter):
    format = "chrome"
    version = "JSON"

    def __init__(self, path: str, name: str, strict: bool) -> None:
        super().__init__(name, strict)
        self._notes = NoteReader(self, self.stored_site)
        self._threads, self._stacks = Threads(self), Stacks(self)
        self._skip_counter = SkipCounter(self)
        self._timeless = 0
        with mapped_file(path) as data:
            outline = find_events(data) or Outline(0, "lines")
            opening = data[: outline.start] + b"]}" if outline.form == "object" else b"{}"
            before = _members(opening, None) or {}
            self.read_header(before.get("tracereel"))
            for row in roundtrip.member(before.get("tracereel"), "sites", list):
                site = roundtrip.checked_row(name, "sites", row)
                self.sites.append(site | {"id": len(self.sites)})
            self._stored_site_count = len(self.sites)
            is_pytorch = "schemaVersion" in before
            backslashes = None if self.is_roundtrip else Backslashes(data, is_pytorch)
            if backslashes and backslashes.may_change_values(opening):
                before = _members(opening, backslashes) or {}
            scanner = Scanner(data, outline.start, backslashes)
            for block in prefetch(scanner.blocks()):
                self._add_block(block)
            after = self._read_ending(data, outline, scanner, backslashes)
        self._read_sections(before | after)
        self._threads.name_tracks()
        if self._timeless:
            reason = f"events with no kind, no time, or one out of range: {self._timeless:,}"
            scanner.faults.append({"count": self._timeless, "reason": reason})
        self.report_damage(scanner.faults[:1000])
        if scanner.mended:
            text = f"{name}: {scanner.mended:,} events had unescaped quotes or backslashes"
            warnings.warn(f"{text}, and were mended", TraceWarning, stacklevel=2)
        self.finish()

    def read(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        batches = super().read(table, window)
        return map(_counter_rows, batches) if table == "counters" else batches

    def stored_site(self, row: Row) -> int:
        is_in_header = 0 <= row["id"] < self._stored_site_count
        return int(row["id"]) if is_in_header else super().stored_site(row)

    def _read_ending(
        self, data: mmap.mmap, outline: Outline, scanner: Scanner, backslashes: Backslashes | None
    ) -> Row:
        """The members that follow the events. A cut or broken ending is reported."""
        rest = data[scanner.position + 1 : scanner.position + 1 + MOST_SURROUNDING_BYTES]
        release_pages(data, 0, len(data))
        if scanner.position == len(data):
            if outline.form == "object" and not scanner.faults:
                scanner.faults.append({"reason": "it is cut short: its array of events has no end"})
            elif outline.form == "array" and not scanner.faults:  # The format allows it.
                text = f"{self.name}: its array has no end, so its writer may have been killed"
                warnings.warn(text, TraceWarning, stacklevel=2)
        elif len(rest) == MOST_SURROUNDING_BYTES and outline.form == "object":
            self.skipped["bytes after its events"] += len(data) - scanner.position
        elif outline.form == "object" and (
            found := _members(b'{"traceEvents":[]' + rest, backslashes)
        ):
            return found
        elif outline.form == "object" or rest.strip():
            reason = f"what follows its events, from byte {scanner.position:,} on, is cut or broken"
            scanner.faults.append({"reason": reason})
        return {}

    def _read_sections(self, members: Row) -> None:
        """Take what is of use from the members around the events."""
        for key in ("traceEvents", "tracereel"):
            members.pop(key, None)
        self._stacks.store(members.pop("stackFrames", None))
        if self.is_roundtrip:
            self.read_trailer(members.get("tracereel_trailer"))
            return
        small = {k: v for k, v in members.items() if len(json.dumps(v)) <= _LARGEST_METADATA}
        for key, value in members.items():
            if key not in small or (key in _SKIPPED_SECTIONS and value):
                self._skip_counter.count_section(key)
        if small:
            self.metadata["header"] = small
        viztracer = roundtrip.member(members, "viztracer_metadata", dict)
        base_ns = roundtrip.member(viztracer | members, "baseTimeNanoseconds", int)
        if offset_ns := base_ns or 1000 * roundtrip.member(members, "beginningOfTime", int):
            self.metadata["unix_offset_ns"] = offset_ns
        if viztracer.get("overflow") is True:
            self.losses.append({"reason": "VizTracer's buffer was full, and lost its oldest calls"})

    def _add_block(self, block: Block) -> None:
        rows = block.rows
        label, raw_labels = distinct_values(block.labels)
        thread, raw_threads = distinct_values(block.threads)
        labels = [self._label(*raw) for raw in raw_labels]
        threads = [(parse_id(pid), parse_id(tid)) for pid, tid in raw_threads]
        phase, ts_ns, dur_ns, flags = (
            np.ascontiguousarray(rows[name]) for name in ("phase", "ts", "dur", "flags")
        )
        for row in np.flatnonzero(phase == ord("M")).tolist():
            name, _, stored_track = raw_labels[label[row]]
            args = parse_json(block.args[row].as_py() or "{}")
            if not self._threads.read_metadata(name, threads[thread[row]], args, stored_track):
                self._skip_counter.count_metadata_event(name)
        limit = TIME_LIMIT - abs(self.origin_ns)
        has_time = (ts_ns > -limit) & (ts_ns < limit) & (dur_ns < TIME_LIMIT)
        needs_time = is_in(phase, Phases.ON_TRACKS + b"C")
        self._timeless += int((needs_time & ~has_time | (phase == 0)).sum())
        is_own_profile = (phase == ord("P")) & self.is_roundtrip
        for row in np.flatnonzero(is_own_profile).tolist():
            if note := parse_json(block.args[row].as_py() or "{}").get(NOTE):
                self._notes.add(note)
        self._skip_counter.count_kinds(phase[~is_own_profile])
        ts_ns = ts_ns + self.origin_ns
        text, args = pa.nulls(len(rows), pa.string()), block.args
        if self.is_roundtrip:
            text, args = roundtrip.text_and_args(args)
        rare = None if block.rare_members is None else RareMembers(block.rare_members)
        if rare:
            rare.count_unknown(self._skip_counter)
            args = rare.args_with_stacks(args, phase, self._stacks, self._skip_counter)
        # Until its track is found, an event's `track` is an index into `threads`.
        events = Events(phase, thread, label, ts_ns, dur_ns, rows["id"], text, args)
        events = events._replace(thread_ns=block.thread_ts, thread_dur_ns=block.thread_dur)
        if not self.is_roundtrip:
            self._skip_counter.count_details(events, labels, flags)
        if (is_counter := has_time & (phase == ord("C"))).any():
            ids = rare.counter_ids().filter(to_arrow(is_counter)) if rare else None
            self._add_counters(events.where(is_counter), ids, threads, raw_labels)
        is_kept = has_time & is_in(phase, Phases.ON_TRACKS)
        self._add_on_tracks(events.where(is_kept), flags[is_kept], labels, threads)

    def _add_on_tracks(
        self, events: Events, flags: NumpyArray, labels: list[Label], threads: list[ThreadKey]
    ) -> None:
        in_next = (events.phase == ord("f")) & (flags & _splitter.BINDS_ENCLOSING == 0)
        if self.is_roundtrip and in_next.any():
            # Our writer puts such an end 1 ns before its zone, and stores the site.
            has_site = in_next & np.array([x.site is not None for x in labels])[events.label]
            events, in_next = events._replace(ts_ns=events.ts_ns + has_site), in_next & ~has_site
        if in_next.any():
            events = events._replace(ends_in_next=in_next)
        keys = _keys(events, labels, threads, flags)
        events = events._replace(track=self._tracks(events, flags, threads))
        self.add(events._replace(key=keys), labels)
        self._add_bound_flows(events, labels, flags)

    def _tracks(self, events: Events, flags: NumpyArray, threads: list[ThreadKey]) -> NumpyArray:
        """Each event's track: its thread's, unless it is an instant with a wider scope."""

        def track(index: int, scope: int = _OF_THREAD) -> int:
            thread = threads[index]
            if scope == _OF_THREAD or thread in self._threads.stored_tracks:
                return self._threads.track(thread)
            return self._threads.track(thread, "process") if scope == _OF_PROCESS else NONE

        if not (flags & (_splitter.OF_PROCESS | _splitter.IS_GLOBAL)).any():
            return map_numbers(events.track, track)
        scopes = np.where(flags & _splitter.OF_PROCESS, _OF_PROCESS, _OF_THREAD)
        scopes[flags & _splitter.IS_GLOBAL > 0] = _GLOBAL
        scopes[~is_in(events.phase, b"iIR")] = _OF_THREAD
        both = events.track * len(_SCOPES) + scopes
        return map_numbers(both, lambda number: track(*divmod(number, len(_SCOPES))))

    def _label(self, name: Any, category: Any, site: Any) -> Label:
        name, category = as_text(name), as_text(category) or None
        if type(site) is int and 0 <= site < self._stored_site_count:
            return Label(name, category, site=site)
        return with_source_place(Label(name, category))

    def _add_counters(
        self, events: Events, ids: pa.Array, threads: list[ThreadKey], raw_labels: list[_RawLabel]
    ) -> None:
        import pyarrow.compute as pc

        def texts(values: Iterator[Any]) -> pa.Array:
            return take_texts(map(as_text, values), events.label)

        tracks = map_numbers(events.track, lambda n: self._threads.track(threads[n], "process"))
        columns = {"name": texts(name for name, _, _ in raw_labels), "args": events.args}
        columns |= {"track": to_arrow(tracks, tracks >= 0), "ts_ns": to_arrow(events.ts_ns)}
        if self.is_roundtrip:
            for key in ("unit", "kind"):
                columns[key] = texts(roundtrip.member(x[2], key, str) or None for x in raw_labels)
        if ids is not None:  # Those that we wrote stand for tracks, which are known.
            is_stored = np.array([t in self._threads.stored_tracks for t in threads])[events.track]
            columns["id"] = ids.take(to_arrow(np.arange(len(ids)), ~is_stored))
        odd = events.args.filter(pc.match_substring_regex(events.args, '":[^-0-9]')).to_pylist()
        numbers = [_number(value) for args in odd for value in parse_json(args).values()]
        self.skipped["counters' values that are no numbers"] += numbers.count(None)
        self.extend_time_range(events.ts_ns)
        self.store("counters", batch_from_arrays(_COUNTER_EVENTS, **columns))

    def _add_bound_flows(self, events: Events, labels: list[Label], flags: NumpyArray) -> None:
        """Add the flows that slices carry themselves, with `flow_in` and `flow_out`."""
        enters, leaves = flags & _splitter.FLOWS_IN > 0, flags & _splitter.FLOWS_OUT > 0
        if (is_bound := (enters | leaves) & (flags & _splitter.HAS_ID > 0)).any():
            steps = np.select([~enters, leaves], [ord("s"), ord("t")], ord("f"))
            slices = events._replace(key=hash_combine(events.key)).where(is_bound)
            self.add_carried_flows(slices, steps[is_bound], labels)


def _keys(
    events: Events, labels: list[Label], threads: list[ThreadKey], flags: NumpyArray
) -> NumpyArray:
    """What ties events together: for flows and asynchronous ones their id, else their thread."""
    if is_in(events.phase, Phases.COMPLETE + Phases.INSTANTS).all():
        return events.key
    is_local, is_flow = flags & _splitter.IS_LOCAL > 0, is_in(events.phase, Phases.FLOWS)
    process = np.where(is_local, map_to_hashes(events.track, lambda n: repr(threads[n][0])), 0)
    name = np.where(is_flow, map_to_hashes(events.label, lambda n: repr(labels[n].name)), 0)
    category = map_to_hashes(events.label, lambda n: repr(labels[n].category))
    by_id = hash_combine(events.key, category, process, name)
    by_thread = hash_combine(map_to_hashes(events.track, lambda n: repr(threads[n])))
    return np.where(is_flow | is_in(events.phase, Phases.ASYNC), by_id, by_thread)


def _members(text: bytes, backslashes: Backslashes | None) -> Row | None:
    """The object that is all of `text`, mended if need be; or None."""
    found = mending.Mender(text).mended(as_utf8(text).lstrip("\ufeff \t\r\n"))
    if not found or found[1].strip():
        return None
    sound = backslashes.in_values(found[0].encode()) if backslashes else found[0]
    try:
        return dict(check_nesting(parse_json(sound)))
    except (ValueError, RecursionError):
        return None


def _counter_rows(events: pa.RecordBatch) -> pa.RecordBatch:
    """A row for each of an event's args. The event's id joins the name, as in Perfetto."""
    all_args = parse_json(f"[{','.join(fill_null(events['args'], '{}').to_pylist())}]")
    rows = []
    for event, args in zip(events.drop_columns("args").to_pylist(), all_args, strict=True):
        counter = event["name"]
        if event["id"] is not None:
            counter = f"{counter or ''} id: {event['id']}".strip()
        for key, value in args.items():
            if (number := _number(value)) is not None:
                name = counter if key == "value" else f"{counter or ''} {key}".strip()
                rows.append(event | {"name": as_text(name)} | counter_values(number))
    return batch_from_rows(SCHEMAS["counters"], rows)


def _number(value: Any) -> int | float | None:
    if not isinstance(value, str):
        return value if isinstance(value, int | float) else None
    try:
        return float(value)
    except ValueError:
        return None
