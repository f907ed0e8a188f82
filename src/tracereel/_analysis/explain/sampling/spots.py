"""Samples without their stacks. A *spot* is all the samples that found a thread doing one thing."""

import enum
from collections.abc import Iterable, Mapping

import numpy as np

from tracereel._columnar.lookup import hash_combine
from tracereel._model.columns import NumpyArray, to_arrow, to_numpy
from tracereel._model.source import EARLIEST, LATEST


class State(enum.IntEnum):
    RUNNING = 0
    CPU = 1
    GIL = 2
    MUTEX = 3
    #: It waits for a word from another thread, as on a queue, an event or a thread's end.
    NOTIFICATION = 4
    IO = 5
    SLEEP = 6
    OTHER = 7


class Setting(enum.IntFlag):
    """What lies between the innermost own function and the innermost frame."""

    IN_KNOWN_WAIT = 1
    IN_IMPORT = 2


#: Functions are given by their keys. -1 is none, also for a track and a lock.
PLACE_FIELDS = (
    # The innermost own function, or the one that a comprehension is written in, and its line.
    # There is none if that function only runs a server, or an import of a library.
    "key",
    "line",
    # The library function that it called, and the innermost Python function.
    "callee",
    "leaf",
    # The innermost native function, and the innermost outside the interpreter and libc.
    "native",
    "extension",
    "setting",
)
IDENTITY_FIELDS = (
    *PLACE_FIELDS,
    *("track", "state", "is_timed", "lock", "holder_track", "holder_key", "holder_line"),
)
_AMOUNT_FIELDS = ("count", "weight_ns", "first_ns", "last_ns")
_TYPE = np.dtype(
    [(name, np.int64 if name == "lock" else np.int32) for name in IDENTITY_FIELDS]
    + [(name, np.int64) for name in _AMOUNT_FIELDS]
)

#: An array whose records have all those fields.
Spots = NumpyArray
Spot = np.void
#: The same as an array for each field, which is quicker to make and to add up.
SpotColumns = Mapping[str, NumpyArray]


def spots_of(columns: SpotColumns, rows: NumpyArray) -> Spots:
    spots = np.empty(len(rows), _TYPE)
    for name in (*IDENTITY_FIELDS, *_AMOUNT_FIELDS):
        spots[name] = columns[name][rows]
    return spots


def joined(pieces: Iterable[Spots]) -> Spots:
    # As bytes, since NumPy would copy records field by field.
    as_bytes = (np.ascontiguousarray(piece).view(np.uint8) for piece in pieces)
    return np.concatenate([np.empty(0, np.uint8), *as_bytes]).view(_TYPE)


def summed(columns: SpotColumns) -> Spots:
    """One spot for all the rows that differ only in their amounts."""
    rows, amounts = _sums(columns, IDENTITY_FIELDS)
    return _with_amounts(spots_of(columns, rows), amounts)


def totals_by(spots: Spots, *fields: str) -> Spots:
    """A sum for each value of these fields, the largest first. The rest is its largest spot's."""
    names = fields or IDENTITY_FIELDS
    rows, amounts = _sums({name: spots[name].copy() for name in (*names, *_AMOUNT_FIELDS)}, names)
    order = np.argsort(-amounts["weight_ns"], kind="stable")
    return _with_amounts(spots.take(rows[order]), {n: v[order] for n, v in amounts.items()})


def _sums(columns: SpotColumns, fields: Iterable[str]) -> tuple[NumpyArray, SpotColumns]:
    """For each group of rows that agree in these fields: its heaviest row, and its amounts."""
    weights = columns["weight_ns"]
    varying = [columns[name] for name in fields if (columns[name] != columns[name][:1]).any()]
    groups = np.zeros(len(weights), np.intp)
    if varying:
        encoded = to_arrow(hash_combine(*varying)).dictionary_encode()
        groups = to_numpy(encoded.indices).astype(np.intp)

    def combined(values: NumpyArray, combine: np.ufunc, start: int) -> NumpyArray:
        found = np.full(groups.max(initial=-1) + 1, start, np.int64)
        combine.at(found, groups, values)
        return found

    is_heaviest = weights == combined(weights, np.maximum, EARLIEST)[groups]
    rows = combined(np.where(is_heaviest, np.arange(len(groups)), LATEST), np.minimum, LATEST)
    return rows, {
        "count": combined(columns["count"], np.add, 0),
        "weight_ns": combined(weights, np.add, 0),
        "first_ns": combined(columns["first_ns"], np.minimum, LATEST),
        "last_ns": combined(columns["last_ns"], np.maximum, EARLIEST),
    }


def _with_amounts(spots: Spots, amounts: SpotColumns) -> Spots:
    for name, values in amounts.items():
        spots[name] = values
    return spots


def only(spots: Spots, is_wanted: NumpyArray) -> Spots:
    return np.compress(is_wanted, spots)


def time_of(spots: Spots) -> int:
    return int(spots["weight_ns"].sum())


def count_of(spots: Spots) -> int:
    return int(spots["count"].sum())


def is_in_state(spots: Spots, *states: State) -> NumpyArray:
    return np.array([state in states for state in State]).take(spots["state"])


def in_state(spots: Spots, *states: State) -> Spots:
    return only(spots, is_in_state(spots, *states))


def alike(spots: Spots, model: Spot, *fields: str) -> Spots:
    """Those that have the model's values in these fields."""
    return only(spots, np.logical_and.reduce([spots[name] == model[name] for name in fields]))


def times_by(spots: Spots, field: str, size: int) -> NumpyArray:
    """The time for each value of a field, from 0 to `size`. That of -1 comes last."""
    times = np.zeros(size + 1, np.int64)
    np.add.at(times, spots[field], spots["weight_ns"])
    return times
