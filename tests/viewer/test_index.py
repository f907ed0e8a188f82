"""The level of detail and the panels' numbers, against plain arithmetic on all the zones."""

import itertools
import random
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
from sampled_traces import sampled_trace
from support import DATA

import tracereel
from tracereel._viewer import flames
from tracereel._viewer.detail_levels import ITEM
from tracereel._viewer.details import _source_lines
from tracereel._viewer.index import Index
from tracereel._viewer.report import notebook_html
from tracereel._viewer.routes import Routes
from tracereel.formats._registry import open_source

SAMPLES = (
    "version-1.reel",
    "tracy/demo-0.14.0-crash.tracy",
    "tracy/demo-0.11.1-sampled.tracy",
    "ctf/lttng-ust/cyg-profile",
    "ctf/lttng-ust/discarded",
    "ctf/lttng-ust/field-types",
    "easy_profiler/game-2.1.0.prof",
    "oneprof/two-tiles/result.4102.bin",
)


def keep_waiting():
    pass


def index_of(path):
    index = Index(open_source(str(path)))
    index.build()
    return index


def all_items(index, layer, window, shift):
    wanted = np.tile(np.int32([0, 2**31 - 1]), (len(index.layers[layer].row_counts), 1))
    return index.layers[layer].items_in(window, shift, wanted)


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    """Several batches of nested zones on two tracks, whose lengths vary a thousandfold."""
    path, chance = tmp_path_factory.mktemp("crowd") / "crowd.reel", random.Random(2)
    zones = []

    def call(track, depth, start):
        end = start + 1
        for _ in range(chance.randrange(60) if depth < 2 else 0):
            end = call(track, depth + 1, end + chance.randrange(1, 9))
        end += int(10 ** chance.uniform(0, 3.3))
        zones.append((track, depth, start, end, chance.choice("abcdefg")))
        return end

    with tracereel.Writer(path) as writer:
        for track in (writer.track("first"), writer.track("second")):
            now = 0
            for _ in range(90):
                now = call(track, 0, now) + 5
        for track, _, start, end, name in zones:
            writer.zone(track, name, start, end - start)
    index = index_of(path)
    assert len(index.zones.batches) > 2
    return index, zones


@pytest.mark.parametrize("shift", [0, 5, 9, 13, 17, 21, 40])
def test_a_picture_has_every_zone_once_in_items_that_follow_the_cells(crowd, shift):
    index, zones = crowd
    tracks, depths, starts, ends = np.array([zone[:4] for zone in zones]).T
    window = (index.time_range[1] // 3, index.time_range[1] // 3 + (800 << shift))
    items = all_items(index, "zones", window, shift)
    for track, depth in itertools.product(range(2), range(3)):
        row = np.sort(items[(items["track"] == track) & (items["depth"] == depth)], order="start")
        on_row = (tracks == track) & (depths == depth)
        start, end = starts[on_row], ends[on_row]
        shows = (start <= window[1]) & (end >= window[0])
        holders = row[np.searchsorted(row["start"], start[shows], "right") - 1]
        assert ((holders["start"] <= start[shows]) & (end[shows] <= holders["end"])).all()
        assert (holders["count"][(end - start)[shows] >> shift > 0] == 1).all()
        held = np.searchsorted(start, row["end"]) - np.searchsorted(start, row["start"])
        assert row["count"].tolist() == held.tolist()
        assert len(row) <= 2 * 802


def test_source_is_shown_in_the_encoding_that_it_declares():
    Path("old.py").write_bytes("# coding: latin-1\nname = 'café'\n".encode("latin-1"))
    assert _source_lines("old.py", 2)[1] == (2, "name = 'café'")


def test_a_picture_needs_no_finished_index(crowd):
    index, _ = crowd
    fresh = Index(index.source)
    for unread in index.source.independent_zones():
        fresh.zones.add(*unread)
    wanted = np.int32([[0, 3], [0, 3]])
    early, late = (i.zones.items_in(index.time_range, 18, wanted) for i in (fresh, index))
    assert early.dtype == ITEM
    assert early.tolist() == late.tolist()


def test_search_visits_matches_in_time_order_across_batches(crowd):
    index, zones = crowd
    starts = sorted(start for _, _, start, _, name in zones if name == "c")
    routes, middle = Routes(index), len(starts) // 2
    for backwards in (False, True):
        cursor = [starts[middle] + backwards, -1, 0]
        first = (
            starts.index(starts[middle])
            if not backwards
            else len(starts) - 1 - starts[::-1].index(starts[middle])
        )
        for step in range(20):
            found = routes.search(keep_waiting, "C", cursor, backwards)
            position = first + (-step if backwards else step)
            assert (found["position"], found["total"]) == (position + 1, len(starts))
            assert found["found"]["start"] + index.origin == starts[position]
            cursor = found["cursor"]


def test_search_finds_escaped_arguments_and_a_long_name_is_whole():
    name = "x" * 400 + "tail"
    with tracereel.Writer("t.reel") as writer:
        writer.zone("t", name, 0, 5, args={"user": 'é"4\\.'})
        writer.zone("t", "other", 5, 5, args={"user": "e4"})
    step = Routes(index_of("t.reel")).search(keep_waiting, 'É"4\\.', ["-1", "0", "0"], False)
    assert (step["total"], step["found"]["name"]) == (1, name)


def test_a_histogram_counts_each_call_in_its_bucket(crowd):
    index, zones = crowd
    site = [site["name"] for site in index.sites].index("a")
    lengths = np.array([end - start for _, _, start, end, name in zones if name == "a"])
    found = Routes(index).histogram(keep_waiting, site, None)
    assert found["counts"] == np.histogram(lengths, np.array(found["edges"]))[0].tolist()
    assert found["slowest"]["end"] - found["slowest"]["start"] == lengths.max()


@pytest.mark.parametrize("extension", ["reel", "prof"])
def test_overlapping_zones_get_rows_on_which_none_overlap(extension):
    chance = random.Random(3)
    requests = [(chance.randrange(10**6), chance.randrange(1, 10**4)) for _ in range(2000)]
    with warnings.catch_warnings(action="ignore"), tracereel.Writer(f"t.{extension}") as writer:
        for start, length in requests:
            writer.zone("requests", "request", start, length)
    index = index_of(f"t.{extension}")
    rows = defaultdict(list)
    for lane in Routes(index).outline(keep_waiting)["lanes"]:
        (strip,) = lane["strips"]
        for item in all_items(index, strip["layer"], index.time_range, 0):
            if item["track"] == strip["track"]:
                assert item["depth"] < strip["rows"]
                rows[item["track"], item["depth"]].append((item["start"], item["end"]))
    assert sorted(b - a for row in rows.values() for a, b in row) == sorted(n for _, n in requests)
    assert all(a[1] <= b[0] for row in rows.values() for a, b in itertools.pairwise(sorted(row)))


def test_a_damaged_chunk_that_is_found_late_is_a_gap(crowd, monkeypatch):
    index, zones = crowd
    data = bytearray(Path(index.source.name).read_bytes())
    data[len(data) // 2] ^= 1
    Path("damaged.reel").write_bytes(data)
    monkeypatch.setattr("tracereel.formats._reel._reader._VERIFY_AT_ONCE_BYTES", 0)
    with pytest.warns(tracereel.TraceWarning, match="checksum"):
        damaged = index_of("damaged.reel")
    outline = Routes(damaged).outline(keep_waiting)
    (loss,) = outline["losses"]
    drawn = all_items(damaged, "zones", damaged.time_range, 30)["count"].sum()
    assert outline["zones"] == drawn == len(zones) - loss["count"]


def test_a_plot_keeps_one_spike_among_very_many_values(monkeypatch):
    monkeypatch.setattr("tracereel._viewer.plots._MOST_POINTS_READ", 60_000)
    values = np.random.default_rng(4).uniform(0, 1, 70_000)  # two batches
    values[23_456], values[7] = 50, np.nan
    with tracereel.Writer("plot.reel") as writer:
        for time in reversed(range(len(values))):
            writer.counter("process", "load", time, values[time])
    index = index_of("plot.reel")
    (plot,) = index.plots
    coarse = plot.steps(index.store, index.time_range, 10)
    assert len(coarse) < 70
    assert (coarse["most"].max(), coarse["least"].min()) == (50, np.nanmin(values))
    assert coarse["last"][-1] == values[-1]
    fine = plot.steps(index.store, (23_450, 23_460), 0)
    assert fine["last"].tolist() == values[23_450:23_462].tolist()


def test_bottom_up_adds_self_time_up_by_its_callers():
    chance, paths, parents = random.Random(5), [], []
    for row in range(300):
        parents.append(chance.randrange(-1, row))
        paths.append((chance.randrange(4), *(paths[parents[-1]] if parents[-1] >= 0 else ())))
    selves = [chance.randrange(1, 100) for _ in paths]
    expected = Counter()
    for path, time in zip(paths, selves, strict=True):
        expected.update({path[: length + 1]: time for length in range(len(path))})
    arguments = np.array(parents), np.array([path[0] for path in paths]), np.array([selves]).T

    def boxes(most):
        found = []
        for parent, key, width in flames.bottom_up(*arguments, most).tolist():
            found.append(((*(found[parent][0] if parent >= 0 else ()), key), width))
        return dict(found)

    assert boxes(10**6) == expected
    assert 4 <= len(boxes(20)) <= 20
    assert boxes(20).items() <= expected.items()


@pytest.mark.filterwarnings("ignore::tracereel.TraceWarning")
@pytest.mark.parametrize("name", SAMPLES)
def test_every_format_has_all_its_rows_drawn_and_described(name):
    index, trace = index_of(DATA / name), tracereel.open(DATA / name)
    routes, drawn = Routes(index), Counter()
    outline = routes.outline(keep_waiting)
    for strip in (strip for lane in outline["lanes"] for strip in lane["strips"]):
        items = all_items(index, strip["layer"], index.time_range, 20)
        items = items[items["track"] == strip["track"]]
        drawn[strip["layer"].replace("spread", "zones")] += items["count"].sum()
        piece, row = items[0][["piece", "row"]].tolist()
        found = routes.details(keep_waiting, strip["layer"], piece, row)
        assert items[0]["start"] <= found["start"] + index.origin <= items[0]["end"]
    tables = ("zones", "instants", "frames", "switches", "events", "samples", "locks")
    assert {t: drawn[t] for t in tables} == {t: len(getattr(trace, t)) for t in tables}
    assert outline["lossCount"] == len(trace.losses)
    counters = trace.sql("select distinct track, name, unit from counters where isfinite(value)")
    assert sum(bool(lane["plot"]) for lane in outline["lanes"]) == len(counters)
    assert outline["name"] in notebook_html(index.source)


def test_beside_zones_only_a_recordings_waits_are_marks():
    index = index_of(sampled_trace("job.reel").path)
    routes, items = Routes(index), all_items(index, "samples", index.time_range, 20)
    found = [
        routes.details(keep_waiting, "samples", *item[["piece", "row"]].tolist()) for item in items
    ]
    in_io, for_gil = sorted(found, key=lambda details: -details["start"])
    assert in_io["text"] == "load (/app/job.py:12)\nmain (/app/job.py:2)"
    assert for_gil["fields"]["holder"] == "MainThread in unpack (codec/core.py:201)"
    assert routes.outline(keep_waiting)["samples"] == 145
    index = index_of(sampled_trace("only.reel", with_zones=False).path)
    assert all_items(index, "samples", index.time_range, 20)["count"].sum() == 85 + 2


def test_a_range_cuts_the_flame_graph_of_samples():
    routes = Routes(index_of(sampled_trace("job.reel").path))
    part = {"start": 200 * 10**6, "end": 400 * 10**6, "tracks": [0]}
    graphs = routes.flames(keep_waiting, part, "samples")
    roots = {graphs["sites"][box[1]][0]: box[2:] for box in graphs["up"] if box[0] < 0}
    assert roots == {"inflate": [10**8, 10**8, 0], "load": [10**8, 10**8, 10**8]}
