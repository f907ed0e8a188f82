"""Reading protobuf: one message, or many of one type as columns."""

import struct
from collections.abc import Iterable

import numpy as np

from tracereel._columnar.binaries import binaries
from tracereel._model.columns import NumpyArray, to_numpy
from tracereel.formats._shared.protobuf import _wire

# As Field in _wire.pyx. For bytes, `value` and `end` are offsets; for a number, `end` is negative.
_FIELD = np.dtype([("value", "u8"), ("end", "i8"), ("owner", "i4"), ("number", "i4")])


class Message:
    """One message. A field that is missing, or of another type than asked for, has its default."""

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
        """The values of a repeated field, packed or not."""
        values: list[int] = []
        for field, value in self.fields:
            if field == number:
                values += [value] if isinstance(value, int) else _wire.unpacked(value)
        return values


def signed(value: int) -> int:
    return value - (value >> 63 << 64)


def double(bits: int) -> float:
    return float(struct.unpack("<d", bits.to_bytes(8, "little"))[0])


def text_of(value: int | bytes | None) -> str | None:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else None


class Messages:
    """Many messages of one type, a row each, which lie between `starts` and `ends` in `data`.

    `schema` has the numbers of the fields that can be asked for as columns.
    """

    def __init__(
        self, schema: Iterable[int], data: bytes, starts: NumpyArray, ends: NumpyArray
    ) -> None:
        self._schema, self._data = schema, data
        self._starts, self._ends = starts.astype(np.int64), ends.astype(np.int64)
        self._native = _wire.MessageRanges(data, self._starts, self._ends)
        self._distinct: dict[tuple[int, ...], tuple[NumpyArray, list[Message]]] = {}
        counts = np.zeros(_wire.NUMBERS, np.int64)
        #: `malformed` counts those that are not protobuf. They have no fields.
        self._columns, self.malformed = self._native.split(_flags(schema), counts)
        #: How often each field occurs.
        self.counts = {number: int(counts[number]) for number in np.flatnonzero(counts).tolist()}

    def __len__(self) -> int:
        return len(self._starts)

    def one(self, row: int) -> Message:
        return Message(self._data[self._starts[row] : self._ends[row]])

    def has(self, *numbers: int) -> NumpyArray:
        """Which rows have any of these fields."""
        found = np.zeros(len(self), np.bool_)
        for number in self._columns.keys() & numbers:
            found |= self._column(number)[1] != 0
        return found

    def integers(self, number: int) -> NumpyArray:
        """A field as int64, with 0 where it is missing. An unsigned one may wrap."""
        if number not in self._columns:
            return np.zeros(len(self), np.int64)
        values, ends = self._column(number)
        return np.where(ends < 0, values, 0)

    def repeated(self, number: int, is_fixed: bool = False) -> tuple[NumpyArray, NumpyArray]:
        """All the integers of a repeated field, packed or not: their rows, and their values."""
        fields = self._occurrences(number)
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

    def child(self, number: int, schema: Iterable[int]) -> "Messages":
        """Each row's message in this field, which is empty where the field is missing."""
        if number not in self._columns:
            return Messages(schema, b"", *np.zeros((2, len(self)), np.int64))
        starts, ends = self._column(number)
        return Messages(schema, self._data, np.where(ends > 0, starts, 0), np.maximum(ends, 0))

    def all_children(self, number: int, schema: Iterable[int]) -> "Messages":
        """The messages of a repeated field, from all rows. None of them may be a number."""
        fields = self._occurrences(number)
        return Messages(schema, self._data, fields["value"], fields["end"])

    def where(self, is_wanted: NumpyArray) -> "Messages":
        if is_wanted.all():
            return self
        return Messages(self._schema, self._data, self._starts[is_wanted], self._ends[is_wanted])

    def distinct(self, *numbers: int) -> tuple[NumpyArray, list[Message]]:
        """The distinct messages, counting only these fields: each row's index, and their list."""
        if numbers not in self._distinct:
            offsets = np.empty(len(self) + 1, np.int64)
            fields = binaries(offsets, self._native.gather(_flags(numbers), offsets))
            encoded = fields.dictionary_encode()
            messages = list(map(Message, encoded.dictionary.to_pylist()))
            self._distinct[numbers] = to_numpy(encoded.indices), messages
        return self._distinct[numbers]

    def _column(self, number: int) -> NumpyArray:
        """A field's values, and its ends: 0 if missing, -1 for a number, or where its bytes end."""
        return np.frombuffer(self._columns[number], np.int64).reshape(2, len(self))

    def _occurrences(self, number: int) -> NumpyArray:
        found = self._native.occurrences(number) if number in self.counts else b""
        return np.frombuffer(found, _FIELD)


def _flags(numbers: Iterable[int]) -> NumpyArray:
    flags = np.zeros(_wire.NUMBERS, np.bool_)
    flags[list(numbers)] = True
    return flags
