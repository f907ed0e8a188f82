"""Reading protobuf: one message, or many of one type as columns."""

import struct
from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt

from tracereel._columnar.binaries import binaries
from tracereel._model.columns import to_numpy
from tracereel.formats._shared.protobuf import _wire

_FIELD = np.dtype([("value", "u8"), ("end", "i8"), ("owner", "i4"), ("number", "i4")])


class Message:
    """A field that is missing, or of another type than asked for, has its default."""

    def __init__(self, data: bytes) -> None:
        self.data, self.fields = data, _wire.fields(data)
        self._last = dict(self.fields)

    def __contains__(self, number: int) -> bool:
        return number in self._last

    def integer(self, number: int) -> int:
        value = self._last.get(number)
        return value if isinstance(value, int) else 0

    def signed(self, number: int) -> int:
        return signed(self.integer(number))

    def text(self, number: int) -> str | None:
        return text_of(self._last.get(number))

    def child(self, number: int) -> "Message":
        value = self._last.get(number)
        return Message(value if isinstance(value, bytes) else b"")

    def children(self, number: int) -> list["Message"]:
        return [Message(v) for n, v in self.fields if n == number and isinstance(v, bytes)]

    def integers(self, number: int) -> list[int]:
        values = (
            [v] if isinstance(v, int) else _wire.unpacked(v) for n, v in self.fields if n == number
        )
        return [value for part in values for value in part]


def signed(value: int) -> int:
    return value - (value >> 63 << 64)


def double(bits: int) -> float:
    return float(struct.unpack("<d", bits.to_bytes(8, "little"))[0])


def text_of(value: Any) -> str | None:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else None


class Messages:
    """`kind` has the numbers of the fields that can be asked for by row."""

    def __init__(self, kind: Iterable[int], data: bytes, starts: Any, ends: Any) -> None:
        self._kind, self._data = kind, data
        self._starts, self._ends = starts.astype(np.int64), ends.astype(np.int64)
        self._spans = _wire.Spans(data, self._starts, self._ends)
        self._distinct: dict[tuple[int, ...], tuple[Any, list[Message]]] = {}
        counts = np.zeros(_wire.NUMBERS, np.int64)
        #: `malformed` counts those that are not protobuf. They have no fields.
        self._columns, self.malformed = self._spans.split(_flags(kind), counts)
        #: How often each field occurs.
        self.counts = {number: int(counts[number]) for number in np.flatnonzero(counts).tolist()}

    def __len__(self) -> int:
        return len(self._starts)

    def one(self, row: int) -> Message:
        return Message(self._data[self._starts[row] : self._ends[row]])

    def has(self, *numbers: int) -> npt.NDArray[np.bool_]:
        found = np.zeros(len(self), np.bool_)
        for number in self._columns.keys() & numbers:
            found |= self._column(number)[1] != 0
        return found

    def integers(self, number: int) -> npt.NDArray[np.int64]:
        """0 where it is missing. An unsigned one may wrap."""
        if number not in self._columns:
            return np.zeros(len(self), np.int64)
        values, ends = self._column(number)
        return np.where(ends < 0, values, 0)

    def repeated(self, number: int, is_fixed: bool = False) -> tuple[Any, Any]:
        """The row of each integer, and the integers. They may be packed."""
        fields = self._named(number)
        if (fields["end"] < 0).all():
            return fields["owner"], fields["value"].astype(np.int64)
        owners: list[int] = []
        values: list[int] = []
        for value, end, owner, _ in fields.tolist():
            packed = self._data[value:end]
            try:
                found = np.frombuffer(packed, "u8").tolist() if is_fixed else _wire.unpacked(packed)
            except ValueError:
                found, self.malformed = [], self.malformed + 1
            values += [value] if end < 0 else found
            owners += [owner] * (len(values) - len(owners))
        return np.array(owners, np.int32), np.array(values, np.uint64).view(np.int64)

    def child(self, number: int, kind: Iterable[int]) -> "Messages":
        """One for each row, which is empty where the field is missing."""
        if number not in self._columns:
            return Messages(kind, b"", *np.zeros((2, len(self)), np.int64))
        starts, ends = self._column(number)
        return Messages(kind, self._data, starts * (ends > 0), np.maximum(ends, 0))

    def all_children(self, number: int, kind: Iterable[int]) -> "Messages":
        """That field must have bytes."""
        fields = self._named(number)
        return Messages(kind, self._data, fields["value"], fields["end"])

    def where(self, is_wanted: npt.NDArray[np.bool_]) -> "Messages":
        if is_wanted.all():
            return self
        return Messages(self._kind, self._data, self._starts[is_wanted], self._ends[is_wanted])

    def distinct(self, *numbers: int) -> tuple[Any, list[Message]]:
        """A number for each row, and what these are: the messages with only the given fields."""
        if numbers not in self._distinct:
            offsets = np.empty(len(self) + 1, np.int64)
            fields = binaries(offsets, self._spans.gather(_flags(numbers), offsets))
            encoded = fields.dictionary_encode()
            messages = list(map(Message, encoded.dictionary.to_pylist()))
            self._distinct[numbers] = to_numpy(encoded.indices), messages
        return self._distinct[numbers]

    def _column(self, number: int) -> Any:
        """Its values; and 0 where it is missing, -1 for a number, or where its bytes end."""
        data = self._columns.get(number) or bytes(16 * len(self))
        return np.frombuffer(data, np.int64).reshape(2, len(self))

    def _named(self, number: int) -> Any:
        found = self._spans.occurrences(number) if number in self.counts else b""
        return np.frombuffer(found, _FIELD)


def _flags(numbers: Iterable[int]) -> Any:
    flags = np.zeros(_wire.NUMBERS, np.bool_)
    flags[list(numbers)] = True
    return flags
