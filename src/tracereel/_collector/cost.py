"""What recording an event adds to the program's CPU time, on this machine.

The figures are those of real programs, whose caches are cold when a hook runs. They were measured
on one machine, and are scaled by how long a short loop takes here.
"""

import math
import time

# The loop's time on the machine where `benchmarks/overhead.py` measured the costs.
_REFERENCE_LOOP_NS = 15_000
_LOOP_TURNS, _LOOP_TRIES = 300, 12
_RECALIBRATE_AFTER_NS = 1_000_000_000
# A shared machine's speed changes by the second, so a new reading only moves the mean.
_NEW_READING_WEIGHT = 0.2

# The more work lies between two recorded calls, the less of the hook is still in the caches and the
# branch predictor. For each hook: a call's cost at these two spacings.
_DENSE_NS, _SPARSE_NS = 330, 1700
_CALL_NS = {
    "evaluator": (35, 220),
    "profile": (70, 250),
    "monitoring": (65, 250),
    "traps": (195, 400),
}
_EVALUATOR_OF_3_11_NS = (24, 110)
_ROW_NS = 2800.0
_MARK_NS = 45.0
_ARGUMENTS_NS = 380.0
# Even a loop around an empty function spends this share of its recorded time on its own work.
_LEAST_OWN_SHARE = 0.25


def call_cost_ns(hook: str, python: str, spacing_ns: float = math.inf) -> float:
    """What one recorded call adds to the program. `python` is a version, such as "3.13.1".

    `spacing_ns` is the program's CPU time for each recorded call. By default they are far apart.
    """
    dense_ns, sparse_ns = _CALL_NS.get(hook, _CALL_NS["monitoring"])
    if hook == "evaluator" and python.startswith("3.11"):
        dense_ns, sparse_ns = _EVALUATOR_OF_3_11_NS
    slowness = _machine.slowness()
    spacing_ns = min(max(spacing_ns / slowness, _DENSE_NS), _SPARSE_NS)
    coldness = (spacing_ns - _DENSE_NS) / (_SPARSE_NS - _DENSE_NS)
    return (dense_ns + coldness * (sparse_ns - dense_ns)) * slowness


def mark_cost_ns() -> float:
    return _MARK_NS * _machine.slowness()


def arguments_cost_ns() -> float:
    """What `--args` adds for a call's arguments, and again for its result."""
    return _ARGUMENTS_NS * _machine.slowness()


def row_cost_ns() -> float:
    """What one row of context adds to the program, beyond the call that it comes from."""
    return _ROW_NS * _machine.slowness()


def untraced_ns(busy_ns: float, added_ns: float) -> float:
    """A program's CPU time without what recording is estimated to have added."""
    return max(busy_ns - added_ns, _LEAST_OWN_SHARE * busy_ns)


class _Machine:
    def __init__(self) -> None:
        self._slowness = 0.0
        self._measured_ns = 0

    def slowness(self) -> float:
        """How many times as long this machine takes as the one that gave the figures."""
        now_ns = time.monotonic_ns()
        if not self._slowness or now_ns - self._measured_ns >= _RECALIBRATE_AFTER_NS:
            # Each try is far shorter than a time slice, so the best one was not interrupted.
            reading = min(_time_loop() for _ in range(_LOOP_TRIES)) / _REFERENCE_LOOP_NS
            weight = _NEW_READING_WEIGHT if self._slowness else 1.0
            self._slowness += weight * (reading - self._slowness)
            self._measured_ns = now_ns
        return self._slowness


def _time_loop() -> int:
    start_ns = time.perf_counter_ns()
    for number in range(_LOOP_TURNS):
        _pair(number)
    return max(1, time.perf_counter_ns() - start_ns)


def _pair(number: int) -> tuple[int, int]:
    return number, number & 7


_machine = _Machine()
