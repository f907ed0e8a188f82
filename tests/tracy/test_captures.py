"""Real captures, against csvexport's answers and what their programs did."""

import gzip
import json
import re
from collections import Counter, defaultdict

import pytest
from support import DATA, assert_nested, cli, cli_json, rows, samples, whole_trace

from tracereel._model.schemas import SCHEMAS

DEMOS = [
    sample
    for sample in samples("tracy", "demo-*.tracy")
    if not re.search("stripped|ondemand", sample.id)
]
# csvexport counts only closed zones of threads that have a length.
COUNTED = """from zones z join sites s on s.id = site join tracks t on t.id = track
             where kind != 'gpu' and finished and dur_ns > 0"""
PLACE = "s.name, coalesce(file, ''), coalesce(line, 0)"


def expected(path):
    """The capture, and the lines that csvexport printed for it. Nothing in them is quoted."""
    capture = path.with_name(re.sub(r"\.[a-z.]+$", ".tracy", path.name))
    text = (gzip.open if path.suffix == ".gz" else open)(path, "rb").read().decode()
    return whole_trace(capture), text.splitlines()[1:]


@pytest.mark.parametrize(
    "path", [s for s in samples("tracy", "*.csv") if re.search(r"(\d|\.self|-\w+)\.csv", s.id)]
)
def test_totals_and_self_times(path):
    trace, lines = expected(path)
    time = "self_ns" if ".self" in path.name else "dur_ns"
    theirs = []
    for line in lines:
        name, file, number, total, _, count, _, least, most, _ = line.rsplit(",", 9)
        theirs.append((name, file, *map(int, (number, total, count, least, most))))
    sums = f"sum({time}), count(*), min({time}), max({time})"
    assert sorted(rows(trace, f"select {PLACE}, {sums} {COUNTED} group by all")) == sorted(theirs)
    stats = trace.stats().to_pylist()
    column = "self_ns" if ".self" in path.name else "total_ns"
    ours = {(row["name"], row["line"] or 0): row[column] for row in stats}
    assert all(ours[name, number] == total for name, _, number, total, *_ in theirs)


@pytest.mark.parametrize("path", samples("tracy", "*.zones.csv*"))
def test_single_zones(path):
    trace, lines = expected(path)
    pattern = re.compile(r"(.*?),([\w/.]*),(\d+),(\d+),(\d+)(,\d+)?(?:,(.*))?")
    found = [match for line in lines if (match := pattern.fullmatch(line))]
    ours = rows(trace, f"select {PLACE}, start_ns, dur_ns, track, text {COUNTED}")
    theirs = {(m[1], m[2], int(m[3]), int(m[4]), int(m[5])): m for m in found}
    assert Counter(zone[:5] for zone in ours) == Counter(
        (m[1], m[2], int(m[3]), int(m[4]), int(m[5])) for m in found
    )
    threads = defaultdict(set)
    for *zone, track, text in ours:
        match = theirs[tuple(zone)]
        threads[track].add(match[6])
        assert text is None or match[7] in (None, text.split("\n")[0])
    assert all(len(positions) == 1 for positions in threads.values())


@pytest.mark.parametrize("path", samples("tracy", "*.messages.csv"))
def test_messages(path):
    trace, lines = expected(path)
    assert [f"{n},{t}" for n, t in rows(trace, "select name, ts_ns from instants")] == lines


@pytest.mark.parametrize("path", samples("tracy", "*.plots.csv"))
def test_plots(path):
    trace, lines = expected(path)
    points = rows(trace, "select replace(name, 'CPU usage', 'Frame'), ts_ns, value from counters")
    ours = {f"{name},,,{ts_ns},,,{value:f}" for name, ts_ns, value in points}
    # The others are the plots that Tracy makes up from the memory pools.
    assert {line.split(",")[0] for line in set(lines) - ours} <= {"Frame", "texture pool"}
    assert ours <= set(lines)


@pytest.mark.parametrize("path", samples("tracy", "*.gpu.csv"))
def test_gpu_zones(path):
    trace, lines = expected(path)
    zones = COUNTED.replace("!=", "=")
    ours = rows(trace, f"select concat_ws(',', s.name, file, start_ns, dur_ns) {zones}")
    assert sorted(line for (line,) in ours) == sorted(lines)


@pytest.mark.parametrize("path", DEMOS)
def test_the_demos_zones(path):
    trace = whole_trace(path)
    version = tuple(map(int, trace.version.split(".")))
    assert trace.version in path.name
    assert_nested(trace)
    tracks = [(track["name"], track["kind"]) for track in trace.tracks.to_pylist()]
    zones = sorted(trace.zones.to_pylist(), key=lambda zone: zone["start_ns"])
    on_tracks = Counter(tracks[zone["track"]] for zone in zones if zone["name"] != "burn")
    threads = {("Main thread", "thread", 613)}
    threads |= {(name, "thread", 75) for name in ("worker A", "worker B", "wörker Ω")}
    has_fiber = version >= (0, 8) and "sampled" not in path.name
    if has_fiber:
        threads.add(("fiber one", "fiber", 2))
    gpu = "fake GPU" if version >= (0, 8) else "Vulkan context 0"
    assert {(*track, count) for track, count in on_tracks.items()} == threads | {(gpu, "gpu", 40)}
    assert len(trace.switches) == has_fiber  # It ran twice.
    assert "off_cpu_ns" not in trace.stats().column_names

    def texts(name, column="text"):
        return [zone[column] for zone in zones if zone["name"] == name]

    def args(name, key):
        return [json.loads(text or "{}").get(key) for text in texts(name, "args")]

    assert texts("update") == [f"frame {number}" for number in range(20)]
    assert texts('comma, "quote"') == ["line one\nline two"] * 20
    assert args("render", "color") == [None, "#aa00aa"] * 10
    assert [s["color"] for s in trace.sites.to_pylist() if s["name"] == "update"] == [0x3366CC]
    assert [len(texts(f"draw #{number}")) for number in range(4)] == [20] * 4
    assert sorted(int(text.split()[0]) for text in texts("job")) == [
        1000 * worker + job for worker in (1, 2, 3) for job in range(25)
    ]
    assert texts("deep", "depth") == list(range(300))
    assert [zone["name"] for zone in zones if not zone["finished"]] == ["never closed"]
    assert texts("closed inside open", "depth") == [1]
    assert texts("gpu draw", "dur_ns") == [20_000 + 100 * frame for frame in range(20)]
    assert texts("gpu draw", "depth") == [1] * 20
    stack_ids = trace.stacks["id"].to_pylist()
    assert set(args("with callstack", "stack_id")) <= set(stack_ids)
    assert "sampled" in path.name or len(stack_ids) == 4 + ("crash" in path.name)


@pytest.mark.parametrize("path", DEMOS)
def test_the_demos_other_tables(path):
    trace = whole_trace(path)
    assert trace.metadata["app_info"] == ["demo 1.2.3", "build: réleasé"]
    frames = trace.frames.to_pylist()
    assert Counter(f["name"] for f in frames) == {"Frame": 22, "physics tick": 40, "audio": 5}
    plots = "select name, any_value(unit), list(value order by ts_ns) from counters group by all"
    plots = {name: rest for name, *rest in rows(trace, plots)}
    assert plots.pop("CPU usage")[0] == "%"
    assert plots == {
        "queue depth": [None, [f * f % 7 for f in range(20)]],
        "load": ["%", [2.5 * f for f in range(20)]],
        "bytes in flight": ["bytes", [1024 * f + 0.5 for f in range(20)]],
    }
    messages = """select i.name, [t.name, level, args ->> 'color']
                  from instants i join tracks t on id = track"""
    messages = dict(rows(trace, messages))
    assert messages["literal red"] == ["Main thread", "info", "#ff0000"]
    assert messages["wörker Ω done"] == ["wörker Ω", "info", None]
    assert messages.get("an error", [0, "error"])[1] == "error"

    locks = {row["name"]: row for row in trace.stats(of="locks").to_pylist()}
    assert {n: (k["count"], k["shared"], k["threads"]) for n, k in locks.items()} == {
        "renamed queue": (75, 0, 3),
        "cache lock": (75, 60, 3),
    }
    # The program's zone `critical` lies inside the hold.
    critical = trace.stats(match="^critical$")["total_ns"][0].as_py()
    assert critical <= locks["renamed queue"]["hold_ns"]
    assert not any(lock["unfinished"] for lock in locks.values())

    pools = trace.stats(of="allocations").select(["name", "count", "freed", "leaked_bytes"])
    assert [tuple(pool.values()) for pool in pools.to_pylist()] == [
        ("texture pool", 8, 6, 2 * 65_536),
        ("default", 22, 17, 585),
    ]
    allocations = trace.allocations.to_pylist()
    assert [row["size"] for row in allocations if row["stack_id"]] == [4096] * 2
    assert all(row["freed"] == (row["free_track"] is not None) for row in allocations)

    starts = [frame["start_ns"] for frame in frames if frame["name"] == "Frame"]
    images = trace.images.to_pylist()
    assert [(i["ts_ns"], i["width"], i["height"], i["flipped"]) for i in images] == [
        (starts[6], 32, 16, False),
        (starts[16], 32, 16, True),
    ]
    # A block of DXT1 is 8 bytes for 4 by 4 pixels, and a plain one has its RGB565 colour second.
    colors = [int.from_bytes(i["data"][at : at + 2], "little") for i in images for at in (2, 58)]
    assert colors == [0xF800, 0xF800, 0x07E0, 0x001F]


def test_sections_and_the_crash():
    path = DATA / "tracy/demo-0.14.0-crash.tracy"
    facts = cli_json("info", path)
    crash, sections = facts["metadata"]["crash"], facts["metadata"]["sections"]
    assert facts["tracks"][crash["track"]]["name"] == "Main thread"
    assert crash["stack_id"] == 5
    assert "crashed: Invalid memory reference" in cli("info", path).stdout
    assert [(s["name"], s["category"]) for s in sections] == [
        ("level 1", "phases"),
        ("wrap-up", None),
    ]


def test_samples():
    path = DATA / "tracy/demo-0.11.1-sampled.tracy"
    trace = whole_trace(path)
    names = trace.sites["name"].to_pylist()
    stacks = [[names[site] for site in stack] for stack in trace.samples["stack"].to_pylist()]
    assert (len(stacks), len(trace.stacks)) == (721, 367)
    report = cli_json("stats", path, "--of", "samples", "--by", "name")
    assert [row["name"] for row in report[:2]] == ["[unknown]", "spin(int)"]
    assert +Counter({r["name"]: r["self"] for r in report}) == Counter(s[0] for s in stacks)
    assert {r["name"]: r["total"] for r in report} == Counter(n for s in stacks for n in set(s))


def test_an_imported_trace_has_its_processes():
    trace = whole_trace(DATA / "tracy/import-0.14.0.tracy")
    assert rows(trace, "select pid, tid from tracks order by pid") == [(10, 1), (20, 1)]
    assert rows(trace, "select count(*), count(*) filter (dur_ns = 0 and finished) from zones") == [
        (17, 4)
    ]
    assert not len(trace.frames)


@pytest.mark.parametrize("path", samples("tracy", "[di]*.tracy"))
def test_a_reel_holds_all_of_it(path):
    trace = whole_trace(path)
    trace.save("copy.reel")
    copy = whole_trace("copy.reel")
    assert copy.metadata == json.loads(json.dumps(trace.metadata))
    for table in SCHEMAS:
        assert getattr(copy, table).equals(getattr(trace, table)), table
