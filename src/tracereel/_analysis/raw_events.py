"""A trace's raw events: a table for one name, or all of them in time order."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from tracereel._analysis.names import names_matching, no_such
from tracereel._columnar.keys import compile_match
from tracereel._errors import UsageError
from tracereel._model.rows import Row
from tracereel._model.source import Source
from tracereel._model.values import array_of

_ROWS_AT_ONCE = 1024


def no_such_event(source: Source, name: str) -> UsageError:
    return no_such(source, "event", name, source.event_schemas())


def event_tables(source: Source, names: Iterable[str]) -> dict[str, pa.Table]:
    schemas = source.event_schemas()
    batches: dict[str, list[pa.RecordBatch]] = {name: [] for name in names}
    if unknown := batches.keys() - schemas.keys():
        raise no_such_event(source, min(unknown))
    for name, batch in source.event_batches(batches):
        batches[name].append(batch)
    return {name: pa.Table.from_batches(batches[name], schemas[name]) for name in batches}


def chosen_names(source: Source, wanted: Sequence[str], match: str | None) -> list[str]:
    """The names of events that `--name` and `--match` choose. `wanted` may have shell patterns."""
    names, chosen, pattern = list(source.event_schemas()), set(), compile_match(match)
    for name in wanted:
        if not (found := names_matching(name, names)):
            raise no_such_event(source, name)
        chosen.update(found)
    names = [name for name in names if name in chosen or not wanted]
    return [name for name in names if not pattern or pattern.search(name)]


def events_in_order(
    source: Source, names: Sequence[str]
) -> Iterator[tuple[int | None, str, str, Row]]:
    """Each event's time, name, stream and fields. The order is that of the `events` table."""
    import pyarrow.compute as pc

    typed = source.event_batches(names)
    batches: dict[str, deque[pa.RecordBatch]] = defaultdict(deque)
    rows: dict[str, deque[Row]] = defaultdict(deque)

    def waiting(name: str) -> deque[Row]:
        """The next rows of fields for this name. There are none only at its end."""
        while not rows[name]:
            while not batches[name] and (found := next(typed, None)):
                starts = range(0, len(found[1]), _ROWS_AT_ONCE)
                batches[found[0]] += (found[1].slice(start, _ROWS_AT_ONCE) for start in starts)
            if not batches[name]:
                break
            batch = batches[name].popleft()
            rows[name] += batch.remove_column(1).to_pylist()
        return rows[name]

    def fields_at(name: str, time: int | None) -> Row:
        # After damage, either table may lack rows that the other has.
        while (queue := waiting(name)) and (queue[0]["ts_ns"] or 0) < (time or 0):
            queue.popleft()
        fields = queue.popleft() if queue and queue[0]["ts_ns"] == time else {}
        fields.pop("ts_ns", None)
        return fields

    wanted = array_of(names, pa.string())
    for batch in source.batches("events"):
        batch = batch.filter(pc.is_in(batch.column("name"), wanted))
        for name, time, stream in zip(*batch.to_pydict().values(), strict=True):
            yield time, name, stream, fields_at(name, time)
