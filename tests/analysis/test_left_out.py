"""The own-code view of totals, where they hold all the own code of an outermost zone."""

import pytest
from explain.scenes import MS, ORIGIN
from in_process import command
from muted_scenes import MutedScene

import tracereel

WORKER, LOADER = "gunicorn/workers:init_process", "gunicorn/util:load"


@pytest.fixture
def trace():
    scene = MutedScene(["load"], keeps_slow=True)
    with scene.inside(WORKER):
        with scene.frame("main"):
            scene.wait(5)
        with scene.frame(LOADER), scene.frame("load"):
            scene.now += 1000
    scene.on("helper", at_ms=0)
    scene.call(WORKER, 5)
    period = {"start_ns": ORIGIN, "dur_ns": 5 * MS}
    worker, main = (scene._sites[name] for name in (WORKER, "main"))
    nothing = {"count": 0, "total_ns": 0, "self_ns": 0}
    sums = {"site": main, "count": 1, "total_ns": MS, "self_ns": MS}
    scene._add("left_out_paths", **period, depth=0, site=worker, **nothing)
    scene._add("left_out_paths", **period, depth=1, **sums)
    scene._add("left_out_paths", **period, depth=2, site=scene._sites[LOADER], **nothing)
    scene._add("left_out_zones", **period, **sums)
    scene._add("kept_ranges", start_ns=ORIGIN, dur_ns=1)
    return scene.open()


def test_only_the_thread_that_ran_own_code_is_outside_it(trace):
    rows = trace.tree(mine=True).to_pylist()
    roots = {row["name"]: row["count"] for row in rows if not row["depth"]}
    assert roots == {"(outside own code)": 1, "gunicorn: init_process": 1}


def test_diff_passes_over_a_path_without_calls(trace):
    found = tracereel.diff(trace.path, trace.path, mine=True).table
    assert set(found["change"].to_pylist()) == {"same"}
    assert "main" in found["name"].to_pylist()


def test_totals_are_not_said_to_be_included_if_no_own_code_is_left(trace):
    assert "rest are included" in command("stats", trace.path, "--mine").stderr
    assert "covers only those" in command("stats", trace.path, "--exclude", "/app").stderr
