"""From a batch of `samples` to the columns of spots."""

import enum
import os
import re

import numpy as np
import pyarrow as pa

from tracereel._analysis.explain.functions import Functions
from tracereel._analysis.explain.sampling._frames import pick_frames
from tracereel._analysis.explain.sampling.spots import PLACE_FIELDS, Setting, SpotColumns, State
from tracereel._analysis.own_code.roles import Role, Roles
from tracereel._model import known_functions as known
from tracereel._model.columns import NumpyArray, appended, to_numpy
from tracereel._model.samples import counts_of, is_native_frame, reasons_of, stacks_of, weights_of
from tracereel._model.source import times_of

_STATES = {
    None: State.RUNNING,
    "cpu": State.CPU,
    "gil": State.GIL,
    "lock": State.NOTIFICATION,
    "io": State.IO,
    "sleep": State.SLEEP,
}
_SYSTEM_BINARY = re.compile(r"(?:lib)?python[\d.]*|lib(?:c|m|pthread|stdc\+\+)[.-]|ld-|.*vdso")
# Of the known waits, these take a lock for their caller. In the others, a lock guards a queue.
_TAKE_A_LOCK = ("multiprocessing.synchronize:SemLock.__enter__",)


class FrameKind(enum.IntEnum):
    """In the order of the constants of `_frames.pyx`."""

    OWN = 0
    LIBRARY = 1
    KNOWN_WAIT = 2
    #: What runs inside it is not the work of the own code that called it.
    SERVER = 3
    IMPORT = 4
    HIDDEN = 5
    SYSTEM_NATIVE = 6
    OTHER_NATIVE = 7


_KINDS_OF_ROLES = {
    Role.OWN: FrameKind.OWN,
    Role.WAIT: FrameKind.KNOWN_WAIT,
    Role.SERVE: FrameKind.SERVER,
    Role.SERVE_AND_WAIT: FrameKind.SERVER,
    Role.IMPORT: FrameKind.IMPORT,
    Role.HIDDEN: FrameKind.HIDDEN,
}


class Reducer:
    def __init__(self, roles: Roles, functions: Functions, track_count: int) -> None:
        self._kinds, self._track_count = _frame_kinds(roles), track_count
        # With a last entry for the site -1.
        self._keys = appended(functions.key_of_site[: len(self._kinds)], np.int32(-1))
        self._owners = appended(functions.owners, np.int32(-1))[self._keys]

    def columns_of(self, batch: pa.RecordBatch) -> SpotColumns:
        stacks = stacks_of(batch)
        picked = np.empty((len(PLACE_FIELDS), len(batch)), np.int32)
        pick_frames(stacks.offsets, stacks.sites, stacks.lines, self._kinds, picked)
        columns = dict(zip(PLACE_FIELDS, picked, strict=True))
        columns["key"] = self._owners.take(columns["key"])
        for name in ("callee", "leaf", "native", "extension"):
            columns[name] = self._keys.take(columns[name])
        lock = to_numpy(batch["lock"], -1)
        first_ns, last_ns = times_of(batch)
        return columns | {
            "track": _known(batch["track"], self._track_count),
            "state": _states(batch, lock, columns["setting"]),
            "is_timed": to_numpy(batch["timed"], False),
            "lock": lock,
            "holder_track": _known(batch["holder_track"], self._track_count),
            "holder_key": self._owners.take(_known(batch["holder_site"], len(self._kinds))),
            "holder_line": to_numpy(batch["holder_line"], 0),
            "count": counts_of(batch),
            "weight_ns": weights_of(batch),
            "first_ns": first_ns,
            "last_ns": last_ns,
        }


def _frame_kinds(roles: Roles) -> NumpyArray:
    by_role = np.array([_KINDS_OF_ROLES.get(role, FrameKind.LIBRARY) for role in Role], np.int8)
    kinds = by_role[roles.table[:, 0]]
    for site, function in zip(roles.sites, roles.functions, strict=False):
        if is_native_frame(site):
            is_system = _SYSTEM_BINARY.match(os.path.basename(site["file"] or ""))
            kinds[site["id"]] = FrameKind.SYSTEM_NATIVE if is_system else FrameKind.OTHER_NATIVE
        elif function in known.HAND_ON:
            kinds[site["id"]] = FrameKind.SERVER
        elif function in _TAKE_A_LOCK:
            kinds[site["id"]] = FrameKind.LIBRARY
    return kinds


def _states(batch: pa.RecordBatch, lock: NumpyArray, settings: NumpyArray) -> NumpyArray:
    numbers, reasons = reasons_of(batch)
    states = np.array([_STATES.get(r, State.OTHER) for r in reasons], np.int32).take(numbers)
    is_mutex = (states == State.NOTIFICATION) & (lock >= 0)
    states[is_mutex & (settings & Setting.IN_KNOWN_WAIT.value == 0)] = State.MUTEX
    return states


def _known(ids: pa.Array, count: int) -> NumpyArray:
    """-1 for a null, and for what a damaged file does not define."""
    numbers = to_numpy(ids, -1)
    return np.where((numbers >= 0) & (numbers < count), numbers, np.int32(-1))
