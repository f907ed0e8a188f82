"""Random call trees, and what plain arithmetic says of them."""

from typing import NamedTuple

from hypothesis import strategies as st

import tracereel


class Call(NamedTuple):
    track: str
    path: tuple[str, ...]
    start: int
    end: int
    children: tuple["Call", ...]

    @property
    def name(self):
        return self.path[-1]

    def length(self, low=0, high=2**62):
        return max(0, min(self.end, high) - max(self.start, low))

    def self_time(self, *window):
        return self.length(*window) - sum(child.length(*window) for child in self.children)


_gaps = st.integers(1, 20) | st.integers(1, 10**10)
_shapes = st.recursive(
    st.just([]),
    lambda inner: st.lists(st.tuples(st.sampled_from("abc"), _gaps, _gaps, inner), max_size=4),
    max_leaves=25,
)


def _lay_out(track, shape, path, time, calls):
    siblings = []
    for name, before, tail, inner in shape:
        start = time + before
        children, time = _lay_out(track, inner, (*path, name), start, calls)
        time += tail
        siblings.append(Call(track, (*path, name), start, time, children))
        calls.append(siblings[-1])
    return tuple(siblings), time


@st.composite
def forests(draw):
    """Calls on two tracks, shuffled. The earliest starts at 0."""
    calls = [Call("first", ("root",), 0, 1, ())]
    for track in ("first", "second"):
        _lay_out(track, draw(_shapes), (), 1, calls)
    return draw(st.permutations(calls))


def trace_of(calls, path="forest.reel"):
    with tracereel.Writer(path) as writer:
        for call in calls:
            writer.zone(call.track, call.name, call.start, call.length())
    return tracereel.open(path, strict=True)
