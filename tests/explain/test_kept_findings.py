"""`explain` on a recording of `--keep-slow`: no count of the kept detail passes for the run's."""

import pytest
from explain.scenes import MS, ORIGIN, Scene, of_kind

import tracereel

RUN = "asyncio/runners:Runner.run"


def keep(scene, since_ns):
    scene._add("kept_ranges", start_ns=since_ns, dur_ns=scene.now - since_ns)


def left_out(count, ms):
    """The columns of totals for so many of one length. Its bucket is that of buckets.pxd."""
    length_ns = ms * MS
    shift = length_ns.bit_length() - 7
    sums = {"count": count, "total_ns": count * length_ns, "squares": 0.0}
    times = {"start_ns": ORIGIN, "dur_ns": 0, "min_ns": length_ns, "max_ns": length_ns}
    return sums | times | {"histogram": [-((shift << 6) + (length_ns >> shift)), count]}


@pytest.mark.parametrize("noun", ["call", "request"])
def test_slow_ones_are_counted_with_those_in_totals(noun):
    scene = Scene(keeps_slow=True)
    for ms in (1, 1, 1, 1, 700, 1, 200, 1):
        if noun == "call":
            scene.call("job", ms)
        else:
            with scene.serving("GET /", "GET /"):
                scene.call("job", ms)
    keep(scene, ORIGIN)
    for totals in (left_out(30, 300), left_out(262, 1)):
        if noun == "call":
            times = dict.fromkeys(("self_ns", "outer_ns"), totals["total_ns"])
            scene._add("left_out_zones", site=0, **totals | times)
        else:
            scene._add("left_out_rows", kind="requests", name="GET /", **totals)
    [finding] = of_kind(scene.explain(), "slow_call")
    assert f"32 of 300 {noun}s took 200 ms or more" in finding["text"]


@pytest.mark.parametrize("has_slower_in_totals", [False, True])
def test_the_slowest_request_is_said_to_be_missing_only_if_it_is(has_slower_in_totals):
    scene = Scene(keeps_slow=True)
    for number, ms in enumerate((1, 1, 1, 700, 1, 200)):
        with scene.serving("GET /{n}", f"GET /{number}"):
            scene.call("job", ms)
    keep(scene, ORIGIN)
    totals = left_out(3, 900 if has_slower_in_totals else 1)
    scene._add("left_out_rows", kind="requests", name="GET /{n}", **totals)
    [finding] = scene.explain("GET /5")
    assert ("was not kept in detail" in finding["text"]) == has_slower_in_totals


def test_a_blocked_loop_is_told_only_of_steps_that_were_kept():
    scene = Scene(keeps_slow=True)
    with scene.inside(RUN):
        with scene.step(), scene.inside("only_reaches_in"):
            scene.wait(890)
            since_ns = scene.now
            scene.wait(10)
        with scene.step():
            scene.call("crunch", 200)
        keep(scene, since_ns)
    [finding] = of_kind(scene.explain(), "blocked_loop")
    assert finding["name"] == "crunch"
    assert "where no detail was kept" in finding["text"]


def test_a_step_that_outlasts_its_request_is_not_blamed_for_it():
    scene = Scene()
    for number in range(9):
        client = scene.inside("client")
        with scene.serving("GET /", f"GET /{number}"):
            scene.call("bank", 100 if number == 5 else 1)
            client.__enter__()
        scene.wait(300 if number == 5 else 1)
        client.__exit__(None, None, None)
    assert scene.explain("GET /")[0]["name"] == "bank"


def test_a_request_that_never_ended_is_a_finding_though_the_program_ended_well():
    scene = Scene()
    scene.call("main", 3000)
    scene.on("worker", at_ms=0)
    with scene.serving("GET /hang", "GET /hang", finished=False), scene.inside("hang", ends=False):
        scene.wait(3000)
    [finding] = of_kind(scene.explain(), "stuck")
    assert "for 3.00 s, serving GET /hang," in finding["text"]
    with pytest.raises(tracereel.UsageError, match="ever ended"):
        scene.explain("GET /hang")


@pytest.mark.parametrize("count", [1, 8])
def test_a_route_that_is_rare_or_always_slow_is_a_finding(count):
    scene = Scene(keeps_slow=True, options={"keep_slow": "250ms"})
    for number in range(count):
        with scene.serving("GET /report", "GET /report"), scene.inside("report"):
            scene.call("render", 400 + number)
    keep(scene, ORIGIN)
    [finding] = of_kind(scene.explain(), "slow_call")
    assert f"took {399 + count} ms for GET /report" in finding["text"]
    assert "report > render" in finding["text"]


def test_the_counts_in_a_call_that_was_kept_only_in_part_are_said_to_be_so():
    scene = Scene(keeps_slow=True)
    for _ in range(5):
        scene.call("job", 10)
    with scene.inside("job"):
        scene.call("fetch", 60_000)
        keep(scene, ORIGIN)
        scene.wait(20_000)
    [finding] = scene.explain("job")
    assert "Only 60.0 s of it were kept" in finding["text"]
