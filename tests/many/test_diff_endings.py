"""The gate on runs that hang, are killed, or leave calls unfinished in good order."""

import functools
import json
import os
import signal
import time
from pathlib import Path

import pytest
from in_process import command
from support import TRACEREEL, cli, cli_json, program, start, wait_until, warnings_said

import tracereel
from tracereel._model.metadata import check_metadata

MS = 1_000_000
MEASURES = ("time", "self", "total", "count")
# Above what a pause of the machine adds to a sleep, and below a planted hang.
GATE = {"fail_above": 50, "noise_floor": "500ms"}
FLAGS = ("--fail-above", "50", "--noise-floor", "500ms")


def record(path, way="plain", seconds=0.05, helpers=0, status=0):
    cli("record", "-o", path, program("may_hang"), way, seconds, helpers, status=status)
    return path


@functools.cache
def recorded_once():
    return Path(record("plain.reel")).read_bytes()


def plain_run(path):
    Path(path).write_bytes(recorded_once())
    return path


def has_query(path):
    with warnings_said(), tracereel.open(path) as trace:
        return "query" in trace.zones["name"].to_pylist()


def record_killed(path, number, after=0.8, whole_group=False):
    """`query` has slept for `after` seconds when the signal comes."""
    command = TRACEREEL, "record", "-o", path, program("may_hang"), "plain", 60, 0
    process, pid = start(*command, start_new_session=True)
    time.sleep(after)
    if number == signal.SIGKILL and whole_group:  # The collector will write no more.
        wait_until(lambda: has_query(path))
    if whole_group:  # As `timeout` does.
        os.killpg(process.pid, number)
    else:
        os.kill(int(pid), number)
    process.communicate(timeout=30)
    return path


def write(path, calls, ending=None, idle=()):
    """`main` makes the calls, each a name and its milliseconds. With an ending, the last one is
    unfinished. Each of `idle` is a thread's stack of unfinished calls, as long as the run.
    """
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with tracereel.Writer(path) as writer:
        if ending:
            writer._source.metadata["ending"] = ending
        main, at = writer.track("main"), 0
        for number, (name, ms) in enumerate(calls, 1):
            writer.zone(main, name, at + 1, None if ending and number == len(calls) else ms * MS)
            at += ms * MS
        writer.zone(main, "main", 0, None if ending else at + 1)
        writer.instant(main, "the end", at + 1)
        for number, names in enumerate(idle):
            for depth, name in enumerate(names):
                writer.zone(f"helper {number}", name, depth, None)
            writer.instant(f"helper {number}", "the end", at + 1)
    return path


def killed(number):
    return {"clean": False, "how": "any words", "returncode": -number}


def rows_of(found):
    return {row["name"]: row for row in found.table.to_pylist()}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGINT])
def test_a_run_that_is_killed_in_a_hang_fails_and_says_where(number):
    old, new = (
        plain_run("old.reel"),
        record_killed("new.reel", number, 0.8, number == signal.SIGTERM),
    )
    for on in MEASURES:
        for relative in (False, True):
            found = tracereel.diff(old, new, on=on, relative=relative, **GATE)
            assert found.failed
            assert f"new.reel ended abnormally (killed by {number.name})" in found.verdict
    found = tracereel.diff(old, new, **GATE)
    query = rows_of(found)["query"]
    assert (query["change"], query["regression"], query["new_count"]) == ("slower", True, 1)
    assert min(query["new_self_ns"], query["new_total_ns"]) > 790 * MS
    assert found.new_ns > (150 + 790) * MS
    assert found.incomplete == [new]
    # Python unwinds on SIGINT, and so leaves no stack.
    where = (
        "rose most in" if number == signal.SIGINT else "MainThread had been in <module> > main >"
    )
    assert f"{where} query (may_hang.py:" in found.verdict
    assert not tracereel.diff(new, old, **GATE).failed


def test_every_output_tells_of_the_hang():
    old, new = plain_run("old.reel"), record_killed("new.reel", signal.SIGTERM)
    for output in ("table", "markdown", "csv", "json"):
        result = command("diff", old, new, *FLAGS, "--format", output, "--html", "d.html", status=1)
        for words in ("Failed: the new run", "killed by SIGTERM", "main > query"):
            assert words in result.stdout + result.stderr
    assert "killed by SIGTERM" in Path("d.html").read_text()
    assert "killed by SIGTERM" in command("diff", old, new).stdout
    assert tracereel.diff(old, new).verdict == ""
    rows = cli_json("diff", old, new, "--match", "query", "--jobs", "2")
    assert [(row["name"], row["new_total_ns"] > 790 * MS) for row in rows] == [("query", True)]


def test_a_file_without_an_end_fails_even_if_the_old_side_has_losses():
    Path("old.reel").write_bytes(recorded_once() + b"stray")
    record_killed("new.reel", signal.SIGKILL, whole_group=True)
    result = command("diff", "old.reel", "new.reel", *FLAGS, "--on", "count", status=1)
    assert "new.reel ended abnormally (its file has no end)" in result.stdout
    assert "main > query" in result.stdout


def test_a_run_that_ends_with_an_error_does_not_pass_for_a_fast_one():
    old, new = plain_run("old.reel"), record("new.reel", "exit", status=3)
    assert "ended abnormally (exit status 3)" in tracereel.diff(old, new, **GATE).verdict
    assert not tracereel.diff(new, new, **GATE).failed


def test_a_service_may_be_left_running_for_longer():
    old = record_killed("old.reel", signal.SIGTERM, 0.05)
    found = tracereel.diff(old, record_killed("new.reel", signal.SIGTERM, 1.2), **GATE)
    assert not found.failed
    assert "not judged, though it grew: MainThread had been in" in found.verdict
    assert rows_of(found)["query"]["new_self_ns"] > 1190 * MS


@pytest.mark.parametrize(("way", "helpers"), [("daemons", (2, 6)), ("pool", (4, 4))])
def test_idle_helpers_are_no_regression(way, helpers):
    old, new = (record(f"{side}.reel", way, 0.5, count) for side, count in enumerate(helpers))
    found = tracereel.diff(old, new, **GATE)
    assert not found.failed, found.verdict


def test_a_hang_in_a_child_fails_though_its_parent_ends_well():
    old, new = record("old.reel", "child"), record("new.reel", "child", 60)
    for on in MEASURES:
        found = tracereel.diff(old, new, on=on, match="query", **GATE)
        assert found.failed
        assert " > query (may_hang.py:" in found.verdict
    assert rows_of(found)["query"]["new_self_ns"] > 700 * MS


def test_unfinished_time_is_exact_and_recursion_counts_once():
    old = write("old.reel", [("a", 100), ("main", 100)])
    new = write("new.reel", [("a", 100), ("main", 130)], killed(0))
    found = tracereel.diff(old, new, fail_above=14, on="total")
    assert (found.old_ns, found.new_ns, found.failed) == (200 * MS + 1, 230 * MS + 1, True)
    assert rows_of(found)["main"]["new_total_ns"] == 360 * MS + 1
    assert sum(found.call_paths()["new_self_ns"].to_pylist()) == found.new_ns
    assert not tracereel.diff(old, new, fail_above=16, on="total").failed


def test_a_call_that_was_cut_short_is_not_called_faster():
    old = write("old.reel", [("a", 100), ("b", 100)])
    found = tracereel.diff(old, write("new.reel", [("a", 50), ("b", 10)], killed(9)))
    changes = {name: row["change"] for name, row in rows_of(found).items()}
    assert changes == {"a": "faster", "b": "unfinished", "main": "unfinished"}


def test_a_main_thread_that_leaves_by_itself_is_never_idle():
    old, new = (write(f"{ms}.reel", [("work", ms)], killed(0)) for ms in (100, 120))
    assert tracereel.diff(old, new, fail_above=10).failed


def test_another_tools_unfinished_zone_counts():
    last = {"ph": "i", "name": "end", "ts": 9e5}
    Path("old.json").write_text(json.dumps([{"ph": "X", "name": "q", "ts": 0, "dur": 1e5}, last]))
    Path("new.json").write_text(json.dumps([{"ph": "B", "name": "q", "ts": 0}, last]))
    found = tracereel.diff("old.json", "new.json", fail_above=10)
    assert (found.failed, found.new_ns) == (True, 900 * MS)


@pytest.mark.parametrize(
    ("old", "new", "fails"),
    [
        ([0, 0, 0], [0, 0, 15], True),
        ([0, 0, 15], [0, 0, 15], False),
        ([0, 0, 15], [15, 15, 15], True),
        ([15, 15], [15, 15, 15], False),
        ([15, 15], [15, 9], True),
        ([15, 15], [0, 0], False),
    ],
)
def test_several_runs_fail_if_they_are_killed_more_often_or_otherwise(old, new, fails):
    for folder, signals in (("old", old), ("new", new)):
        for run, number in enumerate(signals):
            write(f"{folder}/{run}.reel", [("work", 100), ("last", 0)], number and killed(number))
    assert tracereel.diff("old", "new", fail_above=10).failed == fails


@pytest.mark.parametrize(
    ("calls", "fails"),
    [
        ([("handle", 100), ("accept", 30_000)], False),
        ([("handle", 120), ("accept", 9_000)], True),
        ([("handle", 100), ("extra", 20), ("accept", 9_000)], True),
        ([("handle", 50), ("handle", 10_000)], True),
    ],
)
def test_idle_time_neither_fails_a_service_nor_hides_its_regressions(calls, fails):
    old = write("old.reel", [("handle", 100), ("accept", 10_000)], killed(15))
    found = tracereel.diff(old, write("new.reel", calls, killed(15)), fail_above=10)
    assert (found.failed, found.noise_floor_ns) == (fails, 2 * MS)


def test_a_loop_that_polls_may_be_ended_on_either_side_of_a_call():
    old = write("old.reel", [("poll", 500), ("poll", 490)], killed(15))
    new = write("new.reel", [("poll", 500), ("poll", 500), ("poll", 10)], killed(15))
    assert not tracereel.diff(old, new, fail_above=10).failed


def test_one_hung_thread_among_idle_ones_and_sound_runs_fails():
    def run(path, *stacks):
        write(path, [("work", 900), ("job", 100)], idle=[("loop", "wait"), *stacks])

    for number in range(3):
        run(f"old/{number}.reel")
        run(f"new/{number}.reel", *[("loop", "wait")] * number)
    assert not tracereel.diff("old", "new", fail_above=10).failed
    run("new/2.reel", ("loop", "job", "wait"))
    found = tracereel.diff("old", "new", fail_above=10)
    assert found.failed
    assert "helper 1 had been in loop > job > wait for 1.000 s" in found.verdict


def write_retries(path, tries, finished):
    """While `main` runs for 1 s, a helper's `retry` calls `poll` for 10 ms at a time."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with tracereel.Writer(path) as writer:
        writer.zone("main", "main", 0, 1000 * MS)
        writer.zone("helper", "retry", 0, tries * 10 * MS if finished else None)
        writer.instant("helper", "the end", 1000 * MS)
        for number in range(tries):
            writer.zone("helper", "poll", number * 10 * MS, 10 * MS)
        if finished is None:
            writer.zone("helper", "poll", tries * 10 * MS, None)


@pytest.mark.parametrize("finished", [False, None], ids=["between polls", "in a poll"])
def test_one_run_that_retries_for_ever_fails_unless_the_old_runs_do_so_too(finished):
    for number in range(3):
        write_retries(f"old/{number}.reel", 5, True)
        write_retries(f"new/{number}.reel", 5, True)
    write_retries("new/2.reel", 99, finished)
    for on in MEASURES:
        found = tracereel.diff("old", "new", fail_above=10, on=on)
        assert found.failed
        assert "helper had been in retry for 1.000 s" in found.verdict
    write_retries("daemon/0.reel", 99, None if finished is False else False)
    assert not tracereel.diff("daemon", "new", fail_above=10).failed


def test_a_child_that_dies_early_is_not_called_faster():
    for path, length in (("old.reel", 300 * MS), ("new.reel", None)):
        with tracereel.Writer(path) as writer:
            writer.zone(writer.track("parent", pid=1, tid=1), "main", 0, 1000 * MS)
            child = writer.track("child", pid=2, tid=2)
            writer.zone(child, "job", 0, length)
            writer.instant(child, "the last sign of life", 10 * MS)
    found = tracereel.diff("old.reel", "new.reel", fail_above=10)
    assert rows_of(found)["job"]["change"] == "unfinished"
    assert "too short: child of process 2 had been in job for 0.010 s" in found.verdict


def test_relative_takes_its_pace_from_finished_calls_and_needs_none_of_a_killed_run():
    old = write("old.reel", [(name, 100) for name in "abcd"])
    new = write("new.reel", [("a", 200), ("b", 200), ("c", 200), ("d", 900)], killed(15))
    found = tracereel.diff(old, new, fail_above=10, relative=True)
    assert (found.pace, rows_of(found)["d"]["new_self_ns"]) == (2, 450 * MS)
    early = write("early.reel", [("a", 900)], killed(15))
    assert tracereel.diff(old, early, fail_above=10, relative=True).failed


def test_the_verdicts_names_are_only_text():
    old = write("old.reel", [("a", 100)])
    new = write("new.reel", [("<b>\x1b@all", 900)], killed(15))
    result = command("diff", old, new, *FLAGS, "--format", "markdown", status=1)
    assert "`main > <b>\\x1b@all` for 0.900 s.**" in result.stdout
    assert "\x1b" not in command("diff", old, new, *FLAGS, status=1).stdout


@pytest.mark.parametrize(
    ("how", "returncode"),
    [
        ("exit status 0, without Python's shutdown", 0),
        ("exit status 124", 124),
        ("killed by SIGINT", -2),
        ("killed by signal 40", -40),
        ("stopped by the program", None),
    ],
)
def test_a_file_without_a_returncode_still_tells_it(how, returncode):
    assert check_metadata({"ending": {"clean": True, "how": how}}).ending.returncode == returncode
