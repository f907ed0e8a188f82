"""What no real capture at hand has: development versions, rare sections, and damage."""

import gzip
import random
import re
import tracemalloc
from pathlib import Path

import by_hand
import pytest
from by_hand import BLOCK, capture, pack, save, u24, zone
from support import DATA, cli, rows, warnings_said, whole_trace

import tracereel

PATCHES = {
    7: range(5, 16),
    8: range(7),
    9: range(3),
    10: [0],
    11: range(4),
    12: range(5),
    13: range(7),
}
VERSIONS = [(0, minor, patch) for minor, patches in PATCHES.items() for patch in patches]
VERSIONS.append((0, 14, 0))
CONTENTS = {
    "zones": [zone(100, [zone(10, [], 30)], 60)],
    "zone_count": 2,
    "lock_events": [(10, 0, 0), (12, 0, 1), (20, 0, 2)],
    "gpu_zones": [(500, 600), (300, 450)],
    "points": [1, 2, 9],
    "turns": [(0, 120, 104), (135, 150, 103), (160, 900, 104)],
}
ENGINE = DATA / "tracy/engine-0.14.0-lz4hc-j8.tracy"


def dotted(version):
    return ".".join(map(str, version))


@pytest.mark.parametrize("version", VERSIONS, ids=dotted)
def test_every_version_is_read_and_can_be_made_from_the_newest(version):
    payload = capture(version, **CONTENTS)
    trace = whole_trace(save(payload))
    assert trace.version == dotted(version)
    zones = trace.zones.select(["track", "start_ns", "dur_ns", "self_ns"]).to_pylist()
    assert [tuple(z.values()) for z in zones] == [
        *((0, 110, 30, 30), (0, 100, 100, 70)),
        *((2, 300, 150, 150), (2, 500, 100, 100)),
    ]
    assert trace.tracks["name"].to_pylist() == ["main", "8", "CUDA context 0"]
    assert trace.counters["value"].to_pylist() == [1, 2, 9]
    assert trace.instants.select(["track", "name"]).to_pylist() == [{"track": 1, "name": "hello"}]
    assert [tuple(s.values()) for s in trace.switches.drop_columns("next_tid").to_pylist()] == [
        (0, 120, 15, 3, False),
        (0, 150, 10, 3, True),
    ]
    assert len(trace.metadata.get("sections", ())) == (version >= (0, 13, 4))

    with warnings_said():
        whole_trace(save(capture(**CONTENTS))).save("old.tracy", tracy_version=dotted(version))
    # Later versions do not store line addresses.
    lines = by_hand.listed([pack("QHQ", 1, 1, 64)])
    assert by_hand.payload_of("old.tracy") == payload.replace(lines, bytes(8))


def test_an_upgrade_sorts_plots_and_fills_new_fields():
    old = capture((0, 7, 9), **CONTENTS | {"points": [9, 1, 2]})
    whole_trace(save(old)).save("new.tracy", tracy_version="0.12.3")
    assert by_hand.payload_of("new.tracy") == capture(
        (0, 12, 3), **CONTENTS | {"points": [9, 1, 2]}
    )
    whole_trace(save(old)).save("new.tracy", tracy_version="0.14")
    assert whole_trace("new.tracy").counters["ts_ns"].to_pylist() == [1, 2, 9]


@pytest.mark.parametrize(
    "version",
    [(0, 9, 7), (0, 10, 1), (0, 11, 9), (0, 12, 9), (0, 13, 9), (0, 14, 1), (0, 14, 255)],
    ids=dotted,
)
def test_a_later_patch_release_is_read_as_the_last_of_its_series(version):
    payload = capture(version, **CONTENTS)
    trace = whole_trace(save(payload))
    assert trace.version == dotted(version)
    assert trace.zones["dur_ns"].to_pylist() == [30, 100, 150, 100]
    trace.save("copy.tracy", tracy_version=trace.version)
    assert by_hand.payload_of("copy.tracy") == payload
    trace.save("default.tracy")
    assert whole_trace("default.tracy").zones.equals(trace.zones)


def test_a_later_patch_release_with_another_layout_is_not_just_called_damaged():
    with pytest.raises(tracereel.DamageError, match=r"Tracy 0\.14\.3 has changed the layout"):
        tracereel.open(save(capture((0, 14, 3), **CONTENTS) + bytes(8)), strict=True)


@pytest.mark.parametrize("version", [(0, 7, 4), (0, 15, 0), (1, 0, 0)], ids=dotted)
def test_other_versions_are_refused_by_name(version):
    (line,) = cli("info", save(capture(version)), status=2).stderr.splitlines()
    assert f"hand.tracy: it has Tracy's file version {dotted(version)}" in line


def test_switches_split_the_time():
    stats = whole_trace(save(capture(**CONTENTS))).stats(thread="main").to_pylist()[0]
    assert (stats["total_ns"], stats["off_cpu_ns"]) == (130, 15 + 15 + 10)


@pytest.mark.parametrize(
    ("events", "holds"),
    [
        # Recursion.
        (
            [(1, 0, 0), (2, 0, 1), (3, 0, 1), (5, 0, 2), (9, 0, 2)],
            [(0, 2, 7, 1, 1), (0, 3, 2, 0, 1)],
        ),
        # The first release is logged late, and put down to the new owner.
        (
            [(1, 0, 1), (2, 1, 0), (5, 1, 1), (6, 1, 2), (9, 1, 2)],
            [(0, 1, 4, 0, 1), (1, 5, 4, 3, 1)],
        ),
        # Two readers at once.
        ([(1, 0, 4), (2, 1, 4), (3, 0, 5), (7, 1, 5)], [(0, 1, 2, 0, 1), (1, 2, 5, 0, 1)]),
        # A deadlock.
        ([(1, 0, 1), (4, 1, 0)], [(0, 1, 999_999, 0, 0), (1, 10**6, None, 999_996, 0)]),
    ],
)
def test_lock_events_are_paired(events, holds):
    trace = whole_trace(save(capture(lock_events=events)))
    query = "select track, start_ns, dur_ns, wait_ns, finished from locks order by start_ns"
    assert rows(trace, query) == holds
    trace.save("copy.reel")
    with warnings_said():
        whole_trace("copy.reel").save("copy.tracy")
    assert rows(whole_trace("copy.tracy"), query) == holds


def test_a_deadlock_keeps_its_length_beside_a_longer_trace():
    with tracereel.Writer("long.reel") as writer:
        writer.zone("other", "long", 0, 10**9)
    deadlock = save(capture(lock_events=[(1, 0, 1), (4, 1, 0)]))
    with warnings_said():
        tracereel.merge([deadlock, "long.reel"], "both.tracy", align="none")
    query = "select start_ns, dur_ns, wait_ns, finished from locks order by start_ns"
    assert rows(whole_trace("both.tracy"), query) == [
        (1, 999_999, 0, False),
        (10**6, None, 999_996, False),
    ]


def test_gpu_zones_without_times_are_losses():
    trace = tracereel.open(save(capture(gpu_zones=[(5, 9), (20, -1), (-1, -1)])), strict=True)
    assert rows(trace, "select start_ns, finished from zones") == [(5, True), (20, False)]
    assert trace.losses["count"].to_pylist() == [1]


def test_a_text_for_every_zone_and_one_that_is_not_utf8():
    count = 400_000
    strings = [b"caf\xe9", *(b"request %020d" % number for number in range(1, count))]
    first = len(by_hand.STRINGS) + 1
    payload = capture(
        zones=[zone(1, [], 1, extra=1 + number) for number in range(count)],
        extras=[bytes(3) + u24(first + number) + bytes(6) for number in range(count)],
        strings=strings,
    )
    texts = whole_trace(save(payload)).zones["text"].to_pylist()
    assert texts == ["caf\\xe9", *(string.decode() for string in strings[1:])]


def test_nesting_100_000_deep():
    depth = 100_000
    tree = pack("hqII", -1, 1, 0, 1) * (depth - 1) + zone(1, [], 1) + pack("q", 1) * (depth - 1)
    trace = whole_trace(save(capture(zones=[tree], zone_count=depth)))
    stats = trace.stats().to_pylist()[0]
    assert (stats["count"], stats["outer_ns"], stats["total_ns"]) == (
        depth,
        2 * depth - 1,
        depth**2,
    )
    trace.save("deep.reel")
    with pytest.warns(tracereel.TraceWarning, match="below 10,000 levels"):
        whole_trace("deep.reel").save("deep.tracy")
    query = "select max(depth), sum(dur_ns) from zones"
    assert rows(whole_trace("deep.tracy"), query) == [(9_999, depth**2)]


def finished_zones(trace):
    zones = trace.zones.select(["track", "site", "start_ns", "dur_ns", "depth", "finished"])
    return zones.filter(zones["finished"])


def test_a_cut_keeps_the_zones_before_it():
    data, whole = ENGINE.read_bytes(), finished_zones(whole_trace(ENGINE))
    end = 6
    for number, block in enumerate(by_hand.split_blocks(data)[2]):
        for cut in (end, end + 2, end + len(block)):
            Path("cut.tracy").write_bytes(data[:cut])
            with pytest.warns(tracereel.TraceWarning, match=r"cut\.tracy: .*cut short"):
                found = finished_zones(tracereel.open("cut.tracy"))
            # A zone takes 26 bytes, and the sections before the zones about 8,000.
            assert (number * BLOCK - 10_000) // 26 <= len(found) <= number * BLOCK // 26
            assert found.equals(whole.slice(0, len(found)))
        end += 4 + len(block)
    assert "convert" in cli("check", "cut.tracy", status=1).stdout
    cli("stats", "cut.tracy", "--strict", status=2)
    with warnings_said():
        tracereel.open("cut.tracy").save("mended.tracy")
    assert len(finished_zones(whole_trace("mended.tracy"))) == len(found)


def large(version=by_hand.NEWEST, count=2_700_000):
    """By default, too large to be surveyed as it is opened."""
    return capture(version, **CONTENTS | {"zones": [zone(1, [], 1)] * count, "zone_count": 0})


def test_a_large_file_reports_its_cut_when_it_is_read():
    save(large()[: 1030 * BLOCK])
    trace = tracereel.open("hand.tracy")
    with pytest.warns(tracereel.TraceWarning, match="cut short"):
        (count,) = trace.stats()["count"].to_pylist()
    assert count > 2_590_000
    with pytest.raises(tracereel.DamageError):
        tracereel.open("hand.tracy", strict=True)
    with warnings_said() as said:
        tracereel.open("hand.tracy").save("mended.tracy")
    assert "cut short" in said[0]
    assert whole_trace("mended.tracy").stats()["count"].to_pylist() == [count]


@pytest.mark.parametrize(
    ("old", "new"), [((0, 14, 0), (0, 13, 4)), ((0, 13, 1), (0, 12, 4)), ((0, 10, 0), (0, 11, 0))]
)
def test_a_large_file_gets_its_oldest_version(monkeypatch, old, new):
    monkeypatch.setattr("tracereel.formats.tracy._reader._SURVEY_AT_ONCE_BLOCKS", 16)
    trace = tracereel.open(save(large(old, 200_000)))
    assert trace._source.awaits_survey()
    trace.save("new.tracy")
    assert by_hand.payload_of("new.tracy") == large(new, 200_000)


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (capture() + b"xyz", "3 stray bytes"),
        (capture(zones=[zone(1, [], 1)], zone_count=5), "states 5 zones, and has 1"),
        (capture(zones=[zone(1, [], 1, extra=9)]), "not defined"),
        (capture(zones=[zone(2**62, [], 1)]), "out of range"),
        (capture().replace(by_hand.text(b"by hand"), pack("Q", 2**60)), "claims"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named(payload, cause):
    with pytest.warns(tracereel.TraceWarning, match=cause):
        assert cause in tracereel.open(save(payload)).losses["reason"][0].as_py()


@pytest.mark.parametrize("seed", range(4))
def test_wrong_counts_and_lengths_never_crash(seed):
    generator = random.Random(seed)
    real = by_hand.payload_of(DATA / "tracy/demo-0.14.0-crash.tracy")
    sound = real if seed % 2 else capture(**CONTENTS)
    # Counts and lengths are small numbers in eight bytes.
    offsets = [found.start() for found in re.finditer(rb"[^\0]\0{7}", sound[8:], re.S)]
    offsets = [p + 8 for p in offsets if seed % 2 == 0 or not 7000 < p < len(sound) - 13_000]
    tracemalloc.start()
    for offset in generator.sample(offsets, 25):
        wrong = pack("Q", generator.choice([0, 3, 2**16, 2**31, 2**47, 2**63, 2**64 - 1]))
        with (
            warnings_said(),
            tracereel.open(save(sound[:offset] + wrong + sound[offset + 8 :])) as trace,
        ):
            trace.save("all.reel")
            trace.stats()
    assert tracemalloc.get_traced_memory()[1] < 50e6
    tracemalloc.stop()


def test_gzipped_and_renamed():
    Path("é 'x'.txt").write_bytes(gzip.compress(ENGINE.read_bytes()))
    assert len(whole_trace("é 'x'.txt").zones) == 40_930
