"""A folder with a Parquet dataset for each table, as docs/formats/parquet.md describes it."""

import os

MANIFEST = "tracereel.json"
VERSION = 1
TYPED_EVENTS = "typed_events"


def part_name(number: int) -> str:
    return f"part-{number:05}.parquet"


def recognises(path: str, head: bytes) -> bool:
    """A lone file is no trace, and the reader says where to point instead."""
    return head.startswith(b"PAR1") or is_dataset(path)


def is_dataset(path: str) -> bool:
    return os.path.isfile(os.path.join(path, MANIFEST)) and os.path.isdir(
        os.path.join(path, "sites")
    )
