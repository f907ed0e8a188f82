"""A zones chunk to and from an Arrow batch."""

import numpy as np
import pyarrow as pa

from tracereel._model.checks import Malformed
from tracereel._model.columns import new_zone_columns, to_arrow, to_numpy, zone_batch, zone_columns
from tracereel._model.limits import TIME_LIMIT
from tracereel._model.rows import TimeRange
from tracereel.formats._reel import _zone_codec
from tracereel.formats._reel.layout import MOST_ZONES_PER_CHUNK, Chunk
from tracereel.formats._reel.payloads import TEXT_SECTIONS, Payload, Texts, zones_payload


def encode_zones(batch: pa.RecordBatch) -> Payload:
    tracks = to_numpy(batch.column("track"))
    if (tracks[1:] < tracks[:-1]).any():
        # Each row is predicted from the one before, which works only within a track.
        batch = batch.take(to_arrow(np.argsort(tracks, kind="stable")))
    columns = {name: batch.column(name) for name in TEXT_SECTIONS}
    texts = {name: _encode_texts(c) for name, c in columns.items() if c.null_count < len(c)}
    return zones_payload(zone_columns(batch), texts)


def decode_zones(raw: bytes, chunk: Chunk, tracks: int, sites: int) -> tuple[pa.RecordBatch, bool]:
    """The batch, and whether it has ids beyond these counts. Such an id becomes the count."""
    if chunk.rows > MOST_ZONES_PER_CHUNK:
        raise Malformed("it claims more zones than a chunk may hold")
    return _decode(raw, chunk.rows, (chunk.start_ns, chunk.end_ns), tracks, sites)


def restore_zones(raw: bytes, rows: int, start_ns: int) -> pa.RecordBatch:
    """Decode a payload of `encode_zones` that never was in a file, and so is trusted."""
    return _decode(raw, rows, (start_ns, TIME_LIMIT), 2**31, 2**31)[0]


def _decode(
    raw: bytes, rows: int, time_range: TimeRange, tracks: int, sites: int
) -> tuple[pa.RecordBatch, bool]:
    sections = _zone_codec.split_sections(raw)
    columns = new_zone_columns(rows)
    has_unknown_ids = _zone_codec.decode(sections, time_range, columns, tracks, sites)
    texts = {
        name: _decode_texts(name, sections[lengths], sections.get(data, b""), rows)
        for name, (lengths, data) in TEXT_SECTIONS.items()
        if lengths in sections
    }
    return zone_batch(columns, texts), has_unknown_ids


def _encode_texts(strings: pa.Array) -> Texts:
    valid = to_numpy(strings.is_valid())
    present = strings.drop_null()
    _, offsets_buffer, data = present.buffers()
    offsets = np.frombuffer(offsets_buffer, np.int32, len(present) + 1, 4 * present.offset)
    lengths = np.zeros(len(strings), np.uint32)
    lengths[valid] = np.diff(offsets) + 1
    return lengths, data[offsets[0] : offsets[-1]].to_pybytes() if data else b""


def _decode_texts(name: str, section: memoryview, data: bytes | memoryview, rows: int) -> pa.Array:
    lengths = np.empty(rows, np.int64)
    _zone_codec.decode_lengths(section, lengths, rows)
    valid = lengths > 0
    offsets = np.concatenate([[0], np.cumsum(lengths - valid)])
    if offsets[-1] != len(data):
        raise Malformed(f"the column {name!r} does not add up to its stated lengths")
    # The bytes are copied, or the whole expanded chunk would live as long as they do.
    contents = (np.packbits(valid, bitorder="little"), offsets.astype(np.int32), bytes(data))
    buffers = [pa.py_buffer(content) for content in contents]
    strings = pa.Array.from_buffers(pa.string(), rows, buffers)
    try:
        strings.validate(full=True)
    except pa.ArrowInvalid:
        raise Malformed(f"the column {name!r} is no UTF-8") from None
    return strings
