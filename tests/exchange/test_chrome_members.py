"""The rarer parts of Chrome's JSON: each is read, or named as left out."""

import gzip
import json
from pathlib import Path

import pytest
from perfetto_tool import ask_perfetto, needs_perfetto
from support import DATA, cli, rows, warnings_said
from test_chrome_reading import event, opened, sample, times, trace_of

import tracereel


def args_by_name(table):
    return {row["name"]: json.loads(row["args"] or "null") for row in table.to_pylist()}


@pytest.mark.parametrize("form", ['{"traceEvents":[%s,{}]}', "[{},%s,{ }]", "%s\n{}\n"])
def test_an_empty_object_is_no_event_and_no_damage(form):
    trace = opened(form % json.dumps(event("X", "f", 1, dur=2)), strict=True)
    assert times(trace) == [("f", 1000, 2000)]
    assert not trace.losses


def test_an_object_with_members_but_no_kind_is_still_damage():
    with pytest.raises(tracereel.DamageError, match="no kind"):
        trace_of(event("X", "f", 1, dur=2), {"other": 1})


@pytest.mark.parametrize("path", ["t.json", "out.json", "out.pftrace", "out.reel"])
def test_counters_with_different_ids_are_different_series(path):
    values = [({"id": "a"}, 1), ({"id": "b"}, 100), ({"id2": {"local": "0x7"}}, 5), ({}, 9)]
    trace = trace_of(
        *(event("C", "queue", ts, args={"value": n}, **id_) for ts in (1, 2) for id_, n in values),
        event("C", "heap", 1, args={"used": 3}, id=7),
        event("C", "heap", 2, args={"used": 4}, id="7"),
    )
    if path != "t.json":
        trace.save(path)
    query = "select name, list(int_value order by ts_ns) from counters group by 1 order by 1"
    assert rows(tracereel.open(path), query) == [
        ("heap id: 7 used", [3, 4]),
        ("queue", [9, 9]),
        ("queue id: 0x7", [5, 5]),
        ("queue id: a", [1, 1]),
        ("queue id: b", [100, 100]),
    ]


FRAMES = {"1": {"name": "main"}, "2": {"name": "f (a.py:3)", "category": "app", "parent": 1}}


def stacks(trace):
    names = trace.sites["name"].to_pylist()
    return {row["id"]: [names[site] for site in row["stack"]] for row in trace.stacks.to_pylist()}


@pytest.mark.parametrize("frames_first", [False, True])
def test_stacks_are_read_innermost_first(frames_first):
    events = [
        event("X", "x", 1, dur=5, sf="2", esf=1, args={"n": 1}),
        event("X", "y", 10, dur=5, stack=["0x1", "0x2"]),
        event("B", "z", 20, sf=2),
        event("E", "z", 21, sf=1),
        event("i", "mark", 3, sf=1),
    ]
    members = [("traceEvents", events), ("stackFrames", FRAMES)]
    opened(json.dumps(dict(sorted(members, reverse=not frames_first))), strict=True).save("t.reel")
    trace = tracereel.open("t.reel")
    found, args = stacks(trace), args_by_name(trace.zones) | args_by_name(trace.instants)
    assert {name: found[value["stack_id"]] for name, value in args.items()} == {
        "x": ["f (a.py:3)", "main"],
        "y": ["0x2", "0x1"],
        "z": ["f (a.py:3)", "main"],
        "mark": ["main"],
    }
    assert [found[args[name]["zone end"]["stack_id"]] for name in "xz"] == [["main"]] * 2
    assert args["x"]["n"] == 1
    assert rows(trace, "select file, line, category from sites where function = 'f'") == [
        ("a.py", 3, "app")
    ]


def test_a_stack_that_breaks_off_is_counted():
    frames = {"1": {"name": "loop", "parent": "1"}, "2": {"name": "f", "parent": "9"}, "3": {}}
    events = [event("i", "m", 1, sf=frame) for frame in (1, 2, 9)]
    with warnings_said() as said:
        trace = opened(json.dumps({"traceEvents": events, "stackFrames": frames}))
    assert list(stacks(trace).values()) == [["loop"], ["f"], []]
    assert "3 rests of stacks" in said[0]
    assert "1 stack frames that no zone" in said[0]


def test_thread_times_are_args():
    trace = trace_of(
        event("X", "whole", 1, dur=5, tts=1.5, tdur=2, args={"é": 1}),
        event("X", "plain", 7, dur=1),
        event("B", "halves", 10, tts=4, tdur=0),
        event("E", "halves", 20, tts=7.25),
        event("b", "moves", 30, id=1, tts=8),
        event("e", "moves", 40, id=1, tts=900, tid=3),
        event("i", "mark", 50, tts=9),
    )
    assert args_by_name(trace.zones) | args_by_name(trace.instants) == {
        "whole": {"é": 1, "thread_ts_ns": 1500, "thread_dur_ns": 2000},
        "plain": None,
        "halves": {"thread_ts_ns": 4000, "thread_dur_ns": 3250},
        "moves": {"thread_ts_ns": 8000},
        "mark": {"thread_ts_ns": 9000},
    }
    assert trace.metadata["skipped"] == {"thread times of ends on another thread": 1}


@needs_perfetto
@pytest.mark.parametrize("name", ["node_async", "chromium_page"])
def test_perfetto_finds_the_same_thread_times(name):
    Path("t.json").write_bytes(gzip.decompress((DATA / f"chrome/{name}.json.gz").read_bytes()))
    ours = """select z.name, sum((args->>'thread_dur_ns')::bigint)::text as ns
              from zones z join tracks t on t.id = track
              where kind = 'thread' group by 1 having ns not null"""
    theirs = "select name, sum(thread_dur) from slice where thread_dur >= 0 group by name || ''"
    [found] = ask_perfetto("t.json", theirs, may_have_faults=True)
    assert found
    assert sorted(rows(sample(name), ours)) == sorted(found)


SCOPED = [
    event("i", "global", 1, s="g"),
    event("I", "process", 2, s="p"),
    event("i", "thread", 3, s="t"),
    event("i", "default", 4),
]


@pytest.mark.parametrize("path", ["t.json", "out.json", "out.pftrace", "out.reel"])
def test_an_instant_is_on_the_track_of_its_scope(path):
    trace = trace_of(*SCOPED)
    if path != "t.json":
        trace.save(path)
    query = "select kind, pid, tid from instants left join tracks on id = track order by ts_ns"
    assert rows(tracereel.open(path), query) == [
        (None, None, None),
        ("process", 1, None),
        *[("thread", 1, 2)] * 2,
    ]


@needs_perfetto
def test_perfetto_finds_the_same_scopes_in_our_json():
    trace_of(*SCOPED).save("out.json")
    query = "select s.name, t.type from slice s join track t on t.id = track_id order by ts"
    assert ask_perfetto("out.json", query) == ask_perfetto("t.json", query)


def test_all_else_is_named():
    events = [
        event("X", "a", 1, dur=1, cname="good", ticount=5, id=3),
        event("X", "b", 2, dur=1, cname="bad"),
        event("i", "mark", 3, cat="io", dur=4),
        event("s", "flow", 1, id=1, args={"n": 1}, sf=1, tts=3),
        event("M", "thread_sort_index", 0, args={"sort_index": 1}),
    ]
    with warnings_said() as said:
        trace = opened(json.dumps({"traceEvents": events, "large": "x" * 20_000}), strict=True)
    warned = {
        'members "cname"': 2,
        'members "ticount"': 1,
        "stacks of other events": 1,
        "lengths of instants": 1,
        "args of flows": 1,
        'section "large"': 1,
    }
    assert trace.metadata["skipped"] == warned | {
        'metadata events "thread_sort_index"': 1,
        "ids of zones and instants": 1,
        "categories of instants, counters and flows": 1,
        "thread times of counters and flows": 1,
    }
    assert said == [f"t.json: not read: {', '.join(f'{n} {w}' for w, n in warned.items())}"]
    assert "thread_sort_index" in cli("info", "t.json").stdout


def test_the_list_of_unknown_members_has_an_end():
    with warnings_said():
        trace = trace_of(*(event("i", "m", n, **{f"key{n}": 0}) for n in range(100)))
    assert len(trace.metadata["skipped"]) == 21
    assert trace.metadata["skipped"]["members of other names"] == 80


def unescaped(names, **header):
    """As PyTorch writes them."""
    events = [event("X", f"@{n}@", n, dur=1) for n in range(len(names))]
    text = json.dumps(header | {"traceEvents": events})
    for number, name in enumerate(names):
        text = text.replace(f"@{number}@", name)
    with warnings_said() as said:
        return opened(text, strict=True), said


@pytest.mark.parametrize(
    ("names", "header"),
    [
        ([r"lib\cuda\a.py(1): f", r"lib\nn\functional.py(9): relu"], {"schemaVersion": 1}),
        ([r"torch\nn\functional.py(9): relu"], {}),
        ([r"C:\temp\new folder\train.py(9): <module>"], {}),
        ([r"\\nas\team\run.py(9): main"], {}),
        ([r"C:\new", r"data\train.bin", r"my work\run.py(1): f"], {"schemaVersion": 1}),
        ([r"load a\b", *[r"read data\test"] * 200, r"load a\c"], {}),
    ],
)
def test_backslashes_that_spell_escapes_stay_backslashes(monkeypatch, names, header):
    monkeypatch.setattr("tracereel.formats._chrome.blocks._BLOCK_BYTES", 1000)
    monkeypatch.setattr("tracereel.formats._chrome.backslashes._CHUNK_BYTES", 7)
    trace, said = unescaped(names, **header)
    assert [name for name, _, _ in times(trace)] == names
    assert f" {len(names)} events had unescaped" in said[0]


def test_a_path_of_windows_gives_its_site_a_file():
    trace, _ = unescaped([r"C:\new folder\train.py(9): step"])
    assert rows(trace, "select file, line from sites") == [(r"C:\new folder\train.py", 9)]


def test_paths_in_args_and_in_the_header_are_mended_too():
    args = {"file": "@", "text": "two\nlines"}
    members = {"schemaVersion": 1, "first": "@", "traceEvents": [event("i", "m", 1, args=args)]}
    with warnings_said():
        trace = opened(json.dumps(members | {"last": "@"}).replace("@", r"C:\tmp\new"))
    assert args_by_name(trace.instants) == {"m": args | {"file": r"C:\tmp\new"}}
    assert [trace.metadata["header"][key] for key in ("first", "last")] == [r"C:\tmp\new"] * 2


@pytest.mark.parametrize("header", [{}, {"schemaVersion": 1}])
def test_escapes_that_are_meant_stay_escapes(header):
    names = ["two\nlines", "a\tb", r"lib\nn\f.py(9): relu", "Error:\nf.py(1): g", 'größe "\n"']
    events = [event("X", name, ts, dur=1, args={"name": name}) for ts, name in enumerate(names)]
    trace = opened(json.dumps(header | {"traceEvents": events}), strict=True)
    assert args_by_name(trace.zones) == {name: {"name": name} for name in names}
