"""Counting what a file has and the model has no column for."""

from collections import Counter
from typing import Any

import numpy as np

from tracereel._columnar.lookup import is_in
from tracereel._model.columns import NumpyArray, to_numpy
from tracereel.formats._chrome import _splitter
from tracereel.formats._shared.trace_events.events import Events, Label, Phases
from tracereel.formats._shared.trace_events.importer import EventImporter
from tracereel.formats._shared.trace_events.roundtrip import as_text

_KINDS = {"object events": b"NOD", "samples": b"P", "memory dumps": b"Vv", "clock syncs": b"c"}
_READ = Phases.ON_TRACKS + b"CM\0"
_WITHOUT_IDS = b"XBE" + Phases.INSTANTS
# So that a file cannot make the warning endless.
_MOST_NAMES, _LONGEST_NAME = 20, 40


class SkipCounter:
    """Adds to a trace's `skipped` and `skipped_details`."""

    def __init__(self, trace: EventImporter) -> None:
        self._trace = trace
        self._names: dict[str, set[str]] = {}

    def count(self, what: str, is_skipped: NumpyArray) -> None:
        self._trace.skipped[what] += int(np.count_nonzero(is_skipped))

    def count_member(self, key: str, count: int) -> None:
        self._count_named(self._trace.skipped, "members", key, count)

    def count_section(self, key: str) -> None:
        # VizTracer's copies of the source files.
        counts = self._trace.skipped_details if key == "file_info" else self._trace.skipped
        self._count_named(counts, "section", key, 1)

    def count_metadata_event(self, name: Any) -> None:
        self._count_named(self._trace.skipped_details, "metadata events", name, 1)

    def count_kinds(self, phase: NumpyArray) -> None:
        counts = np.bincount(phase, minlength=256)
        counts[list(_READ)] = 0
        for letter in np.flatnonzero(counts).tolist():
            known = (what for what, letters in _KINDS.items() if letter in letters)
            what = next(known, f"events of kind {chr(letter)!r}")
            self._trace.skipped[what] += int(counts[letter])

    def count_details(self, events: Events, labels: list[Label], flags: NumpyArray) -> None:
        """Count the members that we know, on the kinds of events that have no use for them."""
        phase, details = events.phase, {}
        has_id = flags & (_splitter.HAS_ID | _splitter.FLOWS_IN | _splitter.FLOWS_OUT)
        if (has_id := has_id == _splitter.HAS_ID).any():
            details["ids of zones and instants"] = has_id & is_in(phase, _WITHOUT_IDS)
        if (phase != ord("X")).any():
            is_point = is_in(phase, Phases.FLOWS + b"C")
            is_instant = is_in(phase, Phases.INSTANTS)
            has_category = np.array([bool(label.category) for label in labels])[events.label]
            is_no_zone = is_point | is_instant
            details["categories of instants, counters and flows"] = has_category & is_no_zone
            if events.thread_ns is not None:
                is_timed = events.thread_ns != _splitter.MISSING
                details["thread times of counters and flows"] = is_timed & is_point
            self.count("lengths of instants", is_instant & (events.dur_ns > 0))
            is_flow = is_in(phase, Phases.FLOWS)
            if events.args.null_count < len(phase) and is_flow.any():
                self.count("args of flows", is_flow & to_numpy(events.args.is_valid()))
        for what, is_skipped in details.items():
            self._trace.skipped_details[what] += int(np.count_nonzero(is_skipped))

    def _count_named(self, counts: Counter[str], what: str, name: Any, count: int) -> None:
        names, text = self._names.setdefault(what, set()), (as_text(name) or "")[:_LONGEST_NAME]
        if len(names) < _MOST_NAMES:
            names.add(text)
        counts[f'{what} "{text}"' if text in names else f"{what} of other names"] += count
