"""Writing traces as Parquet. Each has its own file in a dataset, so many can be written at once."""

import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tracereel._columnar.joined import traces_in
from tracereel._model.columns import to_arrow, to_numpy
from tracereel._model.missing_calls import lacks_calls
from tracereel._model.rows import Row
from tracereel._model.schemas import SCHEMAS
from tracereel._model.source import Source
from tracereel._model.values import array_of
from tracereel._util.files import atomic_file, atomic_folder, file_errors
from tracereel._util.ids import Interner
from tracereel._util.parallel import prefetch
from tracereel.formats._parquet import MANIFEST, PLAIN_VERSION, TYPED_EVENTS, VERSION, file_name
from tracereel.formats._shared.omissions import Omissions

_GROUP_BYTES = 32 << 20


def write(source: Source, path: str) -> None:
    with atomic_folder(path) as folder:
        numbered = enumerate(traces_in(source))
        finish(folder, [write_trace(trace, folder, n, label) for n, (label, trace) in numbered])


def write_trace(source: Source, folder: str, number: int, label: str | None) -> Row:
    """Write one trace, and return its entry in the manifest. It can be redone if a worker dies."""
    rows: dict[str, int] = {}
    for table in SCHEMAS:
        batches = _named_zones(source) if table == "zones" else source.batches(table)
        with ExitStack() as stack:
            writer = None
            for group in prefetch(_row_groups(_labelled(batch, label) for batch in batches)):
                writer = writer or stack.enter_context(
                    _open_writer(folder, table, number, group.schema)
                )
                writer.write_table(group, len(group))
                rows[table] = rows.get(table, 0) + len(group)
    metadata = {key: value for key, value in source.metadata.items() if key != "session"}
    entry = {"number": number, "trace": label, "metadata": metadata, "span": source.time_range()}
    if lacks_calls(source):
        entry["lacks_calls"] = True
    if "zones" in rows:
        entry["zones_bytes"] = os.path.getsize(os.path.join(folder, "zones", file_name(number)))
    return entry | {"rows": rows, "events": _write_events(source, folder, number)}


def finish(folder: str, entries: Sequence[Row]) -> None:
    """Write the manifest, give every table a file, and remove what failed traces left behind."""
    kept = {
        os.path.join(folder, dataset, file_name(entry["number"]))
        for entry in entries
        for dataset in (*entry["rows"], *entry["events"].values())
    }
    for parent, _, names in os.walk(folder):
        for path in {os.path.join(parent, name) for name in names} - kept:
            os.unlink(path)
    for table in SCHEMAS.keys() - {table for entry in entries for table in entry["rows"]}:
        schema = SCHEMAS[table]
        if entries[0]["trace"] is not None:
            schema = schema.append(pa.field("trace", pa.string()))
        with _open_writer(folder, table, entries[0]["number"], schema):
            pass
    version = VERSION if any("lacks_calls" in entry for entry in entries) else PLAIN_VERSION
    with open(os.path.join(folder, MANIFEST), "w", encoding="utf-8") as file:
        json.dump({"version": version, "parts": entries}, file, indent=1)


@contextmanager
def _open_writer(
    folder: str, dataset: str, number: int, schema: pa.Schema
) -> Iterator[pq.ParquetWriter]:
    with file_errors(folder, "write"):
        # Not `folder` itself: a worker may not share it, or the command may have given it up.
        for below in itertools.accumulate(dataset.split("/"), os.path.join):
            with suppress(FileExistsError):
                os.mkdir(os.path.join(folder, below))
    is_typed = dataset.startswith(TYPED_EVENTS)
    times = [name for name in schema.names if name in ("start_ns", "ts_ns") and not is_typed]
    plain = (*times, "dur_ns", "self_ns", "wait_ns", "value", "args", "data", "address")
    settings = {
        "compression": "zstd",
        "compression_level": 1,
        "use_dictionary": [name for name in schema.names if name not in plain],
        "column_encoding": dict.fromkeys(times, "DELTA_BINARY_PACKED"),
        "write_statistics": [f.name for f in schema if pa.types.is_integer(f.type)],
        "write_page_checksum": True,
        # With it, pandas and Polars would read the names as categories.
        "store_schema": is_typed,
    }
    with (
        atomic_file(os.path.join(folder, dataset, file_name(number))) as file,
        pq.ParquetWriter(file, schema, **settings) as writer,
    ):
        yield writer


def _named_zones(source: Source) -> Iterator[pa.RecordBatch]:
    """The zones, each with its name. Those are indices, which the file's dictionary takes over."""
    # Not `dictionary_encode`: importing Arrow's functions would be a tenth of a short export.
    name_ids = Interner[str]()
    site_names = source.zone_sites()["name"].to_pylist()
    name_of_site = np.array([name_ids[name or ""] for name in site_names], np.int32)
    dictionary = array_of(list(name_ids), pa.string())
    for batch in source.batches("zones"):
        numbers = to_arrow(name_of_site.take(to_numpy(batch["site"])))
        names = pa.DictionaryArray.from_arrays(numbers, dictionary, safe=False)
        if batch["name"].null_count < len(batch):
            names = batch["name"].fill_null(names.dictionary_decode()).dictionary_encode()
        yield batch.set_column(batch.schema.get_field_index("name"), "name", names)


def _labelled(batch: pa.RecordBatch, label: str | None) -> pa.RecordBatch:
    if label is None:
        return batch
    zeros = to_arrow(np.zeros(len(batch), np.int32))
    return batch.append_column(
        "trace", pa.DictionaryArray.from_arrays(zeros, array_of([label], pa.string()))
    )


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting, size = [], 0
    for batch in filter(len, batches):
        waiting.append(batch)
        size += batch.nbytes
        if size > _GROUP_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)


def _write_events(source: Source, folder: str, number: int) -> dict[str, str]:
    """Write a dataset for each name of raw events, and return each one's folder."""
    schemas, omissions = source.event_schemas(), Omissions()
    datasets = {name: f"{TYPED_EVENTS}/{_folder_name(name)}" for name in schemas}
    columns = {n: [i for i, f in enumerate(s) if _can_hold(f.type)] for n, s in schemas.items()}
    with ExitStack() as stack:
        writers = {}
        for name, schema in schemas.items():
            omissions.left_out("fields that are empty structures", len(schema) - len(columns[name]))
            kept = pa.schema(map(schema.field, columns[name]))
            writers[name] = stack.enter_context(_open_writer(folder, datasets[name], number, kept))
        for name, batch in source.event_batches(schemas):
            writers[name].write_batch(batch.select(columns[name]))
    omissions.warn(source.name)
    return datasets


def _can_hold(kind: pa.DataType) -> bool:
    """Parquet has no type for a structure without fields."""
    inner = [kind.field(number).type for number in range(kind.num_fields)]
    return all(map(_can_hold, inner)) and (bool(inner) or not pa.types.is_struct(kind))


def _folder_name(event: str) -> str:
    """A name that is safe on any file system, and differs for each event."""
    digest = hashlib.sha256(event.encode()).hexdigest()[:8]
    return f"{re.sub('[^A-Za-z0-9]+', '_', event).strip('_')[:80]}-{digest}"
