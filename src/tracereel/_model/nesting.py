"""The one place that sorts zones, nests them, and works out their self times."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from tracereel._model._nesting import Nester
from tracereel._model.arrays import BatchStream, to_arrow, to_numpy
from tracereel._model.database import query
from tracereel._model.tables import SCHEMAS, batch_from_columns, conform, make_schema, with_columns

#: Zones that have not been nested. One that never ended has a null `dur_ns`.
LOOSE_ZONES = make_schema("track:i32 site:i32 name:str start_ns:i64 dur_ns:i64 text:str args:str")

_ENDS = make_schema("track:i32 end_ns:i64")
_PARENTS_FIRST = """
    select track, site, name, start_ns, coalesce(dur_ns, greatest(0, end_ns - start_ns)) as length,
           dur_ns is not null as finished, text, args
    from loose left join ends using (track)
    order by track, start_ns, length desc, finished, arrival
"""


def nest(
    loose: Iterable[pa.RecordBatch], track_ends: Mapping[int, int]
) -> Iterator[pa.RecordBatch]:
    """Turn LOOSE_ZONES of any order into the zones of a Source.

    A zone's parent is the innermost one that holds all of it. Of two equal zones, the first to
    arrive is the parent. A zone that never ended lasts until its track's time in `track_ends`.
    """
    nester = Nester()
    still_open = conform(SCHEMAS["zones"], pa.record_batch([]))
    for batch in _parents_first(loose, track_ends):
        rows = pa.concat_batches([still_open, conform(SCHEMAS["zones"], batch)])
        closed, still_open = _close(nester, rows, last=False)
        if len(closed):
            yield closed
    if len(still_open):
        yield _close(nester, still_open, last=True)[0]


def _parents_first(
    loose: Iterable[pa.RecordBatch], track_ends: Mapping[int, int]
) -> Iterator[pa.RecordBatch]:
    def numbered() -> Iterator[pa.RecordBatch]:
        count = 0
        for batch in loose:
            yield batch.append_column("arrival", to_arrow(np.arange(count, count + len(batch))))
            count += len(batch)

    schema = LOOSE_ZONES.append(pa.field("arrival", pa.int64()))

    def ends() -> Iterator[pa.RecordBatch]:
        yield batch_from_columns(
            _ENDS, {"track": list(track_ends), "end_ns": list(track_ends.values())}
        )

    streams = {"loose": BatchStream(schema, numbered), "ends": BatchStream(_ENDS, ends)}
    for batch in query(_PARENTS_FIRST, **streams):
        yield batch.rename_columns({"length": "dur_ns"})


def _close(
    nester: Nester, rows: pa.RecordBatch, last: bool
) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    order, self_ns = np.empty((2, len(rows)), np.int64)
    depth = np.empty(len(rows), np.int32)
    inputs = (to_numpy(rows.column(name)) for name in ("track", "start_ns", "dur_ns"))
    count = nester.nest(len(rows), *inputs, order, self_ns, depth, last)
    closed = with_columns(
        rows.take(to_arrow(order[:count])),
        self_ns=to_arrow(self_ns[:count]),
        depth=to_arrow(depth[:count]),
    )
    return closed, rows.take(to_arrow(order[count:]))
