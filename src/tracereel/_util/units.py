"""Times and sizes as users write them."""

import numbers
import re

from tracereel._errors import UsageError

_NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": 10**9}
_NANOSECONDS |= {"m": 60 * 10**9, "min": 60 * 10**9, "h": 3600 * 10**9}
_BYTES = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_AMOUNT = re.compile(r"\s*+([0-9]{0,40}+)\.?+([0-9]{0,40}+)\s*+([^\W\d]*+)\s*+")


def parse_duration(value: int | str) -> int:
    """Nanoseconds from an integer of them, or from a text such as "1.5s"."""
    if isinstance(value, numbers.Integral) and int(value) >= 0:
        return int(value)
    amount = _amount(value, _NANOSECONDS)
    if amount is None:
        raise UsageError(
            f"{value!r} is not a time; write a number and a unit, such as 1.5s or 200ms"
        )
    return amount


def parse_size(text: str) -> int | None:
    """Bytes from a text such as "100MB"; None if it is not a size."""
    return _amount(text.lower(), _BYTES)


def _amount(text: object, units: dict[str, int]) -> int | None:
    match = isinstance(text, str) and _AMOUNT.fullmatch(text)
    if not match or not match[1] + match[2]:
        return None
    digits = int(match[1] + match[2])
    if digits and match[3] not in units:  # Zero needs no unit.
        return None
    return int(digits * units.get(match[3], 0) // 10 ** len(match[2]))


def parse_seconds(text: str) -> float:
    """A plain number of seconds, or a time with a unit."""
    try:
        return float(text)
    except ValueError:
        return parse_duration(text) / 1e9
