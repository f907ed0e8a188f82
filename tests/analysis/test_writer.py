"""`Writer`, and the `Trace` that reads its file."""

import os
from pathlib import Path

import pytest
from support import assert_nested, zones_named

import tracereel

EPOCH = 1_790_000_000_123_456_789  # A float cannot hold it.


@pytest.fixture
def trace():
    with tracereel.Writer("sim.reel") as writer:
        gpu = writer.track("gpu 0", kind="gpu", pid=7, tid=8, process="sim")
        writer.zone(gpu, "late", EPOCH + 130, 40)
        writer.zone("gpu 0", "gemm", start_ns=EPOCH + 100, dur_ns=40, text="é", args={"n": 3})
        writer.zone(gpu, "step", EPOCH, None)
        writer.instant(gpu, "flush", EPOCH + 200, level="warning")
        writer.counter("cpu", "bytes", EPOCH + 5, 2**62 + 1, unit="B")
        writer.frame("frame", EPOCH, 16)
        writer.switch("cpu", EPOCH + 1, 2, cpu=3, preempted=True)
    return tracereel.open("sim.reel", strict=True)


def test_overlapping_and_unfinished_zones_are_kept(trace):
    assert_nested(trace)
    (step,), (gemm,) = zones_named(trace, "step"), zones_named(trace, "gemm")
    assert (step["dur_ns"], step["self_ns"], step["finished"]) == (200, 130, False)
    assert (gemm["start_ns"], gemm["text"], gemm["args"]) == (EPOCH + 100, "é", '{"n": 3}')
    (row,) = trace.stats(match="step").to_pylist()
    assert (row["count"], row["total_ns"], row["unfinished"]) == (0, 0, 1)


def test_the_other_tables(trace):
    def only_row(table):
        (row,) = table.to_pylist()
        return list(row.values())

    assert list(trace.tracks.to_pylist()[0].values()) == [0, "gpu", "gpu 0", 7, 8, "sim"]
    assert only_row(trace.instants) == [0, "flush", EPOCH + 200, "warning", None]
    assert only_row(trace.counters) == [1, "bytes", EPOCH + 5, 2.0**62, "B", 2**62 + 1, None, None]
    assert only_row(trace.frames) == ["frame", EPOCH, 16]
    assert only_row(trace.switches) == [1, EPOCH + 1, 2, 3, True, None]


def test_sql_joins_and_takes_parameters(trace):
    query = """select t.name, sum(a.dur_ns) as ns from zones a join zones b using (track)
               join tracks t on t.id = a.track where b.name = ? group by 1"""
    assert trace.sql(query, ["gemm"]).to_pylist() == [{"name": "gpu 0", "ns": 280}]
    with pytest.raises(tracereel.UsageError, match=r"sim\.reel.*nothing"):
        trace.sql("select * from nothing")


def test_save_keeps_every_table_and_never_replaces_its_input(trace):
    trace.save(Path("copy.reel"), compression="extreme")
    copy = tracereel.open("copy.reel")
    for table in ("tracks", "sites", "zones", "instants", "counters", "frames", "switches"):
        assert getattr(copy, table) == getattr(trace, table)
    os.symlink("sim.reel", "link.reel")
    with pytest.raises(tracereel.UsageError, match="also the input"):
        trace.save("link.reel")


def test_tables_outlive_close(trace):
    with trace:
        zones = trace.zones
    assert len(zones) == len(trace.zones) == 3
    with pytest.raises(tracereel.UsageError, match="closed"):
        trace.stats()


def test_an_empty_trace():
    tracereel.Writer("empty.reel").close()
    trace = tracereel.open("empty.reel", strict=True)
    assert (len(trace.zones), len(trace.stats()), len(trace.tree())) == (0, 0, 0)


@pytest.mark.parametrize("times", [(1.5, 2), (1, -2), (2**63, 1)])
def test_bad_times_are_refused_and_nothing_is_written(times):
    with pytest.raises(tracereel.UsageError), tracereel.Writer("bad.reel") as writer:
        writer.zone("main", "x", *times)
    assert os.listdir() == []
