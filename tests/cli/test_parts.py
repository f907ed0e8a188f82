"""--slowest, --during and --callees, and the options that the commands have in common."""

import re
from pathlib import Path

import pytest
from in_process import command, command_json
from support import assert_nested, cli

import tracereel
from tracereel.formats import ctf


@pytest.fixture
def trace(pools):
    with tracereel.Writer("t.reel") as writer:
        for zone in [
            ("a", "serve", 0, 1000),
            ("a", "App.handle", 100, 50),
            ("a", "query", 110, 10),
            ("a", "before", 300, 0),
            ("a", "retry", 300, 500),
            ("a", "App.handle", 300, 400),
            ("a", "query", 310, 20),
            ("a", "App.handle", 400, 200),
            ("a", "log", 700, 30),
            ("b", "App.handle", 250, 100),
            ("b", "query", 320, 5),
            ("b", "other", 650, 300),
            ("b", "instant", 960, 0),
        ]:
            writer.zone(*zone, file="app.py", line=1)
        writer.zone("c", "stuck", 990, None)
        writer.frame("tick", 0, 200)
        writer.frame("tick", 200, 100)
        writer.counter("a", "load", 115, 9)
        writer.counter("a", "load", 710, 20)
        writer.counter("a", "load", 450, 2)
    return tracereel.open("t.reel")


def paths(table):
    rows = table if isinstance(table, list) else table.to_pylist()
    return [(row["depth"], row["name"], row["total_ns"]) for row in rows if row["total_ns"]]


@pytest.mark.parametrize("name", ["App.handle", "handle", "App.h*"])
def test_the_slowest_call_is_a_root(trace, name):
    expected = [(0, "App.handle", 400), (1, "App.handle", 200), (1, "query", 20)]
    assert paths(trace.tree(slowest=name)) == expected


def test_the_other_options_say_where_to_look(trace):
    assert paths(trace.tree(slowest="handle", thread="b")) == [
        (0, "App.handle", 100),
        (1, "query", 5),
    ]
    assert paths(trace.tree(slowest="handle", until=200)) == [
        (0, "App.handle", 50),
        (1, "query", 10),
    ]
    assert paths(trace.tree(slowest="handle", since=450, until=500)) == [
        (0, "App.handle", 50),
        (1, "App.handle", 50),
    ]


def test_zones_without_a_length_or_an_end(trace):
    assert trace.tree(slowest="instant")["name"].to_pylist() == ["instant"]
    assert trace.tree(slowest="stuck")["unfinished"].to_pylist() == [1]


def test_during_shows_other_threads_cut_to_that_time(trace):
    found = paths(trace.tree(during="handle", thread="b", sort="name"))
    assert found == [(0, "App.handle", 50), (1, "query", 5), (0, "other", 50)]


def test_the_slowest_frame(trace):
    assert paths(trace.tree(slowest="tick"))[0] == (0, "serve", 200)
    assert paths(trace.tree(slowest="tick", since=200, thread="b")) == [(0, "App.handle", 50)]


def test_callees_add_up_all_callers_and_count_recursion_once(trace):
    expected = [(0, "App.handle", 550), (1, "App.handle", 200), (1, "query", 35)]
    assert paths(trace.callees("handle")) == expected
    assert paths(command_json("stats", "t.reel", "--callees", "handle")) == expected
    assert not len(trace.callees("stuck", thread="a"))


def test_the_range_that_is_told_can_be_given_back():
    with tracereel.Writer("s.reel") as writer:
        writer.zone("a", "f", 10**9, 10**6)
        writer.zone("a", "f", 3 * 10**9, 10**9)
    told = command("stats", "s.reel", "--slowest", "f").stderr
    assert told == "The slowest f took 1.00 s on a: --since 2.000000s --until 3.000000s\n"
    (row,) = command_json("stats", "s.reel", *told.split()[-4:])
    assert row["total_ns"] == 10**9


def test_a_part_is_written_and_reported(trace):
    cli("convert", "t.reel", "-o", "part.reel", "--slowest", "handle")
    part = tracereel.open("part.reel")
    assert_nested(part)
    assert paths(part.tree()) == paths(trace.tree(slowest="handle"))
    trace.report("part.html", slowest="handle", thread=["b"])
    page = Path("part.html").read_text()
    assert "thread b; slowest handle" in page
    assert '"query"' in page


def test_metrics_sort_and_look_like_stats(trace):
    assert trace.metrics(sort="load", thread="a", top=1)["name"].to_pylist() == ["log"]
    assert trace.metrics(slowest="handle", top=1)["load"].to_pylist() == [2]
    header, row = command("metrics", "t.reel", "--top", "1").stdout.splitlines()
    assert header.split() == ["count", "total", "samples", "load", "name", "where"]
    assert row.endswith("serve  app.py:1")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("stats t.reel --slowest hadle", "no zone or frame matches 'hadle'; it has 'App.handle'"),
        ("stats t.reel --slowest other --thread a", "no zone in this part"),
        ("stats t.reel --slowest query --during query", "choose one"),
        ("stats t.reel t.reel --during query", "one trace"),
        ("convert t.reel", "file to write"),
        ("capture 127.0.0.1 -o x.reel --seconds soon", "soon"),
    ],
)
def test_bad_usage(trace, arguments, cause):
    (line,) = command(*arguments.split(), status=2).stderr.splitlines()
    assert cause in line


def test_long_names_are_shortened_only_for_people():
    name = "start" + "<std::allocator>" * 50 + "end"
    with tracereel.Writer("n.reel") as writer:
        writer.zone("a", name, 0, 1)
    assert re.search(r"  start.{65}\.\.\..{24}end\n", command("stats", "n.reel").stdout)
    assert command_json("stats", "n.reel")[0]["name"] == name
    assert "no zones that match 'x'" in command("stats", "n.reel", "--match", "x").stderr


def test_merge_takes_the_readers_options():
    with ctf.Writer("events") as writer:
        stream = writer.stream_type("app")
        stream.event_type("begin", {"n": "i64"}).add(10, {"n": 1})
        stream.event_type("end", {"n": "i64"}).add(35, {"n": 1})
    tracereel.merge(["events"], "both.reel", align="none", pair=("begin", "end"))
    assert tracereel.open("both.reel").zones["dur_ns"].to_pylist() == [25]


def test_long_names_make_for_short_batches():
    with tracereel.Writer("n.reel") as writer:
        for start in range(1000):
            writer.zone("a", "k" * 40_000, start, 1)
    batches = list(tracereel.open("n.reel").batches("zones"))
    assert max(batch["name"].nbytes for batch in batches) < 20_000_000
    assert [n for batch in batches for n in batch["start_ns"].to_pylist()] == list(range(1000))
