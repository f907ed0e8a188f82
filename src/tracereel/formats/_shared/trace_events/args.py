"""Adding members to a column of args, whose rows are objects of JSON as text."""

import json
from contextlib import suppress
from typing import Any

import pyarrow as pa

from tracereel._model.values import array_of, fill_null, scalar_of

#: Columns that zones and instants carry until they are read, and the args that they then become.
THREAD_TIMES = {"thread_ns": "thread_ts_ns", "thread_dur_ns": "thread_dur_ns"}


def with_members(args: pa.Array, members: pa.Array) -> pa.Array:
    """Append to each row its `members`: null, or text such as `"a":1`. No row may be `{}`."""
    import pyarrow.compute as pc

    opening = scalar_of("{")
    if args.null_count < len(args):
        unclosed = pc.utf8_replace_slice(args, start=-1, stop=2**31, replacement=",")
        opening = fill_null(unclosed, "{")
    return pc.coalesce(
        pc.binary_join_element_wise(opening, members, scalar_of("}"), scalar_of("")), args
    )


def with_thread_times(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Turn THREAD_TIMES into args. They stay numbers until now, since few passes need args."""
    names = [name for name in THREAD_TIMES if name in batch.column_names]
    if not names:
        return batch
    import pyarrow.compute as pc

    columns = {name: batch[name] for name in batch.column_names if name not in names}
    args = columns.get("args", pa.nulls(len(batch), pa.string()))
    for name in names:
        key, digits = scalar_of(f'"{THREAD_TIMES[name]}":'), batch[name].cast(pa.string())
        args = with_members(args, pc.binary_join_element_wise(key, digits, scalar_of("")))
    return pa.record_batch(columns | {"args": args})


def merge_args(first: pa.Array, second: pa.Array) -> pa.Array:
    """Each row's args from both columns. Where both have a key, the second wins."""
    import pyarrow.compute as pc

    both = pc.and_(first.is_valid(), second.is_valid())
    texts = map(_merged_text, first.filter(both).to_pylist(), second.filter(both).to_pylist())
    return pc.replace_with_mask(pc.coalesce(first, second), both, array_of(texts, pa.string()))


def _merged_text(first: str, second: str) -> str:
    with suppress(ValueError, RecursionError):
        return json.dumps(_merged(json.loads(first), json.loads(second)), separators=(",", ":"))
    return f"{first[:-1]},{second[1:]}"


def _merged(first: Any, second: Any) -> Any:
    if not isinstance(first, dict) or not isinstance(second, dict):
        return second
    return first | {key: _merged(first.get(key), value) for key, value in second.items()}
