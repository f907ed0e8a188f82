"""`stats` of requests, statements and HTTP calls, from the kept rows and the totals of the rest."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from tracereel._analysis.left_out.histograms import durations_of
from tracereel._columnar.database import BatchStream
from tracereel._model.columns import filter_rows, to_arrow, to_numpy
from tracereel._model.schemas import SCHEMAS, make_schema
from tracereel._model.source import Source

_DURATIONS = make_schema("name:str dur_ns:i64 weight:i64")

#: For each table: its rows with the columns that `left_out_rows` adds up.
_ROWS = {
    "requests": """
        from requests left join (
            select trace, request as id, count(*) as queries from all_queries group by all
        ) using (trace, id)
        select name, dur_ns, finished, null::text as file, null::bigint as line,
               status >= 500 as is_error, coalesce(queries, 0) as queries""",
    "queries": "from queries select *, false as is_error, 0 as queries",
    "http_calls": """from http_calls
        select *, coalesce(status >= 500, finished) as is_error, 0 as queries""",
}


def rows_left_out(source: Source, table: str) -> Iterator[pa.RecordBatch]:
    """The rows of `left_out_rows` that stand for those of this table."""
    if source.checked_metadata.keeps_slow:
        for batch in source.batches("left_out_rows"):
            kinds = batch["kind"].dictionary_encode(null_encoding="encode")
            if table in (known := kinds.dictionary.to_pylist()):
                yield filter_rows(batch, to_numpy(kinds.indices) == known.index(table))


def has_totals(sources: Sequence[Source], table: str) -> bool:
    return table in _ROWS and any(len(b) for s in sources for b in rows_left_out(s, table))


def streams(sources: Sequence[Source], table: str) -> dict[str, BatchStream]:
    """The further tables that `query_with_totals` reads."""

    def totals() -> Iterator[pa.RecordBatch]:
        return (batch for source in sources for batch in rows_left_out(source, table))

    def durations() -> Iterator[pa.RecordBatch]:
        for batch in totals():
            rows, *numbers = map(to_arrow, durations_of(batch))
            yield pa.record_batch([batch["name"].take(rows), *numbers], schema=_DURATIONS)

    return {
        "totals": BatchStream(SCHEMAS["left_out_rows"], totals),
        "durations": BatchStream(_DURATIONS, durations),
    }


def query_with_totals(table: str, percentiles: Sequence[int], place: Sequence[str]) -> str:
    """It has the columns of any of these tables' statistics. `place` gives the file and line."""
    ranks = [f"min(dur_ns) filter (100 * rank >= {p} * n) as p{p}_ns" for p in percentiles]
    return f"""
        with kept as (select *, if(finished, dur_ns, null) as ns from ({_ROWS[table]})),
        parts as (
            select name, file, line, count(ns) as n, sum(ns) as total, min(ns) as shortest,
                   max(ns) as longest, var_pop(ns) * count(ns) as squares,
                   count(*) filter (is_error) as failed, sum(queries) filter (finished) as queries,
                   max(queries) filter (finished) as most, count(*) - count(ns) as running
            from kept group by all
            union all
            select name, file, line, count, total_ns, min_ns, max_ns, squares, errors, queries,
                   max_queries, 0
            from totals
        )
        from (
            from (
                from parts select *, total / nullif(n, 0)
                    - sum(total) over by_name / nullif(sum(n) over by_name, 0) as distance
                window by_name as (partition by name)
            )
            select name, sum(n) as count, coalesce(sum(total), 0) as total_ns,
                   sum(total) // sum(n) as mean_ns, min(shortest) as min_ns, max(longest) as max_ns,
                   round(sqrt(
                       greatest(sum(squares + n * distance * distance), 0) / greatest(sum(n) - 1, 1)
                   )) * (sum(n) // sum(n)) as std_ns,
                   sum(running) as unfinished, sum(failed) as errors,
                   sum(queries) / nullif(sum(n), 0) as mean_queries, max(most) as max_queries,
                   {", ".join(place)}
            group by name
        ) left join (
            from (
                from (
                    select hash(name) as key, dur_ns, 1 as weight from kept where finished
                    union all select hash(name), dur_ns, weight from durations
                )
                select *, sum(weight) over (partition by key order by dur_ns) as rank,
                       sum(weight) over (partition by key) as n
            )
            select key, {", ".join(ranks)} group by key
        ) on key = hash(name)
    """
