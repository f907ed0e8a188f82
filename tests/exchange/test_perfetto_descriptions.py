"""What a Perfetto trace says of itself: its losses, and the names of its tracks."""

from pathlib import Path

import pytest
from perfetto_tool import ask_perfetto, needs_perfetto
from support import cli, rows
from test_perfetto_reading import COUNTER, INSTANT, THREAD, event, opened, packet

MARK = event(1, INSTANT, (11, 5))
LOSSES = "select count, reason from losses"


def stats(*fields):
    return packet((35, fields))


def test_discarded_chunks_and_dropped_packets_are_losses():
    trace = opened(THREAD, MARK, stats((1, ((2, 10), (18, 900), (19, 3)))), strict=True)
    (chunks, why_chunks), (packets, why_packets) = rows(trace, LOSSES)
    assert (chunks, packets) == (900, 3)
    assert "900 chunks" in why_chunks
    assert "3 packets" in why_packets
    warning = cli("stats", "t.pftrace").stderr
    assert "900 chunks" in warning
    assert "903" not in warning  # Chunks and packets do not add up.


@pytest.mark.parametrize(
    ("field", "count", "words"),
    [
        ((1, ((3, 7), (13, 4096))), 7, "buffer 1: 7 chunks of packets were overwritten"),
        ((1, ((13, 4096),)), None, "4,096 bytes were overwritten"),
        ((1, ((6, 7),)), 7, "patches"),
        ((1, ((9, 7),)), 7, "shared memory"),
        ((1, ((18, 2**64 - 1),)), 2**63 - 1, "discarded"),
        ((8, 7), 7, "chunks"),
        ((9, 7), 7, "patches"),
        ((10, 7), 7, "invalid"),
        ((11, ((4, 7),)), 7, "filtered"),
        ((14, 7), 7, "flushes"),
        ((15, 2), None, "final flush"),
    ],
)
def test_each_counter_of_losses_is_a_row(field, count, words):
    [found] = rows(opened(THREAD, MARK, stats((1, ()), field), strict=True), LOSSES)
    assert found[0] == count
    assert words in found[1]


def test_only_the_last_statistics_count_and_the_other_counters_are_no_losses():
    harmless = [(number, 5) for number in (1, 2, 4, 5, 7, 8, 10, 11, 12, 14, 15, 16, 17, 20)]
    early, late = (stats((1, (*harmless, (18, n))), (12, 4), (13, 4), (15, 1)) for n in (2, 9))
    assert rows(opened(THREAD, early, MARK, late), "select count from losses") == [(9,)]


def described(number, thread=(), process=(), chrome_thread=0, chrome_process=0):
    """A process, and a thread of it that has an event."""
    pid, tid = 100 + number, 1000 + number
    return [
        packet((60, ((1, pid), (3, ((1, pid), *process)), (6, ((1, chrome_process),))))),
        packet((60, ((1, tid), (4, ((1, pid), (2, tid), *thread)), (7, ((1, chrome_thread),))))),
        packet((8, 1), (11, (INSTANT, (11, tid)))),
    ]


def system_names(number):
    process, thread = ((1, 100 + number), (3, "bin")), ((1, 1000 + number), (2, "comm"))
    return packet((8, 1), (2, ((1, process), (2, (*thread, (3, 100 + number))))))


RIVAL_NAMES = [
    *described(60, chrome_thread=1, chrome_process=1),
    *described(61, [(5, "mine")], [(6, "ours")], 1, 1),
    *described(62, [(4, 2)], [(4, 6)]),
    *described(63, chrome_thread=16, process=[(6, "ours")]),
    system_names(63),
    *described(64),
    system_names(64),
]
NAMES = "select name, process from tracks order by tid"


def test_a_thread_or_process_may_be_named_by_its_type():
    assert rows(opened(*RIVAL_NAMES, *described(65, chrome_thread=9999)), NAMES) == [
        ("CrProcessMain", "Browser"),
        ("mine", "ours"),
        ("ChromeIOThread", "Gpu"),
        ("CrRendererMain", "bin"),
        ("comm", "bin"),
        ("Thread 1065", None),
    ]


@needs_perfetto
def test_perfetto_gives_every_type_the_same_name():
    types = [*range(1, 42), 50, 51, 52]
    typed = [p for n in types for p in described(n, chrome_thread=n, chrome_process=min(n, 41))]
    trace = opened(*typed, *RIVAL_NAMES)
    query = """select t.name as thread, p.name from thread t join process p using (upid)
               where tid > 1000 order by tid"""
    assert ask_perfetto(Path("t.pftrace"), query) == [rows(trace, NAMES)]


def test_two_counters_of_one_name_are_two_series():
    counters = [packet((60, ((1, uuid), (5, 5), (2, "queue"), (8, ())))) for uuid in (6, 7)]
    values = [event(ts, COUNTER, (11, u), (30, v)) for ts in (1, 2) for u, v in ((6, 1), (7, 100))]
    query = "select name, list(int_value) from counters group by 1 order by 1"
    assert rows(opened(THREAD, *counters, *values), query) == [
        ("queue", [1, 1]),
        ("queue (2)", [100, 100]),
    ]
