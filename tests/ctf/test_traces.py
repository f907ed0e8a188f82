"""Real traces, against Babeltrace's answers."""

import csv
import functools
import gzip
import io
import json
import math
import os
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
from babeltrace_text import printed_events, read_events
from support import DATA, assert_nested, cli, cli_json, rows, run, whole_trace

import tracereel

ROOTS = [DATA / "ctf", *(Path(c, "ctf") for c in [os.environ.get("TRACEREEL_CORPUS")] if c)]
EXPECTED = {
    name: facts | {"root": root}
    for root in ROOTS
    for name, facts in json.loads((root / "expected.json").read_text()).items()
}
TYPES = DATA / "ctf/lttng-ust/field-types"
FUNCTIONS = DATA / "ctf/lttng-ust/cyg-profile"
SYMBOLS = DATA / "ctf/expected/lttng-ust/cyg-profile.symbols.json"
PAIR = ("demo:work_begin", "demo:work_end")


@functools.cache
def opened(name, **options):
    if name not in EXPECTED:
        pytest.skip("TRACEREEL_CORPUS is not set")
    return tracereel.open(EXPECTED[name]["root"] / name, strict=True, **options), EXPECTED[name]


def unpacked(facts, key):
    return gzip.decompress((facts["root"] / facts[key]).read_bytes()).decode()


@functools.cache
def exact_events(name):
    return [json.loads(line) for line in unpacked(EXPECTED[name], "jsonl").splitlines()]


@pytest.mark.parametrize("name", EXPECTED)
def test_counts_times_and_losses(name):
    trace, facts = opened(name)
    times = trace.events["ts_ns"].to_pylist()
    assert trace.version == facts["ctf_version"]
    assert Counter(trace.events["name"].to_pylist()) == facts["events_by_name"]
    assert times[:1] + times[-1:] == [facts["first_ns"], facts["last_ns"]][: 2 * len(times)]
    assert None in times or times == sorted(times)
    losses = trace.losses.to_pylist()
    assert sum(loss["count"] or 0 for loss in losses) == facts["discarded_events"]
    packets = re.findall(r"(\d+) packets", " ".join(loss["reason"] for loss in losses))
    assert sum(map(int, packets)) == facts["discarded_packets"]


@pytest.mark.parametrize("name", EXPECTED)
def test_every_value_is_as_babeltrace_prints_it(name):
    trace, facts = opened(name)
    assert read_events(trace) == printed_events(unpacked(facts, "text"), facts["events_by_name"])


@pytest.mark.parametrize("name", [name for name, facts in EXPECTED.items() if "jsonl" in facts])
def test_exact_values_and_labels(name):
    trace, _ = opened(name)
    theirs = {}
    for event in exact_events(name):
        row = {"ts_ns": event["ns"]}
        for field, value in ((event.get("context") or {}) | (event.get("payload") or {})).items():
            if isinstance(value, dict):
                row[f"{field}_label"] = "|".join(sorted(value["labels"])) or None
            row[field] = value["value"] if isinstance(value, dict) else value
        row["stream_file" if "stream" in row else "stream"] = event["stream"]
        theirs.setdefault(event["name"], []).append(json.dumps(row, sort_keys=True))

    def spelled(field, value):
        if field.endswith("_label") and value:
            return "|".join(sorted(value.split("|")))
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value

    for event, table in trace.events_by_name().items():
        ours = (
            {f: spelled(f, v) for f, v in r.items() if f != "cpu_id"} for r in table.to_pylist()
        )
        assert sorted(json.dumps(row, sort_keys=True) for row in ours) == sorted(theirs[event])


def totals(trace, key="z.name"):
    query = f"""select {key}, count(*), sum(dur_ns) from zones z join sites s on s.id = site
                join tracks t on t.id = track where finished group by all"""
    return {name: {"count": count, "total_ns": ns} for name, count, ns in rows(trace, query)}


def test_function_tracing():
    trace, facts = opened("lttng-ust/cyg-profile", symbols=SYMBOLS)
    assert totals(trace) == facts["intervals"]["by_name"]
    assert_nested(trace)
    assert [z["name"] for z in cli_json("info", FUNCTIONS, "--symbols", SYMBOLS)["unfinished"]] == [
        "main",
        "finish",
    ]
    assert cli_json("stats", FUNCTIONS, "--sort", "count")[0]["name"] == "0x401176"


@pytest.mark.parametrize("name", ["rocprofiler/multi-stream", "rocprofiler/zero-duration"])
def test_rocprofilers_calls_and_operations(name):
    trace, facts = opened(name)
    assert totals(trace, "if(kind = 'gpu', category, z.name)") == facts["intervals"]["by_name"]
    assert len(trace.zones) == facts["intervals"]["count"]
    assert_nested(trace)


def test_rocprofilers_queues_flows_counters_and_marks():
    trace, _ = opened("rocprofiler/multi-stream")
    events = exact_events("rocprofiler/multi-stream")
    begins = [e for e in events if e["name"].lower().endswith("begin")]
    operations = {e["context"]["correlation_id"] for e in begins if "_op_" in e["name"]}

    def place(event):
        is_gpu = "_op_" in event["name"]
        return ("GPU {agent_id} queue {queue_id}" if is_gpu else "thread {thread_id}").format(
            **event["context"]
        )

    on_track = "join tracks t on t.id = track"
    assert Counter(rows(trace, f"select t.name, start_ns from zones {on_track}")) == Counter(
        (place(e), e["ns"]) for e in begins
    )
    assert Counter(rows(trace, f"select f.id, t.name, ts_ns from flows f {on_track}")) == Counter(
        (key, place(e), e["ns"])
        for e in begins
        if (key := e["context"]["correlation_id"]) in operations
    )
    assert Counter(
        rows(trace, "select ts_ns, name, coalesce(uint_value, int_value) from counters")
    ) == Counter(
        (e["ns"], *pair)
        for e in events
        if e["name"].startswith("profiler")
        for pair in zip(e["context"]["counter_names"], e["context"]["counter_values"], strict=True)
    )
    assert rows(
        trace, f"select ts_ns, tid, i.name from instants i {on_track} order by all"
    ) == sorted(
        (e["ns"], e["context"]["thread_id"], e["payload"]["msg"])
        for e in events
        if e["name"] == "roctx"
    )
    assert trace.stats(match="gemm_tile")["count"].to_pylist() == [375]
    assert cli_json("info", trace.path)["start_ns"] == min(e["ns"] for e in begins)


def test_ros_callbacks():
    trace, facts = opened("tracecompass/ros2")
    found, expected = totals(trace), facts["intervals"]["by_name"]
    assert sorted(map(str, found.values())) == sorted(map(str, expected.values()))
    timer = "/source timer 5 ms std::_Bind<void (SourceNode::*(SourceNode*))()>"
    assert found[timer] == expected["427930:0x55f529992f90"]
    assert (
        sum(name.startswith("/source /parameter_events rclcpp::TimeSource") for name in found) == 1
    )


def test_a_users_own_pair():
    begun, expected = {}, []
    for event in exact_events("lttng-ust/field-types"):
        if event["name"] == PAIR[0]:
            begun[event["context"]["vtid"]] = event
        elif event["name"] == PAIR[1]:
            begin = begun.pop(event["context"]["vtid"])
            where = begin["context"]["procname"], begin["payload"]["name"], begin["payload"]["id"]
            expected.append((*where, begin["ns"], event["ns"] - begin["ns"]))
    query = """select t.name, z.name, (args ->> 'id')::int, start_ns, dur_ns
               from zones z join tracks t on t.id = track order by all"""
    assert rows(tracereel.open(TYPES, pair=PAIR), query) == sorted(expected)
    (row,) = cli_json("stats", "--pair", *PAIR, TYPES)
    assert (row["name"], row["total_ns"]) == ("demo:work", sum(zone[-1] for zone in expected))


def test_mistaken_options_are_named():
    by_name = cli("stats", TYPES, "--pair", *PAIR, "--pair-key", "name", status=2)
    assert "no plain field 'name'" in by_name.stderr
    assert "function tracing" in cli("stats", TYPES, "--symbols", SYMBOLS, status=2).stderr
    for path, options, cause in (
        (TYPES, {"pair": ("work_begin", "x")}, "demo:work_begin"),
        (FUNCTIONS, {"symbols": __file__}, "neither an ELF"),
        (DATA / "version-1.reel", {"pair": PAIR}, "no option 'pair'"),
    ):
        with pytest.raises(tracereel.TraceError, match=cause):
            tracereel.open(path, **options)
    with pytest.raises(tracereel.UsageError, match="demo:ints"):
        tracereel.open(TYPES).events_of("demo:int")


def test_the_events_command():
    exact = exact_events("lttng-ust/field-types")
    printed = cli_json("events", TYPES)
    assert [(e["ts_ns"], e["name"]) for e in printed] == [(e["ns"], e["name"]) for e in exact]
    texts = [e["payload"]["msg"] for e in exact if e["name"] == "demo:text"]
    assert [e["fields"]["msg"] for e in printed if e["name"] == "demo:text"] == texts
    first = exact[0]["ns"]
    late = [e for e in exact if e["name"].startswith("demo:work") and e["ns"] >= first + 10**9]
    listed = cli("events", TYPES, "--name", "demo:work*", "--since", "1s", "--format", "csv").stdout
    assert [int(row["ts_ns"]) for row in csv.DictReader(io.StringIO(listed))] == [
        e["ns"] for e in late
    ]
    assert len(cli("events", TYPES).stdout.split("\n")) == len(exact) + 1
    assert cli("events", FUNCTIONS, "--top", 1).stdout == (
        "1798195359.359720407 lttng_ust_cyg_profile:func_entry cpu_id=1 vtid=27987 vpid=27987"
        ' procname="cygdemo" addr=0x4013b5 call_site=0x7fc9122cb24a\n'
    )


def test_sql_and_a_reel_have_the_typed_columns():
    most = max(
        e["payload"]["u64"] for e in exact_events("lttng-ust/field-types") if "u64" in e["payload"]
    )
    whole_trace(TYPES).save("copy.reel")
    query = 'select max(u64) as most from "demo:ints"'
    assert cli_json("sql", TYPES, query) == [{"most": most}]
    assert rows(whole_trace("copy.reel"), query) == [(most,)]
    assert (
        cli("events", "copy.reel", "--until", "1s").stdout
        == cli("events", TYPES, "--until", "1s").stdout
    )
    assert read_events(whole_trace("copy.reel")) == read_events(whole_trace(TYPES))


def test_odd_names_nested_folders_and_the_metadata_file():
    folder = Path(os.fsdecode(b"caf\xe9 'x'"), "a", "b")
    shutil.copytree(TYPES, folder / "one")
    shutil.copytree(FUNCTIONS, folder / os.fsdecode(b"two\xff"))
    (folder / ".DS_Store").write_bytes(b"x")
    assert len(whole_trace(folder.parents[1]).events) == 960 + 1310
    assert len(whole_trace(next(TYPES.rglob("metadata"))).events) == 960
    with pytest.raises(tracereel.FormatError, match="give the folder"):
        tracereel.open(next(TYPES.rglob("ch_0")))
    run("tar", "czf", "trace.tgz", "-C", TYPES, ".")
    with pytest.raises(tracereel.FormatError, match="tar archive"):
        tracereel.open("trace.tgz")


def test_a_pair_leaves_rocprofilers_other_zones():
    whole, _ = opened("rocprofiler/multi-stream")
    paired, _ = opened("rocprofiler/multi-stream", pair=("hipMallocBegin", "hipMallocEnd"))
    assert sorted(paired.zones["dur_ns"].to_pylist()) == sorted(whole.zones["dur_ns"].to_pylist())


def test_a_key_pairs_recursive_calls_innermost_first():
    pair = "lttng_ust_cyg_profile:func_entry", "lttng_ust_cyg_profile:func_exit"
    query = "select start_ns, dur_ns, finished from zones order by all"
    keyed = tracereel.open(FUNCTIONS, pair=pair, pair_key="addr")
    assert rows(keyed, query) == rows(whole_trace(FUNCTIONS), query)
    assert not keyed.losses.num_rows


def test_linked_folders_are_followed_and_shared_packets_are_read_once():
    discarded = DATA / "ctf/lttng-ust/discarded"
    shutil.copytree(discarded, "session/snapshot-1")
    for path in Path("session/snapshot-1").rglob("ch_?"):
        path.write_bytes(path.read_bytes()[:8192])
    next(Path("session").rglob("metadata")).with_name("metadata~").write_text("an editor's copy")
    Path("session/snapshot-2").symlink_to(discarded)
    Path("session/loop").symlink_to(".")
    query = "select name, ts_ns from events order by all"
    found = tracereel.open("session", strict=True)
    assert rows(found, query) == rows(tracereel.open(discarded), query)
    assert len({name.split("/")[0] for name in found.events["stream"].to_pylist()}) == 2
