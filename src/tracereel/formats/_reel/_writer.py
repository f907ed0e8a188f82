"""Writing any trace as a .reel file."""

from typing import BinaryIO

import pyarrow as pa

from tracereel._columnar.arrays import rebatch
from tracereel._model.missing_calls import lacks_calls
from tracereel._model.rows import TimeRange
from tracereel._model.schemas import DEFINITION_TABLES, SCHEMAS
from tracereel._model.source import Source, time_range_of_batch
from tracereel._util.files import atomic_file
from tracereel.formats._reel.appender import Appender, Settings, parse_settings
from tracereel.formats._reel.layout import TYPED_EVENTS, Kind, version_for
from tracereel.formats._reel.payloads import Payload
from tracereel.formats._reel.replay import without_pools
from tracereel.formats._reel.zones import encode_zones

_CHUNK_BYTES = 8 << 20


def write(source: Source, path: str, compression: str = "zstd", streams: int | None = None) -> None:
    settings = parse_settings(compression, streams)
    with atomic_file(path) as file:
        write_into(source, file, settings)


def write_into(source: Source, file: BinaryIO, settings: Settings) -> None:
    with Appender(file, settings, version_for(lacks_calls(source))) as appender:
        appender.set_metadata(without_pools(source.metadata))
        for table in SCHEMAS:
            for batch in rebatch(source.batches(table), _CHUNK_BYTES):
                if table in DEFINITION_TABLES:
                    appender.define(table, batch.to_pylist())
                elif table == "zones":
                    appender.add(encode_zones, batch)
                else:
                    appender.add(_encode_arrow, table, batch, time_range_of_batch(batch))
                appender.copy_definitions_if_due()
        numbers = {name: number for number, name in enumerate(source.event_schemas())}
        for name, events in source.event_batches(numbers):
            for batch in rebatch([events.replace_schema_metadata({"name": name})], _CHUNK_BYTES):
                time_range = time_range_of_batch(batch.select(["ts_ns"]))
                appender.add(_encode_arrow, f"{TYPED_EVENTS}{numbers[name]}", batch, time_range)
        appender.finish()


def _encode_arrow(table: str, batch: pa.RecordBatch, time_range: TimeRange | None) -> Payload:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write_batch(batch)
    return Payload(Kind.ARROW, sink.getvalue().to_pybytes(), table, len(batch), time_range)
