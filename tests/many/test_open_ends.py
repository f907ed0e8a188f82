"""What never ended keeps its length in a merge or a cut, however long the rest of the result is."""

import json
from pathlib import Path

import pytest
from support import DATA, rows, warnings_said

import tracereel

SECOND = 10**9
#: Those that can hold an open zone. The others say that they leave it out.
FORMATS = ["reel", "tracy", "parquet", "ctf", "chrome", "perfetto"]
MAIN = "select dur_ns, self_ns, finished from zones where name = 'main'"


def open_main(path, seconds):
    """`main` never ends, and `work` fills it."""
    events = [{"ph": "B", "name": "main", "ts": 0}]
    events += [{"ph": "X", "name": "work", "ts": n * 10**6, "dur": 10**6} for n in range(seconds)]
    Path(path).write_text(json.dumps([event | {"pid": 1, "tid": 1} for event in events]))
    return path


def long_frame():
    with tracereel.Writer("frame.reel") as writer:
        writer.frame("step", start_ns=0, dur_ns=10 * SECOND)
    return "frame.reel"


def merged(*paths, format_name="tracy"):
    with warnings_said():
        tracereel.merge([*paths, long_frame()], "merged", format_name, align="none")
        return tracereel.open("merged", strict=True)


@pytest.mark.parametrize("format_name", FORMATS)
def test_an_open_zone_in_a_merge(format_name):
    trace = merged(open_main("a.json", 1), open_main("b.json", 3), format_name=format_name)
    assert sorted(rows(trace, MAIN)) == [(SECOND, 0, False), (3 * SECOND, 0, False)]


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("part", [{"until": "2s"}, {"since": "3s", "until": "5s"}])
def test_an_open_zone_in_a_cut_that_a_frame_crosses(format_name, part):
    with warnings_said():
        merged(open_main("a.json", 10)).save("part", format_name, **part)
    assert rows(tracereel.open("part", strict=True), MAIN) == [(2 * SECOND, 0, False)]


@pytest.mark.parametrize("format_name", ["easy_profiler", "oneprof"])
def test_a_format_without_open_zones_says_so(format_name):
    with warnings_said() as said:
        tracereel.merge([open_main("a.json", 1), long_frame()], "out", format_name, align="none")
    assert "1 zones that never ended" in " ".join(said)


@pytest.mark.parametrize("kind", ["thread", "gpu"])
@pytest.mark.parametrize("version", [None, "0.7.5", "0.14"])
def test_in_tracy_an_open_zone_keeps_its_own_time_through_a_change_of_version(kind, version):
    with tracereel.Writer("in.reel") as writer:
        track = writer.track("busy", kind=kind)
        writer.zone(track, "main", 100, None)
        writer.zone(track, "work", 110, 20)
        writer.instant(track, "last sign of life", 400)
    with warnings_said():
        merged("in.reel").save("again.tracy", tracy_version=version)
    assert rows(tracereel.open("again.tracy", strict=True), MAIN) == [(300, 280, False)]


def test_in_tracy_a_block_that_was_never_freed_keeps_its_length():
    path = DATA / "tracy/demo-0.14.0-crash.tracy"
    query = "select start_ns, dur_ns from allocations where not freed order by all"
    wanted = rows(tracereel.open(path), query)
    assert wanted
    assert rows(merged(path), query) == wanted
