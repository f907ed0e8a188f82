"""Reading protobuf: one message, or many of one type as columns."""

import struct
from typing import Any

import numpy as np
import numpy.typing as npt

from tracereel._model.arrays import to_numpy
from tracereel._model.binaries import binaries
from tracereel.formats._perfetto import _wire

_FIELD = np.dtype([("value", "u8"), ("end", "i8"), ("owner", "i4"), ("number", "i4")])


class Message:
    """A field that is missing, or of another type than asked for, has its default."""

    def __init__(self, data: bytes) -> None:
        self.fields = _wire.fields(data)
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
    def __init__(self, data: bytes, starts: Any, ends: Any) -> None:
        self._data, self._starts, self._ends = data, starts.astype(np.int64), ends.astype(np.int64)
        fields, malformed = _wire.split(data, len(starts), self._starts, self._ends)
        #: How many are not protobuf. They have no fields.
        self.malformed = len(malformed) // 8
        self._fields = np.frombuffer(fields, _FIELD)
        self._numbers = np.minimum(self._fields["number"], 2**16 - 1).astype(np.uint16)
        self._by_number: dict[int, Any] = {}
        counts = np.bincount(self._numbers)
        #: How often each field occurs.
        self.counts = {number: int(counts[number]) for number in np.flatnonzero(counts).tolist()}

    def __len__(self) -> int:
        return len(self._starts)

    def one(self, row: int) -> Message:
        return Message(self._data[self._starts[row] : self._ends[row]])

    def has(self, *numbers: int) -> npt.NDArray[np.bool_]:
        found = np.zeros(len(self), np.bool_)
        for number in numbers:
            found[self._named(number)["owner"]] = True
        return found

    def integers(self, number: int) -> npt.NDArray[np.int64]:
        """0 where it is missing. An unsigned one may wrap."""
        fields, values = self._named(number), np.zeros(len(self), np.int64)
        values[fields["owner"]] = np.where(fields["end"] < 0, fields["value"].view(np.int64), 0)
        return values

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

    def child(self, number: int) -> "Messages":
        """One for each row, which is empty where the field is missing."""
        fields, (starts, ends) = self._with_bytes(number), np.zeros((2, len(self)), np.int64)
        starts[fields["owner"]], ends[fields["owner"]] = fields["value"], fields["end"]
        return Messages(self._data, starts, ends)

    def all_children(self, number: int) -> "Messages":
        fields = self._with_bytes(number)
        return Messages(self._data, fields["value"], fields["end"])

    def where(self, is_wanted: npt.NDArray[np.bool_]) -> "Messages":
        if is_wanted.all():
            return self
        return Messages(self._data, self._starts[is_wanted], self._ends[is_wanted])

    def distinct(self, *numbers: int) -> tuple[Any, list[Message]]:
        """A number for each row, and what these are: the messages with only the given fields."""
        wanted = np.zeros(2**16, np.bool_)
        wanted[list(numbers)] = True
        fields = self._fields.compress(wanted.take(self._numbers))
        offsets = np.empty(len(self) + 1, np.int64)
        data = _wire.gather(self._data, len(fields), fields, len(self), offsets)
        encoded = binaries(offsets, data).dictionary_encode()
        return to_numpy(encoded.indices), list(map(Message, encoded.dictionary.to_pylist()))

    def _named(self, number: int) -> Any:
        if number not in self._by_number:
            rows: Any = np.flatnonzero(self._numbers == number) if number in self.counts else []
            self._by_number[number] = self._fields.take(rows)
        return self._by_number[number]

    def _with_bytes(self, number: int) -> Any:
        fields = self._named(number)
        return fields if (fields["end"] >= 0).all() else fields.compress(fields["end"] >= 0)
