"""`explain` under a budget: nothing comes from the muting, and samples find what it hides."""

from contextlib import ExitStack, nullcontext
from unittest import mock

import pytest
from explain.scenes import MS, in_ms, of_kind
from muted_scenes import MutedScene

import tracereel
from tracereel._analysis.explain.sampling import samples

LOOP = "asyncio/base_events:BaseEventLoop.run_forever"
STEP = "asyncio/events:Handle._run"


def test_hot_code_is_the_muted_function_and_not_its_caller():
    scene = MutedScene(["score", "re/__init__:match"])
    with scene.inside("rank"):
        with scene.on_trial():
            scene.brief("score", 100)
        with scene.inside("score"):
            scene.wait(200, line=8)
            scene.call("re/__init__:match", 600)
    [finding] = scene.explain()
    assert (finding["kind"], finding["name"], in_ms(finding)) == ("hot_code", "score", 800)
    assert "score (/app/app.py:5, muted) takes about 800 ms" in finding["text"]
    assert "about 600 ms is in re: match (muted)" in finding["text"]
    assert "100 calls" not in finding["text"]


@pytest.mark.parametrize("is_muted", [True, False])
def test_a_call_that_was_slow_only_by_being_recorded_is_no_finding(is_muted):
    scene = MutedScene(["tiny"] if is_muted else [])
    with scene.inside("main"):
        for number in range(10):
            with scene.inside("batch"):
                scene.wait(2)
                for _ in range(60_000 if number == 1 else 0):
                    scene._trace.add("zones", (0, scene._sites["tiny"], None, scene.now, 400))
                    scene.now += 900
    assert len(of_kind(scene.explain(), "slow_call")) == (not is_muted)


def test_a_slow_request_is_traced_into_muted_code_without_a_count():
    scene = MutedScene(["view", "lookup"])
    for number in range(10):
        request = scene.serving("GET /u/{id}", f"GET /u/{number}")
        with request, scene.inside("web/app:wsgi"), scene.inside("view"):
            scene.wait(1)
            with scene.inside("lookup"):
                scene.wait(300 if number == 6 else 0, line=9)
    [finding] = of_kind(scene.explain(), "slow_call")
    assert "but took 301 ms for GET /u/6" in finding["text"]
    assert (
        "About 300 ms of the difference is in view > lookup (/app/app.py:5, muted)"
        in finding["text"]
    )
    assert "cannot tell whether lookup ran longer or more often" in finding["text"]
    assert "do not call" not in finding["text"]
    [named] = scene.explain("GET /u/6")
    assert named["text"].splitlines()[-1].split()[:5] == ["~300", "ms", "-", "?", "?"]


@pytest.mark.parametrize(
    ("muted", "reason", "is_blocked"),
    [([STEP, "tick"], None, False), ([STEP, "tick"], "sleep", True), ([STEP], None, True)],
)
def test_muted_steps_block_the_loop_only_if_one_was_surely_long(muted, reason, is_blocked):
    scene = MutedScene(muted)
    with scene.inside("main"), scene.inside(LOOP), scene.inside(STEP), scene.inside("tick"):
        scene.wait(400, reason=reason)
    found = of_kind(scene.explain(), "blocked_loop")
    assert [finding["name"] for finding in found] == ["tick"] * is_blocked


def test_many_muted_steps_take_few_looks_at_the_samples():
    scene = MutedScene([STEP, "tick", "nap"])
    with scene.inside("main"), scene.inside(LOOP):
        for number in range(100):
            with scene.inside(STEP), scene.inside("nap" if number == 70 else "tick"):
                scene.wait(*((150, None, "sleep") if number == 70 else (20,)))
            scene.wait(5, reason="io")
    with mock.patch.object(samples, "cut_rows", wraps=samples.cut_rows) as look:
        [finding] = of_kind(scene.explain(), "blocked_loop")
    assert (finding["name"], in_ms(finding)) == ("nap", 150)
    assert look.call_count < 20


@pytest.mark.parametrize(("reason", "held"), [("io", "fetch"), (None, "job")])
def test_a_killed_program_was_stuck_in_a_muted_function_only_if_it_waited(reason, held):
    scene = MutedScene(["fetch"], "killed by SIGKILL", -9)
    with scene.inside("job", ends=False):
        scene.wait(10)
        with scene.inside("fetch"):
            scene.wait(2000, reason=reason)
    [finding] = of_kind(scene.explain(), "stuck")
    assert finding["name"] == held
    assert "fetch" in finding["text"]


def test_a_repeated_query_is_placed_by_its_line_and_not_by_another_sample():
    scene = MutedScene(["home", "orders"])
    scene.places = {"home": ("/app/app.py", 10), "orders": ("/app/app.py", 20)}
    with scene.serving("GET /", "GET /"), scene.inside("web/app:wsgi"), scene.inside("home"):
        scene.query("SELECT 1", 2, line=11)
    with scene.serving("GET /o", "GET /o"), scene.inside("web/app:wsgi"), scene.inside("orders"):
        for _ in range(300):
            scene.query("SELECT x FROM items WHERE id = ?", 0, line=21)
            scene.now += MS
    [finding] = of_kind(scene.explain(), "repeated_query")
    assert "app.py:21 in orders" in finding["text"]


def test_the_cost_of_repeated_queries_does_not_rest_on_one_request_with_few_samples():
    scene = MutedScene(["orm/related:get"])
    for number in range(41):
        with scene.serving("GET /", "GET /"), scene.inside("web/app:wsgi"), scene.inside("orders"):
            scene.wait(30, line=6)
            scene.at_line(7)
            for _ in range(20 if number else 21):
                with scene.inside("orm/related:get"):
                    scene.query("SELECT x FROM items WHERE id = ?", 0)
                    if number:
                        scene.wait(1)
                    else:  # No sample meets the request with the most runs.
                        scene.now += MS
    [finding] = of_kind(scene.explain(), "repeated_query")
    assert in_ms(finding) == pytest.approx(40 * 19 + 20, rel=0.1)


def test_a_recorded_call_of_a_muted_function_is_exact():
    scene = MutedScene(["lookup"])
    with scene.inside("main"), scene.on_trial():
        for number in range(10):
            scene.call("lookup", 200 if number in (4, 6) else 1)
    [finding] = of_kind(scene.explain(), "slow_call")
    assert "2 of 10 recorded calls took 200 ms or more" in finding["text"]
    assert "lookup ran longer: 200 ms" in finding["text"]


def test_a_request_gets_none_of_the_muted_work_that_follows_its_step():
    scene = MutedScene(["tick"])
    with scene.inside("main"):
        for number in range(6):
            with scene.serving("GET /", f"GET /{number}"), scene.inside("tick"):
                scene.wait(100 if number == 3 else 2)
            scene.call("tick", 50)
    trace = scene.open()
    [tick] = trace.tree(slowest="GET /3").to_pylist()
    assert (tick["name"], round(tick["total_ns"] / MS)) == ("tick", 100)
    [finding] = trace.explain("GET /3").to_pylist()
    assert "About 98.0 ms of the difference is in tick" in finding["text"]


@pytest.mark.parametrize("is_resumed", [True, False])
def test_a_long_await_is_found_though_the_loop_is_muted(is_resumed):
    select = "selectors:EpollSelector.select"
    scene = MutedScene([STEP, select, "fetch"])
    with scene.inside("asyncio/runners:Runner.run"), scene.inside(LOOP):
        with scene.inside(STEP), scene.inside("main"), scene.inside("fetch"):
            scene.brief("back_off")
        with scene.inside(select):
            scene.wait(900, reason="io")
        with scene.inside(STEP), scene.inside("main"), scene.inside("fetch"):
            scene.brief("back_off" if is_resumed else "report")
    found = of_kind(scene.explain(), "long_await")
    assert [(f["name"], in_ms(f)) for f in found] == [("back_off", 900)] * is_resumed


def test_without_samples_a_slow_call_may_be_a_muted_ones():
    scene = MutedScene(["look_up"], has_samples=False)
    with scene.on_trial():
        scene.brief("look_up")
    for number in range(30):
        with scene.inside("job"):
            scene.call("look_up", 250 if number == 20 else 1)
    [finding] = scene.open().explain("job").to_pylist()
    assert "may be in a muted function that it calls" in finding["text"]


def test_the_muted_function_that_made_the_calls_is_named_by_its_line():
    scene = MutedScene(["fetch_page"])
    with scene.on_trial():
        scene.brief("fetch_page")
    for number in range(9):
        with scene.serving("GET /", f"GET /{number}"):
            for _ in range(50 if number == 5 else 1):
                with scene.row("http_calls", name="GET carrier", file="/app/app.py", line=7):
                    scene.now += 4 * MS
    [finding] = scene.open().explain("GET /").to_pylist()
    assert "50 times, from /app/app.py:7 in fetch_page." in finding["text"]


def test_a_request_that_no_sample_met_is_not_blamed_on_its_neighbours_function():
    scene = MutedScene(["item"])
    with scene.inside("serve"):
        for pause_ns in (10_000, 10_000, 400_000, 10_000):
            with scene.serving("GET /item", "GET /item"):
                scene.call("item", 1)
            with scene.serving("GET /ping", "GET /ping"):
                scene.now += pause_ns
    [finding] = scene.open().explain("GET /ping").to_pylist()
    assert "item" not in finding["text"]
    assert "No sample met it" in finding["text"]


def test_an_await_is_not_placed_by_the_samples_of_other_requests():
    scene = MutedScene(["busy", "ship"])
    with scene.inside("main"), scene.inside(LOOP):
        for number in range(8):
            with scene.step():
                scene.call("busy", 30)
            with scene.serving("GET /ship", f"GET /ship/{number}", is_async=True):
                for awaited_ms in (600 if number == 5 else 1, 0):
                    with scene.step():
                        scene.brief("ship")
                    scene.now += awaited_ms * MS
    [finding] = of_kind(scene.explain(), "slow_call")
    assert "awaiting, in a muted function or outside own code" in finding["text"]


def test_a_method_of_a_manager_is_not_named_by_another_calls_sample():
    method = "BaseManager._get_queryset_methods.<locals>.create_method.<locals>.manager_method"
    query = "django/db/models/query:QuerySet"
    scene = MutedScene([f"{query}.filter"])
    for view, name in (("lists", "filter"), ("adds", "create")):
        with scene.inside(view), scene.inside(f"django/db/models/manager:{method}"):
            scene.call(f"{query}.{name}", 50)
    names = scene.open().tree(mine=True)["name"].to_pylist()
    assert names[names.index("adds") + 1] == "django: QuerySet.create"


def looking_up(is_served, recorded, slow_ms=300):
    """Ten jobs, of which number 6 is slow in `lookup`. Only some of its calls are recorded."""
    scene = MutedScene(["lookup", "cached"])
    for number in range(10):
        request = scene.serving("GET /u/{id}", f"GET /u/{number}")
        with request if is_served else nullcontext(), scene.inside("job"):
            scene.wait(20, line=3)
            trial = scene.on_trial() if number in recorded else nullcontext()
            with scene.inside("cached"), trial, scene.inside("lookup"):
                scene.wait(slow_ms if number == 6 else 0, line=9)
    return scene


@pytest.mark.parametrize("recorded", [(), (0, 1, 2)])
@pytest.mark.parametrize(("is_served", "where"), [(True, "for GET /u/6"), (False, "under job")])
def test_a_muted_function_is_explained_by_what_only_samples_saw(is_served, where, recorded):
    first, *others = looking_up(is_served, recorded).explain("lookup")
    assert (first["name"], first["line"], in_ms(first)) == ("lookup", 9, 300)
    assert f"lookup (/app/app.py:5, muted) took about 300 ms {where}" in first["text"]
    assert "About 300 ms is at /app/app.py:9" in first["text"]
    assert "app.py:3" not in first["text"]
    assert ("3 recorded calls is 2.0" in first["text"]) == bool(recorded)
    assert ["about 300 ms in all" in f["text"] for f in others] == [True] * bool(recorded)


@pytest.mark.parametrize("is_served", [True, False])
def test_a_slow_call_that_was_recorded_ran_longer_however_it_is_asked_for(is_served):
    scene = looking_up(is_served, recorded=(0, 1, 2, 6))
    [overall], [named] = of_kind(scene.explain(), "slow_call"), scene.explain("lookup")
    for finding in (overall, named):
        assert "lookup ran longer: 300 ms, and usually 2.0" in finding["text"]


def test_a_rare_call_of_its_usual_length_did_not_run_longer():
    [finding] = of_kind(looking_up(True, recorded=(6,)).explain(), "slow_call")
    assert "One call of lookup took 300 ms." in finding["text"]


def test_a_short_recorded_call_says_nothing_of_the_others_beside_it():
    scene = MutedScene(["lookup"])
    for number in range(10):
        with scene.inside("job"):
            with scene.on_trial():
                scene.call("lookup", 20 if number == 6 else 1)
            scene.wait(1)
            scene.call("lookup", 300 if number == 6 else 0)
    [finding] = of_kind(scene.explain(), "slow_call")
    assert "cannot tell whether lookup ran longer" in finding["text"]
    assert in_ms(scene.explain("lookup")[0]) == 320


@pytest.mark.parametrize("callers", [[], ["rank"], ["web/app:run"], ["main"], ["main", "rank"]])
@pytest.mark.parametrize("ends", [True, False])
def test_a_hot_muted_function_is_explained_whoever_called_it(callers, ends):
    scene = MutedScene(["score", "rank"])
    scene.call("start", 1)
    with ExitStack() as stack:
        for caller in callers:
            stack.enter_context(scene.inside(caller, ends))
        scene.call("score", 800)
        scene.call("report", 1)
    assert [(f["name"], in_ms(f)) for f in scene.explain("score")] == [("score", 800)]


def test_a_muted_function_that_one_sample_met_is_said_to_have_no_recorded_call():
    scene = MutedScene(["score"])
    with scene.inside("main"):
        scene.call("score", 1)
    with pytest.raises(tracereel.UsageError, match="a budget muted 'score'"):
        scene.explain("score")


def test_a_muted_function_is_explained_in_a_request_that_never_ended():
    scene = MutedScene(["lookup"], "killed by SIGKILL", -9)
    with scene.serving("GET /", "GET /", finished=False), scene.inside("view", ends=False):
        scene.call("lookup", 3000)
    assert [(f["name"], in_ms(f)) for f in scene.explain("lookup")] == [("lookup", 3000)]


def test_a_helper_of_an_async_route_does_not_stand_for_it():
    scene = MutedScene()
    for number in range(10):
        with scene.serving("GET /", "GET /", is_async=True), scene.step(), scene.inside("view"):
            scene.wait(100 if number == 3 else 1)
            for call in range(5):
                scene.call("price", 20 if (number, call) == (6, 2) else 1)
    assert scene.explain("price")[0]["text"].startswith("price (/app/app.py:5) usually takes 1.00")
