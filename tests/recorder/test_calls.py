"""Every call is recorded, once."""

import json
import time
from collections import Counter

import pytest
from support import (
    HOOKS,
    PROGRAMS,
    assert_nested,
    compile_library,
    counts,
    program,
    python,
    record,
    whole_trace,
    zones_named,
)

each_hook = pytest.mark.parametrize("hook", HOOKS)


@pytest.fixture(scope="module")
def cprofiles_counts():
    found = Counter()
    for *site, count in json.loads(python(program("library_code"), "cprofile").stdout):
        if not site[0].endswith("cProfile.py"):
            found[tuple(site)] += count
    return found


@pytest.mark.parametrize("hook", [*HOOKS, "budget"])
def test_counts_equal_cprofiles_on_library_code(hook, cprofiles_counts):
    python(program("library_code"), hook)
    rows = whole_trace().stats().to_pylist()
    assert sum(cprofiles_counts.values()) > 50_000
    assert {(r["file"], r["line"], r["name"]): r["count"] for r in rows} == cprofiles_counts


@each_hook
def test_each_resume_is_a_zone_and_exceptions_unwind(hook):
    trace = record("--hook", hook, program("generators_and_exceptions"))
    found = counts(trace)
    assert (found["three"], found["pauses_twice"], found["Pause.__await__"]) == (4, 3, 4)
    assert [zone["depth"] for zone in zones_named(trace, "raises")] == [1, 2, 3, 4, 5]
    assert [zone["depth"] for zone in zones_named(trace, "catches")][:2] == [1, 1]
    assert [zone["depth"] for zone in zones_named(trace, "after")] == [1]
    assert_nested(trace)


@each_hook
def test_threads_that_were_already_running(hook):
    python(program("threads_already_running"), hook)
    trace = whole_trace()
    expected = {"early 1": 1000, "early 2": 2000, "early 3": 3000, "late": 500}
    assert {name: counts(trace, thread=name)["step"] for name in expected} == expected


@each_hook
def test_thousands_of_short_threads(hook):
    trace = record("--hook", hook, program("thousands_of_short_threads"))
    assert counts(trace)["step"] == 60 * 50 * 10
    assert len(set(trace.tracks["name"].to_pylist())) == len(trace.tracks) == 3001


def test_a_c_thread_whose_python_state_comes_and_goes():
    compile_library(PROGRAMS / "calls_back.c", "calls_back.so", "-ldl")
    trace = record(program("is_called_back"))
    for name, depth, count in (("callback", 0, 1000), ("leaf", 1, 2000)):
        assert [zone["depth"] for zone in zones_named(trace, name)] == [depth] * count


def test_more_idle_threads_than_chunks():
    assert counts(record(program("more_idle_threads_than_chunks")))["step"] == 1400


def test_daemon_thread_at_exit():
    trace = record(program("daemon_thread_at_exit"))
    assert counts(trace, thread="daemon")["step"] == 100
    assert [zone["finished"] for zone in zones_named(trace, "forever")] == [False]
    assert trace.metadata["ending"]["clean"]


@each_hook
def test_recursion_100_000_deep(hook):
    trace = record("--hook", hook, program("deep_recursion"))
    found = counts(trace)
    assert (found["down"], found["after"]) == (2 * 100_001, 2)
    assert len(trace.tree(match="down")) > 200_000


def test_deep_recursion_beside_a_busy_thread():
    assert counts(record(program("deep_recursion_beside_a_thread")))["step"] == 1_000_000


@pytest.mark.parametrize("compression", ["fast", "slow", "extreme", "zstd", "zstd:9"])
def test_more_calls_than_the_pool_holds(compression):
    code = "def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)\nfib(27)"
    trace = record("--compression", compression, "--streams", 3, "-c", code)
    fib, module = trace.stats(sort="count").to_pylist()[:2]
    assert fib["count"] == 2 * 317_811 - 1  # F(28)
    assert fib["self_ns"] == fib["outer_ns"] == module["total_ns"] - module["self_ns"]


def test_code_objects_whose_addresses_are_reused():
    code = "for n in range(3000): exec(f'def f{n}(): pass\\nf{n}()', {})"
    found = counts(record("-c", code))
    assert [found[f"f{n}"] for n in range(3000)] == [1] * 3000


def test_times_are_the_monotonic_clocks():
    code = (
        "import time\ndef nap(): time.sleep(0.3)\n"
        "a = time.monotonic_ns(); nap(); print(a, time.monotonic_ns(), file=open('t', 'w'))"
    )
    (zone,) = zones_named(record("-c", code), "nap")
    with open("t") as file:
        before, after = map(int, file.read().split())
    slack = 20_000
    assert (
        before - slack <= zone["start_ns"] <= after + slack - zone["dur_ns"] < time.monotonic_ns()
    )
    assert zone["dur_ns"] >= 300_000_000 - slack
