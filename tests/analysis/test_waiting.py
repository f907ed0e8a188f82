"""Time on and off the CPU, against a count of single nanoseconds."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tracereel

stretches = st.lists(
    st.tuples(st.sampled_from("ab"), st.integers(0, 100), st.integers(0, 40)),
    min_size=1,
    max_size=12,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(stretches, stretches)
def test_against_single_nanoseconds(zones, switches):
    with tracereel.Writer("run.reel") as writer:
        for number, (track, start, dur) in enumerate(zones):
            writer.zone(track, f"zone {number % 3}", start, dur)
        for switch in switches:
            writer.switch(*switch)
    off = {(track, ns) for track, start, dur in switches for ns in range(start, start + dur)}
    for row in tracereel.open("run.reel").stats().to_pylist():
        own = zones[int(row["name"][-1]) :: 3]
        expected = sum((t, ns) in off for t, start, dur in own for ns in range(start, start + dur))
        assert (row["off_cpu_ns"], row["on_cpu_ns"]) == (expected, row["total_ns"] - expected)


def test_a_task_has_no_time_on_the_cpu_of_its_own():
    with tracereel.Writer("run.reel") as writer:
        writer.zone("thread", "call", 0, 100)
        writer.zone(writer.track("task", kind="task"), "request", 0, 100)
        writer.switch("thread", 10, 30)
    trace = tracereel.open("run.reel")
    assert trace.stats(sort="off_cpu")["off_cpu_ns"].to_pylist() == [30, None]
    assert trace.stats(since=20, until=90, sort="on_cpu")["on_cpu_ns"].to_pylist() == [50, None]
    with pytest.raises(tracereel.UsageError, match="cannot sort"):
        trace.tree(sort="on_cpu")
