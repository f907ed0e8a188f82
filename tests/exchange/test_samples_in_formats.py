"""What becomes of a recording's samples in each format, and in a merge."""

import pytest
from sampled_traces import MS, named_samples, sampled_trace
from support import DATA, warnings_said

import tracereel
from tracereel.formats._registry import FORMATS


@pytest.mark.parametrize("name", [f.name for f in FORMATS if f.name != "oneprof"])
def test_a_recordings_samples_bring_no_warning(name):
    trace = sampled_trace("job.reel")
    with warnings_said() as said:
        trace.save("out", name)
    assert said == []


@pytest.mark.parametrize("path", ["out.prof", "out.folded"])
def test_leaving_out_another_tools_samples_does(path):
    with warnings_said() as said:
        tracereel.open(DATA / "tracy/demo-0.11.1-sampled.tracy").save(path)
    assert "721 samples" in " ".join(said)


@pytest.mark.parametrize("name", ["reel", "parquet", "ctf"])
def test_every_column_comes_back(name):
    trace = sampled_trace("job.reel")
    trace.save("out", name)
    assert named_samples(tracereel.open("out", strict=True)) == named_samples(trace)


def test_parquet_finds_a_wait_that_began_before_the_time_range():
    sampled_trace("job.reel", [("helper", "worker:31", 100, "lock")]).save("out.parquet")
    assert len(tracereel.open("out.parquet").batches("samples", since="900ms").read_all()) == 1


def test_a_merge_moves_holders_and_the_ends_of_waits():
    with tracereel.Writer("first.reel") as writer:
        writer.zone("other", "early", 7 * MS, MS)
    before = named_samples(sampled_trace("job.reel"))
    tracereel.merge(["first.reel", "job.reel"], "both.reel", align="start")
    merged = tracereel.open("both.reel")
    moved = [row | {name: row[name] + 7 * MS for name in ("ts_ns", "last_ns")} for row in before]
    assert named_samples(merged) == moved
