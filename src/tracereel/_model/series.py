"""A trace's counters as columns of numbers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy.typing as npt

_Numbers = npt.NDArray[Any]


class Metric(NamedTuple):
    name: str
    unit: str | None
    kind: str | None
    #: As NumPy spells it, such as "u8".
    type: str


class Block(NamedTuple):
    """Some samples of one track, by time."""

    track: int
    times: _Numbers
    weights: _Numbers | None
    #: By the metric's number.
    columns: Mapping[int, _Numbers]


class Series(NamedTuple):
    metrics: Sequence[Metric]
    #: For each track that has samples, their distinct times in order.
    times: Mapping[int, _Numbers]
    blocks: Callable[[], Iterator[Block]]
