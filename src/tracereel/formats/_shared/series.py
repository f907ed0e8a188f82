"""Any trace's counters as columns of numbers, by sorting its table of them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import group_by, split_by
from tracereel._columnar.database import BatchStream, query, stream_of
from tracereel._model.columns import to_numpy
from tracereel._model.series import Block, Metric, Series
from tracereel._model.source import Source
from tracereel._model.values import array_of
from tracereel.formats._shared.metric_rules import WEIGHT

NO_TRACK = -1

_NARROWER_TYPES = {"f8": ("f4",), "u8": ("u4", "u1")}
_SAMPLES = f"""
    with samples as (
        select coalesce(track, {NO_TRACK}) as track, coalesce(name, '') as name, ts_ns, value, unit,
               kind, coalesce(int_value::hugeint, uint_value::hugeint) as exact
        from c where ts_ns is not null and value is not null
    )
"""
_METRICS = """
    select name, min(unit), min(kind), count(exact) = count(*), min(exact) < 0,
           max(exact) >= 1::hugeint << 63
    from samples group by name order by name
"""
# A running total counts as what it has grown by since its last sample.
_VALUES = f"""
    , steps as (
        from samples where kind is distinct from 'cumulative' union all
        select * replace (greatest(0, coalesce(value - lag(value) over series, 0)) as value,
                          greatest(0, coalesce(exact - lag(exact) over series, 0)) as exact)
        from samples where kind = 'cumulative'
        window series as (partition by track, name order by ts_ns)
    ), weights as (
        select track, ts_ns, max(try_cast(exact as ubigint)) as weight
        from samples where name = '{WEIGHT}' group by all
    )
    select track, number, ts_ns, value as f, try_cast(exact as bigint) as i,
           try_cast(exact as ubigint) as u, weight
    from steps join numbers using (name) left join weights using (track, ts_ns)
    order by track, number, ts_ns
"""


def series_of(source: Source) -> Series:
    return source.stored_series() or _sorted_series(source)


def _metrics_of(counters: BatchStream, stated_types: dict[str, str]) -> list[Metric]:
    """A type that holds each counter's values. The metadata may narrow it, and give the order."""
    found = {}
    for batch in query(_SAMPLES + _METRICS, c=counters):
        rows = zip(*batch.to_pydict().values(), strict=True)
        for name, unit, kind, is_exact, is_negative, is_huge in rows:
            if not is_exact or (is_negative and is_huge):
                code = "f8"
            else:
                code = "i8" if is_negative else "u8"
            if stated_types.get(name) in _NARROWER_TYPES.get(code, ()):
                code = stated_types[name]
            found[name] = Metric(name, unit, "event" if kind == "cumulative" else kind, code)
    return [found[name] for name in dict.fromkeys([*stated_types, *found]) if name in found]


def _sorted_series(source: Source) -> Series:
    counters = stream_of(source, "counters")
    metrics = _metrics_of(counters, source.checked_metadata.counter_types)
    moments = query(
        f"{_SAMPLES} select distinct track, ts_ns from samples order by all", c=counters
    )
    times = {
        track: np.concatenate([to_numpy(batch.column("ts_ns")) for batch in batches])
        for track, batches in group_by(moments, "track")
    }
    names = array_of([metric.name for metric in metrics], pa.string())
    numbers = pa.record_batch({"name": names, "number": array_of(range(len(names)), pa.int64())})

    def blocks() -> Iterator[Block]:
        named = BatchStream(numbers.schema, lambda: [numbers])
        for batch in query(_SAMPLES + _VALUES, c=counters, numbers=named):
            for track, of_track in split_by(batch, "track"):
                for number, samples in split_by(of_track, "number"):
                    code, weights = metrics[number].type, samples.column("weight")
                    yield Block(
                        track,
                        to_numpy(samples.column("ts_ns")),
                        to_numpy(weights, 1) if weights.null_count < len(samples) else None,
                        {number: to_numpy(samples.column(code[0])).astype(code, copy=False)},
                    )

    return Series(metrics, times, blocks)
