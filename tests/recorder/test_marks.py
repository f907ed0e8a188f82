"""Zones, spans, counters, messages and frames made by hand."""

import asyncio
import inspect
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import assert_nested, counts, end_of, program, record, whole_trace, zones_named

import tracereel


@pytest.mark.parametrize("flags", [[], ["--manual"]])
def test_every_kind_of_mark(flags):
    trace = record(*flags, program("marks"))
    assert_nested(trace)
    sites = {site["name"]: site for site in trace.sites.to_pylist()}
    assert [sites["load"][k] for k in ("color", "category", "file", "line")] == [
        0xFF0000,
        "disk",
        "load.c",
        7,
    ]
    assert (sites["named"]["color"], sites["named"]["function"]) == (0x102030, "decorated")
    assert (sites["first"]["file"], sites["first"]["line"]) == (program("marks"), 30)
    (load,) = zones_named(trace, "load")
    assert (load["thread"], load["text"]) == ("boss", "users.csv\norders.csv")
    assert json.loads(load["args"]) == {"value": 42}
    assert load["dur_ns"] > 19_900_000

    (first,), (second,) = zones_named(trace, "first"), zones_named(trace, "second")
    assert first["start_ns"] <= second["start_ns"] <= end_of(first) <= end_of(second)
    (handed_over,) = zones_named(trace, "handed over")
    assert (handed_over["finished"], handed_over["text"]) == (True, "job 1")

    counters = trace.counters.select(["name", "value", "unit", "int_value", "uint_value"])
    assert [tuple(row.values()) for row in counters.to_pylist()] == [
        ("queue", 3.0, None, 3, None),
        ("bytes", 2.0**63, "B", None, 2**63 + 1),
        ("load", 0.5, None, None, None),
    ]
    assert trace.instants["name"].to_pylist() == ["warm", "x" * 100_000]
    assert trace.instants["level"].to_pylist() == ["info", "error"]
    frames = trace.frames.to_pylist()
    assert [end_of(frame) for frame in frames[:2]] == [frame["start_ns"] for frame in frames[1:]]

    found = counts(trace)
    assert (found["bare"], found["named"], found["around the pause"]) == (1, 1, 1)
    assert found["unmarked"] == (0 if flags else 2)
    if flags:
        assert found.total() == 7


def test_marks_do_nothing_when_not_recording():
    with tracereel.zone("early") as zone:
        zone.text("unheard")
        tracereel.counter("unheard", 1)
        tracereel.start("run.reel", manual=True)
    tracereel.end()
    with tracereel.zone("late"):
        tracereel.stop()
    trace = whole_trace()
    assert [(z["name"], z["finished"]) for z in trace.zones.to_pylist()] == [("late", False)]
    assert len(trace.counters) == 0


def test_a_decorated_function_keeps_its_kind_and_its_results():
    @tracereel.zone("generator")
    def generator():
        """Its text."""
        return (yield 1)

    @tracereel.zone("coroutine")
    async def coroutine():
        await asyncio.sleep(0.02)
        return [item async for item in stream()]

    @tracereel.zone("stream")
    async def stream():
        yield 1
        yield 2

    assert inspect.isgeneratorfunction(generator)
    assert inspect.iscoroutinefunction(coroutine)
    assert inspect.isasyncgenfunction(stream)
    assert generator.__doc__ == "Its text."
    with tracereel.record("run.reel"):
        running = generator()
        assert next(running) == 1
        with pytest.raises(StopIteration, match="sent"):
            running.send("sent")
        assert asyncio.run(coroutine()) == [1, 2]
    trace = whole_trace()
    assert [counts(trace)[name] for name in ("generator", "coroutine", "stream")] == [1, 1, 1]
    assert zones_named(trace, "coroutine")[0]["dur_ns"] > 19_000_000
    assert_nested(trace)


def step():
    pass


def test_a_span_that_escapes_after_its_children_were_stored():
    def opener():
        span = tracereel.begin("request")
        for _ in range(300_000):  # more than the pool holds
            step()
        return span

    with tracereel.record("run.reel"):
        tracereel.end(opener())
    trace = whole_trace()
    assert trace.sql("select distinct depth from zones where name = 'step'")[0].to_pylist() == [1]
    assert trace.callers("step")["count"].to_pylist() == [300_000]


def test_a_bare_decorator_on_a_coroutine_is_counted_apart_from_its_resumes():
    @tracereel.zone
    async def job():
        await asyncio.sleep(0)

    with tracereel.record("run.reel"):
        asyncio.run(job())
    found = counts(whole_trace())
    assert (found[job.__qualname__], found[f"{job.__qualname__} (running)"]) == (1, 2)


@pytest.mark.parametrize("how", ["before the recording", "paused", "switched off"])
def test_an_entry_that_was_not_recorded_ends_no_other(how):
    zone, inside, may_leave = tracereel.zone("shared"), threading.Event(), threading.Event()

    def unrecorded():
        with zone:
            inside.set()
            may_leave.wait()

    thread = threading.Thread(target=unrecorded)
    if how != "before the recording":
        tracereel.start("run.reel", manual=True)
        tracereel.pause() if how == "paused" else tracereel.disable_zones("shared")
    thread.start()
    inside.wait()
    if how == "before the recording":
        tracereel.start("run.reel", manual=True)
    tracereel.resume()
    tracereel.enable_zones("shared")
    with zone:
        may_leave.set()
        thread.join()
        tracereel.message("still inside")
    tracereel.stop()
    trace = whole_trace()
    (recorded,) = trace.zones.to_pylist()
    assert end_of(recorded) >= trace.instants["ts_ns"][0].as_py()


def test_zones_are_switched_off_and_on_by_name_or_category():
    def work():
        with tracereel.zone("outer"), tracereel.zone("query", category="db"):
            pass

    with tracereel.record("run.reel", manual=True):
        for names in [(), ("outer",), ("db",), ("db",), ("outer", "query")]:
            tracereel.disable_zones(*names)
            work()
            tracereel.enable_zones(*names)
    assert counts(whole_trace()) == {"outer": 3, "query": 2}


def test_frames_from_two_threads_follow_each_other():
    with tracereel.record("run.reel", manual=True), ThreadPoolExecutor(1) as other:
        for _ in range(10):
            tracereel.frame()
            other.submit(tracereel.frame).result()
    assert len([dur for dur in whole_trace().frames["dur_ns"].to_pylist() if dur > 0]) >= 19


def test_a_reused_zone_nests_in_itself_and_lets_exceptions_pass():
    zone = tracereel.zone("again")
    with pytest.raises(KeyError), tracereel.record("run.reel", manual=True), zone, zone:
        raise KeyError
    assert whole_trace().zones["depth"].to_pylist() == [1, 0]


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda: tracereel.zone(3), TypeError),
        (lambda: tracereel.zone("x", color="red"), ValueError),
        (lambda: tracereel.zone("x", colour=1), TypeError),
        (lambda: tracereel.counter("x", "many"), TypeError),
        (lambda: tracereel.end("x"), TypeError),
    ],
)
def test_mistakes_show_even_when_not_recording(mistake, error):
    with pytest.raises(error):
        mistake()
