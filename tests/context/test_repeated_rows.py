"""A row that is copied from an earlier one has its own time, track and request."""

import json
import struct
from array import array

from tracereel._collector._pool import Pool, TickConverter
from tracereel._collector.context.stream import ContextStream
from tracereel._collector.process_state import ProcessState
from tracereel._collector.tables import Tables

NOTE, ROW_END, WHOLE = 7, 9, 3
SQL = "select a from b where c = 5"
MASKED = "select a from b where c = ?"


def field(value):
    if isinstance(value, str):
        return b"s" + struct.pack("<Q", len(value.encode())) + value.encode()
    return b"n" if value is None else b"i" + struct.pack("<q", value)


def note(time_ns, *fields):
    data = b"".join(map(field, fields))
    return (
        struct.pack("<QIi", time_ns, len(data), WHOLE << 4 | NOTE) + data + bytes(-len(data) % 16)
    )


def end(time_ns, row, status=0):
    return struct.pack("<QIi", time_ns, row, status << 4 | ROW_END)


def feed(process, track, *events):
    """Returns the number of faults."""
    slots, stream = b"".join(events), ContextStream(process, 1, track)
    pool = Pool(bytearray(b"tlrpool1".ljust(4096 + 64, b"\0") + slots).ljust(1 << 20, b"\0"))
    stream.stack.feed(pool, 0, 0, len(slots) // 16, array("i", [0]), TickConverter(0, 0, 1.0))
    return stream.stack.faults


def stored(tables):
    payloads = [make() for make in tables.take_chunks()]
    return {payload.table: json.loads(payload.raw) for payload in payloads}


def test_queries_of_several_threads_and_processes():
    tables = Tables()
    one, other = ProcessState(tables, 1, None), ProcessState(tables, 2, None)
    feed(one, 0, note(10, "query", 1, 4, "ü.py", 7, SQL), end(30, 1))
    feed(one, 1, note(40, "query", 2, 5, "ü.py", 7, SQL), end(70, 2))
    feed(one, 1, note(80, "query", 3, 0, "ü.py", 7, SQL), end(80, 3))
    feed(one, 1, note(90, "query", 4, 5, "ü.py", 8, SQL), end(100, 4))
    feed(other, 2, note(20, "query", 1, 4, "ü.py", 7, SQL), end(70, 1))
    assert stored(tables)["queries"] == {
        "track": [0, 1, 1, 1, 2],
        "start_ns": [10, 40, 80, 90, 20],
        "name": [MASKED] * 5,
        "text": [MASKED] * 5,
        "request": [4, 5, None, 5, 10**12 + 4],
        "file": ["ü.py"] * 5,
        "line": [7, 7, 7, 8, 7],
        "dur_ns": [20, 30, 0, 10, 50],
        "finished": [True] * 5,
    }


def test_a_copy_lacks_what_the_earlier_row_learned_later():
    process = ProcessState(tables := Tables(), 1, None)
    first = note(10, "request", 1, 1, "GET", "/a", None), note(20, "route", 1, None, "/<x>")
    second = note(40, "request", 2, 2, "GET", "/a", None)
    feed(process, 0, *first, end(30, 1, 200), second, end(50, 2))
    requests = stored(tables)["requests"]
    assert requests["name"] == ["GET /<x>", "GET (no route)"]
    assert (requests["id"], requests["status"]) == ([1, 2], [200, None])


def test_a_bad_note_is_a_fault_each_time():
    process = ProcessState(tables := Tables(), 1, None)
    good = note(10, "query", 1, 1, "a.py", 7, SQL)
    bad_line, bad_request = (note(20, "query", 1, *x, SQL) for x in [(1, "a", -1), (-1, "a.py", 7)])
    assert feed(process, 0, good, bad_line, bad_line, bad_request, end(30, 1)) == 3
    assert stored(tables)["queries"]["start_ns"] == [10]
