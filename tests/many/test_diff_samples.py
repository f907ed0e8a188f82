"""Comparing runs by their samples."""

import random
from pathlib import Path

import pytest
from in_process import command
from sampled_traces import MS, sampled_trace
from support import DATA

import tracereel

LOAD, PARSE, INFLATE = "main:2 load:11", "main:3 parse:21", "main:2 load:12 decode:101 inflate:0"


def in_turn(path, counts, **options):
    stretches = [("MainThread", stack, count, None) for stack, count in counts.items()]
    return sampled_trace(path, stretches, **options).path


def scattered(path, seed, counts):
    """Functions that take turns faster than they are sampled, so each sample is a draw."""
    stacks = random.Random(seed).choices(list(counts), counts.values(), k=sum(counts.values()))
    return sampled_trace(path, [("MainThread", stack, 1, None) for stack in stacks]).path


def by_name(found):
    return {row["name"]: row for row in found.table.to_pylist()}


def test_a_native_function_that_became_slower_is_the_cause():
    old = in_turn("old.reel", {LOAD: 50, INFLATE: 30, PARSE: 50})
    new = in_turn("new.reel", {LOAD: 49, INFLATE: 60, PARSE: 51})
    found = tracereel.diff(old, new, of="samples", fail_above=20)
    assert found.failed
    rows = by_name(found)
    assert {name for name, row in rows.items() if row["regression"]} == {
        *("inflate", "decode", "load", "main")
    }
    assert (rows["inflate"]["old_self_ns"], rows["inflate"]["new_self_ns"]) == (300 * MS, 600 * MS)
    assert (rows["parse"]["change"], rows["parse"]["new_count"]) == ("same", None)
    (cause,) = found.causes.to_pylist()
    assert (cause["name"], cause["kind"], cause["change_ns"]) == ("inflate", "ran longer", 300 * MS)
    assert (cause["own_caller"], cause["new_calls"]) == ("load", None)
    paths = {row["name"]: row for row in found.call_paths().to_pylist()}
    assert (paths["load"]["old_total_ns"], paths["load"]["new_total_ns"]) == (800 * MS, 1090 * MS)
    for output in ("table", "markdown"):
        arguments = "--of", "samples", "--fail-above", "20", "--format", output
        said = command("diff", old, new, *arguments, status=1).stdout
        assert "Time in all samples: 1.30 s" in said
        assert "count" not in said.lower()


def test_chance_passes_the_gate_and_a_real_change_does_not():
    usual = {LOAD: 140, PARSE: 40, INFLATE: 15, "main:3 parse:22 unpack:201": 1}
    runs = [scattered(f"{seed}.reel", seed, usual) for seed in range(12)]
    pairs = zip(runs[::2], runs[1::2], strict=True)
    found = [tracereel.diff(*pair, of="samples", fail_above=5) for pair in pairs]
    assert {row["change"] for each in found for row in each.table.to_pylist()} == {"same"}
    assert not any(each.failed for each in found)
    # Without the allowance for chance, the noise floor alone would have let these fail.
    parses = [by_name(each)["parse"] for each in found]
    assert any(row["new_self_ns"] > 1.05 * row["old_self_ns"] + 40 * MS for row in parses)
    slower = scattered("slower.reel", 99, usual | {PARSE: 100})
    found = tracereel.diff(runs[0], slower, of="samples", fail_above=50)
    assert found.causes["name"].to_pylist() == ["parse"]
    assert by_name(found)["parse"]["regression"]


def test_more_runs_tell_a_smaller_change():
    usual = {LOAD: 150, PARSE: 50}
    old = [scattered(f"old{n}.reel", n, usual) for n in range(9)]
    new = [scattered(f"new{n}.reel", 10 + n, usual | {PARSE: 72}) for n in range(9)]
    options = {"of": "samples", "fail_above": 20, "jobs": 1}
    assert not tracereel.diff(old[0], new[0], **options).failed
    assert tracereel.diff(old, new, **options).failed


def test_times_are_weights_so_the_interval_does_not_matter():
    old = in_turn("old.reel", {LOAD: 50, PARSE: 50})
    new = in_turn("new.reel", {LOAD: 250, PARSE: 250}, interval=2 * MS)
    assert not tracereel.diff(old, new, of="samples", fail_above=5).failed


def test_a_function_that_was_too_fast_to_be_sampled_is_not_new():
    old, new = in_turn("old.reel", {LOAD: 500}), in_turn("new.reel", {LOAD: 500, PARSE: 30})
    found = tracereel.diff(old, new, of="samples", fail_above=20)
    assert found.failed
    assert by_name(found)["parse"]["change"] == "slower"


@pytest.mark.parametrize("never_ends", [False, True])
def test_a_longer_wait_fails_unless_both_sides_ended_in_it(never_ends):
    for path, count in (("old.reel", 50), ("new.reel", 300)):
        stretches = [("MainThread", LOAD, 50, None), ("helper", "worker:31 parse:21", count, "io")]
        sampled_trace(path, stretches, unfinished=["worker"] if never_ends else [])
    found = tracereel.diff("old.reel", "new.reel", of="samples", fail_above=20)
    assert found.failed != never_ends


def test_own_code_leaves_idle_time_out():
    for path, count in (("old.reel", 50), ("new.reel", 300)):
        sampled_trace(
            path, [("MainThread", INFLATE, 50, None), ("helper", "decode:1", count, "io")]
        )
    found = tracereel.diff("old.reel", "new.reel", of="samples", fail_above=20, mine=True)
    assert (found.failed, found.old_ns, found.new_ns) == (False, 500 * MS, 500 * MS)
    assert set(by_name(found)) == {"main", "load", "codec: decode"}


def test_samples_are_compared_where_there_are_no_zones():
    only = in_turn("only.reel", {LOAD: 50}, with_zones=False)
    both = in_turn("both.reel", {LOAD: 50})
    assert tracereel.diff(only, only).of == "samples"
    assert tracereel.diff(both, both).of == "zones"
    assert "--of samples compares" in command("diff", both, only, status=2).stderr


def test_what_is_refused():
    run, none = in_turn("run.reel", {LOAD: 5}), DATA / "version-1.reel"
    assert "no samples" in command("diff", run, none, "--of", "samples", status=2).stderr
    said = command("diff", run, run, "--of", "samples", "--on", "count", status=2).stderr
    assert "no number of calls" in said
    with pytest.raises(tracereel.UsageError, match="zones or samples"):
        tracereel.diff(run, run, of="lines")


def test_tracys_samples():
    path = DATA / "tracy/demo-0.11.1-sampled.tracy"
    command("diff", path, path, "--of", "samples", "--fail-above", "1", "--html", "page.html")
    assert Path("page.html").exists()
    found = tracereel.diff(path, path, of="samples")
    assert found.old_ns == 721 * 500_000
