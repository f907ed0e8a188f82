"""What becomes of a recording's samples in each format, and in a merge."""

import json
import pstats
from collections import Counter
from pathlib import Path

import pytest
from in_process import command
from perfetto_tool import ask_perfetto, needs_perfetto
from sampled_traces import JOB, MS, named_samples, sampled_trace
from support import DATA, samples, warnings_said

import tracereel
from tracereel.formats._registry import FORMATS


@pytest.mark.parametrize("name", [f.name for f in FORMATS if f.name != "oneprof"])
def test_a_recordings_samples_bring_no_warning(name):
    trace = sampled_trace("job.reel")
    with warnings_said() as said:
        trace.save("out", name)
    assert said == []


@pytest.mark.parametrize("path", ["out.prof", "out.folded", "out.json"])
def test_leaving_out_another_tools_samples_does(path):
    with warnings_said() as said:
        tracereel.open(DATA / "tracy/demo-0.11.1-sampled.tracy").save(path)
    assert "721 samples" in " ".join(said)


@pytest.mark.parametrize("name", ["reel", "parquet", "ctf", "chrome", "perfetto"])
def test_every_column_comes_back(name):
    trace = sampled_trace("job.reel")
    trace.save("out", name, **({"of": "both"} if name == "chrome" else {}))
    assert named_samples(tracereel.open("out", strict=True)) == named_samples(trace)


def test_parquet_finds_a_wait_that_began_before_the_time_range():
    sampled_trace("job.reel", [("helper", "worker:31", 100, "lock")]).save("out.parquet")
    assert len(tracereel.open("out.parquet").batches("samples", since="900ms").read_all()) == 1


def test_a_merge_moves_holders_and_the_ends_of_waits():
    with tracereel.Writer("first.reel") as writer:
        writer.zone("other", "early", 7 * MS, MS)
    before = named_samples(sampled_trace("job.reel"))
    tracereel.merge(["first.reel", "job.reel"], "both.reel", align="start")
    merged = tracereel.open("both.reel")
    moved = [row | {name: row[name] + 7 * MS for name in ("ts_ns", "last_ns")} for row in before]
    assert named_samples(merged) == moved


def test_a_merge_still_tells_that_its_locks_were_only_sampled():
    for path, interval in (("a.reel", 10 * MS), ("b.reel", 20 * MS)):
        sampled_trace(path, metadata={"sampling": {"interval_ns": interval, "taken": 145}})
    tracereel.merge(["a.reel", "b.reel"], "both.reel", align="start")
    assert tracereel.open("both.reel").metadata["sampling"] == {
        "interval_ns": 20 * MS,
        "taken": 290,
    }
    assert "may lie between samples" in command("stats", "both.reel", "--of", "locks").stderr


def frames_of(stack):
    return [tuple(frame.split(":")) for frame in stack.split()]


def test_folded_stacks_of_samples():
    sampled_trace("job.reel")
    assert command("convert", "job.reel", "out.folded", "--of", "samples").stderr.count("\n") == 1
    expected = Counter()
    for _, stack, count, _ in JOB:
        expected[";".join(name for name, _ in frames_of(stack))] += count * 10 * MS
    lines = sorted(Path("out.folded").read_text().splitlines())
    assert lines == sorted(f"{stack} {time}" for stack, time in expected.items())
    sampled_trace("only.reel", with_zones=False).save("only.folded")
    assert sorted(Path("only.folded").read_text().splitlines()) == lines


def test_pstats_of_samples():
    sampled_trace("job.reel").save("out.pstats", of="samples")
    main, parse, worker = (
        ("/app/job.py", *place) for place in [(1, "main"), (20, "parse"), (30, "worker")]
    )
    callers = {main: (50, 50, 0.25, 0.5), parse: (25, 25, 0.25, 0.25), worker: (45, 45, 0.45, 0.45)}
    assert pstats.Stats("out.pstats").stats[parse] == (95, 95, 0.95, 0.95, callers)


def test_what_cannot_be_written_of_samples():
    sampled_trace("none.reel", [])
    for arguments, said in [
        (["out.folded", "--of", "samples"], "no samples"),
        (["out.json", "--of", "locks"], "zones, samples or both"),
        (["out.folded", "--of", "both"], "zones or samples"),
        (["out.tracy", "--of", "samples"], "no option 'of'"),
    ]:
        assert said in command("convert", "none.reel", *arguments, status=2).stderr


@pytest.mark.parametrize("path", ["out.json", "out.pftrace"])
def test_a_timeline_may_be_of_zones_or_of_samples_alone(path):
    trace = sampled_trace("job.reel")
    for kept, left_out in (("zones", "samples"), ("samples", "zones")):
        trace.save(path, of=kept)
        copy = tracereel.open(path, strict=True)
        assert len(getattr(copy, kept)) == len(getattr(trace, kept))
        assert len(getattr(copy, left_out)) == 0


def json_events(trace, **options):
    trace.save("out.json", **options)
    return json.loads(Path("out.json").read_text())["traceEvents"]


def test_json_has_profiles_only_on_request_or_for_want_of_zones():
    assert {event["ph"] for event in json_events(sampled_trace("job.reel"))} == {"M", "X"}
    only_samples = json_events(sampled_trace("only.reel", with_zones=False))
    assert {event["ph"] for event in only_samples} == {"M", "P"}


def test_speedscope_is_led_to_the_profiles_only_if_there_are_no_zones():
    """It takes a file with profiles for Chrome's timeline if the first event has a category."""
    trace = sampled_trace("job.reel")
    assert "cat" in json_events(trace, of="samples")[0]
    assert "cat" not in json_events(trace, of="both")[0]


@needs_perfetto
@pytest.mark.parametrize("path", ["out.json", "out.pftrace"])
def test_perfetto_has_every_sample_with_its_thread_and_stack(path, monkeypatch):
    monkeypatch.setattr("tracereel.formats._shared.trace_events.profiles._SAMPLES_PER_CHUNK", 30)
    sampled_trace("job.reel").save(path, of="both")
    [found] = ask_perfetto(
        path,
        """with recursive paths(id, path) as (
               select c.id, f.name from stack_profile_callsite c
               join stack_profile_frame f on f.id = frame_id where parent_id is null
               union all select c.id, path || ' ' || f.name from stack_profile_callsite c
               join paths p on p.id = parent_id join stack_profile_frame f on f.id = frame_id
           )
           select thread.name, ts, replace(path, '(root) ', '') from cpu_profile_stack_sample
           join thread using (utid) join paths on paths.id = callsite_id""",
    )
    expected, moments = [], Counter()
    for thread, stack, count, reason in JOB:
        names = [name for name, _ in frames_of(stack)] + [f"(waiting: {reason})"] * bool(reason)
        for _ in range(count):
            expected.append((thread, str((5 + 10 * moments[thread]) * MS), " ".join(names)))
            moments[thread] += 1
    assert sorted(found) == sorted(expected)


@pytest.mark.parametrize(
    "fault",
    [{"stack_numbers": [0]}, {"rows": {"ts_ns": ["soon"]}}, {"stacks": {"0": 3}}, {"rows": []}],
)
def test_a_malformed_note_of_samples_is_refused(fault):
    sampled_trace("job.reel").save("out.json", of="both")
    whole = json.loads(Path("out.json").read_text())
    whole["traceEvents"][-1]["args"]["tracereel"] |= fault
    Path("out.json").write_text(json.dumps(whole))
    with pytest.raises(tracereel.FormatError, match="samples in its notes"):
        tracereel.open("out.json")


def test_samples_whose_stack_was_in_a_lost_note_are_damage(monkeypatch):
    monkeypatch.setattr("tracereel.formats._shared.trace_events.profiles._SAMPLES_PER_CHUNK", 20)
    sampled_trace("job.reel").save("out.json", of="both")
    whole = json.loads(Path("out.json").read_text())
    whole["traceEvents"].remove(next(e for e in whole["traceEvents"] if "Chunk" in e["name"]))
    Path("out.json").write_text(json.dumps(whole))
    with pytest.warns(tracereel.TraceWarning, match="lost their stack"):
        trace = tracereel.open("out.json")
    assert sum(trace.samples["count"].to_pylist()) == 145 - 30


def test_tracy_keeps_the_running_lines_and_the_weight():
    sampled_trace("job.reel").save("out.tracy")
    copy = tracereel.open("out.tracy", strict=True)
    places = [(site["name"], str(site["line"] or 0)) for site in copy.sites.to_pylist()]
    found = Counter(
        (*(places[site] for site in reversed(row["stack"])), row["weight_ns"], row["waiting"])
        for row in copy.samples.to_pylist()
    )
    expected = Counter()
    for _, stack, count, reason in JOB:
        expected[*frames_of(stack), None if reason else 10 * MS, bool(reason)] += count
    assert found == expected


@pytest.mark.parametrize("path", samples("tracy", "*sampled*.tracy"))
def test_tracys_samples_weigh_its_period(path):
    """The demo was sampled at 2 kHz."""
    trace = tracereel.open(path)
    assert trace.samples["weight_ns"].to_pylist() == [500_000] * 721
    roots = [row for row in trace.tree(of="samples").to_pylist() if not row["depth"]]
    assert sum(row["total_ns"] for row in roots) == 721 * 500_000
