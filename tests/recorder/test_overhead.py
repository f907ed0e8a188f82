"""What a recording says that it cost. No test compares the estimate with a measured slowdown."""

import json
import re
from pathlib import Path

import pytest
from support import OUTPUT, cli, python, record, run_recorded

import tracereel
from tracereel._cli.overhead import summary_lines
from tracereel._collector import cost
from tracereel._model.metadata import Overhead, check_metadata

SECOND = 10**9
BURN = """
import os, sys, time, tracereel
def burn(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until:
        pass
def step():
    pass
"""


def overhead_of(source, *options):
    Path("program.py").write_text(BURN + source)
    return record(*options, "program.py").metadata["overhead"]


def said(options=None, **figures):
    usual = dict.fromkeys(Overhead._fields, 0) | {"settled_percent": None}
    usual |= {"busy_ns": 10 * SECOND, "elapsed_ns": 20 * SECOND, "collector_ns": SECOND}
    return "\n".join(summary_lines(Overhead(**usual | figures), options or {}))


def test_the_summary_and_info_give_the_stored_figures():
    Path("program.py").write_text(BURN + "for _ in range(200_000): step()")
    summary = cli("record", "-o", OUTPUT, "program.py").stderr
    percent, rest = re.search(r"Estimated overhead: ([\d.,]+)(% slower, .*)\.", summary).groups()
    stored = tracereel.open(OUTPUT).metadata["overhead"]
    assert float(percent.replace(",", "")) == pytest.approx(stored["percent"], abs=0.51)
    assert stored["collector_ns"] > 0
    assert "The collector took" in summary
    assert "--budget" not in summary
    assert f"Overhead   an estimated {percent}{rest}\n" in cli("info", OUTPUT).stdout


def test_busy_time_is_the_cpu_time_of_all_processes_without_their_sleep():
    source = """
if not os.fork():
    burn(0.15)
    os._exit(0)
os.wait()
time.sleep(0.6)
burn(0.1)
"""
    overhead = overhead_of(source)
    assert overhead["busy_ns"] > 0.2 * SECOND
    assert overhead["busy_ns"] < overhead["elapsed_ns"] - 0.3 * SECOND


def test_work_before_the_recording_began_is_not_busy_time():
    python("-c", BURN + "burn(0.7)\nwith tracereel.record('run.reel'): step()")
    overhead = tracereel.open(OUTPUT).metadata["overhead"]
    assert overhead["busy_ns"] <= overhead["elapsed_ns"]


def test_calls_cost_though_they_are_too_short_to_keep():
    overhead = overhead_of("for _ in range(300_000): step()", "--min-duration", "1s")
    assert overhead["calls_ns"] > 300_000  # No machine records a call in a nanosecond.


@pytest.mark.parametrize("mark", ["with tracereel.zone('z'): pass", "tracereel.counter('c', 1)"])
def test_marks_are_priced_apart_from_calls(mark):
    overhead = overhead_of(f"for _ in range(5_000):\n    {mark}", "--manual")
    assert overhead["marks_ns"] > 5_000
    assert overhead["calls_ns"] == 0


def test_context_is_priced_only_if_it_is_recorded():
    assert overhead_of("import csv")["context_ns"] > 0
    assert overhead_of("import csv", "--no-context")["context_ns"] == 0


def test_a_snapshot_has_the_figures_so_far_and_last_keeps_those_of_the_whole_run():
    Path("program.py").write_text(BURN + "step()\ntracereel.snapshot('early.reel')\nburn(0.1)")
    run_recorded("--last", "10ms", "program.py")
    early, last = (tracereel.open(path).metadata["overhead"] for path in ("early.reel", OUTPUT))
    assert 0 < early["calls_ns"] <= last["calls_ns"]
    assert early["busy_ns"] < last["busy_ns"]
    assert "in the whole run" in cli("info", OUTPUT).stdout


@pytest.mark.parametrize(
    ("figures", "is_suggested"),
    [
        ({"percent": 25, "calls_ns": 2 * SECOND}, True),
        ({"percent": 4, "calls_ns": SECOND // 3}, False),
        ({"percent": 25, "calls_ns": SECOND // 5, "busy_ns": SECOND}, False),
        ({"percent": 25, "marks_ns": 2 * SECOND}, False),
    ],
)
def test_a_budget_is_suggested_only_where_it_would_help(figures, is_suggested):
    assert ("--budget" in said(**figures)) == is_suggested


@pytest.mark.parametrize(
    ("figures", "ending"),
    [
        ({"percent": 3.2, "settled_percent": 2.8}, "muted 40 functions."),
        ({"percent": 9, "settled_percent": 2.8}, "was 2.8% once it had settled."),
        ({"percent": 9}, "the run ended before it had settled."),
        ({"percent": 9, "settled_percent": 8, "context_ns": SECOND}, "--no-context leaves out."),
        ({"percent": 9, "settled_percent": 8, "marks_ns": SECOND}, "which are never muted."),
    ],
)
def test_a_budget_says_what_it_muted_and_whether_it_was_kept(figures, ending):
    text = said({"budget": 3}, muted=40, **figures)
    assert "The budget of 3% muted 40 functions" in text
    assert text.endswith(ending)
    assert "--budget" not in text


def test_it_suggests_no_budget_beside_an_option_that_refuses_one():
    text = said(
        {"c_calls": True, "hook": "profile"}, percent=50, busy_ns=9 * SECOND, calls_ns=SECOND
    )
    assert "--budget 3 in place of --c-calls and --hook profile would" in text


def test_it_says_what_the_estimate_leaves_out():
    text = said({"exclude": ["json"], "max_depth": 3, "allocations": True})
    assert "not counting calls that were filtered out and --allocations." in text
    assert "1.00 s of CPU time, 5.0% of a core" in text


@pytest.mark.parametrize("stated", ["[]", '{"percent": "3"}', '{"percent": NaN}', '{"busy_ns": 1}'])
def test_odd_figures_in_a_file_are_no_figures(stated):
    assert check_metadata({"overhead": json.loads(stated)}).overhead is None


def test_costs_follow_the_best_try_of_the_loop(monkeypatch):
    def cost_with(*loop_times):
        times = iter(loop_times * 100)
        monkeypatch.setattr(cost, "_time_loop", lambda: next(times))
        monkeypatch.setattr(cost, "_machine", cost._Machine())
        return cost.call_cost_ns("monitoring", "3.13.0")

    assert cost_with(60_000) == pytest.approx(3 * cost_with(20_000))
    assert cost_with(4_000_000, 20_000, 90_000) == cost_with(20_000)
