"""Making a call the outermost frame of the samples that were taken during it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tracereel._analysis.names import is_native_name
from tracereel._analysis.own_code.roles import IMPORT, LIBRARY, OUTSIDE, WAIT
from tracereel._model.columns import NumpyArray, filter_rows
from tracereel._model.rows import Row
from tracereel._model.samples import Stacks, stacks_of, with_stacks
from tracereel._model.source import Source
from tracereel._util.text import OUTER_FRAMES

_FOLDED_CALLS = (LIBRARY, WAIT, IMPORT, OUTSIDE)


def rooted(
    samples: pa.RecordBatch, stacks: Stacks, is_root: NumpyArray, may_lack_root: NumpyArray | bool
) -> pa.RecordBatch:
    """Cut off the callers of each stack's outermost root. `is_root` is by frame.

    A stack is read a moment after its time, so one without a root has strayed in, and is dropped.
    """
    roots = stacks.outermost(is_root)
    last_kept = np.where(roots < 0, len(stacks.sites), roots)[stacks.rows]
    inside = stacks.only(np.arange(len(stacks.sites)) <= last_kept)
    return filter_rows(with_stacks(samples, inside), (roots >= 0) | may_lack_root)


class CallRoot:
    """Finds the frame of a zone's site. For a mark, that is the function which it is in."""

    def __init__(self, source: Source, site_id: int) -> None:
        sites = source.table("sites").to_pylist()
        site, is_recording = sites[site_id], source.checked_metadata.python is not None
        is_call = is_function(site) or site["category"] in _FOLDED_CALLS
        #: A mark may outlive its function, and a C++ function may have been inlined.
        self._may_be_missing = not (is_recording and is_call)
        self._site, self._cut_sites = site_id, cut_sites(sites)
        self._holding_sites = [other["id"] for other in sites if is_frame_of(other, site)]

    def apply(self, samples: pa.RecordBatch) -> pa.RecordBatch:
        stacks = stacks_of(samples)
        if not (is_root := stacks.sites == self._site).any():
            is_root = np.isin(stacks.sites, self._holding_sites)
        is_root |= np.isin(stacks.sites, self._cut_sites)
        return rooted(samples, stacks, is_root, self._may_be_missing)


def cut_sites(sites: Sequence[Row]) -> list[int]:
    """Those that stand for the outer part of a very deep stack, in which any call may be."""
    return [site["id"] for site in sites if site["name"] == OUTER_FRAMES]


def is_function(site: Row) -> bool:
    """In a recording: whether its zones are calls of Python, and not marks or built-ins."""
    return bool(site["file"]) and site["function"] in (None, site["name"]) and not site["category"]


def is_frame_of(frame: Row, mark: Row) -> bool:
    """A C++ frame's name has its scope and its parameters, and its file may be spelled longer."""
    if not (frame["file"] and mark["file"] and mark["function"]):
        return False
    name = frame.get("function") or frame["name"] or ""
    return bool(frame["file"].endswith(mark["file"])) and is_native_name(name, mark["function"])
