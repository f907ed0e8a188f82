"""Chunks of samples: against their specification, in a time range, and when damaged."""

import random
from pathlib import Path

import pytest
import spec_reader
from support import DATA, OUTPUT, warnings_said

import tracereel
from tracereel.formats._reel import sample_encoding
from tracereel.formats._reel.appender import Appender, parse_settings
from tracereel.formats._reel.payloads import Payload
from tracereel.formats._reel.sample_encoding import REASONS, SampleEncoder

MS, SECOND = 10**6, 10**9
CHUNKS, ROWS, SITES = 70, 20, 9


def made_up_rows(chance, second):
    for number in range(ROWS):
        count = chance.choice([1, 1, 4])
        first_ns = second * SECOND + number * 50 * MS + 10_000 * chance.randrange(100)
        times = first_ns, first_ns + (count - 1) * 10 * MS, count, count + chance.randrange(2)
        depth = chance.randint(1, 6)
        stack = tuple(
            (chance.randrange(SITES), chance.choice([0, 7, 70_000])) for _ in range(depth)
        )
        holder = chance.choice([None, 0, 2]), chance.choice([None, (0, 0), (8, 300)])
        lock = chance.choice([None, 1, 500])
        wait = chance.choice(REASONS), lock, *holder, number % 2 == 1
        yield chance.randrange(3), *times, stack, *wait


def write(change=lambda payload: payload, chunks=CHUNKS):
    """Returns the rows, with the columns of `samples`."""
    chance, encoder, expected = random.Random(1), SampleEncoder(10 * MS), []
    with open(OUTPUT, "wb") as file, Appender(file, parse_settings()) as appender:
        appender.define("tracks", [{"id": id_, "kind": "thread", "name": "t"} for id_ in range(3)])
        appender.define("sites", [{"id": id_, "name": f"f{id_}"} for id_ in range(SITES)])
        for second in range(1, chunks + 1):
            rows = list(made_up_rows(chance, second))
            expected += map(as_columns, rows)
            for payload in filter(None, map(change, encoder.encode(rows))):
                appender.add(Payload, *payload)
        appender.finish()
    return expected


def as_columns(row):
    track, first_ns, last_ns, count, intervals, stack, *wait = row
    reason, lock, holder_track, place, timed = wait
    sites, lines = map(list, zip(*reversed(stack), strict=True))
    found = {"track": track, "ts_ns": first_ns, "last_ns": last_ns, "count": count}
    found |= {"weight_ns": intervals * 10 * MS, "stack": sites, "lines": lines, "lock": lock}
    found |= {"waiting": reason is not None, "reason": reason, "holder_track": holder_track}
    found["timed"] = timed if reason == "lock" else None
    return found | dict(zip(("holder_site", "holder_line"), place or (None, None), strict=True))


def by_time(rows):
    return sorted(rows, key=lambda row: row["ts_ns"])


def read(**part):
    return by_time(tracereel.open(OUTPUT).batches("samples", **part).read_all().to_pylist())


@pytest.mark.parametrize("most_frames", [sample_encoding.MOST_FRAMES, 4096 + 50])
def test_both_readers_give_what_was_written(monkeypatch, most_frames):
    monkeypatch.setattr(sample_encoding, "MOST_FRAMES", most_frames)
    expected = write()
    assert read() == expected
    assert by_time(spec_reader.samples(Path(OUTPUT).read_bytes())) == expected


def test_a_stored_recording_keeps_its_samples():
    """The file is of tests/programs/waits_in_every_way.py."""
    path = DATA / "sampled.reel"
    trace = tracereel.open(path, strict=True)
    assert trace.samples.to_pylist() == list(spec_reader.samples(path.read_bytes()))
    assert sum(trace.samples["count"].to_pylist()) == trace.metadata["sampling"]["taken"] > 500


def test_a_time_range_in_the_middle_of_a_series_has_its_stacks():
    expected = write()
    assert read(since="29.999s", until="31.999s") == expected[30 * ROWS : 32 * ROWS]


def test_a_lost_chunk_costs_the_rest_of_its_series_and_no_more():
    expected = write(lambda payload: None if payload.time_range[0] // SECOND == 51 else payload)
    with warnings_said() as said:
        assert read() == expected[: 50 * ROWS] + expected[60 * ROWS :]
    assert "its stacks were in a chunk that is lost" in said[0]


def test_no_change_to_a_payload_is_worse_than_damage():
    chance = random.Random(2)

    def change(payload):
        raw = bytearray(payload.raw)
        if payload.time_range[0] // SECOND == 2:
            raw[chance.randrange(len(raw))] = chance.choice([0, 1, 0x80, 0xFF])
        return payload._replace(raw=bytes(raw))

    with warnings_said() as said:
        for _ in range(150):
            write(change, chunks=3)
            assert all(0 <= site < SITES for row in read() for site in row["stack"])
    assert len(set(said)) > 5
