"""Threads in the probe at once. They take turns under the GIL, and truly race without it."""

import os
import sysconfig
from collections import Counter
from pathlib import Path

import pyarrow.compute as pc
import pytest
from support import counts, program, python, record, run_recorded, whole_trace

import tracereel

THREADS, ROUNDS, STEPS = 4, 30, 40


def assert_inner_is_in_its_zone(trace):
    """Zones come as they end, so a thread's `inner` is followed by the zone that it lies in."""
    zones = trace.zones.filter(pc.field("name").isin(["inner", "shared"])).sort_by("track")
    track, start, depth = (zones[column].to_numpy() for column in ("track", "start_ns", "depth"))
    is_inner = pc.equal(zones["name"], "inner").to_numpy()
    pairs = is_inner[:-1] & ~is_inner[1:] & (track[:-1] == track[1:]) & (start[1:] < start[:-1])
    assert pairs.any()
    assert (depth[:-1][pairs] == depth[1:][pairs] + 1).all()


def each(trace, name, column):
    """The zones of this name, each with a column of its track. DuckDB would need the GIL."""
    of_track = trace.tracks[column].to_pylist()
    zones = trace.zones.filter(pc.field("name") == name).to_pylist()
    return [(of_track[zone["track"]], zone) for zone in zones]


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="there is a GIL")
def test_the_gil_stays_off():
    package = Path(tracereel.__file__).parent
    modules = [
        ".".join(path.relative_to(package.parent).parts).partition(".cpython")[0]
        for path in package.rglob("*" + sysconfig.get_config_var("EXT_SUFFIX"))
    ]
    assert len(modules) > 3
    check = "import sys; assert not sys._is_gil_enabled()"
    python("-c", f"import {', '.join(modules)}; {check}")
    for compression in ("zstd", "fast"):
        assert not run_recorded("--compression", compression, "--metrics", "-c", check).stderr


@pytest.mark.parametrize("options", [[], ["--c-calls", "--tasks", "--gc"]], ids=["plain", "all"])
def test_counts_are_exact(options):
    trace = record(*options, program("parallel_threads"), THREADS, ROUNDS)
    found = counts(trace)
    workers = {f"worker {index} after {ROUNDS}": ROUNDS * STEPS for index in range(THREADS)}
    depths = {"fresh": 2, "decorated": 3, "named": 4, "step": 5, "bare": 3}
    (base,) = {zone["depth"] for _, zone in each(trace, "work", "name")}
    for name, depth in (depths | {"builtins.divmod": 3} if options else depths).items():
        zones = each(trace, name, "name")
        assert Counter(thread for thread, _ in zones) == workers, name
        assert {zone["depth"] for _, zone in zones} == {base + depth}, name
    assert all(thread.split()[1] == zone["text"] for thread, zone in each(trace, "fresh", "name"))
    for number in range(ROUNDS):
        assert (found[f"new_{number}"], found[f"shared {number}"]) == (THREADS, THREADS * STEPS)
    assert (found["ended by all"], found["awaits"]) == (ROUNDS, THREADS * ROUNDS)
    assert not [name for name in found if name.startswith("off ")]
    assert pc.all(trace.zones["finished"]).as_py()
    assert len(trace.counters) == len(trace.instants) == THREADS * ROUNDS
    if options:
        assert trace.stats(match="^task task$")["count"].to_pylist() == [THREADS * ROUNDS]
        assert found["gc generation 0"] > 0


def test_recordings_start_and_stop_beside_threads():
    assert not python(program("changes_beside_threads"), "restart", 3).stderr
    for number in range(3):
        trace = whole_trace(f"{number}.reel")
        assert counts(trace, thread="MainThread")["inner"] == 1
        assert_inner_is_in_its_zone(trace)


def test_a_thread_that_runs_while_the_hooks_are_removed_loses_no_return():
    """On Python 3.13, an evaluator reports the outer call, and sys.monitoring the inner one."""
    code = """
import threading, tracereel
from tracereel._probe import hooks
inside, may_return = threading.Lock(), threading.Lock()
class Inner:
    def __init__(self):
        inside.release()
        may_return.acquire()
def outer(): Inner()
def remove(remove=hooks.remove):
    remove()
    may_return.release()
    thread.join()
hooks.remove, thread = remove, threading.Thread(target=outer)
inside.acquire(), may_return.acquire()
with tracereel.record("run.reel"):
    thread.start()
    inside.acquire()
"""
    assert not python("-c", code).stderr
    trace = whole_trace()
    finished = [
        zone["finished"]
        for name in ("outer", "Inner.__init__")
        for _, zone in each(trace, name, "name")
    ]
    assert finished == [False, False]


def test_threads_race_to_start_and_stop(pools):
    assert not python(program("changes_beside_threads"), "race_to_start", 1).stderr
    assert [whole_trace(path) for path in os.listdir()]
    assert not os.listdir(pools)


def test_captures_come_and_go_beside_threads():
    assert not python(program("changes_beside_threads"), "capture", 10).stderr
    trace = whole_trace()
    assert counts(trace, thread="MainThread")["inner"] == 10
    assert_inner_is_in_its_zone(trace)


def test_a_call_that_began_keeps_its_end_through_pauses():
    trace = record(program("changes_beside_threads"), "pause", 200)
    assert counts(trace)["inner"] > 0
    assert trace.zones.filter(~pc.field("finished"))["name"].to_pylist() == []


def test_threads_fork_beside_threads():
    trace = record(program("changes_beside_threads"), "fork", 3)
    pids = [pid for pid, _ in each(trace, "fork.<locals>.in_child", "pid")]
    assert len(pids) == len(set(pids)) == 6
    assert_inner_is_in_its_zone(trace)


def test_the_program_ends_beside_threads():
    assert not python(program("changes_beside_threads"), "exit").stderr
    assert counts(whole_trace(), thread="MainThread")["inner"] == 1
