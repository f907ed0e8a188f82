"""What `explain` and `diff` make of made-up captures, whose times follow from arithmetic."""

from contextlib import ExitStack, nullcontext
from itertools import product

import pytest
from captured_scenes import CapturedScene
from in_process import command
from scenes import MS, in_ms, of_kind

import tracereel
from tracereel._cli.summary.answer import answer_lines

POOL = "concurrent/futures/thread:_worker", "concurrent/futures/thread:_WorkItem.run"
GET, RESULT = "queue:Queue.get", "concurrent/futures/_base:Future.result"
NEED_PROGRESS = ["queue:Queue.join", "queue:Queue.put", RESULT]


def kinds_and_names(scene):
    return [(finding["kind"], finding["name"]) for finding in scene.explain()]


@pytest.mark.parametrize(
    "server",
    [
        [*POOL, "flask/app:Flask.wsgi_app"],
        ["django/core/handlers/wsgi:WSGIHandler.__call__"],
        ["anyio/_backends/_asyncio:WorkerThread.run"],
        ["asyncio/base_events:BaseEventLoop._run_once", "asyncio/events:Handle._run"],
    ],
    ids=lambda server: server[-1],
)
def test_a_handler_that_waits_on_a_queue_is_stuck(server):
    scene = CapturedScene()
    scene.waits("worker", *server, "view", GET)
    assert kinds_and_names(scene) == [("stuck", "view")]


def test_a_job_that_waits_on_a_queue_is_stuck_if_its_result_is_awaited():
    scene = CapturedScene()
    scene.waits("worker", *POOL, "job", GET)
    assert kinds_and_names(scene) == []
    scene.waits("MainThread", "main", RESULT)
    assert kinds_and_names(scene) == [("stuck", "job")]


@pytest.mark.parametrize("wait", NEED_PROGRESS)
def test_a_wait_for_other_threads_is_stuck_if_none_gets_anywhere(wait):
    scene = CapturedScene()
    scene.waits("MainThread", "main", wait)
    scene.waits("consumer", "consume", GET)
    assert kinds_and_names(scene) == [("stuck", "main")]
    scene.waits("worker", "crunch", reason=None)
    assert kinds_and_names(scene) == [("hot_code", "crunch")]


@pytest.mark.parametrize("callers", [(), POOL], ids=["thread", "pool"])
@pytest.mark.parametrize(
    ("reason", "library"),
    [("io", []), ("io", ["socket:SocketIO.readinto"]), ("sleep", []), ("lock", [])],
    ids=str,
)
def test_a_thread_that_may_wait_for_work_is_only_mentioned(callers, reason, library):
    scene = CapturedScene()
    scene.waits("reader", *callers, "read", *library, reason=reason)
    assert scene.explain() == []
    assert "reader in read" in command("explain", "scene.reel").stdout
    assert "reader in read" in "\n".join(answer_lines(scene.open()))


def test_a_client_that_gets_no_answer_is_stuck():
    scene = CapturedScene()
    client = "http/client:HTTPConnection.getresponse", "socket:SocketIO.readinto"
    scene.waits("MainThread", "fetch", *client, reason="io")
    assert kinds_and_names(scene) == [("stuck", "fetch")]


def test_a_step_that_was_under_way_blocked_the_loop():
    scene = CapturedScene()
    with scene.already_in("asyncio/base_events:BaseEventLoop.run_forever"):
        with scene.already_in("asyncio/events:Handle._run", "view", returns=True):
            scene.wait(2500, reason="sleep")
        with scene.serving("GET /", "/", is_async=True), scene.step():
            scene.wait(1)
    [found] = scene.explain()
    assert (found["kind"], found["name"], in_ms(found)) == ("blocked_loop", "view", 2500)
    assert "blocked the event loop for at least 2.50 s" in found["text"]


def capture_of_a_loop(path, phases, offset_ms, length_ms):
    """`phases` has each function's milliseconds. The loop calls them in turn for ever."""
    scene, end_ms, turns = CapturedScene(), -offset_ms, list(phases.items()) * 100
    with scene.already_in("main"):
        for function, ms in turns:
            start_ms, end_ms = end_ms, end_ms + ms
            if end_ms <= 0 or start_ms >= length_ms:
                continue
            returns = end_ms < length_ms
            with (
                scene.already_in(function, returns=returns)
                if start_ms < 0
                else scene.inside(function, ends=returns)
            ):
                scene.wait(min(end_ms, length_ms) - max(start_ms, 0), reason="cpu")
    return scene.open(path)


def test_only_whole_calls_are_counted_as_in_stats():
    trace = capture_of_a_loop("run.reel", {"phase": 300}, 100, 1200)
    assert [row["count"] for row in trace._digest(3, 1).hottest] == [3]
    assert "in 3 calls and parts of 2 more" in trace.explain()["text"][0].as_py()


@pytest.mark.parametrize(
    ("phases", "length_ms"),
    [
        ({"phase": 1500, "step": 5}, 1000),
        ({"phase": 300, "step": 50}, 1000),
        ({"load": 2000, "save": 100}, 1000),
        ({"load": 900, "save": 600}, 1000),
    ],
    ids=str,
)
def test_the_moment_of_attaching_does_not_decide_the_gate(phases, length_ms):
    offsets = 610, 850, 1390
    for offset in offsets:
        capture_of_a_loop(f"{offset}.reel", phases, offset, length_ms)
    for old, new in ((old, new) for old in offsets for new in offsets if old != new):
        comparison = tracereel.diff(f"{old}.reel", f"{new}.reel", fail_above=10)
        assert not comparison.failed, (old, new, comparison.verdict)
        assert not tracereel.diff(f"{old}.reel", f"{new}.reel", fail_above=10, on="count").failed
        assert "load" not in comparison.causes["name"].to_pylist()


def test_an_earlier_call_that_outlasts_the_old_whole_ones_fails_the_gate():
    capture_of_a_loop("old.reel", {"phase": 20, "rest": 80}, 10, 1000)
    capture_of_a_loop("new.reel", {"phase": 900, "rest": 80}, 10, 950)
    rows = tracereel.diff("old.reel", "new.reel", fail_above=10).table.to_pylist()
    assert [row["name"] for row in rows if row["regression"]] == ["phase"]


@pytest.mark.parametrize("mine", [False, True])
def test_diff_names_a_function_whose_only_call_began_earlier(mine):
    for path in ("old.reel", "new.reel"):
        scene = CapturedScene()
        with scene.inside("flask/app:Flask.wsgi_app"):
            scene.call("fast", 500)
        if path == "new.reel":
            scene.on("worker", 0)
            with scene.already_in("flask/app:Flask.wsgi_app", "slow", returns=True):
                scene.wait(2400, reason="sleep")
        scene.open(path)
    comparison = tracereel.diff("old.reel", "new.reel", mine=mine)
    [row] = [row for row in comparison.table.to_pylist() if row["name"] == "slow"]
    assert (row["change"], row["new_self_ns"]) == ("new", 2400 * MS)
    assert not mine or comparison.causes["name"].to_pylist() == ["slow"]


def in_a_regex(scene):
    with scene.frame("main"), scene.frame("validate"):
        scene.wait(100)
        with scene.frame("re/__init__:match"):
            scene.wait(1400)


@pytest.mark.parametrize(
    ("where", "is_killed"),
    [("before the calls", False), *product(["alone", "beside the calls"], [False, True])],
)
def test_samples_stand_in_for_the_calls_of_a_process_without_a_probe(where, is_killed):
    scene, has_calls = CapturedScene(), where.endswith("calls")
    with nullcontext() if is_killed else scene.without_probe():
        in_a_regex(scene)
    if where == "beside the calls":
        scene.on("process 2: MainThread", 0)
    if has_calls:
        with scene.already_in("main"), scene.inside("crunch"), scene.inside("re/__init__:match"):
            scene.wait(500)
    first = scene.explain()[0]
    assert (first["kind"], first["name"], in_ms(first)) == ("hot_code", "validate", 1500)
    assert f"about 1.50 s, {75 if has_calls else 100}% of the busy time." in first["text"]
    assert "about 1.40 s is in re: match" in first["text"]
    row = scene.open()._digest(3, 1).hottest[0]
    times = [row[name] // MS for name in ("self_ns", "library_ns", "total_ns")]
    assert times == [100, 1400, 1500]


@pytest.mark.parametrize(("ms", "expected"), [(3000, [("hot_code", "encode")]), (300, [])])
def test_samples_without_own_code_name_the_function_that_ran(ms, expected):
    scene = CapturedScene()
    with scene.without_probe(), scene.frame("json/encoder:encode"):
        scene.wait(ms)
        scene.wait(10_000, reason="io")
        scene.wait(1)
    assert kinds_and_names(scene) == expected


def test_a_total_has_both_calls_at_the_edges_of_a_capture():
    trace = capture_of_a_loop("run.reel", {"phase": 300}, 100, 1200)
    [row] = trace._digest(3, 1).hottest
    assert round(row["total_ns"] / MS) == round(row["self_ns"] / MS) == 1200


def test_a_thread_is_named_with_its_process_if_there_are_several():
    scene = CapturedScene()
    scene.waits("MainThread", "crunch", reason=None)
    client = "http/client:HTTPConnection.getresponse", "socket:SocketIO.readinto"
    scene.waits("process 2: MainThread", "fetch", *client, reason="io")
    [stuck] = of_kind(scene.explain(), "stuck")
    assert stuck["text"].startswith("MainThread of process 2 ")


@pytest.mark.parametrize(
    ("library", "reason", "is_finding"),
    [
        ([], "sleep", False),
        (["subprocess:run"], "other", False),
        (["http/client:HTTPConnection.getresponse"], "io", True),
    ],
)
def test_a_sampled_thread_that_may_wait_for_work_is_only_mentioned(library, reason, is_finding):
    scene = CapturedScene()
    with scene.without_probe(), scene.frame("serve"), ExitStack() as frames:
        for function in library:
            frames.enter_context(scene.frame(function))
        scene.wait(2000, reason=reason)
    assert kinds_and_names(scene) == [("hot_code", "serve")] * is_finding
    assert ("MainThread in serve" in command("explain", "scene.reel").stdout) != is_finding


def test_a_merge_keeps_the_samples_that_stand_in():
    sampled, traced = CapturedScene(), CapturedScene()
    with sampled.without_probe():
        in_a_regex(sampled)
    traced.on("process 2: MainThread")
    traced.call("crunch", 500)
    sampled.open("a.reel"), traced.open("b.reel")
    command("merge", "a.reel", "b.reel", "-o", "both.reel")
    first = tracereel.open("both.reel").explain().to_pylist()[0]
    assert (first["name"], in_ms(first)) == ("validate", 1500)


def test_threads_of_several_processes_are_not_put_down_to_one():
    scene = CapturedScene()
    for thread in ("MainThread", "process 2: MainThread", "process 2: reader"):
        scene.waits(thread, "read", reason="io")
    assert "3 threads of 2 processes in read" in "\n".join(answer_lines(scene.open()))
