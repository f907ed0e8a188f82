"""Blocks that are named at run time. easy_profiler names their descriptor FILE:LINE."""

import pstats
import struct
from pathlib import Path

import pytest
from support import cli, rows, warnings_said, whole_trace

import tracereel

MS = 10**6
SOLVES = [("solve", 2 * n * MS, MS) for n in range(3)]


def prof(blocks, descriptor_name="src/app.cc:7", path="named.prof"):
    """One thread, whose blocks (name, start, length) come from line 7 of src/app.cc."""

    def record(data):
        return struct.pack("<H", len(data)) + data

    name = descriptor_name.encode() + b"\0"
    descriptor = struct.pack("<IiIBBH", 0, 7, 0xFFFFECB3, 1, 1, len(name)) + name + b"src/app.cc\0"
    records = [struct.pack("<QQI", t, t + n, 0) + own.encode() + b"\0" for own, t, n in blocks]
    sizes = sum(map(len, records)), len(descriptor), len(records), 1, 1, 0
    Path(path).write_bytes(
        struct.pack("<4sIQqQQQQIIIH2x", b"ysaE", 0x02010000, 1, 0, 0, 2**40, *sizes)
        + record(descriptor)
        + struct.pack("<Q", 1)
        + record(b"Main\0")
        + struct.pack("<II", 0, len(records))
        + b"".join(map(record, records))
        + b"ysaE"
    )
    return path


def totals(table):
    return [(row["name"], row["count"], row["total_ns"]) for row in table]


@pytest.mark.parametrize("descriptor_name", ["src/app.cc:7", "", "step"])
def test_each_name_is_a_site_at_its_descriptors_line(descriptor_name):
    trace = whole_trace(prof([*SOLVES, ("draw", 9 * MS, 5)], descriptor_name))
    found = trace.stats().to_pylist()
    assert totals(found) == [("solve", 3, 3 * MS), ("draw", 1, 5)]
    assert {(row["file"], row["line"]) for row in found} == {("src/app.cc", 7)}


@pytest.mark.parametrize(
    ("method", "options", "calls"),
    [
        ("tree", {}, 3),
        ("stats", {"match": "solve"}, 3),
        ("tree", {"match": "solve"}, 3),
        ("callees", {"name": "solve"}, 3),
        ("stats", {"slowest": "solve"}, 1),
        ("stats", {"during": "solve"}, 1),
    ],
)
def test_stats_has_the_name(method, options, calls):
    table = getattr(whole_trace(prof(SOLVES)), method)(**options)
    assert totals(table.to_pylist()) == [("solve", calls, calls * MS)]


def test_callers_and_diff_have_the_name():
    trace = whole_trace(prof([*SOLVES, ("outer", 0, 6 * MS)]))
    assert totals(trace.callers("solve").to_pylist()) == [("outer", 3, 3 * MS)]
    slower = prof([(name, start, 2 * MS) for name, start, _ in SOLVES], path="slower.prof")
    assert "solve" in cli("diff", prof(SOLVES), slower).stdout


def test_every_export_has_the_name():
    trace = whole_trace(prof(SOLVES))
    for name in ("out.folded", "out.pstats", "out.reel", "out.tracy", "out.json", "out.prof"):
        trace.save(name)
    assert Path("out.folded").read_text() == "solve 3000000\n"
    assert pstats.Stats("out.pstats").stats == {
        ("src/app.cc", 7, "solve"): (3, 3, 0.003, 0.003, {})
    }
    for name in ("out.reel", "out.tracy", "out.json", "out.prof"):
        assert totals(whole_trace(name).stats().to_pylist()) == [("solve", 3, 3 * MS)]


@pytest.mark.parametrize(
    ("requests", "most_sites"),
    # In the last, names are already dropped between one group of records and the next.
    [(10_000, 65_536), (70_000, 65_536), (70_000, 1000)],
)
def test_a_flood_of_other_names_does_not_hide_one(monkeypatch, requests, most_sites):
    monkeypatch.setattr("tracereel.formats._easy_profiler.named_sites.MOST_SITES", most_sites)
    flood = [(f"request {n}", 6 * MS + 10 * n, 5) for n in range(requests)]
    with warnings_said() as said:
        trace = tracereel.open(prof([*SOLVES, *flood]))
    assert totals(trace.stats(match="solve").to_pylist()) == [("solve", 3, 3 * MS)]
    assert rows(trace, "select count(distinct name) from zones") == [(requests + 1,)]
    assert ("more than 65,536 names" in " ".join(said)) == (requests > 65_536)
