"""Call stacks for a capture. Each line in one gets a made-up address, each function a symbol."""

import itertools

import numpy as np
import pyarrow as pa

from tracereel._model.columns import NumpyArray
from tracereel._model.samples import stacks_of
from tracereel._util.ids import Interner
from tracereel.formats.tracy import _layout
from tracereel.formats.tracy._capture_builder import MOST_NUMBERED, CaptureBuilder
from tracereel.formats.tracy._layout import LazyList, lazy_list_of, make_list, make_rows

_DEEPEST = 2**16 - 1


def _addresses(places: NumpyArray) -> NumpyArray:
    return np.asarray(0x10000 + 16 * places, np.int64)


class StackList:
    def __init__(self, builder: CaptureBuilder) -> None:
        self._builder = builder
        self._numbers = Interner[bytes](first=1)
        #: Each site and running line, as one number. The line is 0 where the site's own serves.
        self._places = Interner[int]()

    def add(self, batch: pa.RecordBatch) -> NumpyArray:
        """Add a batch's stacks. Returns each one's number: 0 if it is empty, or finds no room."""
        found = stacks_of(batch).among(len(self._builder.sites))
        places = found.sites.astype(np.int64) << 32 | found.lines.clip(0)
        distinct, positions = np.unique(places, return_inverse=True)
        numbers = np.array([self._places[place] for place in distinct.tolist()], np.int64)
        data, ends = _addresses(numbers[positions]).tobytes(), 8 * found.offsets
        stacks = (data[a:b][: 8 * _DEEPEST] for a, b in itertools.pairwise(ends.tolist()))
        return np.array(list(map(self._number, stacks)), np.int64)

    def finish(self) -> None:
        """Put the stacks, their frames and their symbols into the capture."""
        builder, places = self._builder, np.array(list(self._places), np.int64)
        sites = [builder.sites[site] for site in (places >> 32).tolist()]
        name, file, image = (
            builder.short_numbers([builder.string(site[field] or "") for site in sites])
            for field in ("name", "file", "category")
        )
        line = np.array([site["line"] or 0 for site in sites], np.int64).clip(0, 2**32 - 1)
        _, first, functions = np.unique(name << 24 | file, return_index=True, return_inverse=True)
        addresses = _addresses(np.arange(len(places)))
        running = places & 0xFFFFFFFF
        frames = make_rows(
            f"{_layout.FRAME_HEAD} {_layout.FRAME_CALL}",
            id=addresses,
            count=1,
            image=image,
            function=name,
            file=file,
            line=np.where(running, running, line),
            symbol=addresses[first][functions],
        )
        symbols = {"address": addresses, "name": name, "file": file, "line": line, "image": image}
        symbols = {field: values[first] for field, values in symbols.items()}
        builder.capture.update(
            stacks=LazyList(
                len(self._numbers),
                lambda: ((len(s) // 8).to_bytes(2, "little") + s for s in self._numbers),
            ),
            stack_frames=lazy_list_of(frames),
            symbols=make_list("symbols", **symbols, size=1),
            symbol_room=len(first),
        )

    def _number(self, stack: bytes) -> int:
        if stack and len(self._numbers) < MOST_NUMBERED:
            return self._numbers[stack]
        return self._numbers.get(stack, 0)
