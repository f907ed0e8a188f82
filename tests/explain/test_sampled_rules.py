"""Findings from made-up samples, one a millisecond, so that each number follows from arithmetic."""

import signal

import pytest
from following import follow
from sampled_scenes import SampledScene
from scenes import MS, ORIGIN, in_ms, of_kind

import tracereel
from tracereel._analysis.explain.sampling import samples
from tracereel._columnar.trace_builder import TraceBuilder

JOIN, RESULT = "threading:Thread.join", "concurrent/futures/_base:Future.result"
STARVED = "The machine had too few CPUs"


def killed(**metadata):
    return SampledScene("killed by SIGKILL", -signal.SIGKILL, **metadata)


def lines_of(finding):
    return finding["text"].split("\n")


def spend(scene, thread, function, ms, line, reason=None, at_ms=0, ends=True, **wait):
    """One call of a function, all of it at one line."""
    scene.on(thread, at_ms)
    with scene.inside(function, ends):
        scene.wait(ms, line, reason, **wait)


def hang(scene, name, holder, lock, at_ms=0, until_ms=3000, **wait):
    """A thread whose function, of the same name, waits at line 20 for a lock until the end."""
    holder = holder and (holder, holder, 10)
    wait |= {"holder": holder, "lock": lock}
    spend(scene, name, name, until_ms - at_ms, 20, "lock", at_ms, ends=False, **wait)


def test_a_hot_function_gives_its_lines_and_what_they_did():
    scene = SampledScene()
    with scene.inside("job"):
        scene.wait(20, 10)
        scene.wait(600, 11)
        scene.wait(150, 16)
        scene.wait(100, 16, "io")
        scene.wait(130, 12, "sleep")
    [found] = scene.explain()
    assert (found["kind"], found["name"], found["line"]) == ("hot_code", "job", 11)
    assert lines_of(found)[1:] == [
        "About 600 ms is at /app/app.py:11, running.",
        "About 250 ms is at /app/app.py:16, 60% running and 40% waiting for I/O.",
        "About 130 ms is at /app/app.py:12, sleeping.",
    ]
    assert found["command"] == "tracereel stats scene.reel --of lines job"
    assert "11" in follow(found)
    [part] = scene.explain(since="600ms")
    assert part["line"] == 16


def test_a_line_has_its_comprehension_and_the_library_that_it_calls():
    scene = SampledScene()
    with scene.inside("job", line=11):
        with scene.inside("job.<locals>.<listcomp>"):
            scene.wait(300, 11)
        with scene.inside("json/decoder:decode"):
            scene.wait(400, 345)
    [found] = scene.explain()
    assert "About 700 ms is at /app/app.py:11, running." in lines_of(found)


def test_a_native_function_is_named_with_the_library_that_asked_for_it():
    scene = SampledScene()
    with scene.inside("job", line=11), scene.frame("/env/_umath.so:object_loop", 0):  # noqa: SIM117
        with scene.frame("/usr/lib/libpython3.11.so:long_pow", 0):
            scene.wait(700)
    [found] = scene.explain()
    assert found["line"] == 11
    assert "It runs mostly in long_pow (libpython3), under object_loop (_umath)." in found["text"]


def test_time_that_is_spread_over_lines_names_none():
    scene = SampledScene()
    with scene.inside("job"):
        for line in range(10, 30):
            scene.wait(40, line)
    [found] = scene.explain()
    assert (found["line"], lines_of(found)[1]) == (5, "No one line stands out. It is running.")


def test_two_samples_name_no_line():
    scene = SampledScene()
    with scene.inside("job"):
        scene.wait(2, 11)
        scene.now += 800 * MS
    [found] = scene.explain()
    assert (found["line"], "in its own lines" in found["text"]) == (5, True)


def test_a_function_that_began_the_recording_has_no_zone_and_is_hot():
    scene = SampledScene()
    with scene.frame("main"):
        scene.call("helper", 5)
        scene.wait(900, 31)
    [found] = scene.explain()
    assert (found["name"], found["line"], in_ms(found)) == ("main", 31, 900)


def test_a_mark_has_the_lines_that_ran_inside_it():
    scene = SampledScene()
    with scene.inside("job"), scene.mark("loading", "job"):
        scene.wait(900, 12, "io")
    [found] = scene.explain()
    assert found["name"] == "loading"
    assert "About 900 ms is at /app/app.py:12, waiting for I/O." in lines_of(found)


def test_a_starved_machine_is_said_once():
    scene = SampledScene()
    for function in ("load", "solve"):
        with scene.inside(function):
            scene.wait(300, 11)
            scene.wait(700, 11, "cpu")
    assert [STARVED in found["text"] for found in scene.explain()] == [True, False]


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_slow_call_has_its_own_lines(is_kept, monkeypatch):
    if not is_kept:
        monkeypatch.setattr(samples, "_MOST_KEPT_BYTES", 0)
        monkeypatch.setattr(samples, "_MOST_UNSUMMED", 0)
    scene = SampledScene()
    for number in range(100):
        with scene.inside("handle"):
            scene.wait(4, 11)
            if number == 17:
                scene.wait(200, 14, "io")
    [found] = of_kind(scene.explain(), "slow_call")
    assert found["line"] == 14
    assert lines_of(found)[-1] == "About 200 ms is at /app/app.py:14, waiting for I/O."
    assert "app.py:11" not in found["text"]


def test_a_named_call_gives_the_line_that_grew_and_not_the_longest():
    scene = SampledScene()
    for number in range(9):
        with scene.inside("handle"):
            scene.wait(100, 11)
            scene.wait(50 if number == 4 else 10, 12)
    [found] = scene.explain("handle")
    assert "About 50 ms is at /app/app.py:12, running. Usually about 10 ms." in lines_of(found)
    assert "app.py:11" not in found["text"]


def test_a_loop_that_is_blocked_by_a_lock_has_one_finding():
    scene = SampledScene()
    with scene.step(), scene.inside("serve"):
        scene.wait(400, 12, "lock", ("uploader", "flush", 41), lock=1)
    spend(scene, "uploader", "flush", 400, 41, "io")
    found = scene.explain()
    [blocked] = of_kind(found, "blocked_loop")
    assert blocked["line"] == 12
    assert "app.py:12, waiting for a lock held in flush (/app/app.py:41)." in blocked["text"]
    assert not of_kind(found, "lock")


def test_a_contended_lock_names_its_holder_and_what_that_does():
    scene = SampledScene()
    for turn in range(20):
        spend(scene, "writer", "flush", 50, 41, "io", at_ms=60 * turn)
        scene.on("reader", 60 * turn)
        with scene.inside("read"):
            scene.wait(1, 11)
            scene.wait(45 if turn else 48, 12, "lock", ("writer", "flush", 40), lock=7)
    [found] = scene.explain()
    assert (found["kind"], found["name"], found["line"], in_ms(found)) == ("lock", "read", 12, 903)
    assert lines_of(found) == [
        "read (/app/app.py:12) waits about 900 ms, 100% of its time, for a lock that"
        " is held in flush (/app/app.py:40).",
        "Meanwhile the thread writer is in flush (/app/app.py:41), waiting for I/O.",
    ]
    assert 47 <= in_ms(found, "dur_ns") <= 48
    assert "flush" in follow(found)


def test_a_librarys_lock_is_charged_to_the_own_line_that_called_it():
    scene = SampledScene()
    scene.on("writer", 0)
    with scene.inside("export", line=30), scene.inside("logging/handlers:emit"):
        scene.wait(600, 900, "io")
    spend(
        scene,
        "reader",
        "read",
        600,
        12,
        "lock",
        holder=("writer", "logging/handlers:emit", 900),
        lock=1,
    )
    [found] = of_kind(scene.explain(), "lock")
    assert "a lock that is held in export (/app/app.py:30)" in found["text"]


def test_a_holder_that_is_known_only_by_its_thread_has_its_callers():
    scene = SampledScene()
    with scene.inside("main"), scene.inside("change"), scene.inside("derive"):
        scene.wait(600, 30)
    spend(scene, "reader", "read", 600, 12, "lock", holder=("MainThread", "derive", 30), lock=1)
    [found] = of_kind(scene.explain(), "lock")
    assert lines_of(found)[0].endswith("that is held in main > change > derive (/app/app.py:30).")


def test_a_lock_without_a_known_holder_says_so():
    scene = SampledScene()
    spend(scene, "reader", "read", 600, 12, "lock", lock=1)
    [found] = scene.explain()
    assert (found["kind"], "cannot tell who holds it" in found["text"]) == ("lock", True)


def test_the_one_request_that_waited_for_a_lock_is_named_by_the_locks_finding():
    scene = SampledScene()
    for number in range(30):
        with scene.serving("GET /items/{id}", f"GET /items/{number}"), scene.inside("item"):
            scene.wait(2, 11)
            if number == 7:
                scene.wait(300, 12, "lock", ("refresher", "refresh", 40), lock=1)
    [found] = scene.explain()
    assert (found["kind"], "during GET /items/7." in found["text"]) == ("lock", True)


def test_a_lock_that_costs_its_threads_little_is_no_finding():
    scene = SampledScene()
    with scene.inside("work"):
        for _ in range(10):
            scene.wait(300, 11, "io")
            scene.wait(20, 12, "lock", ("other", "work", 12), lock=1)
    assert not of_kind(scene.explain(), "lock")


def test_a_lock_that_costs_one_route_much_is_a_finding_though_its_thread_does_more():
    scene = SampledScene()
    for _ in range(10):
        with scene.serving("/price", "/price"), scene.inside("price"):
            scene.wait(30, 5, "lock", lock=1, holder=("refresher", "refresh", 9))
        with scene.serving("/report", "/report"), scene.inside("report"):
            scene.wait(1000, 8)
    [found] = of_kind(scene.explain(), "lock")
    assert (found["name"], in_ms(found)) == ("price", 300)


def test_the_gil_names_its_victim_before_those_that_compete():
    scene = SampledScene()
    for thread, other, first in (("one", "two", 0), ("two", "one", 1)):
        scene.on(thread, 0)
        with scene.inside("crunch"):
            for turn in range(first, first + 20):
                scene.wait(50, 9, *(("gil", (other, "crunch", 9)) if turn % 2 else ()))
    scene.on("poller", 0)
    for turn in range(100):
        with scene.inside("poll"):
            scene.wait(1, 11, "sleep")
            scene.wait(90 if turn == 50 else 6, 11, "gil", ("one", "crunch", 9))
    hot, gil = scene.explain()
    assert (hot["kind"], hot["name"], hot["line"]) == ("hot_code", "crunch", 9)
    assert (gil["kind"], gil["name"], gil["line"], in_ms(gil)) == ("gil", "poll", 11, 1684)
    assert lines_of(gil)[0] == (
        "poll (/app/app.py:11) waits about 680 ms, 85% of its time, for the GIL, which"
        " crunch (/app/app.py:9) holds."
    )
    assert "Also waiting for it: crunch (/app/app.py:9), 1 s." in lines_of(gil)
    assert "gil" in follow(gil).lower()


def test_an_event_loop_that_waits_for_the_gil_is_not_judged_by_the_workers_time():
    scene = SampledScene()
    with scene.inside("selectors:EpollSelector.select"):
        scene.wait(400, 468, "io")
        scene.wait(600, 468, "gil", ("one", "crunch", 9))
    for thread in ("one", "two"):
        spend(scene, thread, "crunch", 1000, 9)
        with scene.inside("concurrent/futures/thread:_worker"):
            scene.wait(5, 83, "gil", ("one", "crunch", 9))
    [found] = of_kind(scene.explain(), "gil")
    assert found["text"].startswith("MainThread, outside own code, waits about 600 ms for the GIL")


def test_threads_that_mostly_wait_for_io_have_no_finding_about_the_gil():
    scene = SampledScene()
    for thread in "abcdefgh":
        scene.on(thread, 0)
        with scene.inside("fetch"):
            for _ in range(20):
                scene.wait(45, 11, "io")
                scene.wait(5, 11, "gil", ("a", "fetch", 12))
    assert [found["kind"] for found in scene.explain()] == ["hot_code"]


def test_waiting_for_the_gil_during_an_import_is_the_imports_cost():
    scene = SampledScene()
    with scene.inside("main"), scene.importing("pandas"), scene.inside("pandas/core:<module>"):
        scene.wait(1000, 3)
    spend(
        scene, "poller", "poll", 1000, 11, "gil", holder=("MainThread", "pandas/core:<module>", 3)
    )
    assert [found["kind"] for found in scene.explain()] == ["slow_import"]


@pytest.mark.parametrize("reason", ["lock", "sleep", "io"])
def test_a_thread_that_waits_beside_the_work_is_idle(reason):
    scene = SampledScene()
    spend(scene, "MainThread", "solve", 1000, 11)
    spend(scene, "helper", "listen", 1000, 21, reason)
    [found] = scene.explain()
    assert found["text"].startswith("solve (/app/app.py:5) takes 1.00 s, 100% of the busy time")
    assert round(scene.open()._digest(3, 5).idle_ns / MS) == 1000


@pytest.mark.parametrize("reason", ["lock", "sleep", "io"])
def test_a_wait_that_the_program_waits_for_is_not_idle(reason):
    """With "lock", it is a native library that waits for its own threads."""
    scene = SampledScene()
    with scene.inside("main"):
        scene.wait(1000, 11)
        with scene.inside(JOIN):
            scene.wait(1000, 1139, "lock")
    spend(scene, "helper", "query", 1000, 21, reason, at_ms=1000)
    assert {found["name"] for found in scene.explain()} == {"main", "query"}


@pytest.mark.parametrize(
    ("thread", "calls", "pause_ms", "is_hot"),
    [
        ("gate", 1, 10, False),
        ("MainThread", 1, 10, True),
        ("gate", 2, 10, True),
        ("gate", 1, 50, True),
    ],
)
def test_a_loop_that_only_keeps_pace_is_not_hot(thread, calls, pause_ms, is_hot):
    scene = SampledScene()
    scene.on(thread, 0)
    for _ in range(calls):
        with scene.inside("run"):
            for _ in range(100):
                scene.wait(pause_ms, 11, "sleep")
                scene.call("admit", 1)
    assert [found["name"] for found in scene.explain()] == ["run"] * is_hot


def test_a_main_thread_that_keeps_pace_gives_way_to_a_lock():
    scene = SampledScene()
    with scene.inside("run"):
        for _ in range(100):
            scene.wait(10, 11, "sleep")
            with scene.inside("admit"):
                scene.wait(4, 12, "lock", lock=1)
    assert [found["kind"] for found in scene.explain()] == ["lock"]


def test_a_server_that_waits_for_its_clients_is_idle():
    scene = SampledScene()
    with scene.inside("serve"), scene.inside("socket:socket.accept"):
        scene.wait(2000, 294, "io")
    spend(scene, "connection", "handle", 2000, 21, "io")
    assert scene.explain() == []


@pytest.mark.parametrize("length", [1, 2, 3, 9])
def test_a_cycle_of_any_length_is_one_finding(length):
    scene, names = killed(), [f"step{number}" for number in range(length)]
    for number, name in enumerate(names):
        hang(scene, name, names[(number + 1) % length], lock=number + 1, at_ms=100 * number)
    hang(scene, "late", "step0", lock=length, at_ms=1000)
    hang(scene, "later", "late", lock=99, at_ms=1500)
    [found] = scene.explain()
    assert (found["kind"], found["name"], found["line"]) == ("stuck", "step0", 20)
    assert in_ms(found, "dur_ns") == pytest.approx(3000 - 100 * (length - 1), abs=2)
    all_waits_ms = sum(3000 - 100 * number for number in range(length)) + 2000 + 1500
    assert in_ms(found) == pytest.approx(all_waits_ms, abs=2 * (length + 2))
    headline, first, *_, last = lines_of(found)
    assert "had been in a deadlock" in headline
    assert "late" not in headline
    holder = "it holds itself in step0" if length == 1 else "the thread step1 holds in step1"
    assert first == (
        f"The thread step0 waits in step0 (/app/app.py:20) for a lock that {holder}"
        " (/app/app.py:10)."
    )
    assert last.startswith("The threads late and later only queue behind that, in late (")
    assert "step0" in follow(found)


def test_a_wait_that_is_stored_in_pieces_is_one():
    scene = killed()
    for name, other, lock in (("a", "b", 1), ("b", "a", 2)):
        scene.on(name, 0)
        with scene.inside(name, ends=False):
            for ms in (100, 150, 1000, 120):
                scene.wait(ms, 20, "lock", (other, other, 10), lock)
    [found] = scene.explain()
    assert ("deadlock" in found["text"], in_ms(found, "dur_ns")) == (True, 1370)


@pytest.mark.parametrize(
    ("has_run", "late_ms", "ms"),
    [(False, 250, 1700), (True, 250, 300), (False, 0, 300)],
    ids=["the sampler stalled", "the thread ran", "the program paused the recording"],
)
def test_a_wait_goes_on_through_a_gap_only_if_the_sampler_stalled(has_run, late_ms, ms):
    scene = killed()
    for name, other, lock in (("a", "b", 1), ("b", "a", 2)):
        scene.on(name, 0)
        with scene.inside(name, ends=False):
            scene.wait(1000, 20, "lock", (other, other, 10), lock)
            scene.wait(int(has_run), 20)
            scene.now += (400 - has_run) * MS
            scene.wait(300, 20, "lock", (other, other, 10), lock, late_ms=late_ms)
    [found] = of_kind(scene.explain(), "stuck")
    assert ("deadlock" in found["text"], in_ms(found, "dur_ns")) == (True, pytest.approx(ms, abs=1))


def test_a_wait_goes_on_into_a_row_within_which_the_sampler_stalled():
    scene = killed()
    for name, other, lock in (("a", "b", 1), ("b", "a", 2)):
        scene.on(name, 0)
        with scene.inside(name, ends=False):
            scene.wait(1000, 20, "lock", (other, other, 10), lock)
            scene.wait(1000, 20, "lock", (other, other, 10), lock, late_ms=-400)
    [found] = of_kind(scene.explain(), "stuck")
    assert "in a deadlock for 2.00 s when the program was killed" in found["text"]


@pytest.mark.parametrize(
    ("line", "reason", "ms", "is_until_the_kill"),
    [(20, "cpu", 1, True), (20, None, 1, True), (21, None, 1, False), (20, None, 200, False)],
)
def test_the_kill_that_wakes_a_thread_does_not_end_its_wait(line, reason, ms, is_until_the_kill):
    scene = killed()
    hang(scene, "a", "b", 1, until_ms=1300)
    scene.on("b", 0)
    with scene.inside("b", ends=False):
        scene.wait(1000, 20, "lock", ("a", "a", 10), 2)
        scene.wait(ms, line, reason)
    texts = [found["text"] for found in scene.explain()]
    wanted = "in a deadlock for 1.30 s when the program was killed"
    assert any(wanted in text for text in texts) == is_until_the_kill


def test_a_deadlock_is_found_though_the_samples_of_a_growing_file_lag():
    scene = SampledScene()
    del scene._trace.metadata["ending"]
    hang(scene, "a", "b", 1, until_ms=16_000)
    hang(scene, "b", "a", 2, at_ms=17_000, until_ms=19_000)
    spend(scene, "MainThread", "tick", 1, 7, at_ms=20_000)
    [found] = scene.explain()
    assert "in a deadlock for 3.00 s" in found["text"]


def test_a_deadlock_lasts_until_the_kill_though_the_last_samples_were_missed():
    scene = killed()
    hang(scene, "a", "b", 1, until_ms=400)
    hang(scene, "b", "a", 2, until_ms=400)
    scene.on("MainThread", 900)
    scene.call("tick")
    [found] = scene.explain()
    assert "in a deadlock for 900 ms when the program was killed" in found["text"]


def test_a_deadlock_comes_first_in_the_summary():
    scene = killed()
    for number in range(4):
        spend(scene, "MainThread", f"phase{number}", 5000, 11, "io", at_ms=5000 * number)
    hang(scene, "a", "b", 1, 20_000, 20_500)
    hang(scene, "b", "a", 2, 20_000, 20_500)
    assert scene.explain()[0]["kind"] == "hot_code"
    assert "deadlock" in scene.open()._digest(3, 5).findings[0]["text"]


def test_waits_for_each_other_at_different_times_are_no_deadlock():
    scene = killed()
    spend(scene, "a", "a", 1500, 20, "lock", holder=("b", "b", 10), lock=1)
    spend(scene, "a", "work", 1500, 30, at_ms=1500, ends=False)
    spend(scene, "b", "work", 1500, 30)
    hang(scene, "b", "a", 2, at_ms=1500)
    found = scene.explain()
    assert "deadlock" not in str(found)
    [stuck] = of_kind(found, "stuck")
    assert lines_of(stuck)[-1] == "The thread a was in work (/app/app.py:30), running."


@pytest.mark.parametrize(("thread", "is_deadlock"), [("worker", False), ("MainThread", True)])
def test_only_a_signal_can_end_a_deadlock(thread, is_deadlock):
    scene = SampledScene()
    spend(scene, thread, "job", 1500, 20, "lock", holder=(thread, "job", 20), lock=1)
    spend(scene, thread, "rest", 500, 30, at_ms=1500)
    assert ("in a deadlock" in str(scene.explain())) == is_deadlock


def test_a_cycle_with_a_timeout_is_no_deadlock():
    scene = killed()
    hang(scene, "a", "b", 1)
    hang(scene, "b", "a", 2, timed=True)
    [found] = scene.explain()
    assert ("deadlock" in found["text"], "timeout" in found["text"]) == (False, True)


@pytest.mark.parametrize(("for_a_cpu_ms", "length"), [(2, "3.06 s"), (53, "3.01 s")])
def test_a_retry_that_waits_for_a_cpu_does_not_end_the_wait(for_a_cpu_ms, length):
    scene = killed()
    hang(scene, "a", "b", 1, until_ms=3060)
    scene.on("b", 0)
    with scene.inside("b", ends=False):
        for _ in range(3060 // (100 + for_a_cpu_ms)):
            scene.wait(for_a_cpu_ms, 20, "cpu")
            scene.wait(100, 20, "lock", ("a", "a", 10), lock=2, timed=True)
    [found] = of_kind(scene.explain(), "stuck")
    assert found["text"].startswith(f"The threads a and b had waited for a lock for {length}")


def join_while_holding(scene, function, **wait):
    with scene.inside("main", ends=False, line=11), scene.inside(function, ends=False):
        scene.wait(3000, 100, "lock", **wait)
    scene.on("worker", 0)
    outermost = (
        "concurrent/futures/thread:_worker" if function == RESULT else "threading:Thread.run"
    )
    with scene.inside(outermost, ends=False), scene.inside("job", ends=False):
        scene.wait(3000, 20, "lock", ("MainThread", "main", 10), lock=1)


@pytest.mark.parametrize(
    ("function", "has_timeout", "has_another_thread", "verdict"),
    [
        (JOIN, False, False, "had been in a deadlock"),
        (JOIN, False, True, "If it waits for a thread that needs its lock"),
        (JOIN, True, False, None),
        (RESULT, False, True, "had been in a deadlock"),
    ],
)
def test_a_holder_that_waits_for_the_waiter(function, has_timeout, has_another_thread, verdict):
    scene = killed()
    join_while_holding(scene, function, timed=has_timeout)
    if has_another_thread:
        spend(scene, "timer", "beat", 3000, 50, "sleep", ends=False)
    [found] = of_kind(scene.explain(), "stuck")
    assert "for a lock that MainThread holds in main (/app/app.py:10)" in found["text"]
    assert "MainThread waits in main (/app/app.py:11), in " in found["text"]
    assert verdict in found["text"] if verdict else "deadlock" not in found["text"]


@pytest.mark.parametrize(
    ("third", "timed", "is_exhausted"),
    [
        (None, False, True),
        (None, True, False),
        (("pool_9", None), False, False),
        (("other_0", None), False, True),
        (("other_0", "io"), False, False),
    ],
)
def test_a_pool_whose_workers_all_wait_for_futures(third, timed, is_exhausted):
    scene, worker = killed(), "concurrent/futures/thread:_worker"
    with scene.inside("main", ends=False), scene.inside(RESULT, ends=False):
        scene.wait(3000, 451, "lock")
    for number in range(3):
        scene.on(f"pool_{number}", 100)
        with scene.inside(worker, ends=False), scene.inside("export", ends=False):  # noqa: SIM117
            with scene.inside(RESULT, ends=False):
                scene.wait(2900, 451, "lock", timed=timed)
    if third:
        scene.on(third[0], 100)
        with scene.inside(worker, ends=False):
            if third[1]:
                with scene.inside("concurrent/futures/thread:_WorkItem.run", ends=False):
                    scene.wait(2900, 58, third[1])
            else:
                scene.wait(2900, 81, "lock")
    found = scene.explain()
    assert ("Every worker of that pool waits" in str(found)) == is_exhausted
    assert [row["name"] for row in of_kind(found, "stuck")] == ["export"]


def test_without_holders_only_a_standstill_of_all_threads_is_a_deadlock():
    scene = killed()
    hang(scene, "a", None, 1)
    hang(scene, "b", None, 2)
    [found] = scene.explain()
    assert "had been in a deadlock" in found["text"]
    assert "cannot tell who holds them" in found["text"]
    [found] = scene.explain(thread="a")
    assert "deadlock" not in found["text"]
    spend(scene, "MainThread", "main", 3000, 50, "sleep", ends=False)
    [found] = of_kind(scene.explain(), "stuck")
    assert "The threads a and b had waited for a lock" in found["text"]


def test_threads_behind_a_stuck_holder_share_its_finding():
    scene = killed()
    spend(scene, "reader", "reader", 3000, 11, "io", ends=False)
    hang(scene, "a", "reader", 1)
    hang(scene, "b", "reader", 1, at_ms=500)
    [found] = scene.explain()
    assert "deadlock" not in found["text"]
    assert (
        lines_of(found)[-1] == "The thread reader was in reader (/app/app.py:11), waiting for I/O."
    )


def test_a_stuck_thread_has_its_last_line_and_not_its_longest():
    scene = killed()
    with scene.inside("main", ends=False):
        scene.wait(3000, 11)
        scene.wait(1500, 12, "io")
    [found] = scene.explain()
    assert (found["kind"], found["line"]) == ("stuck", 12)
    assert lines_of(found)[1] == "At the end it was in main (/app/app.py:12), waiting for I/O."


def test_samples_that_refer_to_nothing_are_passed_over():
    scene = SampledScene()
    spend(scene, "MainThread", "job", 700, 11)
    row = {"ts_ns": ORIGIN, "weight_ns": 900 * MS, "count": 900, "reason": "lock", "lock": 1}
    scene._add("samples", track=0, stack=[], lines=[], holder_track=0, **row)
    scene._add("samples", track=0, stack=[0], lines=[1, 2], holder_site=0, **row | {"reason": "?"})
    assert [(found["name"], found["line"]) for found in scene.explain()] == [("job", 11)]


def test_a_trace_of_samples_alone_goes_by_their_weights():
    trace = TraceBuilder("sampled")
    trace.add("tracks", (0, "thread", "main"))
    for number, name in enumerate(("often", "long")):
        trace.add("sites", (number, name, name, "a.c", 7))
    for number in range(100):
        site, weight_ms = (0, 1) if number < 75 else (1, 9)
        trace.add("samples", (0, number * MS, [site], False, None, weight_ms * MS))
    [found] = tracereel.Trace(trace).explain().to_pylist()
    assert (found["name"], in_ms(found)) == ("long", 225)
    assert "was running in 75% of 100 samples" in found["text"]


@pytest.mark.parametrize(("asked_at_ms", "is_stuck"), [(2070, False), (1800, True)])
def test_a_wait_for_a_lock_is_not_stuck_once_its_request_is_answered(asked_at_ms, is_stuck):
    scene = SampledScene(asked_to_end_ns=ORIGIN + asked_at_ms * MS)
    with scene.serving("GET /pay", "GET /pay", status=200), scene.inside("pay"):
        scene.wait(2000, reason="lock", lock=1)
    scene.call("selectors:EpollSelector.select", 300)
    assert len(of_kind(scene.explain(), "stuck")) == is_stuck
