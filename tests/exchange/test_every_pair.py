"""Converting between all formats, and what other tools make of the results."""

import functools
import gzip
import json
import re
import shutil
from collections import Counter
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from perfetto_tool import ask_perfetto, needs_perfetto
from support import DATA, cli, rows, warnings_said

import tracereel
from tracereel.formats._registry import FORMATS

SOURCES = {
    "reel": "version-1.reel",
    "tracy": "tracy/demo-0.14.0-crash.tracy",
    "parquet": "parquet-1",
    "ctf": "ctf/lttng-ust/cyg-profile",
    "easy_profiler": "easy_profiler/game-2.1.0.prof",
    "chrome": "chrome/torch_cpu_train.json.gz",
    "perfetto": "chrome/builder_track_events.pftrace.gz",
    "oneprof": "oneprof/two-tiles",
}
NAMES = [entry.name for entry in FORMATS if entry.is_readable]
TOTALS = """select name, count(*)::text, sum(dur_ns)::text from (
                select name, dur_ns from zones where finished union all select name, 0 from instants
                union all select 'frame: ' || name, dur_ns from frames where dur_ns is not null
            ) group by name"""


@functools.cache
def source(name):
    with warnings_said():
        trace = tracereel.open(DATA / SOURCES[name])
    assert trace.format == name
    return trace


def saved(trace, path, *format_name, **options):
    with warnings_said() as said:
        trace.save(path, *format_name, **options)
    return " ".join(said)


def finished_zones(trace):
    """With times from the first start, since some formats count from there."""
    zones = trace.zones.filter(trace.zones["finished"])
    names, starts, durations = (zones[name].to_pylist() for name in ("name", "start_ns", "dur_ns"))
    first = min(starts)
    return Counter(zip(names, (start - first for start in starts), durations, strict=True))


@pytest.mark.parametrize("target", NAMES)
@pytest.mark.parametrize("origin", NAMES)
def test_zones_names_and_times_survive_or_the_writer_says_what_it_left_out(origin, target):
    trace = source(origin)
    said = saved(trace, "out", target)
    with warnings_said():
        copy = tracereel.open("out", strict=True)
    assert copy.format == target
    too_deep = re.search(r"(\d+) zones and marks deeper than", said)
    before, after = finished_zones(trace), finished_zones(copy)
    assert after <= before
    assert (before - after).total() == int(too_deep[1] if too_deep else 0)
    for table in ("zones", "instants", "frames", "switches", "flows", "locks", "allocations"):
        if len(getattr(copy, table)) < len(getattr(trace, table)):
            assert re.search(rf"left out: .*\b{table}\b", said), (table, said)


@pytest.fixture(scope="module")
def merged(tmp_path_factory):
    """All formats as one trace, since Perfetto's processor is slow to start."""
    path = tmp_path_factory.mktemp("merged") / "all.reel"
    with warnings_said():
        tracereel.merge([DATA / name for name in SOURCES.values()], path, align="start")
    return path


@needs_perfetto
@pytest.mark.parametrize("extension", ["json", "pftrace"])
def test_perfetto_loads_every_format_without_a_fault_and_finds_the_same_totals(merged, extension):
    trace = tracereel.open(merged)
    saved(trace, f"all.{extension}")
    totals, flows, counters, args, unfinished = ask_perfetto(
        f"all.{extension}",
        # Its own grouping by a column of texts splits a group now and then.
        "select name, count(*), sum(dur) from slice where dur >= 0 group by name || ''",
        "select count(*) from flow",
        "select count(*) from counter",
        "select count(*) from slice join args using (arg_set_id)"
        " where key like '%.Ev Idx' and dur > 0",
        "select count(*) from slice where dur < 0 and name not like 'frame: %'",
    )
    assert sorted(totals) == sorted(rows(trace, TOTALS))
    assert flows == [("15",)]  # PyTorch's 14 pairs, and the builder's one
    is_written = "isfinite(value)" if extension == "json" else "true"
    assert counters == rows(trace, f"select count(*)::text from counters where {is_written}")
    assert args == rows(
        trace, "select count(*)::text from zones where args like '%Ev Idx%' and dur_ns > 0"
    )
    assert unfinished == rows(trace, "select count(*)::text from zones where not finished")


@needs_perfetto
@pytest.mark.parametrize("path", ["out.json", "out.pftrace"])
def test_a_flow_may_start_at_a_zones_end_and_end_before_the_next(path):
    events = [("X", "a", 0, 1), ("s", "f", 5, 1), ("f", "f", 7, 2), ("X", "b", 9, 2)]
    keys = "ph", "name", "ts", "tid"
    events = [dict(zip(keys, e, strict=True), pid=1, dur=5, id=1) for e in events]
    Path("in.json").write_text(json.dumps(events))
    saved(tracereel.open("in.json"), path)
    query = """select a.name, b.name from flow, slice a, slice b
               where a.id = slice_out and b.id = slice_in"""
    assert ask_perfetto(path, query) == [[("a", "b")]]


def awkward_trace(start):
    with tracereel.Writer("awkward.reel") as writer:
        writer.zone("main", '"</script>\n\0é', start, 100, text='a "b"\\', args={"x": float("nan")})
        writer.zone("main", "first", start, 40, file="a.py", line=3, category="io")
        writer.zone("main", "overlaps", start + 30, 40, args={"zone": [1]})
        writer.zone("main", "empty", start + 100, 0, text="")
        writer.zone("main", "open", start + 101, None)
        writer.zone("main", "last", start + 102, 1)
        writer.instant("other", "mark", start + 500, level="error", args={"n": 1})
        writer.counter("main", "big", start, 2**60 + 1, unit="bytes")
        writer.counter("other", "big", start + 1, 2.0)
        writer.frame("Frame", start, 50)
    return tracereel.open("awkward.reel")


def contents(trace):
    sites = trace.sites.select(["file", "line", "category"]).to_pylist()
    columns = ["track", "name", "start_ns", "dur_ns", "self_ns", "finished", "text"]
    zones = [[*map(z.get, columns), sites[z["site"]]] for z in trace.zones.to_pylist()]
    instants = [row | {"args": json.loads(row["args"])} for row in trace.instants.to_pylist()]
    others = (table.to_pylist() for table in (trace.tracks, trace.counters, trace.frames))
    return [sorted(table, key=repr) for table in (zones, instants, *others)]


@pytest.mark.parametrize("start", [-1000, 1_798_000_000_123_456_789])
@pytest.mark.parametrize("path", ["out.json", "out.json.gz", "out.pftrace"])
def test_texts_args_and_exact_times_come_back(path, start):
    trace = awkward_trace(start)
    assert "1 zones overlap" in saved(trace, path)
    copy = tracereel.open(path, strict=True)
    assert contents(copy) == contents(trace)
    found = [json.loads(args) for args in copy.zones["args"].to_pylist() if args]
    assert sorted(found, key=repr) == [{"x": "NaN"}, {"zone": [1]}]


def test_the_json_is_strict_and_its_times_fit_a_double():
    start = 1_798_000_000_123_456_789
    saved(awkward_trace(start), "out.json.gz")
    text = gzip.decompress(Path("out.json.gz").read_bytes())
    whole = json.loads(text, parse_float=Decimal, parse_constant=pytest.fail)
    events = {e["name"]: e for e in whole["traceEvents"] if e["ph"] in "XB"}
    assert whole["baseTimeNanoseconds"] == start
    assert (events["overlaps"]["ts"], events["overlaps"]["dur"]) == (
        Decimal("0.03"),
        Decimal("0.04"),
    )
    assert events["overlaps"]["tid"] != events["first"]["tid"]
    assert events["open"]["ph"] == "B"


@pytest.mark.parametrize("output", ["out.json", "out.pftrace"])
def test_a_range_and_a_minimum_duration_cut_a_trace_down(output):
    with tracereel.Writer("in.reel") as writer:
        for n in range(100):
            writer.zone("main", "long", 1000 * n, 500)
            writer.zone("main", "short", 1000 * n, 499)
    cli(
        "convert",
        "in.reel",
        output,
        "--min-duration",
        "500ns",
        "--since",
        "10us",
        "--until",
        "12100ns",
    )
    wanted = [("long", 10_000, 500), ("long", 11_000, 500), ("long", 12_000, 100)]
    assert (
        rows(tracereel.open(output), "select name, start_ns, dur_ns from zones order by 2")
        == wanted
    )


def test_other_tools_read_the_parquet_directly():
    saved(source("chrome"), "out", "parquet")
    expected = DATA / "chrome/torch_cpu_train.all.csv"
    differences = duckdb.sql(f"""
        select name, count(*), sum(dur_ns) from (
            select name, dur_ns from 'out/zones/*.parquet'
            union all select name, 0 from 'out/instants/*.parquet'
        ) group by name except from '{expected}'""")
    assert differences.fetchall() == []
    assert pyarrow.dataset.dataset("out/zones").to_table().schema == source("chrome").zones.schema
    assert pyarrow.dataset.dataset("out/frames").count_rows() == 0
    assert "give the folder" in cli("stats", "out/zones/part-00000.parquet", status=2).stderr


@pytest.mark.parametrize("origin", ["tracy", "ctf"])
def test_parquet_keeps_every_table(origin):
    trace = source(origin)
    assert saved(trace, "out.parquet") == ""
    copy = tracereel.open("out.parquet", strict=True)
    for table in tracereel._model.schemas.SCHEMAS:
        assert getattr(copy, table) == getattr(trace, table)
    assert copy.events_by_name() == trace.events_by_name()


def test_the_first_layout_of_parquet_opens_whole():
    golden, original = source("parquet"), source("reel")
    for table in tracereel._model.schemas.SCHEMAS:
        assert repr(getattr(golden, table).to_pylist()) == repr(
            getattr(original, table).to_pylist()
        )


def test_parquet_that_another_tool_sorted_is_nested_again_and_damage_is_named():
    shutil.copytree(DATA / "parquet-1", "out")
    path = Path("out/zones/part-00000.parquet")
    pq.write_table(pq.read_table(path).sort_by("dur_ns"), path)
    query = """select name, start_ns, dur_ns, self_ns from zones
               where finished and dur_ns > 0 order by all"""
    assert rows(tracereel.open("out", strict=True), query) == rows(source("reel"), query)
    data = bytearray((DATA / "parquet-1/zones" / path.name).read_bytes())
    data[len(data) // 4] ^= 1
    path.write_bytes(data)
    assert "zones/part-00000.parquet is damaged" in cli("check", "out", status=1).stdout
