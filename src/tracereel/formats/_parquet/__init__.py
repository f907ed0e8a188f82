"""A folder with a Parquet dataset for each table, as docs/formats/parquet.md describes it."""

import os

MANIFEST = "tracereel.json"
#: A folder gets the later one only if some trace's zones lack calls, as a .reel does.
PLAIN_VERSION, VERSION = 1, 2
TYPED_EVENTS = "typed_events"


def file_name(number: int) -> str:
    """The name of one trace's file in every dataset."""
    return f"part-{number:05}.parquet"


def recognises(path: str, head: bytes) -> bool:
    """A lone Parquet file is no trace, but is recognised so that the reader can say so."""
    return head.startswith(b"PAR1") or is_dataset(path)


def is_dataset(path: str) -> bool:
    has_manifest = os.path.isfile(os.path.join(path, MANIFEST))
    return has_manifest and os.path.isdir(os.path.join(path, "sites"))
