"""`tracereel.Writer`: a trace from your own timestamps."""

import numbers
import operator
import os
import re
import threading
from collections.abc import Mapping
from typing import Any, Self, Unpack

from tracereel._columnar.trace_builder import TraceBuilder
from tracereel._errors import UsageError
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.rows import args_json, counter_values
from tracereel._util.files import file_errors
from tracereel.formats import _registry

Track = str | int


class Writer:
    """Takes events in any order, from any thread, and writes the trace when it is closed.

    A track is given by its name, or by the id that `track` returned. `options` are those of the
    format, such as `compression`. If the `with` block raises, nothing is written.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        **options: Unpack[_registry.WriterOptions],
    ) -> None:
        self.path = os.fsdecode(path)
        self._write = _registry.writer_for(self.path, format, options)
        self._options = options
        with file_errors(self.path, "write"):
            os.listdir(os.path.dirname(self.path) or ".")  # Fail now, not after hours of events.
        self._source: TraceBuilder | None = TraceBuilder(self.path)
        self._lock = threading.RLock()
        self._track_ids: dict[str, int] = {}
        self._track_count = 0
        self._site_ids: dict[tuple[Any, ...], int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind and self._source:
            self._source.close()
            self._source = None
        self.close()

    def close(self) -> None:
        with self._lock:
            source, self._source = self._source, None
        if source:
            try:
                self._write(source, self.path, **self._options)
            finally:
                source.close()

    def track(
        self,
        name: str,
        *,
        kind: str = "thread",
        pid: int | None = None,
        tid: int | None = None,
        process: str | None = None,
    ) -> int:
        """Add a track, and return its id. From now on, its name means this one."""
        with self._lock:
            details = _text(kind), _text(name), _integer(pid), _integer(tid), _text(process)
            self._add("tracks", (self._track_count, *details))
            self._track_ids[name] = self._track_count
            self._track_count += 1
            return self._track_ids[name]

    def zone(
        self,
        track: Track,
        name: str,
        start_ns: int,
        dur_ns: int | None,
        *,
        text: str | None = None,
        args: Mapping[str, Any] | None = None,
        file: str | None = None,
        line: int | None = None,
        color: int | str | None = None,
        category: str | None = None,
    ) -> None:
        """Add a zone. One with a `dur_ns` of None never ended, and lasts to its track's end."""
        start_ns, length = _checked_times(start_ns, 0 if dur_ns is None else dur_ns)
        details = (None if dur_ns is None else length, _text(text), args_json(args))
        with self._lock:
            site = self._site_id((name, file, line, color, category))
            track = self._track_id(track, start_ns + length)
            self._add("zones", (track, site, None, start_ns, *details))

    def instant(
        self,
        track: Track,
        name: str,
        ts_ns: int,
        *,
        level: str | None = None,
        args: Mapping[str, Any] | None = None,
    ) -> None:
        ts_ns, _ = _checked_times(ts_ns, 0)
        self._add_on(track, ts_ns, "instants", _text(name), ts_ns, _text(level), args_json(args))

    def counter(
        self, track: Track, name: str, ts_ns: int, value: float, *, unit: str | None = None
    ) -> None:
        ts_ns, _ = _checked_times(ts_ns, 0)
        is_integer = isinstance(value, numbers.Integral)
        real, signed, unsigned = counter_values(int(value) if is_integer else float(value)).values()
        self._add_on(
            track, ts_ns, "counters", _text(name), ts_ns, real, _text(unit), signed, unsigned, None
        )

    def frame(self, name: str, start_ns: int, dur_ns: int) -> None:
        with self._lock:
            self._add("frames", (_text(name), *_checked_times(start_ns, dur_ns)))

    def switch(
        self,
        track: Track,
        start_ns: int,
        dur_ns: int,
        *,
        cpu: int | None = None,
        preempted: bool | None = None,
    ) -> None:
        """Add a time range that the track's thread spent off the CPU."""
        start_ns, dur_ns = _checked_times(start_ns, dur_ns)
        preempted = None if preempted is None else bool(preempted)
        values = start_ns, dur_ns, _integer(cpu, 31), preempted, None
        self._add_on(track, start_ns + dur_ns, "switches", *values)

    def _add_on(self, track: Track, end_ns: int, table: str, *values: Any) -> None:
        with self._lock:
            self._add(table, (self._track_id(track, end_ns), *values))

    def _add(self, table: str, row: tuple[Any, ...]) -> None:
        self._open_source().add(table, row)

    def _open_source(self) -> TraceBuilder:
        if not self._source:
            raise UsageError(f"{self.path}: the writer has been closed")
        return self._source

    def _track_id(self, track: Track, end_ns: int) -> int:
        if isinstance(track, str):
            track = self._track_ids[track] if track in self._track_ids else self.track(track)
        elif not 0 <= operator.index(track) < self._track_count:
            raise UsageError(
                f"{self.path}: there is no track {track}; give a name or an id from track()"
            )
        ends = self._open_source().track_ends
        ends[track] = max(end_ns, ends.get(track, end_ns))
        return track

    def _site_id(self, site: tuple[Any, ...]) -> int:
        if site not in self._site_ids:
            name, file, line, color, category = site
            row = (_text(name), None, _text(file), _integer(line), _color(color), _text(category))
            self._add("sites", (len(self._site_ids), *row))
            self._site_ids[site] = len(self._site_ids)
        return self._site_ids[site]


def _checked_times(start_ns: int, dur_ns: int) -> tuple[int, int]:
    try:
        start, length = operator.index(start_ns), operator.index(dur_ns)
    except TypeError:
        raise UsageError(f"times are whole nanoseconds, not {start_ns!r} and {dur_ns!r}") from None
    if length < 0:
        raise UsageError(f"a duration cannot be negative: {length} ns at {start}")
    if not -TIME_LIMIT < start <= start + length < TIME_LIMIT:
        raise UsageError(f"times must lie within 2**62 ns of zero, not at {start + length}")
    return start, length


def _integer(value: int | None, bits: int = 63) -> int | None:
    if value is not None and not (isinstance(value, numbers.Integral) and abs(value) < 2**bits):
        raise UsageError(f"{value!r} is not an integer of at most {bits} bits")
    return None if value is None else int(value)


def _color(value: int | str | None) -> int | None:
    if isinstance(value, str) and re.fullmatch(r"#[0-9a-fA-F]{6}", value):
        return int(value[1:], 16)
    if value is not None and not (isinstance(value, numbers.Integral) and 0 <= int(value) < 2**24):
        raise UsageError(f"a color is 0xRRGGBB or '#rrggbb', not {value!r}")
    return None if value is None else int(value)


def _text(value: str | None) -> str | None:
    """The value with any lone surrogates escaped, since Arrow takes only UTF-8."""
    return None if value is None else str(value).encode(errors="backslashreplace").decode()
