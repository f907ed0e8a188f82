"""A block of events as columns, in the form that both readers give them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tracereel._model.columns import NumpyArray, to_arrow


class Phases:
    """Chrome's letters for the kinds of events, by what they make. Old spellings are among them."""

    COMPLETE, BEGINS, ENDS, ASYNC = b"X", b"BbS", b"EeF", b"beSF"
    INSTANTS, FLOWS = b"iInRTp", b"stf"
    ON_TRACKS = COMPLETE + BEGINS + ENDS + INSTANTS + FLOWS


class Label(NamedTuple):
    """What many events have in common. For a zone, it becomes the site."""

    name: str | None
    category: str | None = None
    function: str | None = None
    file: str | None = None
    line: int | None = None
    site: int | None = None  # only in a file that defines its sites


class Events(NamedTuple):
    phase: NumpyArray
    track: NumpyArray
    label: NumpyArray  # an index into the block's labels
    ts_ns: NumpyArray
    dur_ns: NumpyArray  # negative for none
    key: NumpyArray  # what ties it to other events: its thread, or else its id
    # Each of these may be None if no event has it.
    text: pa.Array = None
    args: pa.Array = None
    thread_ns: NumpyArray | None = None  # the thread's CPU clock; out of range for none
    thread_dur_ns: NumpyArray | None = None
    ends_in_next: NumpyArray | None = None  # a flow ends in the next zone, not the one around it

    def where(self, is_wanted: NumpyArray) -> "Events":
        if is_wanted.all():
            return self
        rows = np.flatnonzero(is_wanted)

        def taken(column: NumpyArray | pa.Array) -> NumpyArray | pa.Array:
            return column.take(to_arrow(rows) if isinstance(column, pa.Array) else rows)

        return Events._make(None if column is None else taken(column) for column in self)
