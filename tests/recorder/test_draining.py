"""The collector's loops give the zones that plain Python makes of the same events."""

import random
import struct
from array import array
from fractions import Fraction

import pytest

from tracereel._collector._drain import Stack, ZoneSink
from tracereel._collector._pool import Pool, TickConverter

CALL, RETURN = 0, 1
SLOTS = 1020
SITES = array("i", [-1, *range(300, 0, -1)])
TRACK = 7


def pool_of(events):
    """As pool.h lays it out."""
    memory = bytearray(b"tlrpool1".ljust(4096, b"\0"))
    for first in range(0, len(events), SLOTS):
        slots = b"".join(
            struct.pack("<QIi", ticks, site, level << 4 | kind)
            for ticks, site, level, kind in events[first : first + SLOTS]
        )
        memory += bytes(64) + slots.ljust(16 * SLOTS, b"\0")
    return Pool(memory)


def random_calls(count, ticks, longest_step):
    """Now and then the clock steps back, as it may between cores."""
    chance, events, running = random.Random(count), [], []
    while count or running:
        ticks += chance.randrange(-longest_step // 10, longest_step)
        if count and chance.random() < (0.55 if len(running) < 40 else 0.4):
            running.append(chance.randrange(1, len(SITES)))
            events.append((ticks, running[-1], len(running), CALL))
            count -= 1
        elif running:
            events.append((ticks, running[-1], len(running), RETURN))
            running.pop()
    return events


def expected_zones(events, line, shortest_ns):
    zones, running, now, slope = [], [], 0, Fraction(line.slope)
    for ticks, site, _, kind in events:
        ns = line.ns + int((ticks - line.ticks) * slope)
        now = max(now, (ns + 5) // 10 * 10)
        if kind == CALL:
            running.append([now, 0])
            continue
        start, covered = running.pop()
        if (dur := now - start) >= shortest_ns:
            zones.append((TRACK, SITES[site], start, dur, dur - covered, len(running), 1))
            if running:
                running[-1][1] += dur
    return zones


def drained(events, line, shortest_ns=0):
    """The zones, the sink, and the stack as its changes tell it after each chunk."""
    pool, sink, told = pool_of(events), ZoneSink(), []
    sink.shortest_ns = shortest_ns
    stack = Stack(TRACK, sink, None)
    for index, first in enumerate(range(0, len(events), SLOTS)):
        stack.feed(pool, index, 0, min(SLOTS, len(events) - first), SITES, line)
        if changes := stack.changes():
            told[changes[0] :] = changes[1]
        assert told == stack.zones()
    zones = []
    for (rows, *columns), _ in sink.take():
        typed = (
            memoryview(c).cast(kind)[:rows] for c, kind in zip(columns, "iiqqqiB", strict=True)
        )
        zones += zip(*typed, strict=True)
    return zones, sink, stack


@pytest.mark.parametrize(
    ("calls", "slope", "longest_step", "shortest_ns"),
    [
        (70_000, 0.3851, 300, 0),  # more than a batch
        (3000, 1.0, 30, 0),  # Many times are halfway between two steps.
        (3001, 0.3851, 300, 200),
        (3002, 0.25, 2**30, 0),  # hours from the clock's known moment
        (3003, 41.0, 30, 0),
    ],
)
def test_calls_become_zones(calls, slope, longest_step, shortest_ns):
    line = TickConverter(10**12, 10**15 + calls, slope)
    events = random_calls(calls, line.ticks - 50 * longest_step, longest_step)
    zones, sink, stack = drained(events, line, shortest_ns)
    expected = expected_zones(events, line, shortest_ns)
    assert zones == expected
    totals = {}
    for _, site, _, dur, self_ns, _, _ in expected:
        count, total, own = totals.get(site, (0, 0, 0))
        totals[site] = count + 1, total + dur, own + self_ns
    assert (sink.site_totals(), sink.call_count, stack.faults) == (totals, calls, 0)


@pytest.mark.parametrize("site", [0, len(SITES), 2**32 - 1])
def test_an_unknown_site_among_plain_calls_is_a_fault(site):
    events = [(10, 1, 1, CALL), (20, 2, 2, CALL), (30, 2, 2, RETURN), (40, site, 2, CALL)]
    events += [(50, site, 2, RETURN), (60, 1, 1, RETURN)]
    zones, _, stack = drained(events, TickConverter(0, 0, 1.0))
    assert zones == [(TRACK, 299, 20, 10, 10, 1, 1), (TRACK, 300, 10, 50, 40, 0, 1)]
    assert stack.faults == 2
