"""Making Arrow arrays from the decoder's columns."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import valid_utf8
from tracereel._model.columns import to_arrow
from tracereel.formats.ctf._types import Number

#: Gives a column's bytes by its number.
Take = Callable[[int], Any]
#: Makes a field's array, given how many values there are.
Build = Callable[[Take, int], Any]


def width_of(number: Number) -> int:
    """In bytes."""
    return next(width for width in (1, 2, 4, 8) if 8 * width >= (number.bits or 64))


def _values(data: Any, number: Number) -> Any:
    letter = {"signed": "i", "float": "f"}.get(number.kind, "u")
    values = np.frombuffer(data, f"{letter}{width_of(number)}")
    if number.kind == "bool":
        return values != 0
    return values.astype(np.float32) if values.dtype == np.float16 else values


def numbers(column: int, number: Number) -> Build:
    return lambda take, count: to_arrow(_values(take(column), number))


def labels(values: Any, number: Number) -> Any:
    """Several labels are joined by |, and none is null."""

    def has(value: int, low: int, high: int) -> bool:
        if number.is_bit_map:
            return any(value >> bit & 1 for bit in range(max(0, low), min(64, high + 1)))
        return low <= value <= high

    def label(value: int) -> str | None:
        named = (number.labels or {}).items()
        return "|".join(n for n, ranges in named if any(has(value, *r) for r in ranges)) or None

    encoded = values.dictionary_encode()
    return pa.array(map(label, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices)


def _offsets(ends: Any) -> Any:
    offsets = np.zeros(len(ends) + 1, np.int32)
    offsets[1:] = ends
    return offsets


def texts(column: int, encoding: str | None) -> Build:
    def build(take: Take, count: int) -> Any:
        offsets, data = _offsets(np.frombuffer(take(column), np.int32)), take(column + 1)
        if encoding == "utf-8":
            return valid_utf8(pa.string(), offsets, data)
        if encoding:
            pairs = itertools.pairwise(offsets.tolist())
            decoded = (str(data[a:b], encoding, "backslashreplace") for a, b in pairs)
            return pa.array(decoded, pa.string())
        return pa.Array.from_buffers(pa.binary(), count, [None, pa.py_buffer(offsets), data])

    return build


def packed_lists(column: int, element: Number) -> Build:
    def build(take: Take, count: int) -> Any:
        ends = np.frombuffer(take(column), np.int32) // width_of(element)
        values = to_arrow(_values(take(column + 1), element))
        return pa.ListArray.from_arrays(to_arrow(_offsets(ends)), values)

    return build


def lists(column: int, element: Build) -> Build:
    def build(take: Take, count: int) -> Any:
        offsets = _offsets(np.cumsum(np.frombuffer(take(column), np.int32)))
        return pa.ListArray.from_arrays(to_arrow(offsets), element(take, int(offsets[-1])))

    return build


def struct_of(fields: Sequence[tuple[str, Any]], count: int) -> Any:
    """DuckDB takes no struct without fields, or with two of one name."""
    if not fields:
        return pa.nulls(count, pa.bool_())
    names = unique_names([name for name, _ in fields])
    return pa.StructArray.from_arrays([array for _, array in fields], names)


def unique_names(names: Sequence[str]) -> list[str]:
    found: dict[str, str] = {}
    for name in names:
        numbered = (f"{name}_{number}" for number in itertools.count(2))
        free = next(n for n in itertools.chain([name], numbered) if n.lower() not in found)
        found[free.lower()] = free
    return list(found.values())


def options(column: int, builds: Sequence[tuple[str, Build]], is_optional: bool) -> Build:
    """A variant is a struct in which only the chosen option is not null."""

    def build(take: Take, count: int) -> Any:
        tags, fields = np.frombuffer(take(column), np.int32), []
        for number, (name, option) in enumerate(builds):
            is_chosen = tags == number
            places = to_arrow(np.cumsum(is_chosen) - 1, is_chosen)
            fields.append((name, option(take, int(is_chosen.sum())).take(places)))
        return fields[0][1] if is_optional else struct_of(fields, count)

    return build
