"""Writing captures. The tests that need Tracy's own tools run where those are on PATH."""

import functools
import json
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

import by_hand
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    DATA,
    assert_nested,
    cli,
    program,
    record,
    rows,
    run,
    run_recorded,
    samples,
    warnings_said,
    whole_trace,
)

import tracereel

DEMO = DATA / "tracy/demo-0.14.0-crash.tracy"
SAMPLED = DATA / "tracy/demo-0.11.1-sampled.tracy"
EPOCH = 1_700_000_000 * 10**9
# Each table, by names in place of ids.
STACK = """(select list(s.name order by n)
            from unnest({}) with ordinality u(site, n) join sites s on s.id = u.site)"""
CONTENTS = {
    "zones": "t.name, kind, x.name, start_ns, dur_ns, self_ns, depth, finished, text, args,"
    " (select [s.name, function, file, line::text, color::text] from sites s where s.id = site)",
    "instants": "t.name, x.name, ts_ns, level, args",
    "counters": "x.name, ts_ns, value, unit",
    "switches": "t.name, start_ns, dur_ns, cpu, preempted",
    "locks": "t.name, x.name, start_ns, dur_ns, wait_ns, shared, finished",
    "allocations": "t.name, pool, start_ns, dur_ns, address, size, freed, stack_id",
    "samples": f"t.name, ts_ns, waiting, {STACK.format('stack')}",
}
QUERIES = {
    table: f"select {columns} from {table} x left join tracks t on t.id = track"
    for table, columns in CONTENTS.items()
} | {
    "stacks": f"select id, {STACK.format('stack')} from stacks",
    "frames": "from frames",
    "images": "from images",
}


def contents(trace):
    """All the tables come from one query, since each query starts a database."""
    lists = (f"(select list(q order by q) from ({sql}) q) as {t}" for t, sql in QUERIES.items())
    (found,) = trace.sql(f"select {', '.join(lists)}").to_pylist()
    found["crash"] = trace.metadata.get("crash", {}) | {"track": None}
    return found | {key: trace.metadata.get(key) for key in ("app_info", "sections")}


@functools.cache
def contents_of_sample(path):
    return contents(whole_trace(path))


@pytest.mark.parametrize("path", samples("tracy", "*.tracy"))
def test_in_its_own_version_a_capture_keeps_every_byte(path):
    trace = whole_trace(path)
    trace.save("copy.tracy", tracy_version=trace.version, compression="fast")
    assert by_hand.payload_of("copy.tracy") == by_hand.payload_of(path)


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("demo-0.7.5", "0.11.0"),
        ("demo-0.8.2", "0.11.0"),
        ("demo-0.9.1", "0.11.0"),
        ("demo-0.12.2", "0.11.0"),
        ("import-0.14.0", "0.11.0"),
        ("engine-0.14.0-lz4hc-j8", "0.13.2"),  # It has a message from Tracy itself.
        ("demo-0.14.0", "0.13.5"),  # It has sections in two categories.
    ],
)
def test_by_default_it_is_the_oldest_version_that_holds_all(name, version):
    path = DATA / f"tracy/{name}.tracy"
    with warnings_said() as said:
        tracereel.open(path).save("new.tracy", streams=3)
    assert not said
    assert Path("new.tracy").read_bytes()[:6] == b"tr\xfdP\1\3"
    assert whole_trace("new.tracy").version == version
    assert contents(whole_trace("new.tracy")) == contents_of_sample(path)


def test_another_tools_trace_opens_in_every_release_from_0_11_on():
    with tracereel.Writer("in.reel") as writer:
        writer.instant("main", "disk is full", 5, level="error")
    assert "left out: 1 levels of messages" in cli("convert", "in.reel", "out.tracy").stderr
    assert by_hand.payload_of("out.tracy")[:8] == b"tracy\0\x0b\0"
    whole_trace("in.reel").save("new.tracy", tracy_version="0.14.1")
    assert by_hand.payload_of("new.tracy")[:8] == b"tracy\0\x0e\0"
    assert whole_trace("new.tracy").instants["level"].to_pylist() == ["error"]


def test_an_upgrade_and_a_downgrade():
    old = DATA / "tracy/demo-0.7.5.tracy"
    cli("convert", old, "new.tracy", "--tracy-version", "0.14.0", "--streams", 3)
    assert Path("new.tracy").read_bytes()[:6] == b"tr\xfdP\1\3"
    assert contents(whole_trace("new.tracy")) == contents_of_sample(old)
    said = cli(
        "convert", DEMO, "old.tracy", "--tracy-version", "0.10", "--compression", "slow"
    ).stderr
    assert "left out: 40 GPU query ids, 3 levels of messages, 2 sections" in said
    assert Path("old.tracy").read_bytes()[:4] == b"tlZ\4"
    assert contents(whole_trace("old.tracy"))["zones"] == contents_of_sample(DEMO)["zones"]
    for version in ("0.7.4", "0.15", "new"):
        with pytest.raises(tracereel.UsageError, match=version):
            whole_trace(DEMO).save("no.tracy", tracy_version=version)
    assert not os.path.exists("no.tracy")


@pytest.mark.parametrize("path", samples("tracy", "[df]*-0.1[14].*.tracy"))
def test_by_way_of_the_model_only_flows_are_lost(path):
    trace = whole_trace(path)
    trace.save("between.reel")
    with warnings_said() as said:
        whole_trace("between.reel").save("back.tracy")
    assert said == (["back.tracy: left out: 80 flows"] if len(trace.flows) else [])
    ours, theirs = contents(whole_trace("back.tracy")), contents_of_sample(path)
    if "sampled" not in path.name:  # There, stacks that differ only in addresses become one.
        assert ours == theirs
    assert ours["samples"] == theirs["samples"]


def test_a_recording_and_a_part_of_it():
    trace = record("--switches", "--metrics", program("work"), 200)
    with warnings_said():
        trace.save("run.tracy")
    capture = whole_trace("run.tracy")
    assert capture.version == "0.11.0"
    columns = ["name", "count", "total_ns", "self_ns", "outer_ns"]
    ours, theirs = (t.stats(by="name", sort="name").select(columns) for t in (capture, trace))
    assert ours.equals(theirs)
    assert len(capture.counters) == len(trace.counters)
    with warnings_said():
        whole_trace(DEMO).save("part.tracy", thread="worker A")
    assert len(whole_trace("part.tracy").zones) == 75


@pytest.mark.parametrize("part", [{"until": "100ms"}, {"since": "565ms", "until": "590ms"}])
def test_a_part_has_just_its_frames(part):
    trace = whole_trace(DEMO)
    with warnings_said():
        trace.save("part.tracy", **part)
    assert whole_trace("part.tracy").stats(of="frames").equals(trace.stats(of="frames", **part))


def test_a_crash_tasks_and_large_thread_ids():
    code = "import asyncio, os; asyncio.run(asyncio.sleep(0.01)); os.abort()"
    run_recorded("--tasks", "--switches", "-c", code, status=None)
    with warnings_said():
        tracereel.open("run.reel").save("run.tracy")
    assert "SIGABRT" in whole_trace("run.tracy").metadata["crash"]["message"]
    assert "fiber" in whole_trace("run.tracy").tracks["kind"].to_pylist()
    with tracereel.Writer("ids.tracy") as writer:
        writer.track("a", tid=140_000_000_000_123)
        writer.track("b", tid=2, pid=1)
    assert rows(whole_trace("ids.tracy"), "select pid, tid from tracks") == [
        (None, 140_000_000_000_123),
        (1, 2),
    ]


def trace_with_metadata(**metadata):
    event = {"ph": "X", "name": "work", "ts": 0, "dur": 5, "pid": 1, "tid": 1}
    Path("in.json").write_text(json.dumps([event]))
    trace = tracereel.open("in.json")
    trace._source.metadata.update(metadata)
    return trace


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("command", [1]),
        ("unix_offset_ns", "noon"),
        ("app_info", 7),
        ("crash", {"ts_ns": 1}),
        ("crash", "yes"),
        ("ending", {"clean": False}),
        ("ending", {"how": "killed"}),
        ("ending", []),
        ("sections", [{"name": "intro"}]),
    ],
)
def test_metadata_of_the_wrong_shape_is_named_and_left_out(key, value):
    with warnings_said() as said:
        trace_with_metadata(**{key: value}).save("out.tracy")
    assert said == [f"out.tracy: the metadata's {key!r} has the wrong shape, and is left out"]
    assert whole_trace("out.tracy").zones["dur_ns"].to_pylist() == [5000]


@pytest.mark.parametrize("clean", [False, 0])
@pytest.mark.parametrize("how", ["killed by SIGKILL", "", 9])
def test_every_unclean_ending_becomes_a_crash(clean, how):
    with warnings_said() as said:
        trace_with_metadata(ending={"clean": clean, "how": how}).save("out.tracy")
    assert not said
    assert whole_trace("out.tracy").metadata["crash"]["message"] == str(how)


def test_numbers_of_any_size_in_metadata_are_made_to_fit():
    section = {"name": "all", "category": None, "category_id": -(2**70)}
    trace = trace_with_metadata(
        unix_offset_ns=-(2**90),
        crash={"track": 2**70, "ts_ns": 2**70, "stack_id": -1, "message": "boom"},
        sections=[
            section | {"start_ns": -(2**70), "end_ns": 2**70},
            section | {"start_ns": 2**70, "end_ns": -(2**70)},
        ],
    )
    trace.save("out.tracy", tracy_version="0.14")
    metadata = whole_trace("out.tracy").metadata
    assert (metadata["crash"]["ts_ns"], metadata["crash"]["message"]) == (5000, "boom")
    assert [(s["start_ns"], s["end_ns"]) for s in metadata["sections"]] == [(0, 5000)]


@pytest.mark.parametrize("bug", [TypeError, AttributeError, KeyError])
def test_a_bug_while_writing_metadata_is_not_taken_for_bad_input(monkeypatch, bug):
    def broken(*_):
        raise bug

    monkeypatch.setattr("tracereel.formats.tracy._capture_builder.CaptureBuilder.literal", broken)
    with pytest.raises(bug):
        trace_with_metadata(ending={"clean": False, "how": "killed"}).save("out.tracy")


def awkward_trace(path, **options):
    """Epoch times, overlaps, and more sites than Tracy has locations. Returns the warnings."""
    with warnings_said() as said, tracereel.Writer(path, **options) as writer:
        for number in range(70_000):
            writer.zone("many", f"site {number}", EPOCH + 10 * number, 5, file="a.py", line=number)
        writer.zone("many", "site 69999", EPOCH + 10**6, 5, file="a.py", line=69_999)
        for start in (0, 40, 80):
            writer.zone("async", "request", EPOCH + start, 100, text="GET", args={"id": start})
        writer.zone("async", "parse", EPOCH + 1, 7)
    return "\n".join(said)


def test_the_formats_limits():
    said = awkward_trace("a.tracy")
    assert f"time 0 is {EPOCH} ns" in said
    assert "2 of the zones overlap" in said
    assert f"{70_002 - 65_532:,} sites found no room" in said
    trace = whole_trace("a.tracy")
    assert_nested(trace)
    names = Counter(f"site {number}" for number in range(70_000))
    names += {"site 69999": 1, "request": 3, "parse": 1}
    assert Counter(trace.zones["name"].to_pylist()) == names
    assert rows(trace, "select line from sites where name = 'site 69999'") == [(69_999,)]
    requests = "select start_ns, self_ns, text from zones where name = 'request' order by 1"
    assert rows(trace, requests) == [
        (s, 100 if s else 93, f'GET\n{{"id": {s}}}') for s in (0, 40, 80)
    ]


def test_more_than_39_hours_is_refused():
    writer = tracereel.Writer("long.tracy")
    writer.zone("t", "z", 0, 2**47)
    with pytest.raises(tracereel.UsageError, match="39"):
        writer.close()
    assert os.listdir() == []


def test_any_zones_come_out_once_and_strictly_nested():
    @given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 12), st.integers(0, 8))))
    def check(zones):
        with warnings_said(), tracereel.Writer("z.tracy") as writer:
            for track, start, length in zones:
                writer.zone(track, "z", start, length)
        trace = whole_trace("z.tracy")
        assert_nested(trace)
        names, ends, found = trace.tracks["name"].to_pylist(), {}, []
        for zone in trace.zones.to_pylist():
            level = zone["track"], zone["depth"]
            assert zone["start_ns"] >= ends.get(level, 0)
            ends[level] = zone["start_ns"] + zone["dur_ns"]
            found.append((names[zone["track"]][0], zone["start_ns"], zone["dur_ns"]))
        assert sorted(found) == sorted(zones)

    check()


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The version that the tools on PATH write."""
    if not shutil.which("tracy-csvexport") or not shutil.which("tracy-update"):
        pytest.skip("tracy-csvexport and tracy-update are not on PATH")
    output = tmp_path_factory.mktemp("release") / "updated.tracy"
    for version in ("0.11.0", "0.9.0", "0.7.5"):
        tracereel.Writer(output.with_stem(version), tracy_version=version).close()
        if not run("tracy-update", output.with_stem(version), output, status=None).returncode:
            return whole_trace(output).version
    raise AssertionError("tracy-update reads none of the files")


def assert_tracy_agrees(path):
    query = """select s.name, sum({}), count(*) from zones join sites s on s.id = site
               join tracks t on t.id = track where kind != 'gpu' and finished and dur_ns > 0
               group by site, s.name"""
    trace = whole_trace(path)
    for flags, column in (([], "dur_ns"), (["-e"], "self_ns")):
        lines = run("tracy-csvexport", *flags, path).stdout.splitlines()[1:]
        theirs = [(f[0], int(f[3]), int(f[5])) for f in (line.rsplit(",", 9) for line in lines)]
        assert sorted(theirs) == sorted(rows(trace, query.format(column)))
    run("tracy-update", path, "updated.tracy")
    updated = whole_trace("updated.tracy")
    for table in ("zones", "instants", "counters", "locks", "allocations", "samples", "images"):
        assert len(getattr(updated, table)) == len(getattr(trace, table)), table


@pytest.mark.parametrize("compression", ["fast", "slow", "extreme", "zstd", "zstd:19"])
def test_tracy_loads_every_compression(release, compression):
    has_streams = int(release.split(".")[1]) >= 11
    engine = DATA / "tracy/engine-0.14.0-lz4hc-j8.tracy"
    for streams in (1, 3, 40) if has_streams else (1,):
        options = ("--tracy-version", release, "--compression", compression, "--streams", streams)
        cli("convert", engine, "e.tracy", *options)
        lines = run("tracy-csvexport", "e.tracy").stdout.splitlines()
        expected = engine.with_suffix(".csv").read_text().splitlines()
        assert sorted(s.rsplit(",", 1)[0] for s in lines) == sorted(
            s.rsplit(",", 1)[0] for s in expected
        )


@pytest.mark.parametrize(
    "path", [DEMO, SAMPLED, DATA / "tracy/demo-0.7.5.tracy"], ids=os.path.basename
)
def test_tracy_loads_captures_converted_directly_and_by_way_of_the_model(release, path):
    cli("convert", path, "between.reel")
    for source in (path, "between.reel"):
        cli("convert", source, "c.tracy", "--tracy-version", release)
        assert_tracy_agrees("c.tracy")


@pytest.mark.parametrize("path", samples("tracy", "demo-0.[789].*.tracy"))
def test_tracy_loads_an_old_capture_converted_with_no_option(release, path):
    if int(release.split(".")[1]) < 11:
        pytest.skip("Tracy before 0.11 needs --tracy-version")
    cli("convert", path, "new.tracy")
    assert_tracy_agrees("new.tracy")


def test_tracy_takes_a_zone_that_stops_early_for_open_and_keeps_its_length(release):
    with tracereel.Writer("open.tracy", tracy_version=release) as writer:
        writer.zone("short", "main", 100, None)
        writer.zone("short", "work", 110, 20)
        writer.zone("long", "other", 0, 10**9)
    assert_tracy_agrees("open.tracy")
    query = "select dur_ns, finished from zones where name = 'main'"
    assert rows(whole_trace("updated.tracy"), query) == [(30, False)]


def test_tracy_loads_other_traces(release):
    options = {} if int(release.split(".")[1]) >= 11 else {"tracy_version": release}
    awkward_trace("awkward.tracy", **options)
    assert_tracy_agrees("awkward.tracy")
    with warnings_said():
        trace = record("--switches", "--metrics", "--", sys.executable, program("work"), 200)
        trace.save("run.tracy", **options)
        tracereel.Writer("empty.tracy", **options).close()
    assert_tracy_agrees("run.tracy")
    assert_tracy_agrees("empty.tracy")
