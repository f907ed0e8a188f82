"""Samples without their stacks. A *spot* is all the samples that found a thread doing one thing."""

import enum
from collections.abc import Iterable, Mapping

import numpy as np

from tracereel._columnar.lookup import hash_combine
from tracereel._model.columns import NumpyArray, to_arrow, to_numpy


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
    return np.concatenate([np.empty(0, _TYPE), *pieces])


def summed(columns: SpotColumns) -> Spots:
    """One spot for all the rows that differ only in their amounts."""
    return _summed(columns, IDENTITY_FIELDS)


def totals_by(spots: Spots, *fields: str) -> Spots:
    """A sum for each value of these fields, the largest first. The rest is its largest spot's."""
    order = np.argsort(spots["weight_ns"], kind="stable")
    names = fields or IDENTITY_FIELDS
    totals = _summed({name: spots[name][order] for name in _TYPE.names or ()}, names)
    return totals[np.argsort(-totals["weight_ns"], kind="stable")]


def _summed(columns: SpotColumns, fields: Iterable[str]) -> Spots:
    """The other fields are those of each sum's last row."""
    if not (count := len(columns["count"])):
        return joined([])
    varying = [columns[name] for name in fields if (columns[name] != columns[name][0]).any()]
    groups = np.zeros(count, np.int32)
    if varying:
        groups = to_numpy(to_arrow(hash_combine(*varying)).dictionary_encode().indices)
    last_rows = np.zeros(groups.max() + 1, np.int64)
    np.maximum.at(last_rows, groups, np.arange(count))
    sums = spots_of(columns, last_rows)
    for name, combine in zip(_AMOUNT_FIELDS, (np.add, np.add, np.minimum, np.maximum), strict=True):
        values = np.zeros(len(sums), np.int64) if combine is np.add else sums[name].copy()
        combine.at(values, groups, columns[name])
        sums[name] = values
    return sums


def only(spots: Spots, is_wanted: NumpyArray) -> Spots:
    return np.compress(is_wanted, spots)


def time_of(spots: Spots) -> int:
    return int(spots["weight_ns"].sum())


def count_of(spots: Spots) -> int:
    return int(spots["count"].sum())


def is_in_state(spots: Spots, *states: State) -> NumpyArray:
    return np.isin(spots["state"], states)


def in_state(spots: Spots, *states: State) -> Spots:
    return spots[is_in_state(spots, *states)]


def alike(spots: Spots, model: Spot, *fields: str) -> Spots:
    """Those that have the model's values in these fields."""
    return spots[np.logical_and.reduce([spots[name] == model[name] for name in fields])]


def times_by(spots: Spots, field: str, size: int) -> NumpyArray:
    """The time for each value of a field, from 0 to `size`. That of -1 comes last."""
    times = np.zeros(size + 1, np.int64)
    np.add.at(times, spots[field], spots["weight_ns"])
    return times
