"""The rarer members of events: counters' ids, stacks, and those that we do not know."""

from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._columnar.lookup import is_in, map_pairs, take_texts
from tracereel._model.columns import NumpyArray
from tracereel._model.values import fill_null
from tracereel.formats._chrome.blocks import distinct_values
from tracereel.formats._chrome.skipped import SkipCounter
from tracereel.formats._chrome.stacks import Stacks
from tracereel.formats._shared.trace_events.args import with_members
from tracereel.formats._shared.trace_events.events import Phases
from tracereel.formats._shared.trace_events.roundtrip import as_text

# The splitter gives `[a counter's id,sf,stack,esf,estack]`, and then the keys of unknown members.
_EMPTY = b"[null,null,null,null,null]"
_COUNTER_ID, _STACKS, _UNKNOWN_KEYS = 0, slice(1, 5), slice(5, None)
_HAVE_ARGS = Phases.COMPLETE + Phases.BEGINS + Phases.ENDS + Phases.INSTANTS
_AT_START, _AT_END, _NOWHERE = range(3)


class RareMembers:
    """The rare members of one block's events."""

    def __init__(self, texts: pa.Array) -> None:
        self._indices, self._values = distinct_values(fill_null(texts, _EMPTY))

    def counter_ids(self) -> pa.Array:
        ids = [_counter_id(members[_COUNTER_ID]) for members in self._values]
        return take_texts(ids, self._indices)

    def count_unknown(self, skipped: SkipCounter) -> None:
        for members, count in zip(self._values, np.bincount(self._indices).tolist(), strict=True):
            for key in members[_UNKNOWN_KEYS]:
                skipped.count_member(key, count)

    def args_with_stacks(
        self, args: pa.Array, phase: NumpyArray, stacks: Stacks, skipped: SkipCounter
    ) -> pa.Array:
        has_stack = np.array([members[_STACKS] != [None] * 4 for members in self._values])
        if not has_stack.any():
            return args
        where = np.where(is_in(phase, Phases.ENDS), _AT_END, _AT_START)
        where[~is_in(phase, _HAVE_ARGS)] = _NOWHERE
        skipped.count("stacks of other events", has_stack[self._indices] & (where == _NOWHERE))

        def stack_ids(index: int, where: int) -> str | None:
            if where == _NOWHERE:
                return None
            frame, listed, end_frame, end_listed = self._values[index][_STACKS]
            start, end = stacks.id_of(frame, listed), stacks.id_of(end_frame, end_listed)
            if where == _AT_END:
                start, end = None, start or end
            # Both have the key `stack_id`, which is what `merge` numbers anew.
            found = []
            if start:
                found.append(f'"stack_id":{start}')
            if end:
                found.append(f'"zone end":{{"stack_id":{end}}}')
            return ",".join(found) or None

        indices, texts = map_pairs(self._indices.astype(np.int64), where, stack_ids)
        return with_members(args, take_texts(texts, indices))


def _counter_id(value: Any) -> str | None:
    if isinstance(value, dict):  # id2
        value = value.get("local", value.get("global", value))
    return as_text(value) or None
