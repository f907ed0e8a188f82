"""Spots in words. Each claim needs enough samples behind it."""

import os
import re
from collections.abc import Sequence

from tracereel._analysis.explain.evidence import Evidence
from tracereel._analysis.explain.sampling.holders import with_own_holders
from tracereel._analysis.explain.sampling.spots import (
    Spot,
    Spots,
    State,
    alike,
    count_of,
    in_state,
    time_of,
    totals_by,
)
from tracereel._util.wording import counted, duration, location, shortened

#: It takes this many samples to name a line or a state, and this many to give their shares.
FEWEST_TO_NAME, FEWEST_FOR_SHARES = 3, 20
_LEAST_SHARE_OF_A_STATE, _SHARE_IF_STARVED = 0.15, 0.4
STARVED = "The machine had too few CPUs for all that ran, or the container's quota was used up."
_MOST_NAMED = 3
_STATES = {
    State.RUNNING: "running",
    State.CPU: "waiting for a CPU",
    State.GIL: "waiting for the GIL",
    State.MUTEX: "waiting for a lock",
    State.NOTIFICATION: "waiting for another thread",
    State.IO: "waiting for I/O",
    State.SLEEP: "sleeping",
    State.OTHER: "waiting",
}


def estimate(ns: int) -> str:
    """A time that samples gave, with two digits at most."""
    rounded = round(int(ns), 2 - len(str(abs(int(ns)))))
    return re.sub(r"\.?0+ ", " ", text) if "." in (text := duration(rounded)) else text


def listed(words: Sequence[str], most: int = _MOST_NAMED) -> str:
    if len(words) > most + 1:
        words = [*words[:most], counted(len(words) - most, "other")]
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def thread_in_words(evidence: Evidence, track: int) -> str:
    name = evidence.thread_label(track)
    is_plain = "thread" not in name.lower() and evidence.tracks[track]["kind"] == "thread"
    return f"the thread {name}" if is_plain else name


def threads_in_words(evidence: Evidence, tracks: Sequence[int]) -> str:
    if len(tracks) == 1:
        return thread_in_words(evidence, tracks[0])
    names = [shortened(evidence.thread_name(track)) for track in tracks]
    if len(set(names)) < len(names):
        return f"{len(names):,} threads"
    if len({evidence.tracks[track]["pid"] for track in tracks}) == 1:
        names[-1] = evidence.thread_label(tracks[-1])
    return listed(names) if "thread" in names[0].lower() else f"the threads {listed(names)}"


def with_others(evidence: Evidence, first: str, tracks: Sequence[int]) -> str:
    """`first` names the first of these threads."""
    if len(tracks) == 1:
        return first
    pids = {evidence.tracks[track]["pid"] for track in tracks}
    if len(pids) > 1:
        return f"{len(tracks):,} threads of {len(pids):,} processes"
    return f"{first} and {counted(len(tracks) - 1, 'other')}"


def as_opening(words: str) -> str:
    """For the start of a sentence. A name keeps its case."""
    return f"T{words[1:]}" if words.startswith("the thread") else words


def line_label(evidence: Evidence, key: int, line: int) -> str:
    """Like `Functions.label`, with a running line in place of the function's first."""
    functions = evidence.functions
    if not functions.is_own(key) or line <= 0:
        return functions.label(key)
    return f"{functions.name(key)} ({location(functions.sites[key]['file'], int(line))})"


def spot_label(evidence: Evidence, spot: Spot) -> str:
    """Its own function and line, or else the library's function."""
    if spot["key"] >= 0:
        return line_label(evidence, spot["key"], spot["line"])
    return evidence.functions.name(spot["leaf"]) if spot["leaf"] >= 0 else "native code"


def holder_label(evidence: Evidence, wait: Spot) -> str | None:
    if wait["holder_key"] >= 0:
        return line_label(evidence, wait["holder_key"], wait["holder_line"])
    return thread_in_words(evidence, wait["holder_track"]) if wait["holder_track"] >= 0 else None


def where_held(evidence: Evidence, wait: Spot, callers: str = "") -> str:
    """For a lock. The function need not have taken it: it may only be its thread's innermost."""
    return f"{'in' if wait['holder_key'] >= 0 else 'by'} {callers}{holder_label(evidence, wait)}"


def callers_in_words(evidence: Evidence, stack: list[int], key: int) -> str:
    """Such as "main > load > ", if that function is the stack's innermost own one."""
    functions = evidence.functions
    own = [k for k in stack if functions.is_named_own(k) and functions.name(k) != "<module>"]
    return "".join(f"{functions.name(k)} > " for k in own[-3:-1]) if own[-1:] == [key] else ""


def hold(holders: Sequence[str]) -> str:
    return f"{listed(holders, 2)} {'holds' if len(holders) == 1 else 'hold'}"


def line_sentence(evidence: Evidence, spots: Spots, usual_ns: int = 0) -> str:
    """For the spots of one own line: its time, and what the thread did there."""
    file, count = evidence.functions.sites[spots[0]["key"]]["file"], count_of(spots)
    amount = estimate(time_of(spots))
    amount += f" ({counted(count, 'sample')})" if count < FEWEST_FOR_SHARES // 2 else ""
    usually = f" Usually about {estimate(usual_ns)}." if usual_ns else ""
    place = location(file, int(spots[0]["line"]))
    native = _native_sentence(evidence, spots)
    return f"About {amount} is at {place}, {states_in_words(evidence, spots)}.{usually}{native}"


def states_in_words(evidence: Evidence, spots: Spots) -> str:
    """Such as "70% running and 30% waiting for I/O"."""
    first, *others = totals_by(spots, "state")
    least_ns = _LEAST_SHARE_OF_A_STATE * time_of(spots)
    others = [o for o in others if o["weight_ns"] >= least_ns and o["count"] >= FEWEST_TO_NAME]
    words = [_state_in_words(evidence, alike(spots, state, "state")) for state in (first, *others)]
    shares = [state["weight_ns"] / max(1, time_of(spots)) for state in (first, *others)]
    if not others:
        how = "mostly" if shares[0] > 0.5 else "partly"
        return words[0] if shares[0] >= 0.85 else f"{how} {words[0]}"
    if count_of(spots) >= FEWEST_FOR_SHARES:
        words = [f"{5 * round(20 * share)}% {w}" for share, w in zip(shares, words, strict=True)]
    return listed(words)


def starved_lines(spots: Spots) -> list[str]:
    starved = in_state(spots, State.CPU)
    if count_of(starved) < FEWEST_TO_NAME or time_of(starved) < _SHARE_IF_STARVED * time_of(spots):
        return []
    return [STARVED]


def _state_in_words(evidence: Evidence, spots: Spots) -> str:
    state = State(spots[0]["state"])
    if state not in (State.GIL, State.MUTEX):
        return _STATES[state]
    most = totals_by(with_own_holders(evidence, spots), "holder_key")[0]
    holder = holder_label(evidence, most)
    is_rival = state == State.GIL and most["holder_key"] == spots[0]["key"]
    if not holder or is_rival or 2 * most["weight_ns"] <= time_of(spots):
        return _STATES[state]
    held = f"by {holder}" if state == State.GIL else where_held(evidence, most)
    return f"{_STATES[state]} held {held}"


def _native_sentence(evidence: Evidence, spots: Spots) -> str:
    running = in_state(spots, State.RUNNING, State.CPU)
    running = running[running["native"] >= 0]
    if count_of(running) < FEWEST_TO_NAME or 4 * time_of(running) < time_of(spots):
        return ""
    innermost = totals_by(running, "native")[:2]
    is_clear = (innermost["count"] >= FEWEST_TO_NAME) & (
        6 * innermost["weight_ns"] >= time_of(running)
    )
    named = innermost[is_clear]
    # Where the interpreter or libc does the work, the library that asked for it tells more.
    caller = totals_by(running, "extension")[0]
    is_news = caller["extension"] >= 0 and caller["extension"] not in named["native"]
    has_caller = is_news and 2 * caller["weight_ns"] > time_of(running)
    under = f"under {_native_label(evidence, caller['extension'])}" if has_caller else ""
    if not len(named):
        return f" It runs mostly {under}." if under else ""
    how = "mostly" if 2 * time_of(named) > time_of(running) else "partly"
    names = listed([_native_label(evidence, spot["native"]) for spot in named])
    return f" It runs {how} in {names}{under and ', '}{under}."


def _native_label(evidence: Evidence, key: int) -> str:
    site = evidence.functions.sites[key]
    name, library = shortened(site["name"]), os.path.basename(site["file"] or "").partition(".")[0]
    return f"{name} ({library})" if library and not name.startswith(library) else name
