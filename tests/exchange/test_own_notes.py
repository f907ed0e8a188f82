"""What our writers note in a file is checked by name, and our own faults are not bad input."""

import json
from pathlib import Path

import pytest
from support import rows
from test_perfetto_reading import INSTANT, event, opened, packet

import tracereel


def own_json(header, track=None):
    named = {"ph": "M", "name": "thread_name", "tr": {"id": 0} | (track or {})}
    events = [named, {"ph": "X", "name": "a", "ts": 1, "dur": 1}]
    Path("t.json").write_text(json.dumps({"tracereel": header, "traceEvents": events}))
    return tracereel.open("t.json")


@pytest.mark.parametrize(
    ("header", "track", "message"),
    [
        ({"losses": [7]}, {}, "losses in its notes is not an object"),
        ({"losses": [{"count": "7"}]}, {}, '"count" that is not an integer of 64 bits'),
        ({"sites": [{"color": 2**31}]}, {}, '"color" that is not an integer of 32 bits'),
        ({"sites": [{"name": "\ud800"}]}, {}, '"name" that is not a text'),
        ({}, {"pid": [1]}, 'tracks in its notes has a "pid" that is not an integer'),
        ({}, {"tid": True}, '"tid" that is not an integer'),
    ],
)
def test_a_value_that_does_not_fit_its_column_is_named(header, track, message):
    with pytest.raises(tracereel.FormatError, match=f"t.json: a row of .*{message}"):
        own_json(header, track)


def track_with_note(note):
    return packet((60, ((1, 5), (2, "lane"), (1968, note)))), event(1, INSTANT, (11, 5))


@pytest.mark.parametrize("note", ["7", "[[1, 2]]", "{", 7])
def test_a_note_that_is_no_object_is_another_writers(note):
    assert rows(opened(*track_with_note(note), strict=True), "select name from tracks") == [
        ("lane",)
    ]


def test_a_tracks_note_in_perfetto_is_checked_too():
    with pytest.raises(tracereel.FormatError, match='"name" that is not a text'):
        opened(*track_with_note('{"id": 0, "name": 7}'))


@pytest.mark.parametrize("number", [50, 133])
def test_a_number_in_place_of_compressed_packets_is_damage(number):
    with pytest.raises(tracereel.DamageError, match="a number in place of its bytes"):
        opened(event(1, INSTANT), packet((number, 7)), strict=True)


@pytest.mark.parametrize(
    "function",
    [
        "_shared.trace_events.importer.batch_from_rows",
        "_shared.trace_events.roundtrip.checked_row",
        "_perfetto.blocks._all_frames",
    ],
)
@pytest.mark.parametrize("kind", [TypeError, AttributeError, KeyError])
def test_our_own_bug_comes_out_as_it_is(monkeypatch, function, kind):
    def broken(*arguments):
        raise kind("planted")

    monkeypatch.setattr(f"tracereel.formats.{function}", broken)
    packed = [packet((50, b"x"))] if "blocks" in function else []
    with pytest.raises(kind, match="planted"):
        opened(*track_with_note('{"id": 0}'), *packed)
