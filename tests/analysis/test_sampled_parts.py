"""Choosing a part of samples: by time, by thread, by a slow call or request, and own code."""

import pytest
from sampled_scenes import MS, SampledScene, Scene, sampled_paths
from support import DATA

import tracereel

OUTSIDE = "(outside own code)"


def zone_paths(trace, **part):
    """As `sampled_paths`, from the self times of the zones' tree."""
    found, path = {}, []
    for row in trace.tree(of="zones", **part).to_pylist():
        path[row["depth"] :] = [row["name"]]
        if ms := round(row["self_ns"] / MS):
            found[" > ".join(path)] = ms
    return found


def test_times_and_threads_cut_a_long_wait():
    scene = SampledScene()
    with scene.inside("main"):
        scene.wait(100, reason="sleep")
    scene.on("helper", at_ms=0)
    scene.call("work", 30)
    trace = scene.open()
    assert sampled_paths(trace, since="20ms", until="45ms") == {"main": 25, "work": 10}
    assert sampled_paths(trace, since="20ms", thread="Main*") == {"main": 80}
    assert sampled_paths(trace, during="work") == {"main": 30, "work": 30}


def test_the_slowest_call_has_its_own_samples_and_is_their_root():
    scene = SampledScene()
    with scene.inside("main"):
        scene.call("walk", 2)
        with scene.frame("neighbour"):
            scene.sample(scene.now + 500)  # Its time is in the next call, and its stack is not.
        with scene.inside("walk"):
            scene.wait(3)
            with scene.inside("walk"):
                scene.call("leaf", 4)
                scene.wait(5, reason="io")
    scene.on("helper", at_ms=0)
    scene.call("walk", 9)
    trace, expected = scene.open(), {"walk": 3, "walk > walk > leaf": 4, "walk > walk": 5}
    assert sampled_paths(trace, slowest="walk") == expected == zone_paths(trace, slowest="walk")


def test_a_stack_too_deep_to_show_the_slowest_call_still_counts():
    scene = SampledScene()
    with scene.serving("GET /x", "/x"), Scene.inside(scene, "main"):  # noqa: SIM117
        with scene.frame("(outer frames)"), scene.frame("walk"):
            scene.wait(3)
    trace = scene.open()
    for name in ("main", "/x"):
        assert sampled_paths(trace, slowest=name) == {"(outer frames) > walk": 3}


@pytest.mark.parametrize("mark", ["load", "job"])
def test_the_samples_of_a_mark_begin_at_the_function_that_it_is_in(mark):
    scene = SampledScene()
    with scene.inside("main"), scene.frame("job"):
        scene.wait(2)
        with scene.mark(mark, "job"):
            scene.wait(3)
            scene.call("read", 4)
        scene.wait(1)
    assert sampled_paths(scene.open(), slowest=mark) == {"job": 3, "job > read": 4}


def test_a_synchronous_request_has_its_own_samples():
    scene = SampledScene()
    with scene.inside("server/core:serve"):
        for path, ms in (("/a", 2), ("/b", 9), ("/c", 3)):
            with scene.serving("GET /x", path), scene.inside("flask/app:dispatch"):
                scene.wait(1)
                with scene.inside("view"):
                    scene.wait(ms, reason="io")
            scene.wait(5, reason="io")
    trace, part = scene.open(), {"slowest": "GET /x"}
    assert sampled_paths(trace, **part) == {"dispatch": 1, "dispatch > view": 9}
    assert sampled_paths(trace, **part) == zone_paths(trace, **part)
    assert sampled_paths(trace, **part, mine=True) == {OUTSIDE: 1, "view": 9}


def test_an_asynchronous_request_has_the_samples_of_its_steps():
    scene = SampledScene()
    with scene.inside("asyncio/base_events:BaseEventLoop.run_forever"):  # noqa: SIM117
        with scene.serving("GET /x", "/x", is_async=True):
            for _ in range(3):
                with scene.step():
                    with scene.frame("other"):
                        scene.sample(scene.now)
                    scene.call("view", 2)
                mine, scene.request = scene.request, None
                with scene.step():
                    scene.call("view", 7)
                scene.request = mine
            # One wait that outlasts the job at both ends.
            scene.on("pool")
            with scene.frame("run_job"), scene.frame("job"):
                scene.sample(scene.now - 10 * MS + MS // 2, 30, reason="io")
            with scene.row("request_work"), scene.inside("job"):
                scene.now += 4 * MS
    trace = scene.open()
    assert sampled_paths(trace, slowest="/x") == {"view": 6, "job": 4}
    assert zone_paths(trace, slowest="/x") == {"view": 6, "job": 4}


def served():
    scene = SampledScene()
    with scene.inside("uvicorn/main:run"):
        scene.wait(1)
        with scene.importing("app"), scene.inside("<module>"):
            scene.wait(2)
            with scene.importing("orm.session"), scene.inside("orm/__init__:<module>"):  # noqa: SIM117
                with scene.importing("decimal"):
                    scene.call("decimal:<module>", 3)
        with scene.inside("asyncio/base_events:BaseEventLoop._run_once"):
            with scene.inside("selectors:EpollSelector.select"):
                scene.wait(4, reason="io")
            with scene.inside("view", line=11), scene.inside("orm/session:execute", line=70):
                scene.call("orm/engine:run", 5)
                with scene.inside("orm/events:fire"):
                    scene.call("callback", 6)
                with scene.frame("/lib/libpq.so:PQexec"), scene.frame("/lib/libc.so:poll"):
                    scene.wait(7, reason="io")
    scene.on("pool", at_ms=0)
    with scene.inside("concurrent/futures/thread:_worker"):
        with scene.inside("job"), scene.inside("threading:Event.wait"):
            scene.wait(8, reason="lock")
        scene.wait(9, reason="lock")
    return scene


def test_stacks_fold_as_zones_do():
    trace = served().open()
    assert (
        sampled_paths(trace, mine=True)
        == zone_paths(trace, mine=True)
        == {
            OUTSIDE: 1,
            f"{OUTSIDE} > import app > <module>": 2,
            f"{OUTSIDE} > import app > <module> > import orm.session": 3,
            f"{OUTSIDE} > (idle)": 4 + 9,
            f"{OUTSIDE} > view > orm: execute": 5 + 7,
            f"{OUTSIDE} > view > orm: execute > callback": 6,
            f"{OUTSIDE} > job > threading: Event.wait": 8,
        }
    )
    lines = {
        tuple(row["lines"]) for row in trace._part({"mine": True}).table("samples").to_pylist()
    }
    assert (70, 11, 0) in lines


@pytest.mark.parametrize(
    "part", [{"include": "orm"}, {"exclude": "app"}, {"mine": True, "slowest": "view"}], ids=str
)
def test_stacks_and_zones_agree_on_other_views(part):
    trace = served().open()
    sampled, of_zones = sampled_paths(trace, **part), zone_paths(trace, **part)
    assert sampled == of_zones


def test_an_import_that_began_before_the_recording_has_no_name():
    scene = SampledScene()
    with scene.frame("main", line=40), scene.frame("<frozen importlib._bootstrap>:_find_and_load"):  # noqa: SIM117
        with scene.frame("<module>", line=2), scene.importing("orm"):
            scene.call("orm/__init__:<module>", 3)
    assert sampled_paths(scene.open(), mine=True) == {"main > import > <module> > import orm": 3}


def test_an_import_is_not_mistaken_for_an_inner_one_with_the_same_line():
    scene = SampledScene()
    with scene.inside("importlib/__init__:import_module", line=126), scene.importing("app"):  # noqa: SIM117
        with scene.inside("<module>", line=2), scene.importing("orm"):
            scene.call("orm/__init__:<module>", 3)
    expected = {f"{OUTSIDE} > import app > <module> > import orm": 3}
    assert sampled_paths(scene.open(), mine=True) == expected


def test_threads_without_own_code_are_idle_while_they_wait():
    scene = SampledScene()
    with scene.inside("main"), scene.frame("/app/libfast.so:solve"):
        scene.wait(1)
    scene.on("reporter")
    with scene.inside("agent/flush:loop"):
        scene.wait(2, reason="sleep")
        scene.wait(3, reason="lock", lock=1)
    scene.on("blas")
    with scene.frame("/lib/libc.so:start_thread"), scene.frame("/lib/libblas.so:dgemm"):
        scene.wait(4)
        scene.wait(5, reason="lock")
    trace = scene.open()
    expected = {f"{OUTSIDE} > (idle)": 2, OUTSIDE: 3, "libblas.so": 4, "libblas.so > (idle)": 5}
    assert sampled_paths(trace, mine=True) == expected | {"main": 1}
    assert sampled_paths(trace, include="/app/*") == expected | {"main > solve": 1}


def test_tracys_samples_fold_the_system_away():
    trace = tracereel.open(DATA / "tracy/demo-0.11.1-sampled.tracy")
    source = trace._part({"mine": True})
    sites = source.table("sites").to_pylist()
    stacks = [[sites[site] for site in row] for row in source.table("samples")["stack"].to_pylist()]
    assert len(stacks) == len(trace.samples)
    assert not any(site["name"] == "__schedule" for stack in stacks for site in stack)
    assert ["spin(int)", OUTSIDE] in [[site["name"] for site in stack] for stack in stacks]
    assert trace.stats(mine=True) == trace.stats()
