"""What every reader guarantees, so that the loops behind it need not check."""

from typing import Any, TypeVar

from tracereel._model.rows import TimeRange

#: Times lie closer to zero than this, so that their sums and differences fit in 64 bits.
TIME_LIMIT = 2**62
#: Of lists and objects in metadata. Python's `json` and `pickle` recurse.
MOST_NESTING = 200

_Value = TypeVar("_Value")


def is_valid_range(span: TimeRange) -> bool:
    return -TIME_LIMIT < span[0] <= span[1] < TIME_LIMIT


def check_nesting(value: _Value) -> _Value:
    """Raises ValueError if this value of JSON is nested too deeply."""
    level: list[Any] = [value]
    for _ in range(MOST_NESTING + 1):
        groups = (
            x.values() if isinstance(x, dict) else x for x in level if type(x) in (dict, list)
        )
        if not (level := [item for group in groups for item in group]):
            return value
    raise ValueError(f"it is nested more than {MOST_NESTING} deep")
