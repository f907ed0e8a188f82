"""Perfetto's protobuf: its track events."""

import re

from tracereel._util.files import mapped_file

_PACKETS_TO_SEE = 4
_NOT_TEXT = re.compile(rb"[\0-\x08\x0e-\x1a]")


def recognises(path: str, head: bytes) -> bool:
    """The format has no signature, so this wants sound packets that are not text by chance."""
    if not head.startswith(b"\n") or not _NOT_TEXT.search(head):
        return False
    from tracereel.formats._perfetto.fields import OTHER_PACKETS, Packet
    from tracereel.formats._shared.protobuf import _wire

    position, seen = 0, set()
    with mapped_file(path) as data:
        for _ in range(_PACKETS_TO_SEE):
            start, position = position, _wire.whole_packets(data, position, position + 1)
            try:
                for _, packet in _wire.fields(data[start:position]):
                    seen |= {number for number, _ in _wire.fields(packet)}
            except ValueError:
                return False
        return data[position : position + 1] in b"\n" and bool(seen & {*Packet, *OTHER_PACKETS})
