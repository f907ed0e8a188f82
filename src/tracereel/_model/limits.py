"""What every reader guarantees, so that the loops behind it need not check."""

from typing import Any, TypeVar

from tracereel._model.rows import TimeRange

#: Times lie closer to zero than this, so that their sums and differences fit in 64 bits.
TIME_LIMIT = 2**62
#: How deeply lists and objects may nest in metadata, since `json` and `pickle` recurse.
MOST_NESTING = 200

_Value = TypeVar("_Value")


def is_valid_range(time_range: TimeRange) -> bool:
    start, end = time_range
    return -TIME_LIMIT < start <= end < TIME_LIMIT


def check_nesting(value: _Value) -> _Value:
    """Returns this JSON value, or raises ValueError if it is nested too deeply."""
    level: list[Any] = [value]
    for _ in range(MOST_NESTING + 1):
        groups = (
            x.values() if isinstance(x, dict) else x for x in level if type(x) in (dict, list)
        )
        if not (level := [item for group in groups for item in group]):
            return value
    raise ValueError(f"it is nested more than {MOST_NESTING} deep")
