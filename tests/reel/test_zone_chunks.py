"""Any rows come back from a zones chunk, whichever of the encoder's paths they take."""

import random
from array import array
from types import SimpleNamespace

import pytest
import spec_reader

from tracereel._model.rows import ZoneColumns
from tracereel.formats._reel.payloads import zones_payload

NAMES = ZoneColumns._fields[1:]


def nested_zones(count, unit):
    chance, zones, running, now = random.Random(unit), [], [], 10**15
    while len(zones) < count:
        now += unit * chance.choice([0, 1, 2, 3, 5, 127, 128, 300, 32_767, 32_768])
        if not running or chance.random() < 0.5:
            running.append([now, 0])
            continue
        start, covered = running.pop()
        values = (
            0,
            chance.randrange(700),
            start,
            now - start,
            now - start - covered,
            len(running),
            1,
        )
        zones.append(dict(zip(NAMES, values, strict=True)))
        if running:
            running[-1][1] += now - start
    return zones


def unit_after_round_trip(zones):
    columns = (
        array(kind, [zone[name] for zone in zones])
        for name, kind in zip(NAMES, "iiqqqiB", strict=True)
    )
    payload = zones_payload(ZoneColumns(len(zones), *columns), {})
    chunk = SimpleNamespace(payload=payload.raw, rows=payload.rows, start=payload.time_range[0])
    assert [{name: zone[name] for name in NAMES} for zone in spec_reader.zones(chunk)] == zones
    return int.from_bytes(spec_reader.sections_of(chunk)[0], "little")


@pytest.mark.parametrize("unit", [1, 10, 64, 1000])
def test_plain_rows(unit):
    assert unit_after_round_trip(nested_zones(1500, unit)) == unit


@pytest.mark.parametrize(
    ("name", "change", "unit"),
    [
        ("track", 300, 10),
        ("site", 70_000, 10),
        ("depth", 40_000, 10),
        ("depth", 2, 10),
        ("finished", -1, 10),
        ("start_ns", -(10**9), 10),
        ("start_ns", 5, 5),
        ("dur_ns", 10**17, 10),
        ("dur_ns", 2, 2),
        ("self_ns", 10, 10),
        ("self_ns", 1, 1),
    ],
)
def test_odd_rows_among_plain_ones(name, change, unit):
    zones = nested_zones(800, 10)
    for row in (511, 512, 600, 799):
        zones[row][name] += change
    assert unit_after_round_trip(zones) == unit


def test_rows_that_only_get_deeper():
    zones = [zone | {"depth": row} for row, zone in enumerate(nested_zones(1500, 10))]
    assert unit_after_round_trip([zone | {"self_ns": zone["dur_ns"]} for zone in zones]) == 10
