"""A capture has the calls that were already running, and they spoil no statistics."""

import json
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from in_process import command
from support import (
    HOOKS,
    assert_nested,
    counts,
    end_of,
    program,
    python,
    start,
    wait_until,
    warnings_said,
    whole_trace,
    zones_named,
)
from test_listening import BLOCKS, BLOCKS_END, START, STARTED, STOP, Client
from waiting import trace_so_far

import tracereel

IN_A_THREAD = ["Thread._bootstrap", "Thread._bootstrap_inner", "Thread.run"]
RUNNING, RETURNED = ({"began_earlier": True, "returned": has} for has in (False, True))
# The probe's clock is fitted to the monotonic one.
SLACK_NS = 2_000_000
OPTIONS = [{"hook": hook} for hook in HOOKS] + [{"budget": 3}, {"c_calls": True}]
if sys.version_info >= (3, 12):
    OPTIONS.append({"exclude": ["json"]})  # It rules the evaluator out.

pytestmark = pytest.mark.skipif("t" in sys.abiflags, reason="without a GIL, none is taken in")


class Program:
    def __init__(self, options):
        script = program("is_already_running")
        self.process, self.address = start(sys.executable, script, json.dumps(options))

    def ask(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def capture(self, expression="0", path="out.reel"):
        """The trace, and the value of an expression that runs during it."""
        values = []
        with warnings_said() as said:
            tracereel.capture(
                self.address,
                path,
                seconds=0.01,
                on_start=lambda: values.append(self.ask(expression)),
            )
        assert said == []
        return whole_trace(path), values[0]


@contextmanager
def listening(**options):
    running = Program(options)
    try:
        yield running
    finally:
        errors = running.process.communicate(timeout=60)[1]
    assert running.process.returncode == 0, errors


def earlier_calls(trace, thread):
    """Outermost first."""
    (track,) = (row["id"] for row in trace.tracks.to_pylist() if row["name"] == thread)
    zones = [z for z in trace.zones.to_pylist() if z["track"] == track and z["args"]]
    marked = [z | {"args": json.loads(z["args"])} for z in zones if "began_earlier" in z["args"]]
    return sorted(marked, key=lambda zone: zone["depth"])


def names(zones):
    return [zone["name"] for zone in zones]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_each_thread_has_its_running_calls_and_they_end_when_they_do(options):
    with listening(**options) as running:
        tids = running.ask("park_all()")
        running.capture()  # What it leaves must not disturb the next one.
        trace, times = running.capture("let_go()")
        assert running.ask("kept[0]() is None")
        assert running.ask("kept.clear() or traces_of_a_capture()") == 0
    assert_nested(trace)
    assert {row["name"]: row["tid"] for row in trace.tracks.to_pylist()}.items() >= tids.items()
    assert set(trace.tracks["process"].to_pylist()) == {"is_already_running.py"}
    assert names(earlier_calls(trace, "MainThread")) == ["<module>", "serve"]
    stuck = earlier_calls(trace, "stuck")
    assert names(stuck) == [*IN_A_THREAD, "descend", "descend", "descend"]
    assert [(z["depth"], z["args"], z["finished"]) for z in stuck] == [
        (depth, RUNNING, False) for depth in range(6)
    ]
    for thread, (before_ns, after_ns, _) in times.items():
        *outer, call = earlier_calls(trace, thread)
        assert names(outer) == [*IN_A_THREAD, "run"]
        assert [zone["args"] for zone in outer] == [RUNNING] * 4
        assert call["name"] == ("raises" if thread == "keeps" else thread)
        assert (call["args"], call["finished"]) == (RETURNED, False)
        is_found_late = thread != "returns" and sys.version_info < (3, 12)
        earliest_ns = call["start_ns"] if is_found_late else before_ns - SLACK_NS
        assert earliest_ns <= end_of(call) <= after_ns + SLACK_NS, thread
    steps = sorted((zone["thread"], zone["depth"]) for zone in zones_named(trace, "step"))
    assert steps == [
        *(("keeps", 4), ("raises", 4), ("returns", 4)),
        *(("returns", 5), ("yields", 4), ("yields", 5)),
    ]
    found = counts(trace)
    assert [found[name] for name in ("returns", "raises", "run", "yields", "step")] == [
        0,
        0,
        0,
        1,
        6,
    ]


def test_an_end_that_is_found_late_is_at_the_last_sample_that_has_the_call():
    with listening() as running:
        running.ask("park_all()")
        trace, times = running.capture("time.sleep(0.3) or let_go()")
    sites = trace.sites["name"].to_pylist()
    for thread in ("keeps", "yields"):
        call, (_, after_ns, _) = earlier_calls(trace, thread)[-1], times[thread]
        seen_ns = [
            sample["last_ns"] or sample["ts_ns"]
            for sample in trace.samples.to_pylist()
            if sample["track"] == call["track"]
            and sample["ts_ns"] < after_ns
            and call["name"] in [sites[site] for site in sample["stack"]]
        ]
        assert max(seen_ns) - SLACK_NS <= end_of(call) <= after_ns + SLACK_NS


def test_without_samples_the_time_until_an_end_is_found_is_not_the_callers():
    with listening(samples=False) as running:
        running.ask("park_all()")
        trace, times = running.capture("time.sleep(0.1) or let_go()")
    *_, caller, call = earlier_calls(trace, "keeps")
    before_ns, after_ns, _ = times["keeps"]
    assert end_of(call) <= after_ns + SLACK_NS
    assert caller["self_ns"] <= end_of(caller) - before_ns + SLACK_NS


def test_keep_slow_keeps_the_request_that_was_under_way():
    pytest.importorskip("flask")
    python(program("takes_in_a_request"))
    assert len(zones_named(whole_trace(), "query")) == 30


def test_a_call_that_returned_is_marked_everywhere_and_is_not_still_running():
    with listening() as running:
        running.ask("park_all()")
        trace, _ = running.capture("let_go()")
    facts = json.loads(command("info", "out.reel", "--format", "json").stdout)
    still_running = {zone["name"]: zone["began_earlier"] for zone in facts["unfinished"]}
    assert set(still_running.values()) == {True}
    assert still_running.keys() >= {"descend", "run"}
    assert not still_running.keys() & {"returns", "raises", "yields"}
    assert facts["earlier_calls"] == 2 + 6 + 4 * 5
    assert "at least" in command("info", "out.reel").stdout
    assert command("check", "out.reel").stderr == ""

    def marked(source):
        zones = [z for z in source.zones.to_pylist() if "began_earlier" in (z["args"] or "")]
        columns = "track", "depth", "name", "dur_ns", "finished"
        return sorted((*map(z.get, columns), json.loads(z["args"])) for z in zones)

    for path in ("copy.json", "copy.pftrace", "copy.parquet"):
        command("convert", "out.reel", "-o", path)
        assert marked(copy := tracereel.open(path)) == marked(trace), path
        assert counts(copy) == counts(trace)
    command("convert", "out.reel", "-o", "copy.tracy")
    in_tracy = json.loads(command("info", "copy.tracy", "--format", "json").stdout)["unfinished"]
    assert {zone["name"]: zone["began_earlier"] for zone in in_tracy} == still_running
    said = command("convert", "out.reel", "-o", "copy.prof").stderr
    assert "28 calls that began earlier" in said


def test_diff_takes_a_call_that_returned_neither_for_a_whole_one_nor_for_a_hang():
    for path, seconds in (("old.reel", 0), ("new.reel", 0.4)):
        with listening() as running:
            running.ask("park_all()")
            running.capture(f"time.sleep({seconds}) or let_go()", path)
    for options in ((), ("--mine",)):
        said = command("diff", "old.reel", "new.reel", "--format", "json", *options).stdout
        assert '"returns"' in said
    rows = tracereel.diff("old.reel", "new.reel", fail_above=10).table.to_pylist()
    assert not {row["name"] for row in rows if row["regression"]} & {"returns", "raises"}


def test_a_prof_that_is_sent_is_valid_and_has_no_remark_about_them():
    with listening() as running, Client(running.address) as gui:
        running.ask("park_all()")
        gui.ask(START, STARTED)
        running.ask("let_go()")
        Path("gui.prof").write_bytes(gui.ask(STOP, BLOCKS, BLOCKS_END))
    trace = tracereel.open("gui.prof", strict=True)
    assert (counts(trace)["step"], counts(trace)["returns"]) == (6, 0)
    assert not any("earlier" in name for name in trace.instants["name"].to_pylist())


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"exclude": ["threading"]}, ["descend"] * 3),
        ({"include": ["threading"]}, IN_A_THREAD),
        ({"max_depth": 4}, [*IN_A_THREAD, "descend"]),
    ],
    ids=str,
)
def test_filters_apply(options, expected):
    with listening(**options) as running:
        running.ask("park_all()")
        trace, _ = running.capture("let_go()")
    assert names(earlier_calls(trace, "stuck")) == expected
    assert_nested(trace)


@pytest.mark.parametrize(("is_manual", "before"), [(True, "0"), (False, "tracereel.pause()")])
def test_none_is_taken_in_while_no_calls_are_recorded(is_manual, before):
    with listening(manual=is_manual) as running:
        running.ask(before)
        trace, _ = running.capture("tracereel.resume() or tracereel.message('now')")
    assert not zones_named(trace, "serve")


def test_many_threads_and_a_deep_stack_fit_into_the_pool():
    with listening() as running:
        running.ask("[park(f'idle {n}', descend, 1) for n in range(600)]")
        running.ask("park('deep', descend, 1000)")
        trace, _ = running.capture()
    assert len(zones_named(trace, "descend")) == 1600
    assert len(earlier_calls(trace, "idle 599")) == 4
    assert not trace.stalls


def test_a_child_that_is_forked_meanwhile_has_only_its_own_calls():
    with listening() as running:
        trace, status = running.capture("fork()")
    assert status == 0
    (step,) = zones_named(trace, "step")
    assert step["depth"] == 0
    assert len(zones_named(trace, "serve")) == 1


def test_a_second_client_and_a_recovery_have_them_too():
    def has_them():
        with trace_so_far("all.reel") as so_far:
            return len(zones_named(so_far, "step")) == 6

    with listening(path="all.reel") as running, Client(running.address) as first:
        running.ask("park_all()")
        first.ask(START, STARTED)
        running.ask("let_go()")
        joined, _ = running.capture()
        wait_until(has_them)
        shutil.copy("all.reel", "cut.reel")
    command("recover", "cut.reel", "-o", "recovered.reel")
    assert names(earlier_calls(joined, "returns")) == [*IN_A_THREAD, "run"]
    with trace_so_far("recovered.reel") as recovered:
        calls = earlier_calls(recovered, "returns")
    assert [zone["args"] for zone in calls] == [*[RUNNING] * 4, RETURNED]


def test_they_stay_in_a_window():
    with listening(last="10s") as running:
        running.ask("park_all()")
        trace, _ = running.capture("let_go()")
    assert [z["args"] for z in earlier_calls(trace, "returns")] == [*[RUNNING] * 4, RETURNED]


@pytest.mark.parametrize("options", [{}, {"keep_slow": "1s", "keep_of": ["step"]}], ids=str)
def test_a_thread_that_began_calls_just_before_has_each_of_them_once(options):
    python(program("takes_in_calls_late"), json.dumps(options))
    assert_nested(trace := whole_trace())
    calls = earlier_calls(trace, "MainThread")
    assert [(zone["name"], zone["args"]) for zone in calls] == [
        ("<module>", RUNNING),
        ("outer", RETURNED),
        ("inner", RETURNED),
    ]
    assert len(zones_named(trace, "inner")) == 1
    assert [counts(trace)[name] for name in ("outer", "inner", "step")] == [0, 0, 3]
    tree = command("stats", "run.reel", "--mine", "--tree").stdout
    assert tree.index("<module>") < tree.index("outer") < tree.index("inner")


def test_they_stay_with_the_greenlet_that_was_running():
    pytest.importorskip("greenlet")
    process, address = start(sys.executable, program("listens_among_greenlets"))

    def switch():
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "done\n"

    try:
        tracereel.capture(address, "out.reel", seconds=0.01, on_start=switch)
    finally:
        process.communicate(timeout=60)
    assert_nested(trace := whole_trace("out.reel"))
    calls = earlier_calls(trace, "MainThread")
    assert [(z["name"], z["args"]) for z in calls] == [("first", RUNNING), ("waits", RETURNED)]
    steps = [(zone["kind"], zone["depth"]) for zone in zones_named(trace, "step")]
    assert steps == [("thread", 2), ("task", 1), ("task", 1)] * 3
    assert len({zone["track"] for zone in zones_named(trace, "step")}) == 3
