"""A trace's counters as columns of numbers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tracereel._model.columns import NumpyArray


class Metric(NamedTuple):
    name: str
    unit: str | None
    kind: str | None
    #: As NumPy spells it, such as "u8".
    type: str


class Block(NamedTuple):
    """Consecutive samples of one track, in the order of time."""

    track: int
    times: NumpyArray
    weights: NumpyArray | None
    #: Each metric's values, by its position in `Series.metrics`.
    columns: Mapping[int, NumpyArray]


class Series(NamedTuple):
    """All the counters of a trace. Each call of `blocks` reads their values anew."""

    metrics: Sequence[Metric]
    #: For each track that has samples, their distinct times in order.
    times: Mapping[int, NumpyArray]
    blocks: Callable[[], Iterator[Block]]
