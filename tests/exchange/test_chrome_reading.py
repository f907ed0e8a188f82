import csv
import gzip
import json
import random
from decimal import ROUND_HALF_UP, Decimal
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from support import DATA, assert_nested, cli, cli_json, rows, samples, warnings_said, zones_named

import tracereel

TOTALS = """select name, count(*), sum(dur_ns) from (
                select name, dur_ns from zones where finished union all select name, 0 from instants
            ) group by name"""


def opened(text, **options):
    Path("t.json").write_bytes(text if isinstance(text, bytes) else text.encode())
    return tracereel.open("t.json", **options)


def event(ph, name, ts, **more):
    return {"ph": ph, "name": name, "pid": 1, "tid": 2, "ts": ts} | more


def trace_of(*events):
    return opened(json.dumps({"traceEvents": events}), strict=True)


def times(trace):
    zones = trace.zones.sort_by([(name, "ascending") for name in ("start_ns", "depth", "name")])
    return [(zone["name"], zone["start_ns"], zone["dur_ns"]) for zone in zones.to_pylist()]


def sample(name):
    with warnings_said():
        return tracereel.open(DATA / "chrome" / f"{name}.json.gz")


@pytest.mark.parametrize("path", samples("chrome", "*.json*") + samples("chrome", "*.pftrace*"))
def test_real_files_give_their_expected_totals(path):
    stem = path.name.split(".")[0]
    expected = min(path.parent.glob(f"{stem}.*csv"))  # X.all.csv, where there is one
    with warnings_said():
        trace = tracereel.open(path)
    with open(expected, encoding="utf-8") as file:
        wanted = [(name, int(n), int(ns)) for name, n, ns in list(csv.reader(file))[1:]]
    assert sorted(rows(trace, TOTALS)) == sorted(wanted)
    assert_nested(trace)


TIMES = st.integers(0, 5).flatmap(lambda n: st.decimals(-(10**15), 4 * 10**15, places=n))


@given(st.lists(TIMES, min_size=1), st.sampled_from("ffeE"))
@example([Decimal(text) for text in ("1.5e3", "2e1", "1.25e3")], "e")
@example([Decimal(text) for text in ("0", "7", "0.1", "4.17", "3999999999999999.999")], "f")
def test_times_are_rounded_to_the_nearest_nanosecond_without_a_float(values, style):
    events = ",".join(f'{{"ph":"i","name":"a","ts":{value:{style}}}}' for value in values)
    wanted = [int((1000 * value).quantize(Decimal(1), ROUND_HALF_UP)) for value in values]
    assert opened(f"[{events}]").instants["ts_ns"].to_pylist() == wanted


def test_a_short_exponent_is_not_taken_for_decimals():
    events = ",".join(f'{{"ph":"i","name":"a","ts":{text}}}' for text in ("1.5e3", "2e3", "3E10"))
    assert opened(f"[{events}]").instants["ts_ns"].to_pylist() == [
        15 * 10**5,
        2 * 10**6,
        3 * 10**13,
    ]


def test_times_and_ids_may_be_texts():
    trace = trace_of(
        event("X", "a", "1695835542514261.001", dur="2", pid="Spans", tid="stream 7"),
        event("X", "b", 1, dur=1, pid="12", tid=13),
        event("X", "c", 3, dur=1, pid=12, tid="13"),
    )
    assert times(trace)[-1] == ("a", 1695835542514261001, 2000)
    tracks = rows(trace, "select name, process, pid > 0, tid from tracks order by id")
    assert tracks == [("stream 7", "Spans", False, None), ("Thread 13", None, True, 13)]


def test_begins_and_ends_pair_up_by_time_and_merge_their_args():
    with warnings_said() as said:
        trace = trace_of(
            {"ph": "E", "pid": 1, "tid": 2, "ts": 9, "args": {"data": {"result": 1}}},
            event("B", "outer", 1, args={"data": {"url": "x"}}),
            event("B", "same", 2),
            event("B", "times", 2),
            event("E", "times", 4),
            event("E", "same", 4),
            event("E", "early", 0),
            event("B", "open", 10),
            event("X", "open too", 11),
            event("i", "last", 15),
        )
    assert said == ["t.json: not read: 1 ends without a begin"]
    found = rows(trace, "select name, dur_ns, depth, finished from zones order by start_ns, depth")
    assert found == [
        ("outer", 8000, 0, True),
        ("same", 2000, 1, True),
        ("times", 2000, 2, True),
        ("open", 5000, 0, False),
        ("open too", 4000, 1, False),
    ]
    assert json.loads(zones_named(trace, "outer")[0]["args"]) == {"data": {"url": "x", "result": 1}}


def test_async_events_pair_by_id_and_do_not_take_time_from_each_other():
    trace = trace_of(
        event("b", "fetch", 0, id="0x1", cat="net"),
        event("b", "fetch", 1, id="0x2", cat="net"),
        event("b", "parse", 2, id="0x1", cat="net"),
        event("b", "fetch", 2, id="0x1", cat="disk"),
        event("e", "parse", 3, id="0x1", cat="net", tid=9),
        event("e", "fetch", 5, id="0x2", cat="net"),
        event("e", "fetch", 6, id="0x1", cat="disk"),
        event("e", "fetch", 10, id="0x1", cat="net"),
        event("b", "local", 20, id2={"local": "0x5"}),
        event("b", "local", 21, id2={"local": "0x5"}, pid=2),
        event("e", "local", 22, id2={"local": "0x5"}),
        event("e", "local", 29, id2={"local": "0x5"}, pid=2),
    )
    query = """select z.name, start_ns // 1000, self_ns // 1000, t.name, kind
               from zones z join tracks t on t.id = track order by 2, 1"""
    assert rows(trace, query) == [
        ("fetch", 0, 9, "net", "async"),
        ("fetch", 1, 4, "net (2)", "async"),
        ("fetch", 2, 4, "disk", "async"),
        ("parse", 2, 1, "net", "async"),
        ("local", 20, 2, "async", "async"),
        ("local", 21, 8, "async", "async"),
    ]


def test_counters_have_a_series_for_each_arg_and_stay_exact():
    trace = trace_of(
        event("M", "process_name", 0, args={"name": "app"}),
        event("C", "heap", 1, args={"used": 2**60 + 1, "share": 0.5}),
        event("C", "queue", 2, args={"value": "3"}),
    )
    query = "select c.name, value, int_value, t.name from counters c join tracks t on id = track"
    assert sorted(rows(trace, query)) == [
        ("heap share", 0.5, None, "app"),
        ("heap used", 2.0**60, 2**60 + 1, "app"),
        ("queue", 3.0, None, "app"),
    ]


def test_flows_are_told_apart_by_category_and_by_each_new_start():
    trace = trace_of(
        *(event(ph, "f", ts, id=7, cat="a", bp="e") for ts, ph in enumerate("stfsf")),
        event("f", "f", 10, id="7", cat="b", bp="e"),
        event("s", "f", 11, id=7, cat="b"),
        event("X", "post", 20, dur=1, bind_id="0x7", flow_out=True),
        event("X", "run", 30, dur=1, bind_id="0x7", flow_in=True),
    )
    flows = rows(trace, "select list(ts_ns // 1000 order by ts_ns) from flows group by id")
    assert sorted(flows) == [([0, 1, 2],), ([3, 4],), ([10, 11],), ([20, 30],)]


def test_args_are_those_that_a_json_library_reads():
    events = json.loads(gzip.decompress((DATA / "chrome/torch_cpu_train.json.gz").read_bytes()))
    trace = sample("torch_cpu_train")
    for ph, table in (("X", trace.zones), ("i", trace.instants)):
        wanted = [(e["name"], e.get("args", {})) for e in events["traceEvents"] if e["ph"] == ph]
        found = [(row["name"], json.loads(row["args"] or "{}")) for row in table.to_pylist()]
        assert sorted(map(json.dumps, found)) == sorted(map(json.dumps, wanted))
    assert trace.metadata["unix_offset_ns"] == events["baseTimeNanoseconds"]


def test_python_functions_get_their_place_and_what_is_skipped_is_named():
    path = DATA / "chrome/viztracer_mixed.json.gz"
    found = cli_json("stats", path, "--match", "^fetch")
    assert [(r["name"], r["file"], r["line"]) for r in found] == [
        ("fetch (/src/mixed.py:8)", "/src/mixed.py", 8)
    ]
    assert "Not read   4 object events" in cli("info", path).stdout


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "name",
    [
        'step "one"',
        '"',
        '{"a": "x", "b": "y"}',
        'f("x", "b": "y")',
        'a"}b',
        'x["k"]',
        '[{"a": "b"}, {"c": "d"}]',
        '{"pid": 3}',
        "C:\\Users\\me\\",
        'größe "\\d"',
        "two\nlines",
    ],
)
def test_unescaped_quotes_and_backslashes_are_mended(name, indent):
    events = [event("X", text, ts, dur=1, args={"n": ts}) for ts, text in enumerate("a@b@")]
    text = json.dumps({"traceEvents": events, "traceName": "C:\\work"}, indent=indent)
    with warnings_said() as said:
        trace = opened(text.replace("@", name).replace("C:\\\\work", "C:\\work"), strict=True)
    assert said == ["t.json: 2 events had unescaped quotes or backslashes, and were mended"]
    assert times(trace) == [(n, 1000 * ts, 1000) for ts, n in enumerate(["a", name, "b", name])]
    assert trace.metadata["header"] == {"traceName": "C:\\work"}


@pytest.mark.parametrize("opening", ["[", '{"traceEvents": ['])
def test_a_file_that_is_cut_reads_to_its_last_whole_event(opening):
    texts = [json.dumps(event("X", f'z"{n}', n, dur=0.5, args={"a": [{"b": n}]})) for n in range(3)]
    whole = opening + ",\n".join(texts)
    for size in range(whole.index('"name"'), len(whole) + 1, 3):
        with warnings_said() as said:
            count = len(opened(whole[:size]).zones)
        assert count == sum(text in whole[:size] for text in texts)
        assert len(said) == 1
        assert "cut short" in said[0] or "may have been killed" in said[0]


def test_reading_goes_on_after_a_name_that_cannot_be_mended_and_after_a_bracket():
    events = [event("X", name, ts, dur=1) for ts, name in enumerate(["@", "#", "#", "c"])]
    text = json.dumps(events).replace("@", '[{"ph": "x"}], "').replace("#", 'd["k"]')
    with warnings_said() as said:
        assert opened(text + text).zones["name"].to_pylist().count('d["k"]') == 4
    assert "are not events in JSON" in said[0]


def test_a_broken_stretch_costs_only_its_events():
    texts = [json.dumps(event("X", "z", n, dur=0.5, args={"a": [{"b": n}]})) for n in range(5)]
    texts[1], texts[3] = texts[1][:30] + "\0\0\0" + texts[1][50:], texts[3].replace('"ts"', '"t"')
    Path("t.json").write_text(f"[{','.join(texts)}]")
    result = cli("sql", "t.json", "select start_ns from zones order by 1", "--format", "csv")
    assert result.stdout.split() == ["start_ns", "0", "2000", "4000"]
    assert "t.json: bytes" in result.stderr
    assert "with no kind, no time" in cli("check", "t.json", status=1).stdout
    assert "t.json" in cli("stats", "t.json", "--strict", status=2).stderr


@pytest.mark.parametrize(
    "text",
    [
        b'\xef\xbb\xbf\r\n[\r\n{"ph":"X","name":"caf\xe9 \\ud800","ts":1,"dur":2},\r\n]\r\n',
        b'{"ph":"X","name":"caf\xe9 \\ud800","ts":1,"dur":2,"args":{"\xe9":NaN}}\n{"ph":"M"}\n',
        b'{"a":"\\"traceEvents\\":[","traceEvents":['
        b'{"ph":"X","name":"caf\xe9 \\ud800","ts":1,"dur":2}]}',
    ],
)
def test_files_as_they_are_really_saved(text):
    assert times(opened(text, strict=True)) == [("caf\\xe9 \\ud800", 1000, 2000)]


@pytest.mark.parametrize("text", ['{"name": "package"}', '[{"a": 1}]', "[1, 2]", "[section]\n"])
def test_other_json_is_no_trace(text):
    with pytest.raises(tracereel.FormatError, match=r"t\.json: not a trace"):
        opened(text)


def test_more_events_than_one_run_of_the_sorter_holds(monkeypatch):
    monkeypatch.setattr("tracereel._columnar.sorter._SEGMENT_BYTES", 20_000)
    monkeypatch.setattr("tracereel._columnar.sorter._ROUND_BYTES", 5_000)
    monkeypatch.setattr("tracereel.formats._chrome.blocks._BLOCK_BYTES", 10_000)
    events = [event("B", "all", -1, tid=tid) for tid in range(3)]
    for n in range(3000):
        thread = {"tid": n % 3}
        events += [event("B", "outer", 10 * n, **thread), event("E", "outer", 10 * n + 7, **thread)]
        events += [event("X", "inner", 10 * n, dur=2, args={"n": n}, **thread)]
    events += [event("E", "all", 30_000, tid=tid) for tid in range(3)]
    random.Random(1).shuffle(events)
    trace = trace_of(*events)
    query = "select name, depth, count(*), sum(self_ns) // 1000 from zones group by all order by 2"
    assert rows(trace, query) == [
        ("all", 0, 3, 3 * 30_001 - 21_000),
        ("outer", 1, 3000, 15_000),
        ("inner", 2, 3000, 6000),
    ]
    assert rows(trace, "select bool_and((args->>'n')::int * 10000 = start_ns) from zones") == [
        (True,)
    ]
    assert_nested(trace)


@pytest.mark.parametrize("name", ["node_async.json.gz", "chromium_proto.pftrace.gz"])
def test_random_damage_never_gives_a_traceback(name):
    sound, chance = (
        gzip.decompress((DATA / "chrome" / name).read_bytes())[:30_000],
        random.Random(2),
    )
    read = 0
    for _ in range(40):
        data = bytearray(sound)
        for _ in range(20):
            data[chance.randrange(200, len(data))] = chance.choice(b'"\\{}[],:0-e\xff\0\n\x08')
        with warnings_said():
            trace = opened(bytes(data))
            read += len(trace.zones) + len(trace.instants) + len(trace.counters)
            assert trace.losses
    assert read > 200
