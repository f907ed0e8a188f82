"""A file's packets in blocks, with the compressed ones expanded where they stand."""

import mmap
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import zstandard

from tracereel._model.rows import Row
from tracereel._util import progress
from tracereel._util.files import release_pages
from tracereel.formats._perfetto.fields import Packet
from tracereel.formats._shared.protobuf import _wire
from tracereel.formats._shared.protobuf.decoding import Messages

_BLOCK_BYTES = 2 << 20
_MOST_EXPANDED = 256 << 20
# zstd takes no limit on its output, but makes at most 32 MiB of this much.
_CHUNK_BYTES = 1024
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS
# After damage, this much in sound packets shows where the file goes on.
_PROOF_BYTES = 2048


def packet_blocks(data: mmap.mmap, faults: list[Row]) -> Iterator[Messages]:
    """The sound packets. What lies between them is added to `faults`."""
    position = 0
    with progress.task("Reading packets", len(data)) as advance:
        while position < len(data):
            start, position = position, _wire.whole_packets(data, position, position + _BLOCK_BYTES)
            if position > start:
                yield from _expanded(data[start:position], faults)
            elif (position := _next_packet(data, start + 1)) < len(data):
                faults.append({"reason": f"bytes {start:,} to {position:,} are not packets"})
            else:
                reason = f"it is cut short or broken: its last whole packet ends at byte {start:,}"
                faults.append({"reason": reason})
            release_pages(data, start, position)
            advance(position - start)


def _packets(block: bytes) -> Messages:
    return Messages([1], block, np.zeros(1), np.array([len(block)])).all_children(1, Packet)


def _expanded(block: bytes, faults: list[Row]) -> Iterator[Messages]:
    packets = _packets(block)
    if not packets.has(Packet.DEFLATED, Packet.ZSTD).any():
        yield packets
        return
    plain, position, zstd = bytearray(), 0, zstandard.ZstdDecompressor()
    for row, is_compressed in enumerate(packets.has(Packet.DEFLATED, Packet.ZSTD).tolist()):
        start, position = position, _wire.whole_packets(block, position, position + 1)
        try:
            if is_compressed:
                plain += _decompressed(dict(packets.one(row).fields), zstd)
            else:
                plain += block[start:position]
        except (zlib.error, zstandard.ZstdError, ValueError) as error:
            faults.append({"reason": f"a packet of compressed packets is damaged ({error})"})
        if len(plain) > _BLOCK_BYTES or position == len(block):
            yield from _in_blocks(bytes(plain))
            plain.clear()


def _in_blocks(plain: bytes) -> Iterator[Messages]:
    position = 0
    while position < len(plain):
        start, position = position, _wire.whole_packets(plain, position, position + _BLOCK_BYTES)
        yield _packets(plain[start:position])


def _decompressed(fields: dict[int, int | bytes], zstd: zstandard.ZstdDecompressor) -> bytes:
    stored = fields.get(Packet.ZSTD, fields.get(Packet.DEFLATED))
    if not isinstance(stored, bytes):
        raise ValueError("it has a number in place of its bytes")
    if Packet.ZSTD in fields:
        if zstandard.frame_content_size(stored) > _MOST_EXPANDED:
            raise ValueError(f"it claims to expand to more than {_MOST_EXPANDED >> 20} MiB")
        plain = _all_frames(stored, zstd.decompressobj)
    else:
        plain = _all_frames(stored, lambda: zlib.decompressobj(_ZLIB_OR_GZIP))
    if _wire.whole_packets(plain, 0, len(plain)) != len(plain):
        raise ValueError("it does not hold whole packets")
    return plain


def _all_frames(stored: bytes, new_frame: Callable[[], Any]) -> bytes:
    """Decompress frame after frame, since both libraries stop silently at the end of one."""
    plain, position, frame = bytearray(), 0, new_frame()
    while position < len(stored) and len(plain) <= _MOST_EXPANDED:
        frame = new_frame() if frame.eof else frame
        chunk = stored[position : position + _CHUNK_BYTES]
        plain += frame.decompress(chunk)
        position += len(chunk) - len(frame.unused_data)
    if not frame.eof or len(plain) > _MOST_EXPANDED:
        raise ValueError(f"it is cut short, or expands to more than {_MOST_EXPANDED >> 20} MiB")
    return bytes(plain)


def _next_packet(data: mmap.mmap, position: int) -> int:
    """Where sound packets start again after damage, or the end of the data."""
    while (position := data.find(b"\n", position)) >= 0:
        window = data[position : position + 16 * _PROOF_BYTES]
        end = _wire.whole_packets(window, 0, _PROOF_BYTES)
        if end >= _PROOF_BYTES or position + end == len(data):
            packets = _packets(window[:end])
            if not packets.malformed and packets.has(*Packet).all():
                return position
        position += 1
    return len(data)
