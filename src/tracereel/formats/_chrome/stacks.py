"""Events' stacks: a frame of the file's `stackFrames`, or a list of addresses or names."""

from collections.abc import Iterator
from typing import Any

from tracereel._model.rows import BATCH_ROWS, Row
from tracereel._model.schemas import SCHEMAS, batch_from_rows
from tracereel._util.ids import Interner
from tracereel.formats._chrome.python_names import with_source_place
from tracereel.formats._shared.trace_events.events import Label
from tracereel.formats._shared.trace_events.importer import EventImporter
from tracereel.formats._shared.trace_events.roundtrip import as_text

_DEEPEST = 1024


class Stacks:
    """Builds the table `stacks`. The file's frames may follow its events, so sites come last."""

    def __init__(self, trace: EventImporter) -> None:
        self._trace = trace
        # A stack is known by its innermost frame's id, or by its sites. Other formats take an id
        # of 0 for no stack.
        self._ids = Interner[str | tuple[int, ...]](first=1)

    def id_of(self, frame: Any, listed: Any) -> int | None:
        """The id of the stack that an event gives by a frame's id or as a list, if it has one."""
        if frame is not None:
            return self._ids[as_text(frame) or ""]
        if listed is None:
            return None
        outermost_first = listed if isinstance(listed, list) else [listed]
        return self._ids[tuple(self._site(entry) for entry in reversed(outermost_first))]

    def store(self, frames: Any) -> None:
        """Add all stacks to the trace, given the file's `stackFrames`."""
        if isinstance(frames, list):
            frames = {str(number): frame for number, frame in enumerate(frames)}
        frames = frames if isinstance(frames, dict) else {}
        used: dict[str, int] = {}
        rows: list[Row] = []
        for key, number in self._ids.items():
            sites = self._sites_from(key, frames, used) if isinstance(key, str) else key
            rows.append({"id": number, "stack": list(sites)})
            if len(rows) == BATCH_ROWS or number == len(self._ids):
                self._trace.store("stacks", batch_from_rows(SCHEMAS["stacks"], rows))
                rows.clear()
        self._trace.skipped["stack frames that no zone or instant uses"] += len(frames) - len(used)

    def _sites_from(self, key: str | None, frames: Row, used: dict[str, int]) -> Iterator[int]:
        """The sites from a frame outwards. `used` keeps the site of each frame that was seen."""
        seen: set[str] = set()
        while key is not None:
            frame = frames.get(key)
            if not isinstance(frame, dict) or key in seen or len(seen) == _DEEPEST:
                why = f"a frame that is not defined, a loop, or {_DEEPEST:,} frames"
                self._trace.skipped[f"rests of stacks after {why}"] += 1
                return
            seen.add(key)
            if key not in used:
                used[key] = self._site(frame)
            yield used[key]
            key = as_text(frame.get("parent"))

    def _site(self, frame: Any) -> int:
        if isinstance(frame, dict):
            label = Label(as_text(frame.get("name")), as_text(frame.get("category")) or None)
        else:
            label = Label(hex(frame) if type(frame) is int else as_text(frame))
        return self._trace.site(with_source_place(label))
