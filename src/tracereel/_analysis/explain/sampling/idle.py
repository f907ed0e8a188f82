"""The waits in own code that cost the program nothing, and that no known function gives away."""

import numpy as np

from tracereel._analysis.explain.context import Context
from tracereel._analysis.explain.functions import Functions
from tracereel._analysis.explain.sampling.spots import (
    Spots,
    State,
    alike,
    in_state,
    is_in_state,
    time_of,
    times_by,
    totals_by,
)
from tracereel._analysis.own_code import roles
from tracereel._model.columns import NumpyArray, appended
from tracereel._model.rows import Row

_MOST_THREADS, _MOST_FUNCTIONS = 200, 50
_ACCEPT, _SOCKETS = "socket: socket.accept", ("socket: ", "ssl: ", "selectors: ")
_AT_WORK = (State.RUNNING, State.CPU, State.GIL)
_WAITING_OUTSIDE = (State.SLEEP, State.IO, State.OTHER)


def are_idle(spots: Spots, functions: Functions, tracks: list[Row], context: Context) -> NumpyArray:
    """For each spot. Others wait for a thread that serves requests, or holds their lock."""
    needed = appended(context.work["track"], in_state(spots, State.MUTEX)["holder_track"])
    is_candidate = (spots["key"] >= 0) & ~np.isin(spots["track"], needed)
    is_notified = is_candidate & is_in_state(spots, State.NOTIFICATION)
    is_outside = is_candidate & is_in_state(spots, *_WAITING_OUTSIDE)
    in_python = totals_by(spots[spots["leaf"] >= 0], "track", "state", "setting", "key")
    notified = [
        waits["track"]
        for waits in totals_by(spots[is_notified], "track")[:_MOST_THREADS]
        if _waits_for_python(waits, in_python, tracks[waits["track"]]["name"] == "MainThread")
    ]
    running_ns = times_by(in_state(in_python, State.RUNNING), "track", len(tracks))
    quiet = [
        waits
        for waits in totals_by(spots[is_outside], "track")[:_MOST_THREADS]
        if 10 * running_ns[waits["track"]] <= waits["weight_ns"]
    ]
    is_service = bool(len(context.requests))
    in_the_background = [
        w["track"] for w in quiet if _is_in_the_background(w, in_python, is_service)
    ]
    is_idle = is_notified & np.isin(spots["track"], notified)
    is_idle |= is_outside & np.isin(spots["track"], in_the_background)
    is_quiet = is_outside & np.isin(spots["track"], [waits["track"] for waits in quiet])
    return np.asarray(is_idle | is_quiet & _may_wait_for_a_client(spots, functions))


def idle_shares(
    spots: Spots,
    is_idle: NumpyArray,
    functions: Functions,
    callers: NumpyArray,
    callees: NumpyArray,
) -> NumpyArray:
    """For each pair of a caller and a callee, the share of the callee's self time that is idle."""
    is_own, owners = functions.are_own[callees], appended(functions.owners, -1)
    keys = np.where(is_own, owners[callees], owners[callers])
    libraries = np.where(is_own, -1, callees)
    shares, is_waiting = np.zeros(len(callees)), functions.having(roles.WAIT, roles.IDLE)
    for idle in totals_by(spots[is_idle], "key", "callee")[:_MOST_FUNCTIONS]:
        is_its = (keys == idle["key"]) & (libraries == idle["callee"]) & ~is_waiting[callees]
        shares[is_its] = idle["weight_ns"] / max(1, time_of(alike(spots, idle, "key", "callee")))
    return shares


def _waits_for_python(waits: np.void, spots: Spots, is_main: bool) -> bool:
    """Else it waits for a native library's threads, and its line is where that work shows."""
    is_wanted = ~is_in_state(spots, State.NOTIFICATION)
    if is_main:  # Beside it, a thread that only sleeps is a timer, and not what it waits for.
        is_wanted &= ~is_in_state(spots, State.SLEEP)
    others = spots[is_wanted & (spots["track"] != waits["track"])]
    return bool(2 * _times_during(others, waits).sum() >= waits["weight_ns"])


def _may_wait_for_a_client(spots: Spots, functions: Functions) -> NumpyArray:
    """For each spot: whether it reads without a client's library, in a program that listens."""
    if _ACCEPT not in functions.names:
        return np.zeros(len(spots), np.bool_)
    is_plain = np.array([*(name.startswith(_SOCKETS) for name in functions.names), True])
    return np.asarray(is_plain[spots["callee"]] & (spots["state"] == State.IO))


def _is_in_the_background(waits: np.void, spots: Spots, is_service: bool) -> bool:
    """Whether it waits beside a thread that works, or sleeps in a service."""
    if is_service and waits["state"] == State.SLEEP:
        return True
    working = spots[(spots["track"] != waits["track"]) & is_in_state(spots, *_AT_WORK)]
    by_track = np.bincount(working["track"], _times_during(working, waits))
    return bool(by_track.max(initial=0) >= 0.7 * (waits["last_ns"] - waits["first_ns"]) > 0)


def _times_during(spots: Spots, other: np.void) -> NumpyArray:
    """Each one's time between another's first and last sample, if it were evenly spread."""
    starts = np.maximum(spots["first_ns"], other["first_ns"])
    shared = (np.minimum(spots["last_ns"], other["last_ns"]) - starts + 1).clip(min=0)
    return np.asarray(spots["weight_ns"] * (shared / (spots["last_ns"] - spots["first_ns"] + 1)))
