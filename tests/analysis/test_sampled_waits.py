"""`stats --of waits` and `--of locks` from samples, and the last lines that `info` shows."""

from pathlib import Path

import pytest
from in_process import command, command_json
from sampled_scenes import MS, SampledScene
from support import DATA, OUTPUT, program, run_recorded

import tracereel


def contended():
    scene = SampledScene()
    with scene.inside("victim"):
        scene.wait(40, line=7, reason="lock", lock=1, holder=("writer", "flush", 12))
        scene.wait(9, line=8, reason="lock", lock=2)
        for ms, thread, line in ((5, "a", 31), (20, "b", 32), (2, "c", 31)):
            scene.wait(ms, line=9, reason="gil", holder=(thread, "crunch", line))
        scene.wait(3, reason="sleep")
        scene.wait(11)
    scene.on("consumer", at_ms=0)
    with scene.inside("consume", line=50), scene.inside("threading:Condition.wait", line=327):
        scene.wait(90, reason="lock")
    return scene.open()


def test_waits_have_a_line_a_reason_and_a_holder():
    trace = contended()
    rows = trace.stats(of="waits").to_pylist()
    names = ("name", "line", "reason", "holder", "holder_line", "idle")
    assert [(row["total_ns"] / MS, *map(row.get, names)) for row in rows] == [
        (90, "Condition.wait", 327, "lock", None, None, True),
        (40, "victim", 7, "lock", "flush on thread writer", 12, False),
        (27, "victim", 9, "gil", "crunch on threads b, a and 1 more", 32, False),
        (9, "victim", 8, "lock", None, None, False),
        (3, "victim", 9, "sleep", None, None, False),
    ]
    assert command_json("stats", "scene.reel", "--of", "waits") == rows
    assert trace.stats(of="waits", mine=True)["line"][0].as_py() == 50
    assert trace.stats(of="waits", match="gil").to_pylist() == [rows[2]]
    [cut] = trace.stats(of="waits", thread="MainThread", until="10ms").to_pylist()
    assert (cut["total_ns"], cut["samples"]) == (10 * MS, 10)


def test_people_see_the_contention_first_and_are_told_of_an_unknown_holder():
    contended()
    result = command("stats", "scene.reel", "--of", "waits")
    _header, known, _gil, unknown, sleep, totals, *_, idle = result.stdout.splitlines()
    assert totals == "In all: lock 49.0 ms, gil 27.0 ms, sleep 3.00 ms."
    assert known.endswith("flush on thread writer, at line 12")
    assert "cannot tell" in unknown
    assert "Condition.wait" in idle
    assert "cannot tell" not in sleep + idle
    assert "acquire()" in result.stderr
    for words in (["--until", "9ms"], ["--top", 1]):
        assert "acquire()" not in command("stats", "scene.reel", "--of", "waits", *words).stderr


def test_the_locks_of_a_recording_are_its_sampled_waits_for_mutexes():
    table = contended().stats(of="locks")
    tracy = DATA / "tracy/demo-0.14.0.tracy"
    released = tracereel.open(tracy).stats(of="locks")
    assert table.select(released.column_names).schema == released.schema
    assert table.select(["line", "wait_ns", "count", "holder"]).to_pylist() == [
        {"line": 7, "wait_ns": 40 * MS, "count": None, "holder": "flush on thread writer"},
        {"line": 8, "wait_ns": 9 * MS, "count": None, "holder": None},
    ]
    result = command("stats", "scene.reel", "--of", "locks")
    assert "flush on thread writer" in result.stdout
    assert "were sampled" in result.stderr
    both = command("stats", "scene.reel", tracy, "--of", "locks", "--jobs", 1).stdout
    assert "flush on thread writer" in both
    assert "cache lock" in both


def test_no_sampled_wait_is_not_taken_for_no_contention():
    contended()
    result = command("stats", "scene.reel", "--of", "locks", "--since", "60ms")
    assert not result.stdout
    assert "every 1.00 ms" in result.stderr
    assert "may lie between samples" in result.stderr
    assert "--of waits" in result.stderr


def killed(**metadata):
    return SampledScene("killed by SIGKILL", -9, **metadata)


def last_lines(scene):
    scene.open()
    facts = command_json("info", "scene.reel")
    return [(zone["name"], zone["last_line"]) for zone in facts["unfinished"]], facts[
        "last_samples"
    ]


def test_a_killed_programs_stacks_have_their_last_lines_and_waits():
    scene = killed(sampling={"interval_ns": MS, "taken": 9, "torn": 2, "refusal": "no /proc"})
    with scene.frame("older", line=3), scene.inside("main", ends=False, line=20):  # noqa: SIM117
        with scene.inside("transfer", ends=False):
            scene.wait(4, line=7)
            scene.wait(5, line=8, reason="lock", lock=1, holder=("other", "audit", 12))
    assert last_lines(scene)[0] == [("main", 20), ("transfer", 8)]
    printed = command("info", "scene.reel").stdout
    assert "app.py:20" in printed
    assert "app.py:8" in printed
    assert "waiting for a lock, held by thread other in audit (/app/app.py:12)" in printed
    assert "every 1.00 ms, 9 samples taken, 2 torn reads dropped" in printed
    assert "Refused    no /proc" in printed


@pytest.mark.parametrize(("count", "lock", "holder"), [(1, 1, "audit"), (2, 1, None), (1, 2, None)])
def test_a_holder_outlasts_only_the_look_that_the_kill_cut_short(count, lock, holder):
    scene = killed()
    with scene.inside("transfer", ends=False):
        scene.wait(5, line=8, reason="lock", lock=1, holder=("other", "audit", 12))
        scene.wait(count, line=8, reason="lock", lock=lock)
    assert [sample["holder_name"] for sample in last_lines(scene)[1]] == [holder]


def test_a_line_from_before_the_running_call_is_not_shown():
    scene = killed()
    with scene.inside("main", ends=False, line=20), scene.inside("job", ends=False):
        scene.wait(4, line=7, reason="sleep")
        with scene.inside("crash", ends=False):
            pass
    assert last_lines(scene) == ([("main", 20), ("job", None), ("crash", None)], [])


def test_a_loop_keeps_the_line_from_which_it_calls_the_same_function():
    scene = killed()
    with scene.inside("loop", ends=False, line=20):
        scene.call("step", 2)
        with scene.inside("step", ends=False):
            pass
    assert last_lines(scene) == ([("loop", 20), ("step", None)], [])


def test_a_call_that_began_before_the_recording_shows_by_its_last_sample():
    scene = killed()
    with scene.frame("main"):
        scene.wait(30, line=44, reason="lock", lock=1)
    scene.on("ended", at_ms=0)
    scene.call("brief", 2)
    scene.open()
    [stack] = command("info", "scene.reel").stdout.split("Still running on ")[1:]
    assert "app.py:44" in stack
    assert "whose holder the trace cannot tell" in stack


def test_the_reports_of_a_real_program_that_was_killed():
    run_recorded(program("is_killed_while_it_waits"), status=None)
    trace = tracereel.open(OUTPUT)
    source = Path(program("is_killed_while_it_waits")).read_text().splitlines()
    at = {text.partition("# ")[2]: number for number, text in enumerate(source, 1)}

    [call] = (row for row in trace.stats().to_pylist() if row["name"] == "handle")
    slowest = trace.stats(of="lines", slowest="handle").to_pylist()
    assert slowest[0]["line"] == at["slow"]
    assert sum(row["samples"] for row in slowest if row["line"] == at["usual"]) <= 1
    assert sum(row["self_ns"] for row in slowest) == pytest.approx(call["max_ns"], rel=0.4)
    assert "# slow" in command("stats", OUTPUT, "--of", "lines", "handle").stdout

    lock = trace.stats(of="locks").to_pylist()[0]
    assert (lock["line"], lock["holder"]) == (at["waits"], "hold on thread MainThread")
    facts = command_json("info", OUTPUT)
    last_line = {zone["name"]: zone["last_line"] for zone in facts["unfinished"]}
    assert last_line["descend"] == at["waits"]
    assert "held by thread MainThread in hold" in command("info", OUTPUT).stdout


def test_only_a_known_line_sets_a_running_stack_apart():
    scene = SampledScene("killed by SIGKILL", -9)
    for thread, line in (("a", 7), ("b", None), ("c", 7), ("d", 8)):
        scene.on(thread, at_ms=0)
        with scene.inside("hang", ends=False):
            if line:
                scene.wait(100, line=line, reason="sleep")
    scene.open()
    info = command("info", "scene.reel").stdout
    assert (info.count("Still running on"), info.count("and 2 more with this stack")) == (2, 1)
