"""Functions, trees and callers of samples."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from in_process import command, command_json
from sampled_traces import INTERVAL, MS, THREADS, sampled_trace
from support import DATA

import tracereel
from tracereel._columnar import sampled_calls
from tracereel._columnar.trace_builder import TraceBuilder

STRETCHES = st.lists(
    st.tuples(
        st.sampled_from(THREADS),
        st.lists(st.sampled_from(["main:1", "load:11", "load:12", "parse:21"]), max_size=5).map(
            " ".join
        ),
        st.integers(1, 3),
        st.sampled_from([None, None, "io"]),
    ),
    max_size=12,
)


def names_of(stack):
    return tuple(frame.split(":")[0] for frame in stack.split())


def add(sums, key, count, is_innermost, reason):
    time = count * INTERVAL
    sums.setdefault(key, Counter()).update(
        samples=count,
        total_ns=time,
        self_ns=time * is_innermost,
        wait_ns=time * bool(reason),
        total=count * (not reason),
        self=count * (is_innermost and not reason),
    )


def assert_same(found, expected, columns):
    assert {key: [row[c] for c in columns] for key, row in found.items()} == {
        key: [row[c] for c in columns] for key, row in expected.items()
    }


@pytest.mark.parametrize("batch_bytes", [50, 1 << 20])
def test_every_report_adds_up_as_the_stacks_do_one_by_one(batch_bytes, monkeypatch):
    monkeypatch.setattr(sampled_calls, "_BATCH_BYTES", batch_bytes)

    @given(STRETCHES)
    def check(stretches):
        functions, paths, callers = {}, {}, {}
        for _, stack, count, reason in stretches:
            names = names_of(stack)
            for name in set(names):
                add(functions, name, count, name == names[-1], reason)
            for depth in range(1, len(names) + 1):
                add(paths, names[:depth], count, depth == len(names), reason)
            pairs = list(zip(("(no caller)", *names), names, strict=False))
            for caller in {caller for caller, name in pairs if name == "load"}:
                add(callers, caller, count, pairs[-1] == (caller, "load"), reason)

        times = ["total_ns", "self_ns", "wait_ns"]
        with sampled_trace("job.reel", stretches) as trace:
            found = {row["name"]: row for row in trace.stats(of="samples").to_pylist()}
            assert_same(found, functions, ["self", "total", *times])
            found, path = {}, []
            for row in trace.tree(of="samples").to_pylist():
                path[row["depth"] :] = [row["name"]]
                found[tuple(path)] = row
            assert_same(found, paths, ["samples", *times])
            found = {row["name"]: row for row in trace.callers("load", of="samples").to_pylist()}
            assert_same(found, callers, ["samples", *times])

    check()


def test_the_commands():
    sampled_trace("job.reel")
    rows = command_json("stats", "job.reel", "--of", "samples")
    assert [row["name"] for row in rows[:3]] == ["parse", "inflate", "load"]
    assert rows[0] == {
        "name": "parse",
        "file": "/app/job.py",
        "line": 20,
        "self": 55,
        "total": 55,
        **dict.fromkeys(("self_percent", "total_percent"), pytest.approx(100 * 55 / 85)),
        "self_ns": 950 * MS,
        "total_ns": 950 * MS,
        "wait_ns": 400 * MS,
    }
    for sort, first in [("total", "main"), ("wait", "parse"), ("name", "decode")]:
        found = command_json("stats", "job.reel", "--of", "samples", "--sort", sort, "--top", "1")
        assert [row["name"] for row in found] == [first]
    result = command("stats", "job.reel", "--of", "samples", "--callees", "load")
    assert [line.split() for line in result.stdout.splitlines()[:3]] == [
        ["total", "self", "waiting", "samples", "name", "where"],
        ["500", "ms", "200", "ms", "200", "ms", "50", "load", "/app/job.py:10"],
        ["300", "ms", "-", "-", "30", "decode", "codec/core.py:100"],
    ]
    assert "Times include waits" in result.stderr
    twice = command_json("stats", "job.reel", "job.reel", "--of", "samples", "--callers", "parse")
    assert [(row["name"], row["samples"]) for row in twice] == [
        ("main", 100),
        ("worker", 90),
        ("parse", 50),
    ]
    said = command("stats", "job.reel", "--of", "samples", "--callers", "pars", status=2).stderr
    assert "no function matches 'pars'; it has 'parse'" in said


def test_samples_stand_in_where_there_are_no_zones():
    trace = sampled_trace("job.reel", with_zones=False)
    assert trace.stats() == trace.stats(of="samples")
    assert trace.tree() == trace.tree(of="samples")
    assert trace.callers("parse") == trace.callers("parse", of="samples")
    assert len(trace.stats(of="zones")) == 0
    assert "inflate" in command("stats", "job.reel").stdout
    assert "inflate" in command("stats", "job.reel", "job.reel").stdout
    assert "inflate" in command("stats", "job.reel", "job.reel", "--tree").stdout
    assert len(sampled_trace("both.reel").stats(match="inflate")) == 0


def test_a_program_that_reads_a_recording_without_zones_still_gets_their_columns():
    trace = sampled_trace("job.reel", with_zones=False, metadata={"python": "3.11.0"})
    assert trace.stats()["count"].to_pylist() == []
    assert "inflate" in command("stats", "job.reel").stdout


def test_tracys_lines_are_one_function_in_a_tree():
    trace = tracereel.open(DATA / "tracy/demo-0.11.1-sampled.tracy")
    names = trace.sites["name"].to_pylist()
    stacks = [[names[site] for site in stack] for stack in trace.samples["stack"].to_pylist()]
    expected = Counter(s[s.index("spin(int)") + 1] for s in stacks if "spin(int)" in s)
    found = trace.callers("spin(int)", of="samples").to_pylist()
    assert sorted((row["name"], row["samples"]) for row in found) == sorted(expected.items())


def test_without_weights_a_sample_lasts_until_the_next_and_a_switch_is_no_sample():
    trace = TraceBuilder("old")
    trace.add("sites", (0, "spin", None, "a.c", 7))
    for number in range(10):
        trace.add("samples", (0, number * 3 * MS, [99, 0], False))
    trace.add("samples", (0, MS, [0], True))
    (row,) = tracereel.Trace(trace).tree().to_pylist()
    assert (row["samples"], row["self_ns"], row["wait_ns"]) == (10, 30 * MS, 0)


@pytest.mark.parametrize(
    ("metadata", "gap_ns", "weight_ns"),
    [({"sampling_period_ns": MS}, 0, MS), ({}, 3 * MS, 3 * MS), ({}, 0, 1)],
)
def test_without_weights_every_report_and_part_weighs_a_sample_alike(metadata, gap_ns, weight_ns):
    built = TraceBuilder("old")
    built.metadata = metadata
    built.add("sites", (0, "spin", None, "a.c", 7))
    for number, name in enumerate(("often", "once")):
        built.add("tracks", (number, "thread", name))
    for number in range(10):
        built.add("samples", (0, number * gap_ns, [0], False))
    built.add("samples", (1, 0, [0], False))
    trace = tracereel.Trace(built)
    for of in ("samples", "lines"):
        assert trace.stats(of=of)["self_ns"].to_pylist() == [11 * weight_ns]
        assert trace.stats(of=of, thread="once")["self_ns"].to_pylist() == [weight_ns]


@pytest.mark.parametrize(
    "frame",
    [
        "game::draw(int)",
        "draw<int>",
        "game::(anonymous namespace)::World::draw(long) const",
        "void game::draw<std::vector<int, std::allocator<int> > >(int)",
    ],
)
def test_a_cpp_function_goes_by_its_plain_name_and_is_the_root_of_its_zone(frame):
    built = TraceBuilder("game")
    built.add("tracks", (0, "thread", "main"))
    built.add("sites", (0, "draw", "draw", "game.cpp", 3))
    for number, name in enumerate(("main", frame, "game::redraw(int)"), 1):
        built.add("sites", (number, name, name, "/src/game.cpp", 10 * number))
    built.add("zones", (0, 0, None, 0, 5 * MS))
    for number in range(4):
        built.add("samples", (0, number * MS, [3, 2, 1][number % 2 :], False))
    trace = tracereel.Trace(built)
    assert trace.callees("draw", of="lines")["name"].to_pylist() == [frame]
    assert trace.callers("draw", of="samples")["name"].to_pylist() == ["main"]
    tree = trace.tree(of="samples", slowest="draw")
    assert tree["name"].to_pylist() == [frame, "game::redraw(int)"]
    trace.save("game.reel")
    printed = command("stats", "game.reel", "--of", "lines", "--slowest", "draw").stdout
    assert "2.00 ms of self time" in printed


@pytest.mark.parametrize("of", ["samples", "lines"])
def test_samples_without_times_are_not_taken_for_none(of):
    arguments = "stats", DATA / "tracy/demo-0.11.1-sampled.tracy", "--of", of
    for choice in (["--slowest", "burn"], ["--until", "1ms"]):
        said = command(*arguments, *choice).stderr
        assert "its samples have no times" in said
        assert "No sample" not in said
    assert "no times" not in command(*arguments).stderr


def test_a_trace_without_samples_says_why():
    sampled_trace("none.reel", [], metadata={"sampling": None, "options": {"samples": False}})
    for arguments, status in [(["stats"], 0), (["stats", "--tree"], 0), (["diff", "none.reel"], 2)]:
        said = command(*arguments, "none.reel", "--of", "samples", status=status).stderr
        assert "recorded with --no-samples" in said
