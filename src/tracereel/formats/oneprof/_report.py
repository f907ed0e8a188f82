"""oneprof's printed tables and unitrace's device timeline, as a Source."""

import functools
import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TypeGuard

from tracereel._columnar.trace_builder import TraceBuilder
from tracereel._errors import FormatError
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.rows import Row, args_json, counter_values
from tracereel._model.schemas import SCHEMAS
from tracereel._model.series import Metric
from tracereel._util.ids import Interner
from tracereel.formats.oneprof import _names
from tracereel.formats.oneprof._kernels import gpu_track, kernel_site, launch_shape
from tracereel.formats.oneprof._metric_list import TIME, read_groups, split_label, time_column
from tracereel.formats.oneprof._report_lines import COMMAND, HEADER, SUMMARY

_INTERVAL = ["Time", "Start", "End"]
_NUMBER = re.compile(r"-?(\d{1,20}(\.\d*)?(e[-+]?\d+)?|nan|inf)", re.ASCII)
_LIKE_A_ROW = re.compile(r"\d,\d+,|\],\d+,", re.ASCII)
_ZEROS = str.maketrans("123456789", "0" * 9)
_AMOUNTS = {"ns", "cycles", "bytes", "events", "messages", "pixels", "texels", "threads"}

_Values = list[tuple[Metric, int | float]]
_Total = tuple[int, _Values]


@dataclass
class _Launch:
    """One launch of a kernel, as one of the tables has it."""

    name: str
    device: str
    start: int
    end: int
    args: Row = field(default_factory=dict)
    #: From a table that has one row for a whole launch: that row's time and values.
    total: _Total | None = None


class ReportSource(TraceBuilder):
    format = "oneprof"
    version = "text"

    def __init__(self, path: str, name: str, strict: bool, list_path: str | None) -> None:
        super().__init__(name, strict=strict)
        self._list_path = _names.find_metric_list(os.path.dirname(name), list_path or None)
        self.side_files += filter(None, [self._list_path])
        self._must_fit = list_path is not None
        self._tracks = Interner[str]()
        # The launches that have exact times, that only samples show, and that have only totals.
        self._timed: list[_Launch] = []
        self._sampled: list[_Launch] = []
        self._totalled: list[_Launch] = []
        self._sample_times: dict[str, set[int]] = defaultdict(set)
        self._columns: list[Metric] = []
        self._has_kernels = self._is_query = self._starts_block = False
        self._read_lines(path)
        self._add_launches()
        for track, number in self._tracks.items():
            self._define("tracks", gpu_track(number, track))

    def _read_lines(self, path: str) -> None:
        bad_lines, header, prefix, is_summary, has_headings = [], "", "", False, False
        with open(path, encoding="utf-8-sig", errors="backslashreplace") as file:
            for number, text in enumerate(file, 1):
                line, is_whole = text.strip(), text.endswith("\n")
                # mpirun and CI put a rank or a time before each line, as they did at the header.
                if prefix and text[: len(prefix)].translate(_ZEROS) == prefix:
                    line = text[len(prefix) :].strip()
                is_summary |= line == SUMMARY
                if "== " in line and line.endswith(" =="):
                    self._is_query, self._columns, header = "Query" in line, [], ""
                    has_headings = True
                elif "SubDeviceId," in line and (found := HEADER.match(line)):
                    if line != header:
                        self._has_kernels, self._columns = bool(found[1]), self._metrics(found[2])
                    self._starts_block, header = True, line
                    before = text.partition(f"{found[1] or ''}SubDeviceId,")[0]
                    prefix = before.translate(_ZEROS) if before.endswith((" ", ":")) else ""
                elif "Thread " in line and (found := COMMAND.match(line)):
                    if not self._add_command(found):
                        bad_lines.append(number)
                elif self._columns and line and not self._add_row(line):
                    is_cut = not is_whole and (header.startswith(line) or "[SIMD" in line)
                    if is_cut or _LIKE_A_ROW.search(line):
                        bad_lines.append(number)
                elif line.startswith("Thread ") and " Device " in line and ' : "' in line:
                    bad_lines.append(number)
        if not (self._timed or self._totalled or self._sample_times):
            cause = "it has no whole row of a table of oneprof's or of unitrace's timeline"
            if is_summary:
                cause = "it is unitrace's summary, which has no timeline; run unitrace with -t"
            raise FormatError(f"{self.name}: {cause}")
        if self._sampled and not has_headings and all(r.start == r.end for r in self._sampled):
            reason = "its table's heading, such as `== Query Metrics ==`, is missing"
            self.report_damage([{"reason": reason}], "each run is read as one sample, of no length")
        if bad_lines:
            reason = f"line {bad_lines[0]} is cut or damaged"
            if len(bad_lines) > 1:
                reason += f", and so are {len(bad_lines) - 1:,} more"
            self.report_damage([{"count": len(bad_lines), "reason": reason}])

    @functools.cached_property
    def _groups(self) -> list[list[Metric]]:
        return list(read_groups(self._list_path).values()) if self._list_path else []

    def _metrics(self, header: str) -> list[Metric]:
        """A table's columns, from the metric list if it has them, and else guessed."""
        guessed = [_guess_metric(*split_label(label)) for label in header.split(",")]
        names = [metric.name for metric in guessed]
        lead = _leading_columns(names)
        for group in self._groups:
            if [metric.name for metric in group] == names[lead:]:
                return guessed[:lead] + group
        if names != _INTERVAL and time_column(names) is None:
            raise FormatError(f"{self.name}: a table has no column {TIME}, so it has no times")
        if names != _INTERVAL and self._must_fit:
            raise FormatError(f"{self._list_path}: no group has the columns of {self.name}")
        return guessed

    def _add_command(self, found: re.Match[str]) -> bool:
        thread, append, submit, start, end = map(int, found.group(1, 4, 5, 6, 7))
        args = {"thread": thread, "append_ns": append, "submit_ns": submit}
        if start <= end:
            self._timed.append(_Launch(found[3], f"device {found[2]}", start, end, args))
        return start <= end

    def _add_row(self, line: str) -> bool:
        """Add a row of the current table, and say whether the line is one."""
        # Each number ends with a comma. A kernel's name may have more, so split from the right.
        commas = len(self._columns) + (2 if self._has_kernels else 1)
        fields = line.rsplit(",", len(self._columns) + 2)
        if len(fields) != commas + 1 or fields.pop():
            return False
        name = fields.pop(0) if self._has_kernels else ""
        if not all(map(_NUMBER.fullmatch, fields)) or not fields[0].isdecimal():
            return False
        device = f"sub-device {int(fields[0])}"
        values: _Values = [
            (metric, int(text) if text.isdecimal() and metric.type[0] == "u" else float(text))
            for metric, text in zip(self._columns, fields[1:], strict=True)
        ]
        names = [metric.name for metric in self._columns]
        if names == _INTERVAL:
            return _add_launch(self._timed, name, device, values[1][1], values[2][1])
        time = values[time_column(names) or 0][1]
        if not _is_time(time):
            return False
        if (lead := _leading_columns(names)) or self._is_query:
            total = int(time), values[lead:]
            return _add_launch(self._totalled, name, device, time, time + values[0][1], total)
        if time not in self._sample_times[device]:  # Overlapping kernels print the same samples.
            self._sample_times[device].add(int(time))
            self._add_values(device, int(time), values)
        last = self._sampled[-1] if self._sampled and not self._starts_block else None
        if last and (last.name, last.device) == (name, device):
            last.end = max(last.end, int(time))
        elif self._has_kernels:
            _add_launch(self._sampled, name, device, time, time)
        self._starts_block = False
        return True

    def _add_launches(self) -> None:
        """Add the zones and their sites. Of several tables about them, the most exact counts."""
        launches = self._timed or self._sampled or self._totalled
        has_totals = launches is self._totalled or bool(self._totalled and not self._sample_times)
        if has_totals and launches is not self._totalled:
            _attach_totals(launches, self._totalled)
        sites = Interner[str]()
        # Totals stay off the track that has the samples, since their starts are not exact.
        lane_ends = defaultdict(list, {device: [2**63] for device in self._sample_times})
        for launch in sorted(launches, key=lambda launch: launch.start):
            track = launch.device
            if has_totals:
                # A launch that overlaps another would count that one's totals as its samples.
                ends = lane_ends[track]
                lane = next((n for n, end in enumerate(ends) if end < launch.start), len(ends))
                ends[lane : lane + 1] = [launch.end]
                if lane:
                    track += f" ({lane + 1})"
            if has_totals and launch.total:
                self._add_values(track, *launch.total)
            site, length = sites[launch.name], launch.end - launch.start
            args = args_json(launch_shape(launch.name) | launch.args)
            self.add("zones", (self._tracks[track], site, None, launch.start, length, None, args))
        for name, site in sites.items():
            self._define("sites", kernel_site(site, name))

    def _add_values(self, track: str, time: int, values: _Values) -> None:
        for (name, unit, kind, _), value in values:
            real, *exact = counter_values(value).values()
            self.add("counters", (self._tracks[track], name, time, real, unit, *exact, kind))

    def _define(self, table: str, row: Row) -> None:
        self.add(table, tuple(map(row.get, SCHEMAS[table].names)))


def _leading_columns(names: list[str]) -> int:
    """A table of totals has the launch's length before its metrics."""
    return 1 if names[0] == "KernelTime" else 0


def _is_time(value: float) -> TypeGuard[int]:
    return isinstance(value, int) and value < TIME_LIMIT


def _add_launch(
    launches: list[_Launch],
    name: str,
    device: str,
    start: float,
    end: float,
    total: _Total | None = None,
) -> bool:
    """Add a launch if its times are sound, and say whether they are."""
    if not (_is_time(start) and _is_time(end) and start <= end):
        return False
    launches.append(_Launch(name, device, start, end, total=total))
    return True


def _attach_totals(launches: list[_Launch], totals: list[_Launch]) -> None:
    """Give launches their totals. Both lists are in one order, but `totals` may lack some."""
    left = iter(launches)
    for total in totals:
        for launch in left:
            shapes = {(r.name, r.device, r.end - r.start) for r in (launch, total)}
            if len(shapes) == 1 and launch.start <= total.start <= launch.end:
                launch.total = total.total
                break


def _guess_metric(name: str, unit: str | None) -> Metric:
    """A column's kind and type, which a table does not print, from its name and unit."""
    if name.startswith(TIME):
        return Metric(name, unit, "timestamp", "u8")
    if unit in ("%", "number"):
        return Metric(name, unit, "duration" if unit == "%" else "ratio", "f8")
    return Metric(name, unit, "event" if unit in _AMOUNTS else "raw", "u8")
