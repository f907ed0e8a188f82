"""Which functions a budget mutes, for given loads."""

from types import SimpleNamespace

import pytest

from tracereel._collector.budget.loads import Loads
from tracereel._collector.budget.muter import Muter

SECOND = 10**9


def muted_of(affordable_calls, **functions):
    """Each function is its calls in one second, and their mean length in ns."""
    names, muted = [None, *functions], set()
    totals = {n: (calls, calls * ns) for n, (calls, ns) in enumerate(functions.values(), 1)}
    tables = SimpleNamespace(
        zones=SimpleNamespace(totals_of=totals.get),
        sites=[SimpleNamespace(file="/app.py" if "own" in str(n) else "/lib/a.py") for n in names],
        library_folders=["/lib"],
        is_chosen=lambda site: False,
        mark_muted=lambda site: muted.add(names[site]),
    )
    loads = Loads(SimpleNamespace(loads=memoryview(bytearray(24 * len(names)))))
    calls = [0, *(calls for calls, _ in functions.values())]
    Muter(loads, range(len(names)), tables).review(calls, SECOND, affordable_calls)
    return muted


def test_a_short_handler_outlasts_the_libraries_around_it():
    libraries = {f"middleware{n}": (500, 900_000) for n in range(4)}
    muted = muted_of(2000, own_handler=(500, 1000), own_tiny=(90_000, 100), **libraries)
    assert (len(muted), "own_tiny" in muted, "own_handler" in muted) == (2, True, False)


@pytest.mark.parametrize(("calls", "muted"), [(400, set()), (50_000, {"waits"})])
def test_long_calls_are_muted_only_in_a_crowd(calls, muted):
    assert muted_of(10, waits=(calls, 2_000_000)) == muted
