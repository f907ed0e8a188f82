"""Making Arrow arrays from the decoder's columns."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from tracereel._columnar.arrays import valid_utf8
from tracereel._columnar.lookup import map_to_texts
from tracereel._model.columns import NumpyArray, to_arrow
from tracereel._model.values import array_of
from tracereel.formats.ctf._types import Number

#: Gives a column's bytes by its number.
ColumnBytes = Callable[[int], pa.Buffer]
#: Makes a field's array, given how many values there are.
ArrayBuilder = Callable[[ColumnBytes, int], pa.Array]


def width_of(number: Number) -> int:
    """How many bytes the decoder gives each value."""
    return next(width for width in (1, 2, 4, 8) if 8 * width >= (number.bits or 64))


def _values(data: pa.Buffer, number: Number) -> NumpyArray:
    letter = {"signed": "i", "float": "f"}.get(number.kind, "u")
    values = np.frombuffer(data, f"{letter}{width_of(number)}")
    if number.kind == "bool":
        return values.astype(np.bool_)
    return values.astype(np.float32) if values.dtype == np.float16 else values


def numbers(column: int, number: Number) -> ArrayBuilder:
    return lambda column_bytes, count: to_arrow(_values(column_bytes(column), number))


def labels(values: pa.Array, number: Number) -> pa.Array:
    """Each value's labels in an enumeration or a bit map, joined by |. Without any, it is null."""

    def has(value: int, low: int, high: int) -> bool:
        if number.is_bit_map:
            return any(value >> bit & 1 for bit in range(max(0, low), min(64, high + 1)))
        return low <= value <= high

    def label(value: int) -> str | None:
        named = (number.labels or {}).items()
        return "|".join(n for n, ranges in named if any(has(value, *r) for r in ranges)) or None

    return map_to_texts(values, label)


def _offsets(ends: NumpyArray) -> NumpyArray:
    offsets = np.frombuffer(pa.allocate_buffer(4 * (len(ends) + 1)), np.int32)
    offsets[0], offsets[1:] = 0, ends
    return offsets


def texts(column: int, encoding: str | None) -> ArrayBuilder:
    def build(column_bytes: ColumnBytes, count: int) -> pa.Array:
        offsets = _offsets(np.frombuffer(column_bytes(column), np.int32))
        data = column_bytes(column + 1)
        if encoding == "utf-8":
            if np.frombuffer(data, np.uint8).max(initial=0) < 128:
                return pa.Array.from_buffers(
                    pa.string(), count, [None, pa.py_buffer(offsets), data]
                )
            return valid_utf8(pa.string(), offsets, data)
        if encoding:
            pairs = itertools.pairwise(offsets.tolist())
            decoded = (str(data[a:b], encoding, "backslashreplace") for a, b in pairs)
            return array_of(decoded, pa.string())
        return pa.Array.from_buffers(pa.binary(), count, [None, pa.py_buffer(offsets), data])

    return build


def packed_lists(column: int, element: Number) -> ArrayBuilder:
    def build(column_bytes: ColumnBytes, count: int) -> pa.Array:
        ends = np.frombuffer(column_bytes(column), np.int32) // width_of(element)
        values = to_arrow(_values(column_bytes(column + 1), element))
        return pa.ListArray.from_arrays(to_arrow(_offsets(ends)), values)

    return build


def lists(column: int, element: ArrayBuilder) -> ArrayBuilder:
    def build(column_bytes: ColumnBytes, count: int) -> pa.Array:
        offsets = _offsets(np.cumsum(np.frombuffer(column_bytes(column), np.int32)))
        return pa.ListArray.from_arrays(to_arrow(offsets), element(column_bytes, int(offsets[-1])))

    return build


def struct_of(fields: Sequence[tuple[str, pa.Array]], count: int) -> pa.Array:
    """An array of structs that DuckDB takes: not without fields, nor with two of one name."""
    if not fields:
        return pa.nulls(count, pa.bool_())
    names = unique_names([name for name, _ in fields])
    return pa.StructArray.from_arrays([array for _, array in fields], names)


def unique_names(names: Sequence[str]) -> list[str]:
    """Number the names that repeat an earlier one, in any case."""
    found: dict[str, str] = {}
    for name in names:
        numbered = (f"{name}_{number}" for number in itertools.count(2))
        free = next(n for n in itertools.chain([name], numbered) if n.lower() not in found)
        found[free.lower()] = free
    return list(found.values())


def options(
    column: int, builds: Sequence[tuple[str, ArrayBuilder]], is_optional: bool
) -> ArrayBuilder:
    """A variant is a struct in which only the chosen option is not null."""

    def build(column_bytes: ColumnBytes, count: int) -> pa.Array:
        tags, fields = np.frombuffer(column_bytes(column), np.int32), []
        for number, (name, option) in enumerate(builds):
            is_chosen = tags == number
            indices = to_arrow(np.cumsum(is_chosen) - 1, is_chosen)
            fields.append((name, option(column_bytes, int(is_chosen.sum())).take(indices)))
        return fields[0][1] if is_optional else struct_of(fields, count)

    return build
