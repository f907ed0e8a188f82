"""The rarer members of events: counters' ids, stacks, and those that we do not know."""

from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._columnar.lookup import is_in, map_pairs
from tracereel._model.columns import to_arrow
from tracereel.formats._chrome.blocks import distinct_values
from tracereel.formats._chrome.skipped import Unread
from tracereel.formats._chrome.stacks import Stacks
from tracereel.formats._shared.trace_events import importer as assembly
from tracereel.formats._shared.trace_events.args import with_members
from tracereel.formats._shared.trace_events.roundtrip import as_text

_EMPTY = b"[null,null,null,null,null]"
_COUNTER_ID, _STACKS, _UNKNOWN_KEYS = 0, slice(1, 5), slice(5, None)
_HAVE_ARGS = assembly.WHOLE + assembly.BEGINS + assembly.ENDS + assembly.INSTANTS
_AT_START, _AT_END, _NOWHERE = range(3)


class Notes:
    """Those of one block, as the splitter gives them."""

    def __init__(self, texts: Any) -> None:
        self._numbers, self._notes = distinct_values(texts.fill_null(_EMPTY))

    def counter_ids(self) -> Any:
        ids = [_counter_id(note[_COUNTER_ID]) for note in self._notes]
        return pa.array(ids, pa.string()).take(to_arrow(self._numbers))

    def count_unknown(self, unread: Unread) -> None:
        for note, count in zip(self._notes, np.bincount(self._numbers).tolist(), strict=True):
            for key in note[_UNKNOWN_KEYS]:
                unread.count_member(key, count)

    def args_with_stacks(self, args: Any, phase: Any, stacks: Stacks, unread: Unread) -> Any:
        has_stack = np.array([note[_STACKS] != [None] * 4 for note in self._notes])
        if not has_stack.any():
            return args
        where = np.where(is_in(phase, assembly.ENDS), _AT_END, _AT_START)
        where[~is_in(phase, _HAVE_ARGS)] = _NOWHERE
        unread.count("stacks of other events", has_stack[self._numbers] & (where == _NOWHERE))

        def members(number: int, where: int) -> str | None:
            if where == _NOWHERE:
                return None
            frame, listed, end_frame, end_listed = self._notes[number][_STACKS]
            start, end = stacks.id_of(frame, listed), stacks.id_of(end_frame, end_listed)
            if where == _AT_END:
                start, end = None, start or end
            # Both have the key `stack_id`, which is what `merge` numbers anew.
            found = [f'"stack_id":{start}'] if start else []
            found += [f'"zone end":{{"stack_id":{end}}}'] if end else []
            return ",".join(found) or None

        places, texts = map_pairs(self._numbers.astype(np.int64), where, members)
        return with_members(args, pa.array(texts, pa.string()).take(to_arrow(places)))


def _counter_id(value: Any) -> str | None:
    if isinstance(value, dict):  # id2
        value = value.get("local", value.get("global", value))
    return as_text(value) or None
