"""asyncio and greenlets."""

import asyncio
import json
from pathlib import Path

import pytest
from support import (
    HOOKS,
    assert_nested,
    counts,
    counts_by,
    end_of,
    program,
    python,
    record,
    record_in_code,
    run_recorded,
    whole_trace,
    zones_named,
)

import tracereel

MS = 10**6
SLACK = 20_000


@pytest.mark.parametrize("flags", ["", "--tasks", "--manual", "--manual --tasks", "--include work"])
def test_a_zone_across_an_await_lies_on_its_tasks_track(flags):
    trace = record(*flags.split(), program("zones_across_awaits"))
    times = json.loads(Path("times.json").read_text())
    requests = zones_named(trace, "request")
    assert [zone["thread"] for zone in requests] == ["client 2", "client 1", "client 3"]
    for zone in requests:
        number, (before, after) = int(zone["thread"][-1]), times[zone["thread"]]
        assert (zone["kind"], zone["text"]) == ("task", f"of {number}")
        assert zone["dur_ns"] > 19 * MS * number
        assert before - SLACK <= zone["start_ns"] < end_of(zone) <= after + SLACK
        queries = [q for q in zones_named(trace, "query") if q["track"] == zone["track"]]
        assert [q["depth"] for q in queries] == [zone["depth"] + 1] * 2
        assert zone["depth"] == ("--tasks" in flags)
    assert counts(trace)["step"] == (0 if "--manual" in flags else 30)
    assert_nested(trace)


@pytest.mark.parametrize("hook", HOOKS)
def test_a_cancelled_task(hook):
    trace = record("--tasks", "--hook", hook, program("cancelled_task"))
    (waiting,), (life,) = zones_named(trace, "waiting"), zones_named(trace, "cancelled")
    (main,), (never,) = zones_named(trace, "Task-1"), zones_named(trace, "never started")
    assert (waiting["thread"], waiting["track"]) == ("cancelled", life["track"])
    assert all(zone["finished"] for zone in (waiting, life, main, never))
    assert 49 * MS < waiting["dur_ns"] <= life["dur_ns"]
    assert end_of(never) < end_of(life) < end_of(main)
    assert trace.sites["name"][life["site"]].as_py() == "task waits"
    assert_nested(trace)


def test_thousands_of_tasks():
    trace = record("--tasks", program("thousands_of_tasks"))
    assert list(counts_by(trace, "waiting", "id").values()) == [1] * 3000
    (lives,) = trace.stats(match="^task job$").to_pylist()
    assert (lives["count"], lives["unfinished"]) == (3000, 0)


def test_tasks_without_zones_get_no_track():
    trace = record("-c", "import asyncio; asyncio.run(asyncio.sleep(0.01))")
    assert trace.tracks["kind"].to_pylist() == ["thread"]


@pytest.mark.parametrize("flags", [*(f"--hook={hook}" for hook in HOOKS), "--manual", "--c-calls"])
def test_greenlets(flags):
    trace = record(flags, program("greenlets"))
    zones = zones_named(trace, "job zone")
    assert [(zone["kind"], zone["thread"]) for zone in zones] == [
        ("task", f"job {number}") for number in (1, 2, 3)
    ]
    assert all(zone["dur_ns"] > 25 * MS * number for number, zone in enumerate(zones, 1))
    assert_nested(trace)
    if flags != "--manual":
        steps = counts_by(trace, "step", "name")
        assert [steps.pop(name) for name in ("job 1", "job 2", "job 3")] == [300, 600, 900]
        assert (steps.pop("MainThread"), list(steps.values())) == (7, [1] * 2000)
        callers = {row["name"]: row["count"] for row in trace.callers("nap").to_pylist()}
        assert callers == {"job zone": 9, "nap": 3 * (1 + 2 + 3), "victim": 1}


def test_the_api_stops_under_gevents_patches():
    assert counts(record_in_code("greenlets"))["job"] == 3


def test_a_task_whose_entry_was_not_recorded_takes_no_others_end():
    shared = tracereel.zone("shared")

    async def wait(seconds):
        with shared:
            await asyncio.sleep(seconds)
        tracereel.message(seconds)

    async def main():
        recorded = asyncio.create_task(wait(0.01))
        await asyncio.sleep(0)
        tracereel.pause()
        unrecorded = asyncio.create_task(wait(0.05))
        await asyncio.sleep(0)
        tracereel.resume()
        await asyncio.gather(recorded, unrecorded)

    with tracereel.record("run.reel"):
        asyncio.run(main())
    trace = whole_trace()
    (zone,) = zones_named(trace, "shared")
    assert end_of(zone) <= trace.instants["ts_ns"][0].as_py()


def test_a_zone_whose_end_was_dropped_ends_with_its_task():
    run_recorded("--on-full", "drop", "--tasks", program("ends_are_dropped"))
    trace = tracereel.open("run.reel")
    (life,), (zone,) = zones_named(trace, "job"), zones_named(trace, "waiting")
    assert (life["finished"], zone["finished"]) == (True, False)
    assert end_of(zone) == end_of(life)


def test_a_recording_stops_while_the_probe_asks_a_task():
    """The probe runs the program's code there, and so another thread could do the same."""
    code = """if True:
        import asyncio, tracereel
        class Task(asyncio.Task):
            def get_coro(self):
                tracereel.stop()
                return super().get_coro()
        async def inner(): pass
        async def main(): await Task(inner())
        tracereel.start("run.reel", tasks=True)
        asyncio.run(main())
        assert tracereel.stop() is None
    """
    python("-c", code)
    whole_trace()


def test_a_thread_without_greenlets_gets_no_state_in_that_library():
    """Its end would take a lock that a child of fork may inherit."""
    pytest.importorskip("greenlet")
    source = """
import contextvars, threading, greenlet._greenlet as g
def count(): print(g.get_total_main_greenlets() - before)
before = g.get_total_main_greenlets()
threading.Thread(target=contextvars.Context().run, args=(count,)).start()
"""
    assert run_recorded("-c", source).stdout == "0\n"
