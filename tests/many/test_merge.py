import json
from collections import Counter
from pathlib import Path

import pytest
from in_process import command
from support import DATA, assert_nested, rows, warnings_said

import tracereel

TRACY = DATA / "tracy/demo-0.14.0.tracy"


def write(path, start_us, mark_us, **members):
    events = [
        {"ph": "X", "name": path, "ts": start_us, "dur": 50, "args": {"of": path}},
        {"ph": "i", "name": "go", "ts": mark_us},
        {"ph": "s", "name": "flow", "id": 1, "ts": start_us},
        {"ph": "f", "name": "flow", "id": 1, "ts": mark_us},
    ]
    events = [event | {"pid": 7, "tid": 7} for event in events]
    Path(path).write_text(json.dumps({"traceEvents": events} | members))
    return path


@pytest.mark.parametrize(
    ("align", "start_us"),
    [([], 930), (["--align", "start"], 100), (["--align", "go"], 70), (["--align", "none"], 900)],
)
def test_alignment(align, start_us):
    write("a.json", 100, 110, baseTimeNanoseconds=10**18)
    write("b.json", 900, 940, baseTimeNanoseconds=10**18 + 30_000)
    command("merge", "a.json", "b.json", "-o", "out.reel", *align)
    trace = tracereel.open("out.reel")
    query = "select args, start_ns, depth, pid, tid, process from zones join tracks on id = track"
    assert rows(trace, f"{query} order by 1") == [
        ('{"of":"a.json"}', 100_000, 0, 7, 7, "a.json"),
        ('{"of":"b.json"}', 1000 * start_us, 0, 10_000_007, 10_000_007, "b.json"),
    ]
    assert (
        rows(trace, "select count(*), count(distinct track) from flows group by id") == [(2, 1)] * 2
    )
    assert trace.metadata["unix_offset_ns"] == 10**18


def test_a_trace_without_a_date_or_the_mark_is_named():
    words = "merge", write("a.json", 1, 2, baseTimeNanoseconds=10**18), write("b.json", 9, 10), "-o"
    assert "b.json: it does not know its date, so" in command(*words, "out.reel").stderr
    assert rows(tracereel.open("out.reel"), "select start_ns from zones") == [(1000,)] * 2
    assert (
        "b.json: it does not know" in command(*words, "x.reel", "--align", "wall", status=2).stderr
    )
    assert "a.json: it has no mark" in command(*words, "x.reel", "--align", "stop", status=2).stderr
    assert "also the input" in command(*words, "b.json", status=2).stderr
    assert "may be an input" in command("convert", "a.json", "a.json", "b.json", status=2).stderr
    assert not Path("x.reel").exists()


@pytest.mark.parametrize(
    "query",
    [
        "select z.name, text, file, dur_ns, t.name from zones z, sites s, tracks t"
        " where s.id = site and t.id = track",
        "select count(*), min(name), min(track) = max(track) from locks group by lock",
        "select size, s.name from allocations, stacks k, sites s"
        " where k.id = stack_id and s.id = stack[1]",
        """select dur_ns, any_value(s.name order by s.name) from zones, stacks k, sites s
           where k.id = (args->>'stack_id')::int and s.id = stack[1]
           group by track, start_ns, dur_ns""",
        "select c.name, value, t.name from counters c left join tracks t on id = track",
    ],
)
def test_ids_of_every_kind_keep_their_meaning(query):
    paths = [DATA / "tracy/demo-0.12.2.tracy", TRACY]
    tracereel.merge(paths, "out.reel", align="start")
    wanted = Counter(row for path in paths for row in rows(tracereel.open(path), query))
    found = rows(tracereel.open("out.reel", strict=True), query)
    assert wanted
    assert Counter(tuple(str(v).split("tracy: ")[-1] for v in row) for row in found) == Counter(
        tuple(map(str, row)) for row in wanted.elements()
    )


@pytest.mark.parametrize("output", ["out.reel", "out.tracy", "out.pftrace"])
def test_any_formats_add_up(output):
    names = "version-1.reel", "ctf/lttng-ust/cyg-profile", "chrome/torch_cpu_train.json.gz"
    query = "select name, dur_ns from zones where finished"
    with warnings_said():
        wanted = Counter(row for name in names for row in rows(tracereel.open(DATA / name), query))
        tracereel.merge([DATA / name for name in names], output, align="start")
        trace = tracereel.open(output)
    assert Counter(rows(trace, query)) == wanted
    assert_nested(trace)


def test_raw_events_move_with_their_trace():
    path = DATA / "ctf/lttng-ust/cyg-profile"
    tracereel.merge([write("a.json", 5, 6), path], "out.reel", align="start")
    original, merged = tracereel.open(path), tracereel.open("out.reel")
    first = min(original.events["ts_ns"].to_pylist())
    for name, events in original.events_by_name().items():
        wanted = [row | {"ts_ns": row["ts_ns"] - first + 5000} for row in events.to_pylist()]
        assert merged.events_of(name).to_pylist() == wanted
