"""A part of a .reel is drawn from a preview while it is read, and ends up as it would without."""

import json

import numpy as np
import pytest

import tracereel
from tracereel._analysis.part import part_of
from tracereel._viewer.detail_levels import ITEM
from tracereel._viewer.index import Index
from tracereel._viewer.routes import Routes
from tracereel.formats._registry import open_source

STEPS, STEP_NS = 70_000, 100
PARTS = [
    {},
    {"since": "1000050ns"},
    {"until": "6000050ns"},
    {"thread": "main"},
    {"slowest": "loop"},
    {"during": "loop"},
    {"since": "1000050ns", "thread": "main", "during": "loop"},
]


def keep_waiting():
    pass


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """The children of `loop` fill several chunks, so no chunk alone tells its self time."""
    path = tmp_path_factory.mktemp("preview") / "long.reel"
    with tracereel.Writer(path) as writer:
        main, worker = writer.track("main"), writer.track("worker")
        writer.zone(main, "run", 0, (STEPS + 20) * STEP_NS)
        writer.zone(main, "loop", 10 * STEP_NS, STEPS * STEP_NS)
        for step in range(10, STEPS + 10):
            writer.zone(main, "step", step * STEP_NS, 80)
            writer.zone(main, f"inner {step % 7}", step * STEP_NS + 10, 1 + step % 60)
        for start in range(0, STEPS * STEP_NS, 100_000):
            writer.zone(worker, "request", start, 250_000)  # They overlap.
        writer.instant(worker, "late", (STEPS + 99) * STEP_NS)
    return str(path)


@pytest.fixture
def reel(path):
    source = open_source(path)
    yield source
    source.close()


def picture(routes, layer="zones"):
    """The route's answer for the whole trace, and its items."""
    duration = routes.outline(keep_waiting)["duration"]
    body = routes.picture(keep_waiting, 0, duration, 1000, {layer: [(0, 0, 9), (1, 0, 9)]})
    return body, np.frombuffer(body, ITEM, offset=8 + int.from_bytes(body[:8], "little"))


def everything(routes):
    sql = "select track, name, start_ns, dur_ns, self_ns, depth from zones where dur_ns > 80"
    return {
        "outline": routes.outline(keep_waiting),
        "pictures": [picture(routes, layer)[0] for layer in ("zones", "spread")],
        "statistics": routes.statistics(keep_waiting, None),
        "flames": routes.flames(keep_waiting, None),
        "long zones": routes.sql(keep_waiting, f"{sql} order by all"),
    }


@pytest.mark.parametrize("options", PARTS, ids=json.dumps)
def test_all_zones_are_drawn_before_any_is_read_in_order(reel, options, monkeypatch):
    part = part_of(reel, options)
    index, expected = Index(part), part.row_count("zones")
    routes, read, seen = Routes(index), reel.read, []

    def look_first(table, window):
        if table in ("zones", "instants") and not seen:
            seen.extend([routes.outline(keep_waiting), picture(routes)[1]])
        return read(table, window)

    monkeypatch.setattr(reel, "read", look_first)
    index.build()
    outline, items = seen
    assert not outline["isBuilt"]
    assert outline["zones"] == outline["zonesRead"] == items["count"].sum() == expected
    rows = [set(drawn[["track", "depth"]].tolist()) for drawn in (items, picture(routes)[1])]
    assert rows[0] == rows[1]


@pytest.mark.parametrize("options", PARTS[1:], ids=json.dumps)
def test_the_preview_leaves_no_trace_in_the_finished_index(reel, options):
    watched, unwatched = (Index(part_of(reel, options)) for _ in range(2))
    watched.build()
    unwatched.build(is_watched=False)
    assert everything(Routes(watched)) == everything(Routes(unwatched))


def test_a_preview_gives_no_self_time_that_may_be_wrong_and_its_addresses_last(reel):
    index = Index(part_of(reel, {"since": "1000090ns"}))
    index.build()
    routes, found = Routes(index), {}
    for number in (-1, -2, -3):
        for row, length in enumerate(index.zones.read(number)["dur_ns"].to_pylist()):
            if length > 10**6 or (row == 1000 and number == -2):
                zone = routes.details(keep_waiting, "zones", number, row)
                found[zone["name"]] = zone["self"]
    assert (found.pop("run"), found.pop("loop")) == (None, None)
    assert [type(self_ns) for self_ns in found.values()] == [int]
    loop = routes.locate(keep_waiting, "1000090", "2000000", track=0)
    assert (loop["name"], loop["self"]) == ("loop", 10 + 20 * (STEPS + 10 - 10_001))
    with pytest.raises(tracereel.UsageError, match="`piece` is -99"):
        routes.details(keep_waiting, "zones", -99, 0)
