"""A chunk of rows, in JSON, in Arrow's stream format or as packed stacks, as a batch.

Only calls into pyarrow stand inside a `try`, since it reports bad input with common exceptions.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._model.checks import Malformed
from tracereel._model.columns import appended, to_arrow
from tracereel._model.schemas import SCHEMAS, batch_from_arrays, batch_from_rows, conform
from tracereel._model.validation import is_event_schema
from tracereel._model.values import array_of
from tracereel.formats._reel.allocations import FRAME_SIZE


def from_json(schema: pa.Schema, columns: dict[str, list[Any]]) -> pa.RecordBatch:
    if not columns:
        return batch_from_rows(schema, [])
    # A nameless column gives the batch its length, even if this release knows none of the others.
    arrays = {"": pa.nulls(len(next(iter(columns.values()))))}
    for field in schema:
        if (values := columns.get(field.name)) is not None:
            try:
                arrays[field.name] = array_of(values, field.type)
            except (pa.ArrowException, TypeError, ValueError, OverflowError, RecursionError):
                raise _wrong_column(field) from None
    return conform(schema, pa.record_batch(arrays))


def from_arrow(schema: pa.Schema | None, payload: bytes) -> pa.RecordBatch:
    """The batch in this schema. Without a schema it must be a table of typed events."""
    try:
        batch = pa.ipc.open_stream(payload).read_next_batch()
        batch.validate(full=True)
        names, _ = batch.schema.names, batch.columns
    except (pa.ArrowException, OSError, StopIteration, ValueError, KeyError) as error:
        raise Malformed(f"it is no sound Arrow batch: {error}") from None
    if schema is None:
        if not is_event_schema(batch.schema):
            raise Malformed("it is no table of events")
        event_name(batch.schema)
        return batch
    for field in schema:
        if names.count(field.name) > 1:
            raise Malformed(f"it has the column {field.name!r} twice")
        if field.name in names and (column := batch.column(field.name)).type != field.type:
            try:
                column = column.cast(field.type)
            except pa.ArrowException:
                raise _wrong_column(field) from None
            batch = batch.set_column(names.index(field.name), field, column)
    return conform(schema, batch)


def from_stacks(payload: bytes, rows: int) -> pa.RecordBatch:
    """The rows of a chunk of the kind STACKS."""
    head_size = 4 * (1 + rows)
    if len(payload) < head_size:
        raise Malformed("it does not hold its stated number of rows")
    head = np.frombuffer(payload, "<u4", 1 + rows).astype(np.int64)
    first_id, offsets = int(head[0]), appended(0, np.cumsum(head[1:]))
    if len(payload) != head_size + FRAME_SIZE * offsets[-1] or first_id + rows > 2**31:
        raise Malformed("its stacks do not add up to its size, or their ids are out of range")
    frames = np.frombuffer(payload, "<i4", offset=head_size).reshape(-1, 2)
    sites, lines = (
        pa.ListArray.from_arrays(to_arrow(offsets.astype(np.int32)), to_arrow(column.copy()))
        for column in frames.T
    )
    ids = to_arrow(np.arange(first_id, first_id + rows).astype(np.int32))
    return batch_from_arrays(SCHEMAS["stacks"], id=ids, stack=sites, lines=lines)


def event_name(schema: pa.Schema) -> str:
    name: bytes = (schema.metadata or {}).get(b"name", b"")
    if not name:
        raise Malformed("the key 'name' is missing from its schema")
    try:
        return name.decode()
    except UnicodeDecodeError:
        raise Malformed("the key 'name' of its schema is no UTF-8") from None


def _wrong_column(field: pa.Field) -> Malformed:
    return Malformed(f"the column {field.name!r} has a value that is no {field.type}")
