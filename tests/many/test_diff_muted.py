"""`diff` of runs in which a budget muted functions."""

import pytest
from explain.scenes import MS
from in_process import command
from muted_scenes import played

import tracereel


def run(path, muted=(), turns=20, parse_ms=10, stores=1, overhead_calls=0, **options):
    """`overhead_calls` are short calls that take time only where they are recorded."""

    def turn(scene):
        with scene.inside("handle"):
            scene.wait(2)
            with scene.inside("parse"):
                scene.wait(parse_ms)
                for _ in range(stores):
                    scene.call("store", 2)

    def script(scene):
        with scene.inside("main"):
            with scene.on_trial():
                turn(scene)
                scene.brief("tiny")
            for _ in range(turns - 1):
                turn(scene)
            with scene.inside("loop"):
                scene.wait(5)
                for _ in range(0 if "tiny" in muted else overhead_calls):
                    scene._trace.add("zones", (0, scene._sites["tiny"], None, scene.now, 200))
                    scene.now += 400

    played(script, muted, path, **options)
    return path


def rows_of(found):
    return {row["name"]: row for row in found.table.to_pylist()}


@pytest.mark.parametrize("has_samples", [True, False])
@pytest.mark.parametrize("on", ["time", "self", "total", "count"])
def test_muting_on_one_side_changes_nothing(on, has_samples):
    whole, muted = run("whole.reel"), run("muted.reel", ["parse"], has_samples=has_samples)
    for old, new in ((whole, muted), (muted, whole)):
        found = tracereel.diff(old, new, fail_above=1, on=on)
        assert set(found.table["change"].to_pylist()) == {"same"}
        assert not found.failed
        assert not len(found.causes)
        assert [name for name, row in rows_of(found).items() if row["muted"]] == ["parse"]


def test_the_cost_of_recording_on_one_side_is_no_change():
    whole = run("whole.reel", turns=2, overhead_calls=50_000)
    muted = run("muted.reel", ["tiny"], turns=2, overhead_calls=50_000)
    for old, new in ((whole, muted), (muted, whole)):
        found = tracereel.diff(old, new, fail_above=5)
        assert abs(found.new_ns - found.old_ns) == 20 * MS
        assert set(found.table["change"].to_pylist()) == {"same"}
        assert not found.failed


def test_a_partial_count_is_not_judged_and_is_named():
    old, new = run("old.reel", ["parse"]), run("new.reel")
    found = tracereel.diff(old, new, fail_above=0, on="count")
    parse = rows_of(found)["parse"]
    assert (parse["old_count"], parse["new_count"], parse["count_percent"]) == (1, 20, None)
    assert found.verdict.startswith("Passed")
    assert found.verdict.endswith("no whole count of 1 site, which went unjudged: parse.")
    assert "unjudged: parse" in command("diff", old, new, "--on", "count").stdout
    with pytest.raises(tracereel.UsageError, match="no count can be judged"):
        tracereel.diff(old, new, fail_above=0, on="count", match="parse")


@pytest.mark.parametrize("on", ["time", "count"])
def test_a_whole_count_below_a_muted_function_is_judged(on):
    old, new = run("old.reel", ["parse"]), run("new.reel", ["parse"], stores=5)
    found = tracereel.diff(old, new, fail_above=10, on=on)
    assert found.failed
    assert "The cause: store (app.py:5) ran more often, 100 times instead of 20" in found.verdict


def test_a_muted_function_that_became_slower_is_the_cause():
    old, new = run("old.reel"), run("new.reel", ["parse"], parse_ms=30)
    found = tracereel.diff(old, new, fail_above=10)
    assert rows_of(found)["parse"]["regression"]
    cause = "The cause: parse (app.py:5) itself ran longer or more often (it is muted) (+400 ms)"
    assert cause in found.verdict
    [line] = [n for n in command("diff", old, new).stdout.splitlines() if "parse (muted)" in n]
    assert " ? " in line


def test_a_muted_function_is_not_blamed_for_its_callers_turns():
    old, new = run("old.reel", ["parse"]), run("new.reel", ["parse"], turns=60)
    verdict = tracereel.diff(old, new, fail_above=10).verdict
    assert "The cause: main (app.py:5) calls handle more often, 60 times instead of 20" in verdict
