"""Each rule on a scene that has its cause, and on one that only looks like it."""

import re
import shlex
from contextlib import nullcontext

import pytest
from in_process import command, command_json
from scenes import MS, ORIGIN, Scene, in_ms, of_kind

import tracereel
from tracereel._analysis.explain import context, evidence

ITEMS = "SELECT id FROM items WHERE order_id = ?"
SELECT = "selectors:EpollSelector.select"


@pytest.fixture(params=["in memory", "read again"], autouse=True)
def closer_look(request, monkeypatch):
    """A large trace's zones and statements are not kept, and the findings must be the same."""
    if request.param == "read again":
        monkeypatch.setattr(evidence, "_MOST_KEPT_ZONES", 0)
        monkeypatch.setattr(context, "_MOST_KEPT_ROWS", 0)
        monkeypatch.setattr("tracereel.formats._reel._writer._CHUNK_BYTES", 4000)


def jobs(odd_job, odd_numbers=(11,), count=20):
    scene = Scene()
    with scene.inside("main"):
        for number in range(count):
            with scene.inside("job"):
                scene.call("parse", 1)
                with scene.inside("store"):
                    scene.call("json/encoder:dumps", 1)
                    if number in odd_numbers:
                        odd_job(scene)
    return scene


def run_its_command(finding):
    _, *words = shlex.split(finding["command"])
    return command(*words).stdout


def test_a_call_that_ran_longer():
    [finding] = jobs(lambda scene: scene.wait(300)).explain()
    assert finding["text"].split("\n") == [
        "job (/app/app.py:5) usually takes 2.01 ms, but took 302 ms, 22.1 ms into the trace.",
        "300 ms of the difference is in job > store (/app/app.py:5).",
        "store ran longer: 301 ms, and usually 1.00 ms.",
    ]
    assert [finding[name] for name in ("kind", "name", "file", "line", "track")] == [
        *("slow_call", "job", "/app/app.py", 5, 0)
    ]
    assert (in_ms(finding), in_ms(finding, "dur_ns")) == (300, 302)
    assert finding["start_ns"] == ORIGIN + 1000 + 11 * 2_008_000
    assert "301 ms  1.00 ms      1      1    store" in run_its_command(finding)


def test_a_call_that_ran_more_often():
    def retry(scene):
        for _ in range(39):
            scene.call("json/encoder:dumps", 1)

    [finding] = jobs(retry).explain()
    assert "json: dumps ran more often: 40 times, and usually once." in finding["text"]


def test_a_path_that_the_usual_calls_do_not_take():
    [finding] = jobs(lambda scene: scene.call("rebuild", 200), odd_numbers=(3, 9, 15)).explain()
    assert "3 of 20 calls took 202 ms or more." in finding["text"]
    assert "The usual ones do not call rebuild there." in finding["text"]
    assert in_ms(finding) == 600


def test_recursion_counts_as_one_function_that_ran_more_often():
    def descend(scene, depth=6):
        with scene.inside("walk"):
            scene.wait(1)
            for _ in range(2 if depth else 0):
                descend(scene, depth - 1)

    [finding] = jobs(descend).explain()
    assert "walk ran more often: 127 times, and usually never." in finding["text"]


@pytest.mark.parametrize(
    ("odd_job", "number"),
    [
        pytest.param(lambda scene: scene.wait(30), 11, id="the scheduler"),
        pytest.param(lambda scene: scene.call("orm/base:configure", 100), 0, id="warming up"),
    ],
)
def test_what_is_no_slow_call(odd_job, number):
    assert jobs(odd_job, [number]).explain() == []


def test_a_wait_for_the_collector_is_no_slow_call():
    def stall(scene):
        with scene.row("stalls"):
            scene.wait(100)

    assert jobs(stall).explain() == []


def shop(orders_of_user):
    scene = Scene()
    for user in range(30):
        with scene.serving("GET /users/{u}", f"GET /users/{user}"), scene.inside("orders"):
            scene.query("SELECT id FROM orders", 1, line=6)
            for _ in range(orders_of_user(user)):
                scene.query(ITEMS, 0.5)
                scene.wait(0.5)
    return scene


def test_one_request_with_a_repeated_query():
    slow, repeated = shop(lambda user: 300 if user == 17 else 1).explain()
    assert (slow["kind"], slow["name"], in_ms(slow)) == ("slow_call", "orders", 300)
    assert "for GET /users/17." in slow["text"]
    assert f"It ran {ITEMS} 300 times, from /app/app.py:7. Usually once." in slow["text"]
    assert (repeated["kind"], repeated["name"], repeated["line"]) == ("repeated_query", ITEMS, 7)
    assert repeated["text"].split("\n") == [
        f"GET /users/17 ran {ITEMS} 300 times, from /app/app.py:7 in orders.",
        "The runs span 300 ms, with 150 ms in the statement.",
    ]
    header, row = run_its_command(repeated).splitlines()
    assert dict(zip(header.split(), re.split("  +", row.strip()), strict=True))["count"] == "300"


def test_a_query_that_every_request_repeats():
    [finding] = of_kind(shop(lambda user: 11).explain(), "repeated_query")
    assert "30 requests ran it 10 times or more" in finding["text"]
    # The repeats span 300 ms, of which own code has half. The other statement blurs that a little.
    assert 150 <= in_ms(finding) <= 180


def test_cheap_queries_do_not_take_the_blame_for_the_code_between_them():
    scene = Scene()
    with scene.serving("GET /", "GET /"), scene.inside("report"):
        for _ in range(12):
            scene.query(ITEMS, 0.1)
            scene.wait(100)
    found = [(finding["kind"], in_ms(finding)) for finding in scene.explain()]
    assert found == [("hot_code", 1201), ("repeated_query", 1)]


def test_repeats_are_counted_over_a_long_run():
    scene = Scene()
    for user in range(40):
        with scene.serving("GET /", f"GET /{user}"), scene.inside("orders"):
            for _ in range(9 + user % 2):
                scene.query(ITEMS, 0.1)
        scene.wait(2000)
    [finding] = scene.explain()
    assert "20 requests ran it 10 times or more" in finding["text"]


def test_a_middleware_is_not_blamed_for_the_views_behind_it():
    scene = Scene()
    for number in range(30):
        route = "GET /books" if number % 6 == 0 else "GET /ping"
        with (
            scene.serving(route, route),
            scene.inside("Audit.__call__"),
            scene.inside(
                "django/core/handlers/exception:convert_exception_to_response.<locals>.inner"
            ),
            scene.inside("django/template/response:SimpleTemplateResponse.render"),
        ):
            scene.wait(200 if route == "GET /books" else 1)
    [finding] = scene.explain()
    assert (finding["kind"], in_ms(finding)) == ("hot_code", 1025)
    assert finding["name"] == "django: SimpleTemplateResponse.render"
    assert scene.open("again.reel").tree(mine=True)["name"].to_pylist() == [
        *("Audit.__call__", "(outside own code)", "django: SimpleTemplateResponse.render")
    ]


def test_workers_that_import_side_by_side_count_once():
    scene = Scene()
    for process in (2, 3, 4):
        scene.on(f"process {process}", at_ms=0)
        with scene.inside("<module>"), scene.importing("plots"):
            scene.wait(300 * process)
    [finding] = scene.explain()
    assert (finding["name"], in_ms(finding)) == ("plots", 1200)


def test_a_class_stands_for_its_methods():
    scene = Scene()
    scene.call("Search", 1)
    scene.call("Search.get", 5)
    assert [finding["name"] for finding in scene.explain("Search")] == ["Search.get"]


def test_a_few_runs_in_each_of_many_requests_are_no_repeats():
    assert of_kind(shop(lambda user: 4).explain(), "repeated_query") == []


def test_a_script_that_reads_in_a_loop():
    scene = Scene()
    with scene.inside("report"):
        for _ in range(200):
            with scene.inside("items_of"):
                scene.query(ITEMS, 1)
    [finding] = scene.explain()
    assert finding["text"].startswith(f"One call of report ran {ITEMS} 200 times")
    assert " 200 " in run_its_command(finding)


@pytest.mark.parametrize("name", ["orders", "/users/{u}", "GET /users/*", "GET /users/17"])
def test_a_name_compares_the_slowest_with_the_usual(name):
    [finding] = shop(lambda user: 300 if user == 17 else 1).explain(name)
    assert "GET /users/17" in finding["text"]
    *_, execute = finding["text"].split("\n")
    assert execute.split() == ["152", "ms", "1.50", "ms", "301", "2", "orm:", "execute"]
    assert "301    orm: execute" in run_its_command(finding)


def test_an_unknown_name_is_refused_with_the_names_that_there_are():
    shop(lambda user: 1).open()
    assert "'orders'" in command("explain", "scene.reel", "ordres", status=2).stderr


def test_a_folder_may_have_the_name_of_the_function(tmp_path):
    shop(lambda user: 1).open()
    (tmp_path / "orders").mkdir()
    assert command_json("explain", "scene.reel", "orders")[0]["name"] == "orders"


def async_service(blocking_ms=0, awaiting_ms=0, odd_numbers=(7,)):
    scene = Scene()
    with scene.inside("asyncio/base_events:BaseEventLoop.run_forever"):
        for number in range(20):
            is_odd = number in odd_numbers
            with scene.serving("GET /price", f"GET /price/{number}", is_async=True):
                with scene.step(), scene.inside("price"), scene.inside("quote"):
                    scene.call("httpx/client:get")
                scene.call(SELECT, 2 + awaiting_ms * is_odd)
                with scene.step(), scene.inside("price"):
                    with scene.inside("quote"):
                        scene.call("httpx/client:get")
                    with scene.inside("audit"):
                        scene.call("requests/api:post", blocking_ms * is_odd)
    return scene


def test_a_blocked_loop_is_one_finding_with_the_call_that_blocked_it():
    [finding] = async_service(blocking_ms=250).explain()
    assert (finding["kind"], finding["name"], in_ms(finding)) == ("blocked_loop", "price", 250)
    assert finding["text"].split("\n") == [
        "price (/app/app.py:5) blocked the event loop for 250 ms during GET /price/7.",
        "250 ms of it is in price > audit (/app/app.py:5) > requests: post.",
    ]
    assert "requests: post" in run_its_command(finding)


def test_short_blocks_count_if_they_recur():
    [finding] = async_service(blocking_ms=30, odd_numbers=range(20)).explain()
    assert "blocked the event loop 20 times, for 600 ms in all" in finding["text"]
    assert async_service(blocking_ms=30).explain() == []


@pytest.mark.parametrize("name", [None, "price"])
def test_a_request_that_awaits_long_names_the_await(name):
    [finding] = async_service(awaiting_ms=400).explain(name)
    assert (finding["kind"], in_ms(finding)) == ("slow_call", 400)
    assert "400 ms of the difference is spent awaiting in price > quote" in finding["text"]


@pytest.mark.parametrize(("helper", "expected"), [("retry", [900]), (None, [])])
def test_a_long_await_outside_requests(helper, expected):
    scene = Scene()
    with scene.inside("asyncio/runners:Runner.run"):
        for _ in range(4):
            with (
                scene.step(),
                scene.inside("main"),
                scene.inside(helper) if helper else nullcontext(),
            ):
                scene.call("asyncio/tasks:sleep")
            scene.call(SELECT, 300)
    findings = scene.explain()
    assert list(map(in_ms, findings)) == expected  # Nothing tells what the last wait was for.
    for finding in findings:
        assert (
            "3 waits of up to 300 ms, in main > retry (/app/app.py:5) > asyncio: sleep"
            in finding["text"]
        )
        assert "retry" in run_its_command(finding)


def test_a_long_await_is_found_beside_a_server_whose_own_waits_are_not():
    def awaits(has_client):
        scene = Scene()
        with scene.inside("asyncio/runners:Runner.run"):
            for _ in range(4):
                if has_client:
                    with scene.step(), scene.inside("main"), scene.inside("retry"):
                        scene.call("asyncio/tasks:sleep")
                with scene.serving("GET /", "GET /", is_async=True), scene.step():  # noqa: SIM117
                    with scene.inside("index"), scene.inside("load"):
                        scene.call("httpx/client:get")
                if has_client:
                    with scene.step(), scene.inside("main"), scene.inside("retry"):
                        scene.call("asyncio/tasks:sleep")
                scene.call(SELECT, 300)
        return [finding["name"] for finding in scene.explain()]

    assert (awaits(has_client=True), awaits(has_client=False)) == (["retry"], [])


def test_the_slowest_request_is_a_part():
    trace = async_service(awaiting_ms=400).open()
    rows = trace.tree(slowest="GET /price", mine=True, sort="name").to_pylist()
    assert [(row["depth"], row["name"], row["count"]) for row in rows] == [
        *[(0, "price", 2), (1, "audit", 1), (2, "requests: post", 1)],
        *[(1, "quote", 2), (2, "httpx: get", 2)],
    ]
    assert trace.stats(of="requests", slowest="GET /price/3")["count"].to_pylist() == [1]


def test_hot_code_has_the_time_of_its_libraries_and_comprehensions():
    scene = Scene()
    with scene.inside("main"):
        for _ in range(4):
            with scene.inside("clean"), scene.inside("clean.<locals>.<listcomp>"):
                scene.wait(25)
                scene.call("copy:deepcopy", 200)
        scene.call("save", 100)
        scene.call("threading:Thread.join", 5000)
    [finding] = scene.explain()
    assert (finding["kind"], finding["name"], in_ms(finding)) == ("hot_code", "clean", 900)
    assert finding["text"].split("\n") == [
        "clean (/app/app.py:5) takes 900 ms, 90% of the busy time, in 4 calls.",
        "Of that, 800 ms is 4 calls of copy: deepcopy.",
        "It is mostly called from main (/app/app.py:5).",
    ]
    assert "copy: deepcopy" in run_its_command(finding)
    included = tracereel.open("scene.reel").explain(include="copy").to_pylist()[0]
    assert (included["name"], "--include copy" in included["command"]) == ("deepcopy", True)


def test_the_client_of_the_traces_own_server_is_not_hot():
    scene = shop(lambda user: 1)
    scene.on("driver", at_ms=-1)
    with scene.inside("drive"):
        scene.call("http/client:getresponse", 900)
    assert scene.explain() == []


def starting(own_ms, library_ms, serves):
    scene = Scene()
    with scene.inside("<module>"):
        with scene.importing("framework"):
            scene.call("framework/__init__:<module>", library_ms)
        with scene.importing("tables"), scene.inside("/app/tables.py:<module>"):
            scene.call("/app/tables.py:build", own_ms)
        scene.call("framework/app:run", 10)
        if serves:
            with scene.serving("GET /", "GET /"):
                scene.call("index", 1)
    return scene


def test_a_slow_import_of_a_library():
    [finding] = starting(own_ms=5, library_ms=900, serves=False).explain()
    assert (finding["kind"], finding["name"], finding["line"]) == ("slow_import", "framework", 2)
    assert in_ms(finding) == 900
    assert "framework" in run_its_command(finding)


def test_only_a_whole_recording_can_say_that_a_package_is_unused():
    def says_so(**metadata):
        scene = Scene(**metadata)
        with scene.inside("<module>"), scene.importing("plots"):
            scene.call("plots/__init__:<module>", 900)
        return "called none" in scene.explain()[0]["text"]

    assert says_so()
    assert not says_so(options={"min_duration": "20ms"})


def test_a_service_may_import_its_framework_but_not_dawdle():
    assert starting(own_ms=5, library_ms=900, serves=True).explain() == []
    [finding] = starting(own_ms=700, library_ms=900, serves=True).explain()
    assert (finding["name"], in_ms(finding)) == ("tables", 700)
    assert "Most of that is in build (/app/tables.py:5)." in finding["text"]


@pytest.mark.parametrize(("pause_ms", "expected"), [(40, [400]), (2, [])])
def test_garbage_collection(pause_ms, expected):
    scene = Scene()
    with scene.inside("build_graph"):
        for _ in range(10):
            scene.wait(10)
            with scene.row("collections", generation=2, collected=0):
                scene.wait(pause_ms)
    findings = scene.explain()
    assert list(map(in_ms, findings)) == expected
    for finding in findings:
        assert "400 ms, 80% of the busy time, in 10 pauses" in finding["text"]
        assert "began in build_graph" in finding["text"]
        assert "400" in run_its_command(finding)


def collecting(**pauses_ms):
    scene = Scene()
    for function, pauses in pauses_ms.items():
        with scene.inside(function):
            for pause_ms in pauses:
                with scene.row("collections", generation=2, collected=0):
                    scene.wait(pause_ms)
    return scene


def test_collections_are_placed_by_their_time_and_not_by_the_longest():
    [finding] = of_kind(collecting(keep=[70, 60, 60], tidy=[45] * 40).explain(), "gc")
    assert "The longest took 70.0 ms. Most of the pausing began in tidy" in finding["text"]


def test_scattered_collections_are_not_said_to_be_mostly_in_one_place():
    scene = collecting(load=[30] * 10, parse=[40] * 10, store=[20] * 10)
    [finding] = of_kind(scene.explain(), "gc")
    assert "Some of the pausing began in parse" in finding["text"]


def test_collections_that_are_zones_are_placed_only_by_the_longest_few():
    scene = Scene()
    for function, pause_ms, count in ("keep", 70, 20), ("tidy", 45, 40):
        with scene.inside(function):
            for _ in range(count):
                scene.call("gc generation 2", pause_ms)
    [finding] = of_kind(scene.explain(), "gc")
    assert "Most of the longest few began in keep" in finding["text"]


def test_a_long_pause_in_a_request_is_placed_by_itself():
    scene = collecting(tidy=[10] * 30)
    scene.call("crunch", 5000)
    with scene.serving("GET /x", "GET /x"), scene.inside("view"), scene.row("collections"):
        scene.wait(200)
    [finding] = of_kind(scene.explain(), "gc")
    assert "The longest took 200 ms during GET /x. It began in view" in finding["text"]


def test_collections_outside_calls_take_no_more_than_all_the_time():
    scene = collecting(tidy=[45] * 10)
    with scene.row("collections", generation=2, collected=0):
        scene.wait(50)
    [finding] = of_kind(scene.explain(), "gc")
    assert "500 ms, 100% of the" in finding["text"]


def test_a_collection_concerns_only_its_own_process():
    scene = jobs(lambda scene: scene.wait(300))
    for process in (2, 3):
        scene.on(f"process {process}", at_ms=0)
        with scene.inside("build"), scene.row("collections", generation=2):
            scene.wait(340)
    garbage, slow = scene.explain()
    assert "680 ms, 100% of the time of 2 processes" in garbage["text"]
    assert (slow["kind"], in_ms(slow)) == ("slow_call", 300)


def test_sleeping_daemon_threads_do_not_hide_hot_code():
    scene = Scene()
    scene.call("crunch", 1000)
    for number in range(9):
        scene.on(f"heart {number}", at_ms=0)
        with scene.inside("beat", ends=False):
            pass
    assert [finding["name"] for finding in scene.explain()] == ["crunch"]


def hanging(scene, main_ends=False):
    with scene.inside("<module>", main_ends), scene.inside("threading:Thread.join", main_ends):
        scene.wait(3000)
        scene.call("threading:tick")
    for number in range(4):
        scene.on(f"worker {number}", at_ms=100)
        with scene.inside("work", ends=False):
            if number == 2:
                scene.wait(400)
                with scene.inside("refund", ends=False):
                    pass
    return scene


def test_the_odd_thread_of_a_killed_program_is_stuck():
    [finding] = hanging(Scene("killed by SIGKILL", -9)).explain()
    assert (finding["kind"], finding["name"], in_ms(finding)) == ("stuck", "refund", 2500)
    assert "worker 2 had been in refund (/app/app.py:5) for 2.50 s" in finding["text"]
    assert "and 2 others were in work" in finding["text"]
    assert "refund" in run_its_command(finding)


def test_threads_that_outlast_a_clean_exit_are_not_stuck():
    assert of_kind(hanging(Scene(), main_ends=True).explain(), "stuck") == []


def test_an_idle_server_that_is_killed_is_not_stuck():
    scene = Scene("killed by SIGTERM", -15)
    with scene.inside("<module>", ends=False):  # noqa: SIM117
        with scene.inside("socketserver:BaseServer.serve_forever", ends=False):
            scene.call(SELECT, 3000)
            scene.call("handle", 1)
    assert scene.explain() == []


def test_an_interrupt_names_the_stack_that_it_unwound():
    scene = Scene("killed by SIGINT", -2)
    with scene.inside("<module>"):
        scene.call("load", 100)
        with scene.inside("drain"):
            scene.call("queue:Queue.get", 2000)
    [finding] = scene.explain()
    assert (finding["kind"], finding["name"], in_ms(finding)) == ("stuck", "drain", 1900)


def test_an_interrupt_that_is_caught_is_seen_at_the_time_of_its_signal():
    scene = Scene(asked_to_end_ns=ORIGIN + 2000 * MS)
    with scene.inside("main"):
        scene.call("transfer", 2000)
        scene.call("clean_up", 300)
    [finding] = scene.explain()
    assert (finding["kind"], finding["name"], in_ms(finding)) == ("stuck", "transfer", 1900)
    assert "transfer" in run_its_command(finding)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("ends_at_ms", "status", "is_stuck"),
    [
        *[(1930, 200, False), (1930, 504, False)],
        # It was unwound before the launcher had noted the signal.
        *[(1995, None, True), (1995, 500, True)],
        # A graceful shutdown waited for it.
        (2400, 200, True),
    ],
)
def test_a_request_that_was_answered_before_an_interrupt_is_not_stuck(
    ends_at_ms, status, is_stuck, is_async
):
    scene = Scene(asked_to_end_ns=ORIGIN + 2000 * MS)
    with scene.inside("asyncio/base_events:BaseEventLoop.run_forever"):
        with scene.serving("GET /pay", "GET /pay", is_async, status=status):
            if is_async:
                with scene.step(), scene.inside("pay"):
                    scene.call("asyncio/locks:Lock.acquire")
            scene.call(SELECT if is_async else "pay", ends_at_ms)
        scene.call(SELECT, 300)
    found = of_kind(scene.explain(), "stuck")
    assert [(f["name"], in_ms(f)) for f in found] == [("pay", 1900)] * is_stuck


def test_a_child_that_was_killed_is_stuck():
    scene = Scene()
    scene.call("multiprocessing/process:BaseProcess.join", 2000)
    scene.on("process 2: MainThread", at_ms=0)
    with scene.inside("convert", ends=False):
        pass
    assert [(f["kind"], f["name"]) for f in scene.explain()] == [("stuck", "convert")]


def test_a_services_background_worker_is_not_stuck():
    scene = Scene("killed by SIGTERM", -15)
    with scene.serving("GET /", "GET /"):
        scene.call("index", 1)
    scene.call(SELECT, 3000)
    scene.on("mailer", at_ms=0)
    with scene.inside("send_mails", ends=False), scene.inside("queue:Queue.get", ends=False):
        pass
    assert scene.explain() == []


def test_a_request_that_never_ends_names_its_await():
    scene = Scene("killed by SIGKILL", -9)
    with scene.inside("asyncio/base_events:BaseEventLoop.run_forever", ends=False):  # noqa: SIM117
        with scene.serving("GET /pay", "GET /pay", is_async=True, finished=False):
            with scene.step(), scene.inside("pay"):
                scene.call("asyncio/locks:Lock.acquire")
            scene.call(SELECT, 3000)
    [finding] = scene.explain()
    assert (finding["kind"], finding["name"], in_ms(finding)) == ("stuck", "pay", 3000)
    assert "awaiting in pay (/app/app.py:5) > asyncio: Lock.acquire" in finding["text"]


def test_findings_come_by_their_time_at_stake_and_obey_a_part():
    scene = jobs(lambda scene: scene.wait(300))
    scene.call("export", 700)
    trace = scene.open()
    assert [(f["name"], f["at_stake_ns"] // MS) for f in trace.explain().to_pylist()] == [
        *[("export", 700), ("job", 300)]
    ]
    assert trace.explain(top=1)["name"].to_pylist() == ["export"]
    assert trace.explain(until="340ms")["name"].to_pylist() == ["job"]
    [late] = of_kind(trace.explain(since="10ms").to_pylist(), "slow_call")
    assert "22.1 ms into the trace" in late["text"]
    assert list(command_json("explain", "scene.reel")[0]) == [
        *("kind", "name", "file", "line", "at_stake_ns", "track", "start_ns", "dur_ns"),
        *("text", "command"),
    ]
