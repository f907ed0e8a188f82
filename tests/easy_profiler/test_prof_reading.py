"""Real .prof files, against what easy_profiler's own reader made of them."""

import cProfile
import csv
import gzip
import json
import math
import random
import struct
from collections import Counter
from pathlib import Path

import pytest
from converter import nodes
from support import DATA, assert_nested, cli, rows, samples, warnings_said, whole_trace

import tracereel

FOLDER = DATA / "easy_profiler"
GAME = FOLDER / "game-2.1.0.prof"
KNOWN = samples("easy_profiler", "**/*.csv")
KNOWN = [sample for sample in KNOWN if "messages" not in sample.id]
BLOCKS = """select t.tid, z.name, start_ns, start_ns + dur_ns, depth
            from zones z join tracks t on t.id = z.track"""


def beside(path, suffix):
    return path.with_name(path.name.removesuffix(".csv").removesuffix(".prof") + suffix)


def expected(path, suffix):
    plain, packed = beside(path, suffix), beside(path, f"{suffix}.gz")
    return json.loads(
        plain.read_bytes() if plain.exists() else gzip.decompress(packed.read_bytes())
    )


def tree_of(path):
    """Its nodes, each with a `kind` of 0 for an event, 1 for a block and 2 for a value."""
    if "2016" in path.name:
        found = nodes(expected(path, ".reader.json"))
        return [node | {"kind": {0: 0, 2: 1}.get(node["type"])} for node in found]
    document = expected(path, ".json")
    descriptors = document["blockDescriptors"]
    return [
        node
        | {"kind": descriptors[node["descriptor"]]["type"], "site": descriptors[node["descriptor"]]}
        for node in nodes(document)
    ]


@pytest.mark.parametrize("path", KNOWN)
def test_trees_match(path):
    trace, tree = whole_trace(beside(path, ".prof")), tree_of(path)
    blocks = [node for node in tree if node["kind"] == 1]
    assert Counter(rows(trace, BLOCKS)) == Counter(
        (n["tid"], n["name"], n["start"], n["stop"], n["depth"]) for n in blocks
    )
    events = "select t.tid, i.name, ts_ns from instants i join tracks t on t.id = i.track"
    assert Counter(rows(trace, f"{events} where level is null")) == Counter(
        (node["tid"], node["name"], node["start"]) for node in tree if node["kind"] == 0
    )
    if "site" in blocks[0]:
        places = "select start_ns, file, line, color from zones z join sites s on s.id = z.site"
        assert Counter(rows(trace, places)) == Counter(
            (n["start"], s["sourceFile"], s["sourceLine"], int(s["color"], 16) & 0xFFFFFF)
            for n, s in ((node, node["site"]) for node in blocks)
        )
    assert_nested(trace)


@pytest.mark.parametrize("path", KNOWN)
def test_totals_match(path):
    query = "select name, count(*), sum(dur_ns), min(dur_ns), max(dur_ns) from zones group by name"
    _, *lines = csv.reader(path.read_text().splitlines())
    wanted = sorted((name, *map(int, numbers)) for name, *numbers in lines)
    assert sorted(rows(whole_trace(beside(path, ".prof")), query)) == wanted


@pytest.mark.parametrize("path", [sample for sample in KNOWN if "2016" not in sample.id])
def test_threads_switches_values_and_bookmarks_match(path):
    trace, details = whole_trace(beside(path, ".prof")), expected(path, ".reader.json")
    threads = details["threads"]
    assert {(t["id"], t["name"] or f"Thread {t['id']}") for t in threads} <= set(
        rows(trace, "select tid, name from tracks")
    )
    assert sorted(switches_of(trace)) == sorted(
        (thread["id"], s["begin_ns"], s["end_ns"], s["target_thread"])
        for thread in threads
        for s in thread["context_switches"]
    )
    numbers, texts = Counter(), Counter()
    for value in (value for thread in threads for value in thread["values"]):
        name, time, data = value["name"], value["time_ns"], bytes.fromhex(value["payload_hex"])
        if value["type"] == 12:
            texts[name, time, data.partition(b"\0")[0].decode()] += 1
            continue
        for index, (number,) in enumerate(
            struct.iter_unpack("<" + "BbbBhHiIqQfd"[value["type"]], data)
        ):
            numbers[f"{name}[{index}]" if value["is_array"] else name, time, repr(number)] += 1
    found = rows(trace, "select name, ts_ns, uint_value, int_value, value from counters")
    assert numbers == Counter(
        (name, time, repr(next(n for n in kinds if n is not None))) for name, time, *kinds in found
    )
    query = "select name, ts_ns, args ->> ? from instants where level = ?"
    assert Counter(rows(trace, query, "value", "value")) == texts
    assert rows(trace, query, "color", "bookmark") == [
        (mark["text"], mark["timestamp"], f"#{mark['color'][4:]}")
        for mark in expected(path, ".json")["bookmarks"]
    ]


def switches_of(trace):
    tids = trace.tracks["tid"].to_pylist()
    return [
        (tids[row["track"]], row["start_ns"], row["start_ns"] + row["dur_ns"], row["next_tid"] or 0)
        for row in trace.switches.to_pylist()
    ]


def test_files_that_easy_profiler_refuses_are_read():
    deep = whole_trace(FOLDER / "edge/depth-256.prof")
    assert sorted(deep.zones["depth"].to_pylist()) == list(range(256))
    again = whole_trace(FOLDER / "edge/reenabled.prof")
    assert Counter(again.zones["name"].to_pylist()) == {"first period": 3, "second period": 2}
    assert whole_trace(FOLDER / "edge/unclosed-frame.prof").zones.num_rows == 0


def test_a_cprofile_dump_is_named():
    cProfile.runctx("math.sqrt(2)", {"math": math}, {}, "python.prof")
    said = cli("stats", "python.prof", status=2).stderr
    assert "python.prof" in said
    assert "cProfile" in said
    assert "pstats" in said


@pytest.mark.parametrize("name", ["game-2016-09.prof", "game-2.1.0.prof"])
def test_a_gzipped_and_renamed_file_is_the_same(name):
    Path("saved").write_bytes(gzip.compress((FOLDER / name).read_bytes()))
    assert whole_trace("saved").zones.equals(whole_trace(FOLDER / name).zones)


@pytest.mark.parametrize("name", ["game-2016-09.prof", "game-1.0.0.prof", "game-2.1.0.prof"])
def test_a_cut_file_gives_its_whole_records_and_a_warning(name):
    data, kept = (FOLDER / name).read_bytes(), 0
    times = set(whole_trace(FOLDER / name).zones["start_ns"].to_pylist())
    for size in [*range(200, len(data), 211), len(data) - 1]:
        Path("cut.prof").write_bytes(data[:size])
        with pytest.warns(tracereel.TraceWarning, match="cut.prof.*cut"):
            trace = tracereel.open("cut.prof")
        assert set(trace.zones["start_ns"].to_pylist()) <= times
        assert len(trace.zones) >= kept
        kept = len(trace.zones)
        assert_nested(trace)
        trace.close()
    assert kept >= len(times) - 1
    with pytest.raises(tracereel.DamageError):
        tracereel.open("cut.prof", strict=True)


@pytest.mark.parametrize("offset", [56, 60, 64], ids=["records", "descriptors", "threads"])
def test_a_huge_count_in_the_header_loses_nothing(offset):
    data = bytearray(GAME.read_bytes())
    data[offset : offset + 4] = b"\xff" * 4
    Path("counts.prof").write_bytes(data)
    with warnings_said():
        assert tracereel.open("counts.prof").zones.equals(whole_trace(GAME).zones)


def test_damage_anywhere_gives_a_sound_trace_or_a_clear_error():
    generator, original = random.Random(6), GAME.read_bytes()
    for number in range(60):
        data = bytearray(original)
        for _ in range(3):
            data[generator.randrange(72 if number % 5 == 0 else len(data))] = generator.randrange(
                256
            )
        Path(f"{number}.prof").write_bytes(data)
        with warnings_said():
            try:
                trace = tracereel.open(f"{number}.prof")
            except tracereel.FormatError as error:
                if f"{number}.prof" not in str(error):
                    raise
                continue
            assert_nested(trace)
            assert trace.stats()["count"].to_numpy().sum() == len(trace.zones)
            assert len(trace.instants) + len(trace.counters) + len(trace.switches) < len(data)


def without_switches(path):
    """A copy of the file in which no thread has switches."""
    source = whole_trace(path)
    data = bytearray(path.read_bytes())
    for track in set(source.switches["track"].to_pylist()):
        name = source.tracks["name"][track].as_py().encode() + b"\0"
        start = end = data.index(struct.pack("<H", len(name)) + name) + 2 + len(name)
        (count,), end = struct.unpack_from("<I", data, start), start + 4
        for _ in range(count):
            end += 2 + struct.unpack_from("<H", data, end)[0]
        data[start:end] = bytes(4)
    Path("bare.prof").write_bytes(data)
    return "bare.prof"


@pytest.mark.parametrize("log", samples("easy_profiler", "game-[12].*.cswitch.log"))
def test_a_switch_log_gives_what_the_library_made_of_it(log):
    path = log.with_name(log.name.replace(".cswitch.log", ".prof"))
    with warnings_said():
        bare = tracereel.open(without_switches(path))
        bare.save("merged.reel", switch_log=log)
        assert not len(bare.switches)
        assert sorted(switches_of(tracereel.open("merged.reel"))) == sorted(
            switches_of(whole_trace(path))
        )
        whole_trace(path).save("twice.reel", switch_log=log)
    assert len(switches_of(whole_trace("twice.reel"))) == 8


def test_the_2016_file_has_the_switches_of_its_log():
    trace = whole_trace(FOLDER / "game-2016-09.prof")
    lines = [
        line.split() for line in (FOLDER / "game-2016-09.cswitch.log").read_text().splitlines()
    ]
    leavings = {(int(leaving), int(time)) for time, leaving, _ in lines}
    comings = {(int(coming), int(time)) for time, _, coming in lines}
    found = switches_of(trace)
    assert len(found) == 8
    assert all((tid, start) in leavings and (tid, end) in comings for tid, start, end, _ in found)


def test_a_log_with_spaces_crlf_and_a_bad_line():
    with tracereel.Writer("in.reel") as writer:
        writer.zone(writer.track("worker", tid=7), "work", 1000, 9000)
    lines = [
        "\ufeff2000 7 9 Web Content 9",
        "oops",
        "",
        "2500 9 7 my 2 tasks 7",
        "3000 7 0",
        "3100 0 7",
    ]
    Path("log").write_text("\r\n".join(lines))
    arguments = "convert", "in.reel", "out.reel", "--switch-log", "log"
    assert "log: line 2 " in cli(*arguments).stderr
    assert sorted(switches_of(whole_trace("out.reel"))) == [(7, 2000, 2500, 9), (7, 3000, 3100, 0)]
    assert whole_trace("out.reel").stats()["off_cpu_ns"].to_pylist() == [600]
    assert "line 2 " in cli(*arguments, "--strict", status=2).stderr
    assert "not a log of switches" in cli(*arguments[:-1], GAME, status=2).stderr
