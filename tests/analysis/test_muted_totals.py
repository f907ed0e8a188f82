"""Estimates for muted functions, where `--keep-slow` kept only the totals of their callers."""

import re
from collections import Counter
from contextlib import ExitStack

import pytest
from explain.scenes import MS, ORIGIN
from in_process import command
from muted_scenes import MutedScene

import tracereel
from tracereel._model.schemas import SCHEMAS, batch_from_rows
from tracereel._model.wrapper import SourceWrapper

ARBITER, WORKER = "gunicorn/arbiter:run", "gunicorn/workers:init_process"
DISPATCH, JSONIFY = "flask/app:dispatch", "flask/json:jsonify"
IMPORT = "<frozen importlib._bootstrap>:_find_and_load"


def as_totals(scene):
    """The scene with every zone left out. The name of an import is that of its row."""
    source = scene.open()._source
    modules = {row["start_ns"] - 1000: row["name"] for row in source.table("imports").to_pylist()}
    by_path, above = {}, {}
    for zone in reversed(source.table("zones").to_pylist()):
        step = zone["site"], modules.get(zone["start_ns"], "")
        path = above[zone["track"]] = (*above.get(zone["track"], ())[: zone["depth"]], step)
        sums = by_path.setdefault(path, Counter())
        sums.update(count=1, total_ns=zone["dur_ns"], self_ns=zone["self_ns"])
    paths = [
        {"start_ns": ORIGIN, "dur_ns": 0, "depth": len(path) - 1, **sums}
        | {"site": path[-1][0], "name": path[-1][1] or None, "outer_ns": sums["total_ns"]}
        | {"caller": path[-2][0] if len(path) > 1 else None}
        for path, sums in sorted(by_path.items())
    ]
    rows = dict.fromkeys(["left_out_paths", "left_out_calls", "left_out_zones"], paths)
    rows |= {"zones": [], "kept_ranges": [{"start_ns": ORIGIN - 1, "dur_ns": 1}]}

    class Sifted(SourceWrapper):
        def read_changed(self, table, window):
            return iter([batch_from_rows(SCHEMAS[table], rows[table])])

    return tracereel.Trace(Sifted(source, rows))


def self_ms(table):
    """By the path of names, without those that have next to none."""
    found, stack = Counter(), []
    for row in table.to_pylist():
        stack[row.get("depth", 0) :] = [row["name"]]
        found[" > ".join(stack).replace("(outside own code) > ", "")] += row["self_ns"] / MS
    return {path: round(ms) for path, ms in found.items() if round(ms)}


def forked(scene, *inherited):
    """Go on in a child, which has these frames of its parent and no zones for them."""
    scene.on("process 2: MainThread")
    frames = ExitStack()
    for function in inherited:
        frames.enter_context(scene.frame(function))
    return frames


def cart(scene):
    with scene.inside("cart"):
        scene.wait(1)
        scene.call(JSONIFY, 9)


def test_a_forked_worker_has_estimates_and_its_parent_has_none_of_them():
    scene = MutedScene([JSONIFY], keeps_slow=True)
    with scene.inside("main"):
        scene.wait(40)
    with forked(scene, "main"), scene.inside(WORKER):
        for _ in range(10):
            cart(scene)
    trace = as_totals(scene)
    expected = {"main": 40, "cart": 10 * 1, "cart > flask: jsonify": 10 * 9}
    assert self_ms(trace.tree(mine=True)) == expected
    assert self_ms(trace.stats(mine=True)) == {"main": 40, "cart": 10, "flask: jsonify": 90}


def test_a_child_that_makes_the_same_call_as_its_parent_has_estimates():
    scene = MutedScene([JSONIFY], keeps_slow=True)
    with scene.inside("main"):
        cart(scene)
    with forked(scene, "main"):
        for _ in range(3):
            cart(scene)
    assert self_ms(as_totals(scene).tree(mine=True)) == {
        "main > cart": 1,
        "main > cart > flask: jsonify": 9,
        "cart": 3 * 1,
        "cart > flask: jsonify": 3 * 9,
    }


def test_code_that_runs_in_an_import_has_estimates_under_that_import_alone():
    scene = MutedScene([JSONIFY, "price"], keeps_slow=True)
    with scene.inside(ARBITER):
        scene.wait(5)
    with forked(scene, ARBITER), scene.inside(WORKER):
        with scene.importing("flask"):
            scene.wait(30)
        with scene.importing("shop"), scene.inside("<module>"):
            scene.wait(2)
            scene.call("price", 8)
    tree = as_totals(scene).tree(mine=True)
    assert self_ms(tree) == {
        "gunicorn: run": 5,
        "import flask": 30,
        "import shop > <module>": 2,
        "import shop > <module> > price": 8,
    }
    assert [row["name"] for row in tree.to_pylist() if not row["count"]] == ["price"]


@pytest.mark.parametrize("stray", [IMPORT, "cart", "json/encoder:encode"])
def test_a_sample_of_a_call_that_is_in_no_total_makes_no_row(stray):
    """Such a call is recorded, but is still running or was kept."""
    scene = MutedScene([JSONIFY], keeps_slow=True)
    with scene.inside("main"):
        scene.wait(2)
        scene.call(JSONIFY, 8)
        with scene.frame(stray):
            scene.sample(scene.now, count=50)
    with scene.inside("other"):
        scene.call(stray)
    found = self_ms(as_totals(scene).tree(mine=True))
    assert found == {"main": 2, "main > flask: jsonify": 8}


def test_the_recorded_calls_of_a_muted_function_under_a_muted_one_count_once():
    scene = MutedScene([DISPATCH, "cart", JSONIFY], keeps_slow=True)
    with scene.inside(WORKER):
        for number in range(10):
            with scene.inside(DISPATCH), ExitStack() as call:
                with scene.on_trial() if number < 8 else ExitStack():
                    call.enter_context(scene.inside("cart"))
                scene.wait(1)
                scene.call(JSONIFY, 9)
        scene.wait(100)
    trace = as_totals(scene)
    assert self_ms(trace.stats()) == {"init_process": 100, "cart": 10 * 1, "jsonify": 10 * 9}
    expected = {"(outside own code)": 100, "cart": 10, "cart > flask: jsonify": 90}
    assert self_ms(trace.tree(mine=True)) == expected


@pytest.mark.parametrize("has_samples", [True, False])
@pytest.mark.parametrize("words", ["", "--tree", "--mine --tree --match cart", "scene.reel"])
def test_the_self_time_of_a_muted_functions_caller_is_marked(words, has_samples):
    scene = MutedScene([JSONIFY], has_samples=has_samples)
    with scene.inside("main"):
        scene.wait(5)
        with scene.on_trial():
            cart(scene)
        cart(scene)
    scene.open()
    scene.open("other.reel")
    printed = command("stats", "other.reel", *words.split(), "--jobs", 1).stdout
    marks = {
        re.search(r"\w+(?= +/app)", row)[0]: row.count("~")
        for row in re.findall(".*/app/app.*", printed)
    }
    assert marks == {"main": 0, "cart": int(has_samples)}
    callers = command("stats", "scene.reel", "--callers", "cart").stdout
    assert ("~2.0" in callers) == has_samples
