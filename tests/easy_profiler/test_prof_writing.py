"""Writing .prof files. The judge is easy_profiler's converter, or else a walk of the bytes."""

import struct
from collections import Counter
from pathlib import Path

import pytest
from converter import convert, needs_converter, nodes
from support import DATA, cli, program, record, rows, samples, warnings_said, whole_trace

import tracereel

OTHERS = [*samples("easy_profiler", "game-*.prof"), DATA / "version-1.reel"]


def sections(path):
    """{(tid, name): [(name, begin, end), ...]}, with the checks that the real reader makes."""
    data, at = Path(path).read_bytes(), 72

    def take(fields):
        nonlocal at
        at += struct.calcsize(fields)
        return struct.unpack_from(fields, data, at - struct.calcsize(fields))[0]

    def records(count):
        return [take(f"{take('<H')}s") for _ in range(count)]

    head = struct.unpack_from("<4sIQqQQQQIIIH", data)
    signature, version, _, frequency, begin, _, size, more, count, descriptors, threads, marks = (
        head
    )
    assert (signature, version, frequency) == (b"ysaE", 0x02010000, 0)
    descriptors = records(descriptors)
    assert sum(map(len, descriptors)) == more
    found, everything = {}, []
    for _ in range(threads):
        key = take("<Q"), records(1)[0][:-1].decode()
        switches, own = records(take("<I")), records(take("<I"))
        everything += switches + own
        found[key] = []
        for item in own:
            start, end, number = struct.unpack_from("<QQI", item)
            name = item[20:].partition(b"\0")[0] or descriptors[number][16:].partition(b"\0")[0]
            assert begin <= start <= end
            assert all(end >= last for *_, last in found[key][-1:])
            found[key].append((name.decode(), start, end))
    assert len({tid for tid, _ in found}) == threads
    assert (len(everything), sum(map(len, everything))) == (count, size)
    assert count
    assert take("4s") == signature
    assert not records(marks) or take("4s") == signature
    assert at == len(data)
    return found


def save(source, path="out.prof"):
    with warnings_said() as said:
        tracereel.open(source).save(path)
    return " ".join(said)


def contents(trace):
    tids = trace.tracks["tid"].to_pylist()
    zones = trace.zones.select(["track", "name", "start_ns", "dur_ns", "depth"]).to_pylist()
    tables = [
        [zone | {"track": tids[zone["track"]]} for zone in zones],
        trace.instants.select(["name", "ts_ns", "level", "args"]).to_pylist(),
        trace.counters.select(["name", "ts_ns", "value", "int_value", "uint_value"]).to_pylist(),
        trace.switches.select(["start_ns", "dur_ns", "next_tid"]).to_pylist(),
    ]
    return [Counter(map(repr, table)) for table in tables]  # As text, a NaN equals itself.


@pytest.mark.parametrize("path", samples("easy_profiler", "game-*.prof"))
def test_a_real_file_keeps_everything(path):
    assert not save(path)
    assert sections("out.prof")
    assert contents(whole_trace("out.prof")) == contents(whole_trace(path))


def overlapping_and_deep():
    with tracereel.Writer("in.reel") as writer:
        first, second = writer.track("first", tid=5), writer.track("second", tid=5)
        writer.zone(first, "left", 100, 100)
        writer.zone(first, "right", 150, 100)
        for depth in range(300):
            writer.zone(second, f"level {depth}", 1000 + depth, 1000 - 2 * depth)
    return save("in.reel")


def test_overlaps_get_a_section_and_the_deepest_are_counted():
    said = overlapping_and_deep()
    assert "45 zones and marks deeper than 255" in said
    assert "overlap" in said
    found = {name: blocks for (_, name), blocks in sections("out.prof").items()}
    assert sorted([found["first"], found["first (2)"]]) == [
        [("left", 100, 200)],
        [("right", 150, 250)],
    ]
    assert [name for name, *_ in found["second"]] == [f"level {n}" for n in range(254, -1, -1)]


def test_an_empty_trace_still_has_a_record():
    tracereel.Writer("in.reel").close()
    assert "empty" in save("in.reel")
    assert list(sections("out.prof").values()) == [[("(empty)", 0, 0)]]


def test_very_long_names_are_cut_at_a_character():
    with tracereel.Writer("in.reel") as writer:
        writer.instant(writer.track("main"), "€" * 30_000, 5)
    assert "very long names" in save("in.reel")
    (((name, *_),),) = sections("out.prof").values()
    assert name == "€" * 10_666


def blocks_by_converter(path):
    document = convert(path)
    is_block = [descriptor["type"] == 1 for descriptor in document["blockDescriptors"]]
    return [node for node in nodes(document) if is_block[node["descriptor"]]]


@needs_converter
@pytest.mark.parametrize("path", [*OTHERS, *samples("tracy", "*.tracy")[:4]])
def test_the_converter_loads_any_trace(path):
    save(path)
    found = Counter((n["name"], n["stop"] - n["start"]) for n in blocks_by_converter("out.prof"))
    with warnings_said():
        wanted = rows(
            tracereel.open(path), "select name, dur_ns from zones where finished and depth < 255"
        )
    assert found == Counter(wanted)


@needs_converter
def test_the_converter_gives_a_recordings_tree():
    trace = record(program("marks"))
    cli("convert", "run.reel", "out.prof")
    query = """select z.name, start_ns, depth from zones z join tracks t on t.id = track
               where finished and kind = 'thread'"""
    found = Counter((n["name"], n["start"], n["depth"]) for n in blocks_by_converter("out.prof"))
    assert Counter(rows(trace, query)) <= found


@needs_converter
def test_the_converter_loads_overlaps_and_depth():
    overlapping_and_deep()
    assert Counter(node["depth"] for node in blocks_by_converter("out.prof")) == Counter(
        [0, 0, *range(255)]
    )


def test_odd_args_of_bookmarks_and_values():
    with tracereel.Writer("odd.prof") as writer:
        for time, args in enumerate([None, {"color": 5}, {"color": "red"}, {"color": "#102030"}]):
            writer.instant("main", "mark", time, level="bookmark", args=args)
        writer.instant("main", "text", 8, level="value", args={"other": 1})
    query = "select args ->> ? from instants where level = ? order by ts_ns"
    trace = whole_trace("odd.prof")
    assert rows(trace, query, "color", "bookmark") == [("#ffecb3",)] * 3 + [("#102030",)]
    assert rows(trace, query, "value", "value") == [('{"other": 1}',)]
