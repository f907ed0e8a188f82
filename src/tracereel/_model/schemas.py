"""The tables' schemas. docs/formats/model.md says what each column means."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from tracereel._errors import UsageError
from tracereel._model.rows import BATCH_ROWS
from tracereel._model.values import array_of

_TYPES: dict[str, pa.DataType] = {
    "bool": pa.bool_(),
    "i32": pa.int32(),
    "i64": pa.int64(),
    "u64": pa.uint64(),
    "f64": pa.float64(),
    "str": pa.string(),
    "bytes": pa.binary(),
    "sites": pa.list_(pa.int32()),
    "lines": pa.list_(pa.int32()),
    "counts": pa.list_(pa.int64()),
}
_SHARED_NULLS = 4 * BATCH_ROWS
_COLUMNS = {
    "tracks": "id:i32 kind:str name:str pid:i64 tid:i64 process:str",
    "sites": "id:i32 name:str function:str file:str line:i64 color:i32 category:str muted:bool",
    "zones": "track:i32 site:i32 name:str start_ns:i64 dur_ns:i64 self_ns:i64 depth:i32"
    " finished:bool text:str args:str",
    "instants": "track:i32 name:str ts_ns:i64 level:str args:str",
    "counters": "track:i32 name:str ts_ns:i64 value:f64 unit:str int_value:i64 uint_value:u64"
    " kind:str",
    "frames": "name:str start_ns:i64 dur_ns:i64",
    "switches": "track:i32 start_ns:i64 dur_ns:i64 cpu:i32 preempted:bool next_tid:i64",
    "events": "name:str ts_ns:i64 stream:str",
    "flows": "id:i64 name:str track:i32 ts_ns:i64 site:i32",
    "locks": "track:i32 name:str start_ns:i64 dur_ns:i64 wait_ns:i64 shared:bool finished:bool"
    " lock:i64 site:i32",
    "allocations": "track:i32 pool:str start_ns:i64 dur_ns:i64 address:u64 size:u64 freed:bool"
    " free_track:i32 stack_id:i32 free_stack_id:i32 weight_bytes:i64 merged_bytes:i64"
    " merged_count:i64",
    "samples": "track:i32 ts_ns:i64 stack:sites waiting:bool lines:lines weight_ns:i64 count:i64"
    " last_ns:i64 reason:str lock:i64 holder_track:i32 holder_site:i32 holder_line:i32"
    " timed:bool",
    "stacks": "id:i32 stack:sites lines:lines",
    "images": "ts_ns:i64 width:i32 height:i32 data:bytes format:str flipped:bool",
    "stalls": "track:i32 start_ns:i64 dur_ns:i64",
    "losses": "track:i32 start_ns:i64 end_ns:i64 count:i64 reason:str",
    "requests": "id:i64 track:i32 name:str text:str start_ns:i64 dur_ns:i64 finished:bool"
    " method:str route:str path:str status:i32",
    "request_work": "request:i64 track:i32 start_ns:i64 dur_ns:i64 task:i64",
    "queries": "track:i32 name:str text:str start_ns:i64 dur_ns:i64 finished:bool request:i64"
    " file:str line:i64",
    "http_calls": "track:i32 name:str text:str start_ns:i64 dur_ns:i64 finished:bool request:i64"
    " file:str line:i64 status:i32",
    "imports": "track:i32 name:str start_ns:i64 dur_ns:i64 finished:bool file:str line:i64",
    "collections": "track:i32 start_ns:i64 dur_ns:i64 generation:i32 collected:i64",
    "kept_ranges": "start_ns:i64 dur_ns:i64",
    "left_out_zones": "site:i32 start_ns:i64 dur_ns:i64 count:i64 total_ns:i64 self_ns:i64"
    " outer_ns:i64 min_ns:i64 max_ns:i64 squares:f64 histogram:counts",
    "left_out_calls": "caller:i32 site:i32 start_ns:i64 dur_ns:i64 count:i64 total_ns:i64"
    " self_ns:i64 all_calls:i64",
    "left_out_paths": "depth:i32 site:i32 name:str start_ns:i64 dur_ns:i64 count:i64"
    " total_ns:i64 self_ns:i64",
    "left_out_rows": "kind:str name:str file:str line:i64 start_ns:i64 dur_ns:i64 count:i64"
    " total_ns:i64 min_ns:i64 max_ns:i64 squares:f64 histogram:counts errors:i64 queries:i64"
    " max_queries:i64",
}


def make_schema(columns: str) -> pa.Schema:
    """A schema from words such as "track:i32 name:str"."""
    pairs = (column.split(":") for column in columns.split())
    return pa.schema([(name, _TYPES[kind]) for name, kind in pairs])


SCHEMAS = {table: make_schema(columns) for table, columns in _COLUMNS.items()}

#: Tables whose rows other tables refer to by `id`, which is the row's position.
DEFINITION_TABLES = ("tracks", "sites")
#: Tables that have no times, and are the same in every part of a trace.
UNTIMED_TABLES = (*DEFINITION_TABLES, "stacks")
#: What a program served and called. A format that cannot hold these says that it left them out.
ACTIVITY_TABLES = ("requests", "queries", "http_calls")
#: Tables that only say more about zones, and are left out without a word.
ANNOTATION_TABLES = ("request_work", "imports", "collections")
#: None of these counts towards a trace's time range, which is thus the same without context.
CONTEXT_TABLES = (*ACTIVITY_TABLES, *ANNOTATION_TABLES)


def schema_of(table: str) -> pa.Schema:
    if table not in SCHEMAS:
        raise UsageError(f"there is no table {table!r}; the tables are {', '.join(SCHEMAS)}")
    return SCHEMAS[table]


def batch_from_columns(schema: pa.Schema, columns: Mapping[str, Sequence[Any]]) -> pa.RecordBatch:
    """A batch from Python lists. Missing columns become nulls, and unknown ones are ignored."""
    rows = len(next(iter(columns.values()), ()))
    arrays = {
        field.name: array_of(columns[field.name], field.type)
        for field in schema
        if field.name in columns
    }
    return _fill_with_nulls(schema, arrays, rows)


def batch_from_rows(schema: pa.Schema, rows: Sequence[Mapping[str, Any]]) -> pa.RecordBatch:
    columns = {name: [row.get(name) for row in rows] for name in schema.names}
    return batch_from_columns(schema, columns)


def batch_from_arrays(schema: pa.Schema, **arrays: pa.Array) -> pa.RecordBatch:
    """A batch from Arrow arrays, cast as needed. Missing columns become nulls."""
    return conform(schema, pa.record_batch(arrays))


def conform(schema: pa.Schema, batch: pa.RecordBatch) -> pa.RecordBatch:
    """The batch in this schema: columns are cast, missing ones are null, and others are dropped."""
    names = set(batch.schema.names)
    arrays = {
        field.name: _as_type(batch.column(field.name), field.type)
        for field in schema
        if field.name in names
    }
    return _fill_with_nulls(schema, arrays, batch.num_rows)


def with_columns(batch: pa.RecordBatch, **columns: pa.Array) -> pa.RecordBatch:
    """The batch with these columns replaced."""
    arrays = [columns.get(name, batch.column(name)) for name in batch.schema.names]
    return pa.RecordBatch.from_arrays(arrays, schema=batch.schema)


def nulls(rows: int, kind: pa.DataType) -> pa.Array:
    """An array of nulls. All of one type share a buffer, so they take no time or memory."""
    return _shared_nulls(kind).slice(0, rows) if rows <= _SHARED_NULLS else pa.nulls(rows, kind)


@functools.cache
def _shared_nulls(kind: pa.DataType) -> pa.Array:
    return pa.nulls(_SHARED_NULLS, kind)


def _as_type(column: pa.Array, kind: pa.DataType) -> pa.Array:
    return column if column.type == kind else column.cast(kind)  # A cast imports pyarrow.compute.


def _fill_with_nulls(
    schema: pa.Schema, arrays: Mapping[str, pa.Array], rows: int
) -> pa.RecordBatch:
    columns = [arrays[f.name] if f.name in arrays else nulls(rows, f.type) for f in schema]
    return pa.RecordBatch.from_arrays(columns, schema=schema)
