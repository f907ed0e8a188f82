"""Writing any trace as a folder with a result file, `.bin` files and a metric list."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from tracereel._columnar.binaries import as_binaries, join_binaries, offsets_and_data
from tracereel._columnar.database import query, stream_of
from tracereel._errors import UsageError
from tracereel._model.checks import Malformed, as_integer, as_list, as_object, as_text, required
from tracereel._model.columns import NumpyArray, to_arrow, to_numpy
from tracereel._model.metadata import Metadata
from tracereel._model.series import Metric, Series
from tracereel._model.source import Source
from tracereel._model.values import array_of, fill_null
from tracereel._util.files import atomic_folder
from tracereel._util.ids import Interner
from tracereel.formats._shared.metric_rules import counter_tracks_seen
from tracereel.formats._shared.omissions import Omissions
from tracereel.formats._shared.series import series_of
from tracereel.formats.oneprof import _names, _result
from tracereel.formats.oneprof._cell_writer import write_cells
from tracereel.formats.oneprof._metric_list import TIME, TYPES, format_group, time_column

_NANOSECOND_TIMER = 10**9, 2**64 - 1
# The reader put each interval's launch into its args as `run`, and its index in that as `part`.
_ORIGINAL_LAUNCHES = """
    from (from z select *, try_cast(try(args ->> 'run') as bigint) as launch,
                           try_cast(try(args ->> 'part') as bigint) as ordinal)
    select track, site, name, start_ns, dur_ns, finished,
           if(launch is null, 1,
              if(row_number() over w = 1, count(*) over (partition by launch), 0)) as size
    window w as (partition by launch order by ordinal, track) order by launch, ordinal, track
"""


def write(source: Source, path: str) -> None:
    omissions = Omissions()
    start, end = source.time_range() or (0, 0)
    origin = omissions.origin_for(start)
    series, tracks = series_of(source), source.table("tracks").to_pylist()
    result = _facts_from_oneprof(source, len(tracks), omissions)
    is_foreign = result is None
    if result is None:
        pid = next((track["pid"] for track in tracks if track["pid"]), 0) % 2**32
        result = _result.Result(pid=pid, execution_ns=end - start, group="tracereel")
    with atomic_folder(path) as folder, tempfile.TemporaryFile(dir=folder) as launches:
        devices = Interner[int]()  # Each track's sub-device.
        if not is_foreign:
            devices.update((track, track) for track in range(len(tracks)))
        count = _write_launches(source, result, devices, origin, is_foreign, launches, omissions)
        seen = [counter_tracks_seen(tracks, track, series.times) for track in devices]
        seen += [[track] for track in series.times if not any(track in some for some in seen)]
        if sum(map(len, seen)) > len(series.times):
            omissions.changed(
                "each sub-device has a copy of the counters that it sees, so sums over several"
                " sub-devices count them again"
            )
        result.timers = result.timers or [_NANOSECOND_TIMER] * max(1, len(seen))
        if len(result.timers) > _result.MOST_SUB_DEVICES:
            raise UsageError(
                f"{path}: it would have {len(seen):,} sub-devices; choose with --thread"
            )
        with open(os.path.join(folder, f"result.{result.pid}.bin"), "wb") as file:
            file.write(_result.pack_head(result, count))
            launches.seek(0)
            shutil.copyfileobj(launches, file)
        if series.times:
            metrics = _columns(series)
            with open(os.path.join(folder, _names.METRIC_LIST), "wb") as file:
                file.write(format_group(result.group, metrics).encode(errors="backslashreplace"))
            paths = _names.data_paths(folder, len(result.timers), result.pid, "bin")
            write_cells(series, metrics, dict(zip(paths, seen, strict=False)), origin, omissions)
    omissions.left_out_rows(source, whole=["zones", "counters"])
    omissions.warn(path)


def _facts_from_oneprof(source: Source, tracks: int, omissions: Omissions) -> _result.Result | None:
    """The facts of the run, if the trace came from oneprof and still has those sub-devices."""
    if "oneprof" not in source.metadata:
        return None
    try:
        result = _parse_facts(as_object(source.metadata["oneprof"], "it"))
    except Malformed as error:
        omissions.changed(f"'oneprof' in the trace's metadata is not used ({error})")
        return None
    return result if len(result.timers) == tracks else None


def _parse_facts(facts: Metadata) -> _result.Result:
    layout = as_text(required(facts, "layout"), "'layout'")
    if layout not in (_result.NEWER, _result.OLDER):
        raise Malformed(f"there is no 'layout' {layout!r:.30}")
    timers = []
    for timer in as_list(required(facts, "timers"), "'timers'"):
        # A tuple, unless it has been through JSON.
        pair = as_list(list(timer) if type(timer) is tuple else timer, "an item of 'timers'", 2)
        frequency, mask = (as_integer(n, "a number in 'timers'", 0, 2**64) for n in pair)
        timers.append((frequency, mask))
    return _result.Result(
        layout,
        pid=as_integer(required(facts, "pid"), "'pid'", 0, 2**32),
        device=as_integer(required(facts, "device"), "'device'", 0, 2**32),
        execution_ns=as_integer(required(facts, "execution_ns"), "'execution_ns'", 0, 2**64),
        group=as_text(required(facts, "group"), "'group'"),
        timers=timers,
    )


def _columns(series: Series) -> list[Metric]:
    """The metrics as oneprof has them, with a column for the time."""
    # oneprof has no kind for a level. Its DURATION is averaged too.
    metrics = [
        m._replace(kind=m.kind or "duration", type=m.type if m.type in TYPES.values() else "f8")
        for m in series.metrics
    ]
    if time_column([metric.name for metric in metrics]) is None:
        metrics.append(Metric(TIME, "ns", "timestamp", "u8"))
    return metrics


def _write_launches(
    source: Source,
    result: _result.Result,
    devices: Interner[int],
    origin: int,
    is_foreign: bool,
    file: IO[bytes],
    omissions: Omissions,
) -> int:
    """Write the zones as launches, and return how many. Fills `result.kernels` and `devices`."""
    result.kernels = [name or "" for name in source.zone_sites()["name"].to_pylist()]
    ids = {name: number for number, name in enumerate(result.kernels)}  # Sites may share a name.
    count = lengthened = 0
    for zones, sizes in _intervals(source, is_foreign, omissions):
        kernels = to_numpy(zones.column("site")).astype(np.uint32)
        if (names := zones.column("name")).null_count < len(names):
            encoded = names.drop_null().dictionary_encode()
            distinct = encoded.dictionary.to_pylist()
            for name in distinct:
                if name not in ids:
                    ids[name] = len(result.kernels)
                    result.kernels.append(name)
            named = np.array([ids[name] for name in distinct])[to_numpy(encoded.indices)]
            kernels[to_numpy(names.is_valid())] = named
        tracks, indices = np.unique(to_numpy(zones.column("track")), return_inverse=True)
        lengths = to_numpy(zones.column("dur_ns"))
        if is_foreign:
            lengthened += int(np.sum(lengths == 0))
            lengths = np.maximum(1, lengths)
        rows = np.empty(len(zones), _result.INTERVAL)
        rows["start"] = starts = to_numpy(zones.column("start_ns")) - origin
        rows["end"] = starts + lengths
        rows["sub_device"] = np.array([devices[track] for track in tracks.tolist()])[indices]
        heads = join_binaries(_kernel_fields(result, kernels), as_binaries(sizes.astype(np.uint64)))
        heads = fill_null(heads.take(to_arrow(np.arange(len(sizes)), sizes > 0)), b"")
        offsets, data = offsets_and_data(join_binaries(heads, as_binaries(rows)))
        file.write(data[offsets[0] : offsets[-1]])
        count += int(np.sum(sizes > 0))
    if lengthened:
        omissions.changed(f"oneprof has no empty intervals, so {lengthened:,} zones last 1 ns")
    return count


def _kernel_fields(result: _result.Result, kernels: NumpyArray) -> pa.Array:
    if result.layout == _result.NEWER:
        return as_binaries(kernels)
    names = array_of(map(_result.pack_string, result.kernels), pa.large_binary())
    return names.take(to_arrow(kernels))


def _intervals(
    source: Source, is_foreign: bool, omissions: Omissions
) -> Iterator[tuple[pa.RecordBatch, NumpyArray]]:
    """Zones, and for each that begins a launch how many zones that has. The others get 0."""
    if not is_foreign:
        for zones in query(_ORIGINAL_LAUNCHES, z=stream_of(source, "zones")):
            yield zones, to_numpy(zones.column("size"))
        return
    for zones in filter(len, map(omissions.finished_zones, source.batches("zones"))):
        yield zones, np.ones(len(zones), np.int64)
