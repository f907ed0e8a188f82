"""Any trace's counters as columns of numbers, by sorting its table of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tracereel._columnar.arrays import group_by, split_by
from tracereel._columnar.database import BatchStream, query, stream_of
from tracereel._model.columns import to_numpy
from tracereel._model.series import Block, Metric, Series
from tracereel._model.source import Source
from tracereel.formats._shared.metric_rules import WEIGHT

NO_TRACK = -1

_Numbers = npt.NDArray[Any]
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
        select * replace (greatest(0, coalesce(value - lag(value) over own, 0)) as value,
                          greatest(0, coalesce(exact - lag(exact) over own, 0)) as exact)
        from samples where kind = 'cumulative'
        window own as (partition by track, name order by ts_ns)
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


def _sorted_series(source: Source) -> Series:
    counters, known_types = stream_of(source, "counters"), source.metadata.get("counter_types")
    known = known_types if isinstance(known_types, dict) else {}
    found = {}
    for batch in query(_SAMPLES + _METRICS, c=counters):
        for name, unit, kind, is_exact, is_negative, is_huge in zip(
            *batch.to_pydict().values(), strict=True
        ):
            code = (
                "f8" if not is_exact or (is_negative and is_huge) else "i8" if is_negative else "u8"
            )
            if known.get(name) in {"f8": ("f4",), "u8": ("u4", "u1")}.get(code, ()):
                code = known[name]
            found[name] = Metric(name, unit, "event" if kind == "cumulative" else kind, code)
    metrics = [found[name] for name in dict.fromkeys([*known, *found]) if name in found]
    moments = query(
        f"{_SAMPLES} select distinct track, ts_ns from samples order by all", c=counters
    )
    times = {
        track: np.concatenate([to_numpy(batch.column("ts_ns")) for batch in batches])
        for track, batches in group_by(moments, "track")
    }
    names = pa.array([metric.name for metric in metrics], pa.string())
    numbers = pa.record_batch({"name": names, "number": pa.array(range(len(names)), pa.int64())})

    def blocks() -> Iterator[Block]:
        named = BatchStream(numbers.schema, lambda: [numbers])
        for batch in query(_SAMPLES + _VALUES, c=counters, numbers=named):
            for track, own in split_by(batch, "track"):
                for number, run in split_by(own, "number"):
                    code, weights = metrics[number].type, run.column("weight")
                    yield Block(
                        track,
                        to_numpy(run.column("ts_ns")),
                        to_numpy(weights, 1) if weights.null_count < len(run) else None,
                        {number: to_numpy(run.column(code[0])).astype(code, copy=False)},
                    )

    return Series(metrics, times, blocks)
