"""`--budget` mutes short, frequent functions, and leaves all else exact."""

import sys

import pytest
from support import (
    OUTPUT,
    assert_nested,
    end_of,
    program,
    python,
    record,
    rows,
    run_recorded,
    start_recorded,
    wait_until,
    warnings_said,
    whole_trace,
    zones_named,
)

import tracereel

PROGRAM = program("under_a_budget")
FLOOD = 1_500_000


def zone_counts(trace, where="true"):
    query = f"""select z.name, count(*) from zones z join tracks t on t.id = z.track
                where finished and {where} group by all"""
    return dict(rows(trace, query))


def muted(trace):
    return {name for (name,) in rows(trace, "select name from sites where muted")}


def test_long_and_rare_calls_and_marks_stay_exact():
    trace = record("--budget", 3, PROGRAM, "mixed")
    found = zone_counts(trace)
    assert {"tiny", "numbers", "passes_on"} <= muted(trace)
    assert not {"long_call", "rare", "mark", "mixed"} & muted(trace)
    assert (found["long_call"], found["mark"], found["rare"]) == (150, 150, 50)
    assert found["tiny"] < FLOOD / 2
    assert min(zone["dur_ns"] for zone in zones_named(trace, "long_call")) > 1_900_000
    assert trace.metadata["options"]["budget"]
    assert_nested(trace)


def test_a_budget_that_allows_it_mutes_nothing():
    trace = record("--budget", "100000%", PROGRAM, "flood")
    assert (zone_counts(trace)["tiny"], muted(trace)) == (FLOOD, set())


@pytest.mark.parametrize("scene", ["recursion", "recursion_whose_frame_is_kept"])
def test_a_call_that_was_running_when_it_was_muted_keeps_its_end(scene):
    trace = record("--budget", 3, PROGRAM, scene)
    assert muted(trace) >= {"fib"}
    query = "select start_ns + dur_ns from zones where name = 'fib' order by depth limit 1"
    [(outermost_end_ns,)], [after] = rows(trace, query), zones_named(trace, "rare")
    assert rows(trace, "select bool_and(finished) from zones") == [(True,)]
    assert (
        rows(trace, "select max(start_ns) from zones where name = 'fib'")[0][0] < outermost_end_ns
    )
    assert outermost_end_ns <= after["start_ns"] < end_of(*zones_named(trace, scene))


def rows_so_far(query):
    with warnings_said():
        return rows(tracereel.open(OUTPUT), query)


@pytest.mark.parametrize("scene", ["turns_slow", "forks_and_turns_slow"])
def test_a_muted_function_comes_back_once_it_is_slow(scene):
    query = "select count(*) from zones where name = 'tiny' and dur_ns > 9e6 and finished"
    process, line = start_recorded("--quiet", "--budget", 15, PROGRAM, scene)
    with process:
        assert "flooded" in line
        wait_until(lambda: rows_so_far(query)[0][0] > 50)
    assert "tiny" in muted(whole_trace())


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (("--max-depth", 2, PROGRAM, "below_the_depth"), "tiny"),
        ((PROGRAM, "in_a_pause"), "tiny"),
        ((PROGRAM, "crowd"), "waits_amid_a_crowd"),
    ],
)
def test_frequent_calls_are_muted_if_they_have_no_zones_or_wait_in_a_crowd(arguments, name):
    process, _ = start_recorded("--quiet", "--budget", 3, *arguments)
    with process:
        wait_until(lambda: (name,) in rows_so_far("select name from sites where muted"))


def test_a_coroutine_is_muted_until_it_is_made_a_task():
    trace = record("--budget", 3, "--tasks", PROGRAM, "awaited_and_then_a_task")
    assert "step" in muted(trace)
    assert trace.stats(match="^task step$")["count"].to_pylist() == [77]


def test_marshal_writes_code_as_it_does_untraced():
    recorded = run_recorded("--budget", 3, PROGRAM, "marshals")
    assert recorded.stdout == python(PROGRAM, "marshals").stdout
    assert zone_counts(whole_trace())["rare"] == 1


def test_a_child_of_fork_starts_with_nothing_muted():
    trace = record("--budget", 3, PROGRAM, "forks")
    child = f"t.pid != {trace.tracks['pid'][0].as_py()}"
    assert "tiny" in muted(trace)
    assert (zone_counts(trace, child)["tiny"], zone_counts(trace, child)["numbers"]) == (77, 10)


def test_later_recordings_have_what_an_earlier_one_muted():
    python(PROGRAM, "records_twice")
    assert "tiny" in muted(whole_trace("first.reel"))
    for name in ("second.reel", "third.reel"):
        trace = whole_trace(name)
        assert (zone_counts(trace)["tiny"], muted(trace)) == (77, set())


def test_every_way_to_run_code_is_recorded_as_without_a_budget():
    def own_counts(*options):
        trace = record(*options, PROGRAM, "every_way_to_run")
        files = f"file in ('{PROGRAM}', 'made') or name = 'huge'"
        assert_nested(trace)
        return zone_counts(trace, f"site in (select id from sites where {files})")

    found = own_counts("--budget", 100_000)
    assert found == own_counts()
    assert (found["Finalized.__del__"], found["takes_one"], found["is_cancelled"]) == (20, 3, 2)
    assert (found["made"], found["replaced"], found["huge"]) == (1, 1, 1)


def test_cprofile_and_the_recording_both_see_every_call():
    assert zone_counts(record("--budget", 100_000, PROGRAM, "beside_cprofile"))["rare"] == 77


def test_chosen_arguments_keep_their_function_from_being_muted():
    code = "def chosen(n): return n + 1\ndef tiny(): pass\n"
    code += "for n in range(300):\n chosen(n)\n for _ in range(3000): tiny()"
    trace = record("--budget", 0.01, "--args", "chosen", "-c", code)
    assert muted(trace) == {"tiny"}
    assert zones_named(trace, "chosen")[-1]["args"].replace(" ", "") == '{"n":299,"return":300}'


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="only Python 3.11 has traps")
def test_a_function_with_very_many_open_calls_is_muted_at_once():
    trace = record("--budget", 100_000, program("deep_recursion"))
    assert (muted(trace), zone_counts(trace)["after"]) == ({"down"}, 2)
    trace = record("--budget", 100_000, PROGRAM, "many_open_calls")
    assert (muted(trace), zone_counts(trace)["rare"]) == ({"parks"}, 1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--budget 0", "above 0"),
        ("--budget nan", "above 0"),
        ("--budget 3ms", "not '3ms'"),
        ("--budget 3 --c-calls", "--c-calls slows every call"),
        ("--budget 3 --hook profile", "--hook profile slows every call"),
    ],
)
def test_refusals(options, cause):
    assert cause in run_recorded(*options.split(), PROGRAM, status=2).stderr
