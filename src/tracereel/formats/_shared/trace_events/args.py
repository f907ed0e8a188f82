"""Adding members to a column of args."""

from typing import Any

import pyarrow as pa

#: Columns that zones and instants carry until they are read, and the args that they then become.
THREAD_TIMES = {"thread_ns": "thread_ts_ns", "thread_dur_ns": "thread_dur_ns"}


def with_members(args: Any, members: Any) -> Any:
    """Each row of `members` is null, or text such as `"a":1`. No row of `args` is `{}`."""
    import pyarrow.compute as pc

    opening: Any = "{"
    if args.null_count < len(args):
        unclosed = pc.utf8_replace_slice(args, start=-1, stop=2**31, replacement=",")
        opening = unclosed.fill_null("{")
    return pc.coalesce(pc.binary_join_element_wise(opening, members, "}", ""), args)


def with_thread_times(batch: pa.RecordBatch) -> pa.RecordBatch:
    """They stay numbers until now, so that what reads no args does not pay for their text."""
    names = [name for name in THREAD_TIMES if name in batch.column_names]
    if not names:
        return batch
    import pyarrow.compute as pc

    columns = {name: batch[name] for name in batch.column_names if name not in names}
    args = columns.get("args", pa.nulls(len(batch), pa.string()))
    for name in names:
        key, digits = f'"{THREAD_TIMES[name]}":', batch[name].cast(pa.string())
        args = with_members(args, pc.binary_join_element_wise(key, digits, ""))
    return pa.record_batch(columns | {"args": args})
