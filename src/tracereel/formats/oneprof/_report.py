"""oneprof's printed tables and unitrace's device timeline, as a Source."""

import functools
import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from tracereel._columnar.trace_builder import TraceBuilder
from tracereel._errors import FormatError
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.rows import Row, args_json, counter_values
from tracereel._model.schemas import SCHEMAS
from tracereel._model.series import Metric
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


@dataclass
class _Run:
    name: str
    device: str
    start: int
    end: int
    args: dict[str, Any] = field(default_factory=dict)
    #: From a table that has one row for a whole run: that row's time and values.
    total: tuple[int, _Values] | None = None


class ReportSource(TraceBuilder):
    format = "oneprof"
    version = "text"

    def __init__(self, path: str, name: str, strict: bool, list_path: str | None) -> None:
        super().__init__(name)
        self.is_strict = strict
        beside = os.path.join(os.path.dirname(name), _names.METRIC_LIST)
        self._list_path = list_path or (beside if os.path.exists(beside) else None)
        self.side_files += filter(None, [self._list_path])
        self._must_fit = list_path is not None
        self._tracks: dict[str, int] = {}
        self._timed: list[_Run] = []
        self._sampled: list[_Run] = []
        self._totalled: list[_Run] = []
        self._sample_times: dict[str, set[int]] = defaultdict(set)
        self._columns: list[Metric] = []
        self._has_kernels = self._is_query = self._starts_block = False
        self._read_lines(path)
        self._add_runs()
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
                    bad_lines += [number] * bool(is_cut or _LIKE_A_ROW.search(line))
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
            more = f", and so are {len(bad_lines) - 1:,} more" * (len(bad_lines) > 1)
            self.report_damage([{"count": len(bad_lines), "reason": reason + more}])

    @functools.cached_property
    def _groups(self) -> list[list[Metric]]:
        return list(read_groups(self._list_path).values()) if self._list_path else []

    def _metrics(self, header: str) -> list[Metric]:
        guessed = [_guess(*split_label(label)) for label in header.split(",")]
        names = [metric.name for metric in guessed]
        lead = names[0] == "KernelTime"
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
            self._timed.append(_Run(found[3], f"device {found[2]}", start, end, args))
        return start <= end

    def _add_row(self, line: str) -> bool:
        """A kernel's name may have commas, so a row is split from the right."""
        count = len(self._columns) + 1
        fields = line.rsplit(",", count + 1)
        if len(fields) != count + 1 + self._has_kernels or fields.pop():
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
            return _add_run(self._timed, name, device, values[1][1], values[2][1])
        time = values[time_column(names) or 0][1]
        if not _is_time(time):
            return False
        if self._is_query or names[0] == "KernelTime":
            total = int(time), values[names[0] == "KernelTime" :]
            return _add_run(self._totalled, name, device, time, time + values[0][1], total)
        if time not in self._sample_times[device]:  # Overlapping kernels print the same samples.
            self._sample_times[device].add(int(time))
            self._add_values(device, int(time), values)
        last = self._sampled[-1] if self._sampled and not self._starts_block else None
        if last and (last.name, last.device) == (name, device):
            last.end = max(last.end, int(time))
        elif self._has_kernels:
            _add_run(self._sampled, name, device, time, time)
        self._starts_block = False
        return True

    def _add_runs(self) -> None:
        """Of several tables about the same runs, the most exact one counts."""
        runs = self._timed or self._sampled or self._totalled
        has_totals = runs is self._totalled or bool(self._totalled and not self._sample_times)
        if has_totals and runs is not self._totalled:
            _attach_totals(runs, self._totalled)
        sites: dict[str, int] = {}
        # Totals keep off the track that has the samples, since their runs' starts are not exact.
        lane_ends = defaultdict(list, {device: [2**63] for device in self._sample_times})
        for run in sorted(runs, key=lambda run: run.start):
            track = run.device
            if has_totals:
                # A run that overlaps another would count that one's totals as its own samples.
                ends = lane_ends[track]
                lane = next((n for n, end in enumerate(ends) if end < run.start), len(ends))
                ends[lane : lane + 1] = [run.end]
                track += f" ({lane + 1})" * (lane > 0)
            if has_totals and run.total:
                self._add_values(track, *run.total)
            site, args = sites.setdefault(run.name, len(sites)), launch_shape(run.name) | run.args
            row = self._track(track), site, None, run.start, run.end - run.start, None
            self.add("zones", (*row, args_json(args)))
        for name, site in sites.items():
            self._define("sites", kernel_site(site, name))

    def _add_values(self, track: str, time: int, values: _Values) -> None:
        for (name, unit, kind, _), value in values:
            real, *exact = counter_values(value).values()
            self.add("counters", (self._track(track), name, time, real, unit, *exact, kind))

    def _track(self, name: str) -> int:
        return self._tracks.setdefault(name, len(self._tracks))

    def _define(self, table: str, row: Row) -> None:
        self.add(table, tuple(map(row.get, SCHEMAS[table].names)))


def _is_time(value: int | float) -> bool:
    return isinstance(value, int) and value < TIME_LIMIT


def _add_run(
    runs: list[_Run], name: str, device: str, start: Any, end: Any, total: Any = None
) -> bool:
    is_sound = _is_time(start) and _is_time(end) and start <= end
    if is_sound:
        runs.append(_Run(name, device, start, end, total=total))
    return bool(is_sound)


def _attach_totals(runs: list[_Run], totals: list[_Run]) -> None:
    """Both tables have the runs in the same order, but one lacks those that have no sample."""
    left = iter(runs)
    for total in totals:
        for run in left:
            shapes = {(r.name, r.device, r.end - r.start) for r in (run, total)}
            if len(shapes) == 1 and run.start <= total.start <= run.end:
                run.total = total.total
                break


def _guess(name: str, unit: str | None) -> Metric:
    """A table does not print its columns' kinds."""
    if name.startswith(TIME):
        return Metric(name, unit, "timestamp", "u8")
    if unit in ("%", "number"):
        return Metric(name, unit, "duration" if unit == "%" else "ratio", "f8")
    return Metric(name, unit, "event" if unit in _AMOUNTS else "raw", "u8")
