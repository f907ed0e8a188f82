"""Counters during zones, against arithmetic."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from in_process import command
from support import record, whole_trace

import tracereel

TIMES = st.integers(0, 40)


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.sampled_from("ab"), TIMES, TIMES), max_size=8),
    st.dictionaries(TIMES, st.integers(-9, 9), min_size=1),
)
def test_levels_are_averaged_over_the_samples_in_a_zone(zones, values):
    with tracereel.Writer("in.reel") as writer:
        for name, start, length in zones:
            writer.zone("main", name, start, length)
        for time, value in values.items():
            writer.counter("other", "count", time, value)

    def expected(own):
        inside = [v for t, v in values.items() if any(s <= t <= s + d for _, s, d in own)]
        return len(inside), sum(inside) / len(inside) if inside else None

    trace = whole_trace("in.reel")
    runs = trace.metrics(by="run").to_pylist()
    assert sorted((r["name"], r["start_ns"], r["dur_ns"]) for r in runs) == sorted(zones)
    for run in runs:
        assert (run["samples"], run["count"]) == expected([("", run["start_ns"], run["dur_ns"])])
    for row in trace.metrics().to_pylist():
        own = [zone for zone in zones if zone[0] == row["name"]]
        assert (row["count"], row["samples"], row["counter:count"]) == (len(own), *expected(own))
    listed = trace.metrics(samples=True).to_pylist()
    assert {(r["ts_ns"], r["count"]) for r in listed} - {(None, None)} == set(values.items())
    assert sum(r["name"] is not None for r in listed) == sum(max(1, r["samples"]) for r in runs)


def test_a_zone_sees_its_own_process_and_a_kernel_its_own_track():
    with tracereel.Writer("in.reel") as writer:
        tracks = [writer.track(f"p{pid}", pid=pid) for pid in (1, 2)]
        tracks.append(writer.track("gpu", kind="gpu", pid=3))
        for number, track in enumerate([*tracks, writer.track("queue", kind="gpu", pid=3)]):
            writer.zone(track, f"zone {number}", 0, 10 - number)
            writer.counter(track, "level", 5, number)
    trace = whole_trace("in.reel")
    assert trace.metrics()["level"].to_pylist() == [0, 1, 2, 3]
    assert trace.metrics(thread="p2")["level"].to_pylist() == [1]
    assert trace.metrics(by="run", match="[23]", top=1)["name"].to_pylist() == ["zone 2"]
    with pytest.raises(tracereel.UsageError, match="it has 'level'"):
        trace.metrics(metric="nothing")


def test_a_trace_without_counters_still_lists_its_zones():
    with tracereel.Writer("in.reel") as writer:
        writer.zone("main", "work", 0, 10)
    for options in ((), ("--by", "run"), ("--samples",)):
        result = command("metrics", "in.reel", *options)
        assert "work" in result.stdout
        assert "no counters" in result.stderr


def test_each_function_gets_its_load_memory_and_writes():
    code = """import os, time
def spin():
    end = time.process_time() + 0.5
    while time.process_time() < end: pass
def hold():
    time.sleep(0.2)
    with open(os.devnull, "wb") as file: file.write(data)
    time.sleep(0.4)
spin(); data = b"x" * 100_000_000; hold()"""
    trace = record("--metrics-interval", "20ms", "-c", code)
    found = {row["name"]: row for row in trace.metrics(thread="MainThread").to_pylist()}
    spin, hold = found["spin"], found["hold"]
    assert spin["cpu"] > 2 * hold["cpu"]
    assert hold["rss"] - spin["rss"] == pytest.approx(100e6, rel=0.1)
    assert hold["bytes_written"] == pytest.approx(100e6, rel=0.01)
