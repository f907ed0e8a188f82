"""The .reel format, as docs/formats/reel.md specifies it.

The collector writes it without pyarrow, which only `_reader`, `_writer`, `batches`, `lifts` and
`zones` import.
"""

from tracereel.formats._reel.layout import MAGIC


def recognises(path: str, head: bytes) -> bool:
    # The rest of the magic number shows a file that was mangled as text: the reader says so.
    return head.startswith(MAGIC[:5])
