"""`stats --of`, on traces whose answers are known by arithmetic."""

import pytest
from in_process import command, command_json
from support import DATA, whole_trace

import tracereel

DEMO = DATA / "tracy/demo-0.14.0.tracy"


@pytest.fixture
def frames():
    with tracereel.Writer("frames.reel") as writer:
        for number in range(1, 201):
            writer.frame("step", 1000 * number, number)
        writer.frame("=tick", 0, 7)
    return "frames.reel"


def test_frame_percentiles_are_exact(frames):
    step, tick = command_json("stats", frames, "--of", "frames")
    assert step == {"name": "step", "count": 200, "total_ns": 20_100, "mean_ns": 100} | {
        "min_ns": 1,
        "max_ns": 200,
        "std_ns": 58,
        "p50_ns": 100,
        "p90_ns": 180,
        "p95_ns": 190,
        "p99_ns": 198,
    }
    assert (tick["p99_ns"], tick["std_ns"]) == (7, 0)
    assert "198 ns" in command("stats", frames, "--of", "frames").stdout


def test_the_usual_options_apply(frames):
    trace = whole_trace(frames)
    assert trace.stats(of="frames", sort="name", top=1)["name"].to_pylist() == ["=tick"]
    assert trace.stats(of="frames", match="^s", until="10500ns")["count"].to_pylist() == [10]
    assert command_json("stats", frames, frames, "--of", "frames")[0]["count"] == 400
    assert "p99" in command("stats", frames, "--of", "frames", "--sort", "wait", status=2).stderr
    command("stats", frames, "--of", "frames", "--tree", status=2)
    with pytest.raises(tracereel.UsageError, match="no stats of 'cats'"):
        trace.stats(of="cats")


@pytest.mark.parametrize("table", ["locks", "allocations", "samples"])
def test_a_trace_without_the_table_gives_no_rows(frames, table):
    assert command_json("stats", frames, "--of", table) == []
    assert f"no {table}" in command("stats", frames, "--of", table).stderr


def test_peaks_are_those_of_tracys_memory_plots():
    points = [line.split(",") for line in DEMO.with_suffix(".plots.csv").read_text().splitlines()]
    peaks = [
        max(float(p[-1]) for p in points if p[0] == name) for name in ("texture pool", "Frame")
    ]
    assert whole_trace(DEMO).stats(of="allocations")["peak_bytes"].to_pylist() == peaks
    twice = command_json("stats", DEMO, DEMO, "--of", "allocations")
    assert [(pool["count"], pool["peak_bytes"]) for pool in twice] == [
        (16, peaks[0]),
        (44, peaks[1]),
    ]


def test_lock_times_add_up():
    trace = whole_trace(DEMO)
    for lock in trace.stats(of="locks", thread="worker A").to_pylist():
        track = trace.tracks["name"].to_pylist().index("worker A")
        holds = [
            h for h in trace.locks.to_pylist() if (h["name"], h["track"]) == (lock["name"], track)
        ]
        assert lock["count"] == len(holds) == 25
        assert lock["wait_ns"] == sum(hold["wait_ns"] for hold in holds)
        assert lock["max_hold_ns"] == max(hold["dur_ns"] for hold in holds)
