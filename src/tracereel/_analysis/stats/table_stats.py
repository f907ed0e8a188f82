"""`stats --of`: frames, locks, memory, sampled functions, requests, queries and the like."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._analysis.left_out import context_stats
from tracereel._analysis.ranking import Ranking, ranked_rows
from tracereel._analysis.stats.allocation_stats import allocation_stats
from tracereel._analysis.stats.line_stats import line_stats
from tracereel._analysis.stats.sample_stats import sample_stats
from tracereel._analysis.stats.wait_stats import HOLDER_SCHEMA, sampled_lock_rows, wait_stats
from tracereel._columnar.database import BatchStream, query
from tracereel._errors import UsageError
from tracereel._model.allocations import has_sampled_allocations
from tracereel._model.columns import to_arrow
from tracereel._model.schemas import SCHEMAS, conform, make_schema
from tracereel._model.source import Source
from tracereel._model.wrapper import unwrapped


class _StatsQuery(NamedTuple):
    #: The columns of its result, as `make_schema` takes them.
    labels: str
    numbers: str
    default_sort: str
    #: Its tables have a further column, `trace`. `{by_site}` becomes true or false.
    #: `all_queries` has the queries of the whole trace, whichever part was chosen.
    sql: str


def _times_by_name(rows: str, is_finished: str, *more: str) -> str:
    """A query for the usual times of the finished `rows`, and for `more` aggregates of them all.

    Percentiles are by nearest rank. They are sorted by a name's hash, as a statement may be long.
    """
    percentiles = [f"min(dur_ns) filter (100 * rank >= {p} * n) as p{p}_ns" for p in _PERCENTILES]
    return f"""
        from (
            from (select *, if({is_finished}, dur_ns, null) as ns from {rows})
            select name, count(ns) as count, coalesce(sum(ns), 0) as total_ns,
                   sum(ns) // count(ns) as mean_ns, min(ns) as min_ns, max(ns) as max_ns,
                   if(count(ns) = 1, 0, round(stddev_samp(ns))) as std_ns,
                   count(*) - count(ns) as unfinished, {", ".join(more)}
            group by name
        ) left join (
            from (
                from (select hash(name) as key, dur_ns from {rows} where {is_finished})
                select *, row_number() over (partition by key order by dur_ns) as rank,
                       count(*) over (partition by key) as n
            )
            select key, {", ".join(percentiles)} group by key
        ) on key = hash(name)
    """


_PERCENTILES = (50, 90, 95, 99)
_ONE_PLACE = "{by_site} and min(file) = max(file) and min(line) is not distinct from max(line)"
_PLACE = (
    f"if({_ONE_PLACE}, min(file), null) as file",
    f"if({_ONE_PLACE}, min(line), null) as line",
)
_FRAMES = _times_by_name("(from frames where dur_ns is not null)", "true")
_REQUESTS = """
    with query_counts as (
        select trace, request as id, count(*) as queries from all_queries group by all
    )
""" + _times_by_name(
    "requests left join query_counts using (trace, id)",
    "finished",
    "count(*) filter (status >= 500) as errors",
    "avg(coalesce(queries, 0)) filter (finished) as mean_queries",
    "max(coalesce(queries, 0)) filter (finished) as max_queries",
)
_STATEMENTS = _times_by_name("queries", "finished", *_PLACE)
# A call that ended without a status got no answer.
_HTTP_CALLS = _times_by_name(
    "http_calls",
    "finished",
    "count(*) filter (coalesce(status >= 500, finished)) as errors",
    *_PLACE,
)
_IMPORTS = _times_by_name("imports", "finished", *_PLACE)
_LOCKS = """
    select l.name, case when {by_site} then s.file end as file,
           case when {by_site} then s.line end as line,
           count(dur_ns) as count, count(dur_ns) filter (shared) as shared,
           count(distinct (l.trace, track)) as threads,
           sum(coalesce(wait_ns, 0)) as wait_ns, max(wait_ns) as max_wait_ns,
           sum(coalesce(dur_ns, 0)) as hold_ns, max(dur_ns) as max_hold_ns,
           count(*) filter (not finished) as unfinished
    from locks l left join sites s on s.id = l.site and s.trace = l.trace
    group by all
"""
# At one moment, older blocks are freed before new ones are made.
_ALLOCATIONS = """
    with changes as (
        select trace, pool, start_ns as ts_ns, 1 as turn, size::hugeint as change from allocations
        union all
        select trace, pool, start_ns + dur_ns, if(dur_ns > 0, 0, 2), -size::hugeint
        from allocations where freed
    ), peaks as (
        select pool, max(live) as peak_bytes from (
            select pool, sum(change) over (
                partition by trace, pool order by ts_ns, turn rows unbounded preceding
            ) as live from changes
        ) group by pool
    ), totals as (
        select pool, count(*) as count, count(*) filter (freed) as freed,
               count(*) filter (freed is not true) as leaked, sum(size) as total_bytes,
               max(size) as max_bytes, sum(if(freed, 0, size)) as leaked_bytes
        from allocations group by pool
    )
    select t.pool as name, * from totals t join peaks p on t.pool is not distinct from p.pool
"""
_SITE = "name:str file:str line:i64"
_TIMES = (
    "count:i64 total_ns:i64 mean_ns:i64 min_ns:i64 max_ns:i64 std_ns:i64 p50_ns:i64 p90_ns:i64"
    " p95_ns:i64 p99_ns:i64"
)
_QUERIES = {
    "requests": _StatsQuery(
        "name:str",
        f"{_TIMES} unfinished:i64 errors:i64 mean_queries:f64 max_queries:i64",
        "total_ns",
        _REQUESTS,
    ),
    "queries": _StatsQuery(_SITE, f"{_TIMES} unfinished:i64", "total_ns", _STATEMENTS),
    "http_calls": _StatsQuery(
        _SITE, f"{_TIMES} unfinished:i64 errors:i64", "total_ns", _HTTP_CALLS
    ),
    "imports": _StatsQuery(_SITE, f"{_TIMES} unfinished:i64", "total_ns", _IMPORTS),
    "frames": _StatsQuery("name:str", _TIMES, "total_ns", _FRAMES),
    "locks": _StatsQuery(
        _SITE,
        "count:i64 shared:i64 threads:i64 wait_ns:i64 max_wait_ns:i64 hold_ns:i64 max_hold_ns:i64"
        " unfinished:i64",
        "wait_ns",
        _LOCKS,
    ),
    "allocations": _StatsQuery(
        "name:str",
        "count:i64 freed:i64 leaked:i64 total_bytes:i64 max_bytes:i64 peak_bytes:i64"
        " leaked_bytes:i64",
        "peak_bytes",
        _ALLOCATIONS,
    ),
}
_OF_SAMPLES: dict[str, Callable[[Sequence[Source], Ranking], pa.Table]] = {
    "samples": sample_stats,
    "lines": line_stats,
    "waits": wait_stats,
}


def table_stats(sources: Sequence[Source], of: str, ranking: Ranking) -> pa.Table:
    if of in _OF_SAMPLES:
        return _OF_SAMPLES[of](sources, ranking)
    if of == "memory" or (of == "allocations" and any(map(has_sampled_allocations, sources))):
        return allocation_stats(sources, ranking)
    if of not in _QUERIES:
        known = ", ".join(["zones", *_QUERIES, "memory", *_OF_SAMPLES])
        raise UsageError(f"there are no stats of {of!r}; choose {known}")
    if of == "locks" and (sampled := sampled_lock_rows(sources, ranking.by)):
        counted = _queried(sources, of, Ranking(ranking.by))
        schema = pa.unify_schemas([counted.schema, HOLDER_SCHEMA])
        return ranked_rows([*counted.to_pylist(), *sampled], schema, ranking, "wait")
    return _queried(sources, of, ranking)


def _queried(sources: Sequence[Source], of: str, ranking: Ranking) -> pa.Table:
    stats = _QUERIES[of]
    labels, numbers = make_schema(stats.labels), make_schema(stats.numbers)
    column = ranking.sort_column(stats.default_sort, numbers.names, labels.names)
    direction = "desc" if column in numbers.names else "asc"
    # Only damage gives a sum beyond 64 bits, and it becomes null.
    kinds = {f.name: "double" if pa.types.is_floating(f.type) else "bigint" for f in numbers}
    shown = [f'try_cast("{name}" as {kind}) as "{name}"' for name, kind in kinds.items()]
    rows, streams = stats.sql, {}
    if context_stats.has_totals(sources, of):
        rows = context_stats.query_with_totals(of, _PERCENTILES, _PLACE)
        streams = context_stats.streams(sources, of)
    rows = rows.format(by_site=ranking.by == "site")
    sql = f"""select {", ".join(labels.names + shown)} from ({rows})
              order by "{column}" {direction}, {", ".join(labels.names)}"""
    schema = pa.unify_schemas([labels, numbers])
    streams |= {table: _stream(sources, table) for table in (of, "sites")}
    streams["all_queries"] = _stream(list(map(unwrapped, sources)), "queries")
    batches = query(sql, **streams)
    table = pa.Table.from_batches((conform(schema, batch) for batch in batches), schema)
    if pattern := ranking.pattern:
        wanted = [bool(pattern.search(name or "")) for name in table["name"].to_pylist()]
        table = table.filter(to_arrow(np.array(wanted, np.bool_)))
    return ranking.top_rows(table)


def _stream(sources: Sequence[Source], table: str) -> BatchStream:
    def batches() -> Iterator[pa.RecordBatch]:
        for number, source in enumerate(sources):
            for batch in source.batches(table):
                yield batch.append_column("trace", to_arrow(np.full(len(batch), number)))

    return BatchStream(SCHEMAS[table].append(pa.field("trace", pa.int64())), batches)
