"""Counting what a file has and the model has no place for."""

from collections import Counter
from typing import Any

import numpy as np

from tracereel._columnar.lookup import is_in
from tracereel._model.columns import to_numpy
from tracereel.formats._chrome import _splitter
from tracereel.formats._shared.trace_events import importer as assembly
from tracereel.formats._shared.trace_events.importer import EventImporter, Events, Label
from tracereel.formats._shared.trace_events.roundtrip import as_text

_KINDS = {"object events": b"NOD", "samples": b"P", "memory dumps": b"Vv", "clock syncs": b"c"}
_READ = assembly.ON_TRACKS + b"CM\0"
_WITHOUT_IDS = b"XBE" + assembly.INSTANTS
# So that a file cannot make the warning endless.
_MOST_NAMES, _LONGEST_NAME = 20, 40


class Unread:
    def __init__(self, trace: EventImporter) -> None:
        self._trace = trace
        self._names: dict[str, set[str]] = {}

    def count(self, what: str, is_unread: Any) -> None:
        self._trace.skipped[what] += int(np.count_nonzero(is_unread))

    def count_member(self, key: str, count: int) -> None:
        self._count_named(self._trace.skipped, "members", key, count)

    def count_section(self, key: str) -> None:
        # VizTracer's copies of the source files.
        counts = self._trace.skipped_details if key == "file_info" else self._trace.skipped
        self._count_named(counts, "section", key, 1)

    def count_metadata_event(self, name: Any) -> None:
        self._count_named(self._trace.skipped_details, "metadata events", name, 1)

    def count_kinds(self, phase: Any) -> None:
        counts = np.bincount(phase, minlength=256)
        counts[list(_READ)] = 0
        for letter in np.flatnonzero(counts).tolist():
            known = (what for what, letters in _KINDS.items() if letter in letters)
            what = next(known, f"events of kind {chr(letter)!r}")
            self._trace.skipped[what] += int(counts[letter])

    def count_details(self, events: Events, labels: list[Label], flags: Any) -> None:
        """The members that we know, on the kinds of events that have no use for them."""
        phase, details = events.phase, {}
        has_id = flags & (_splitter.HAS_ID | _splitter.FLOWS_IN | _splitter.FLOWS_OUT)
        if (has_id := has_id == _splitter.HAS_ID).any():
            details["ids of zones and instants"] = has_id & is_in(phase, _WITHOUT_IDS)
        if (phase != ord("X")).any():
            is_point = is_in(phase, assembly.FLOWS + b"C")
            is_instant = is_in(phase, assembly.INSTANTS)
            has_category = np.array([bool(label.category) for label in labels])[events.label]
            details["categories of instants, counters and flows"] = has_category & (
                is_point | is_instant
            )
            if events.thread_ns is not None:
                is_timed = events.thread_ns != _splitter.MISSING
                details["thread times of counters and flows"] = is_timed & is_point
            self.count("lengths of instants", is_instant & (events.dur_ns > 0))
            if (
                events.args.null_count < len(phase)
                and (is_flow := is_in(phase, assembly.FLOWS)).any()
            ):
                self.count("args of flows", is_flow & to_numpy(events.args.is_valid()))
        for what, is_unread in details.items():
            self._trace.skipped_details[what] += int(np.count_nonzero(is_unread))

    def _count_named(self, counts: Counter[str], what: str, name: Any, count: int) -> None:
        names, text = self._names.setdefault(what, set()), (as_text(name) or "")[:_LONGEST_NAME]
        if len(names) < _MOST_NAMES:
            names.add(text)
        counts[f'{what} "{text}"' if text in names else f"{what} of other names"] += count
