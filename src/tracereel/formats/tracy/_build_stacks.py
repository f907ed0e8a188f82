"""Call stacks for a capture. Each site in one gets a made-up address, each function a symbol."""

import itertools
from typing import Any

import numpy as np

from tracereel._model.columns import to_numpy
from tracereel.formats.tracy import _layout
from tracereel.formats.tracy._capture_builder import MOST_NUMBERED, CaptureBuilder
from tracereel.formats.tracy._layout import ROWS, Extent, extent_of, make_rows
from tracereel.formats.tracy._strings import Numbers

_DEEPEST = 2**16 - 1


def _address(site: Any) -> Any:
    return 0x10000 + 16 * site


class StackList:
    def __init__(self, draft: CaptureBuilder) -> None:
        self._draft = draft
        self._numbers: dict[bytes, int] = {}
        self._is_used = np.zeros(len(draft.sites), np.bool_)

    def add(self, column: Any) -> Numbers:
        """Each stack's number: 0 if it is empty, or if there is no room."""
        sites = to_numpy(column.flatten(), -1)
        is_known = (sites >= 0) & (sites < len(self._is_used))
        self._is_used[sites[is_known]] = True
        ends = np.cumsum(np.append(0, to_numpy(column.value_lengths(), 0)))
        ends = 8 * np.cumsum(np.append(0, is_known))[ends]
        data = _address(sites[is_known].astype(np.int64)).tobytes()
        stacks = (data[a:b][: 8 * _DEEPEST] for a, b in itertools.pairwise(ends.tolist()))
        return np.array(list(map(self._number, stacks)), np.int64)

    def finish(self) -> None:
        draft, used = self._draft, np.flatnonzero(self._is_used)
        sites = [draft.sites[site] for site in used.tolist()]
        name, file, image = (
            draft.short_numbers(np.array([draft.string(site[field] or "") for site in sites], int))
            for field in ("name", "file", "category")
        )
        line = np.array([site["line"] or 0 for site in sites], np.int64).clip(0, 2**32 - 1)
        _, first, functions = np.unique(name << 24 | file, return_index=True, return_inverse=True)
        addresses = _address(used)
        frames = make_rows(
            f"{_layout.FRAME_HEAD} {_layout.FRAME_PART}",
            id=addresses,
            count=1,
            image=image,
            function=name,
            file=file,
            line=line,
            symbol=addresses[first][functions],
        )
        symbols = {"address": addresses, "name": name, "file": file, "line": line, "image": image}
        symbols = {field: values[first] for field, values in symbols.items()}
        draft.capture.update(
            stacks=Extent(
                len(self._numbers),
                lambda: ((len(s) // 8).to_bytes(2, "little") + s for s in self._numbers),
            ),
            stack_frames=extent_of(frames),
            symbols=extent_of(make_rows(ROWS["symbols"], **symbols, size=1)),
            symbol_room=len(first),
        )

    def _number(self, stack: bytes) -> int:
        if stack and len(self._numbers) < MOST_NUMBERED:
            return self._numbers.setdefault(stack, len(self._numbers) + 1)
        return self._numbers.get(stack, 0)
