"""A result file and the data files beside it, as a Source."""

import os
import struct
import warnings
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import counter_columns, sorted_unique
from tracereel._columnar.nesting import UNNESTED_ZONES, nest
from tracereel._errors import FileError, FormatError, TraceWarning, UsageError
from tracereel._model.columns import to_arrow, to_numpy
from tracereel._model.rows import TimeRange, args_json, join_ranges
from tracereel._model.schemas import SCHEMAS, batch_from_arrays, batch_from_rows
from tracereel._model.series import Block, Metric, Series
from tracereel._model.source import Source
from tracereel._model.values import array_of, repeated
from tracereel._util.files import file_errors
from tracereel.formats._shared.metric_rules import weight_column
from tracereel.formats.oneprof import _names, _result
from tracereel.formats.oneprof._cells import CellFile
from tracereel.formats.oneprof._intervals import read_intervals
from tracereel.formats.oneprof._kernels import gpu_track, kernel_site, launch_shape
from tracereel.formats.oneprof._metric_list import read_group
from tracereel.formats.oneprof._report import ReportSource

_NEEDS_DRIVER = "only the driver can decode"


def open_source(
    path: str, name: str, strict: bool, metric_list: str | os.PathLike[str] | None = None
) -> Source:
    list_path = None if metric_list is None else os.fsdecode(metric_list)
    if os.path.isdir(path):
        results = _names.results_in(path)
        if len(results) > 1:
            raise UsageError(f"{name}: it has several runs; give one of {', '.join(results)}")
        return ResultSource(os.path.join(path, results[0]), name, path, strict, list_path)
    with open(path, "rb") as file:
        if _result.likely_layouts(file.read(_result.HEAD_BYTES)):
            return ResultSource(path, name, os.path.dirname(name), strict, list_path)
    if _names.DATA.fullmatch(os.path.basename(name)):
        raise FormatError(f"{name}: it is one file of a oneprof run; give its result.<pid>.bin")
    return ReportSource(path, name, strict, list_path)


class ResultSource(Source):
    format = "oneprof"

    def __init__(
        self, path: str, name: str, folder: str, strict: bool, list_path: str | None
    ) -> None:
        super().__init__(name, strict)
        self._intervals = read_intervals(path)
        self._result = result = self._intervals.result
        self.version = result.layout
        facts = ("layout", "pid", "device", "execution_ns", "group", "timers")
        self.metadata = {"oneprof": {fact: getattr(result, fact) for fact in facts}}
        self.report_damage([{"reason": result.fault}] if result.fault else [])
        if unsound := self._intervals.unsound:
            self.report_damage([{"count": unsound, "reason": "some of its intervals are damaged"}])
        self._metrics: list[Metric] = []
        self._files: list[CellFile] = []
        self._open_data(folder, list_path)

    def read(self, table: str, window: TimeRange | None) -> Iterator[pa.RecordBatch]:
        result = self._result
        if table == "tracks":
            rows = [gpu_track(n, f"sub-device {n}", result.pid) for n in range(len(result.timers))]
            yield batch_from_rows(SCHEMAS[table], rows)
        elif table == "sites":
            rows = [kernel_site(n, name) for n, name in enumerate(result.kernels)]
            yield batch_from_rows(SCHEMAS[table], rows)
        elif table == "zones" and self._intervals.count:
            yield from nest(self._unnested_zones(), {})
        elif table == "counters":
            yield from self._counters()

    def stored_series(self) -> Series:
        times = {n: sorted_unique(f.times) for n, f in enumerate(self._files) if len(f.times)}
        return Series(self._metrics, times, self._blocks)

    def row_count(self, table: str) -> int:
        if table == "counters":
            return len(self._metrics) * sum(len(file.times) for file in self._files)
        return self._intervals.count if table == "zones" else super().row_count(table)

    def time_range(self) -> TimeRange | None:
        sampled = [(int(f.times.min()), int(f.times.max())) for f in self._files if len(f.times)]
        return join_ranges([self._intervals.time_range, *sampled])

    def close(self) -> None:
        self._intervals.spill_buffer.close()
        super().close()

    def _open_data(self, folder: str, list_path: str | None) -> None:
        count, pid = len(self._result.timers), self._result.pid
        sample_paths, raw = (_names.data_paths(folder, count, pid, ext) for ext in ("bin", "raw"))
        (query,) = _names.data_paths(folder, 0, pid, "query")
        list_path = _names.find_metric_list(folder, list_path)
        self.side_files += [*sample_paths, *raw, query, *filter(None, [list_path])]
        if any(os.path.exists(path) or os.path.exists(f"{path}.gz") for path in sample_paths):
            self._open_samples(sample_paths, list_path)
        elif any(map(os.path.exists, raw)):
            self._warn(
                f"the run was not finalised, and {_NEEDS_DRIVER} its samples; run `oneprof"
                f" --finalize result.{pid}.bin -m` on the GPU's machine"
            )
        elif os.path.exists(query):
            self._count_queries(query)
        elif list_path:
            advice = f"without {list_path}, the kernels alone are read"
            raise FileError(f"{sample_paths[0]}: the file with the samples is missing; {advice}")

    def _open_samples(self, paths: list[str], list_path: str | None) -> None:
        for path in paths:
            if not os.path.exists(path):
                advice = "; unpack it first" if os.path.exists(f"{path}.gz") else ""
                raise FileError(f"{path}: this sub-device's file is missing{advice}")
        if not list_path:
            self._warn(
                "its samples have no names, so only its kernels are read; on the GPU's machine, run"
                f" `oneprof --metric-list > {_names.METRIC_LIST}`, and put that beside the data or"
                " give it with --metric-list"
            )
            return
        self._metrics = read_group(list_path, self._result.group)
        self._files = [CellFile(path, self._metrics, list_path) for path in paths]
        self.metadata["counter_types"] = {metric.name: metric.type for metric in self._metrics}
        self.report_damage([row for file in self._files for row in file.damage])

    def _count_queries(self, path: str) -> None:
        launches: Counter[str] = Counter()
        with file_errors(path, "read"), open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            while head := file.read(8):
                kernel, length = struct.unpack("<II", head.ljust(8, b"\xff"))
                if kernel >= len(self._result.kernels) or file.seek(length, os.SEEK_CUR) > size:
                    self.report_damage([{"reason": f"{os.path.basename(path)} is cut or damaged"}])
                    break
                launches[self._result.kernels[kernel]] += 1
        self.metadata["query_runs"] = dict(launches)
        self._warn(
            f"it has queries of {launches.total():,} runs of {len(launches):,} kernels, and"
            f" {_NEEDS_DRIVER} their times and values; open the report that `oneprof -q` printed"
            " instead"
        )

    def _warn(self, text: str) -> None:
        warnings.warn(f"{self.name}: {text}", TraceWarning, stacklevel=2)

    def _unnested_zones(self) -> Iterator[pa.RecordBatch]:
        # The args are put together as text, since `json` would be slow for each interval.
        shapes = (args_json(launch_shape(name)) for name in self._result.kernels)
        endings = [f", {shape[1:]}" if shape else "}" for shape in shapes]
        for found in self._intervals.batches:
            rows = (to_numpy(found[column]).tolist() for column in ("launch", "index", "kernel"))
            args = [
                f'{{"run": {launch}, "part": {index}{endings[kernel]}'
                for launch, index, kernel in zip(*rows, strict=True)
            ]
            yield batch_from_arrays(
                UNNESTED_ZONES,
                track=found["sub_device"],
                site=found["kernel"],
                start_ns=found["start"],
                dur_ns=to_arrow(to_numpy(found["end"]) - to_numpy(found["start"])),
                args=array_of(args, pa.string()),
            )

    def _blocks(self) -> Iterator[Block]:
        weight = weight_column(self._metrics)
        for track, file in enumerate(self._files):
            for times, columns in file.blocks():
                weights = None if weight is None else columns[weight]
                yield Block(track, times, weights, dict(enumerate(columns)))

    def _counters(self) -> Iterator[pa.RecordBatch]:
        for block in self._blocks():
            size = len(block.times)
            shared = {"track": to_arrow(np.full(size, block.track, np.int32))}
            shared["ts_ns"] = to_arrow(block.times)
            for number, (name, unit, kind, _) in enumerate(self._metrics):
                labels = {"name": name, "unit": unit, "kind": kind}
                texts = {k: repeated(v, size, pa.string()) for k, v in labels.items()}
                values = counter_columns(block.columns[number])
                yield batch_from_arrays(SCHEMAS["counters"], **shared, **texts, **values)
