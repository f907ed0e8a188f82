"""The tables of context outside recording, on a trace whose answers are known by arithmetic."""

import csv
import io

import pytest
from in_process import command, command_json
from support import DATA, rows, warnings_said, whole_trace

import tracereel
from tracereel._columnar.trace_builder import TraceBuilder
from tracereel._model.schemas import CONTEXT_TABLES, SCHEMAS
from tracereel._util.wording import short_statement
from tracereel.formats import ctf
from tracereel.formats._registry import writer_for

LOOP, WORKER = 0, 1
ORDERS, HEALTH, HUNG = "GET /users/{u}/orders", "GET /health", "POST /hang"
ITEMS = "SELECT items.id AS items_id, items.price FROM items WHERE ? = items.order_id"
START = 1_000_000


def service(with_activity=True):
    """Request n for orders begins at n ms, takes n * 10 us, and runs n queries in a thread."""
    trace = TraceBuilder("web")

    def add(table, **row):
        trace.add(table, tuple(map(row.get, SCHEMAS[table].names)))

    def timed(table, name, start_ns, dur_ns, **row):
        times = {"start_ns": START + start_ns, "dur_ns": dur_ns}
        add(table, **{"track": LOOP, "name": name, "text": name, "finished": True} | times | row)

    add("tracks", id=LOOP, kind="thread", name="loop", pid=7, tid=7)
    add("tracks", id=WORKER, kind="thread", name="worker", pid=7, tid=8)
    add("sites", id=0, name="serve")
    add("sites", id=1, name="orders")
    trace.add("zones", (LOOP, 0, None, START, 20_000_000))
    timed("imports", "json", -START - 500, 300, file="web.py", line=1)
    timed("collections", None, 30_000_000, 100_000, generation=2, collected=5)
    for n in range(1, 11):
        trace.add("zones", (WORKER, 1, None, START + n * 1_000_000 + 10, n * 9000))
    if not with_activity:
        return trace
    for n in range(1, 11):
        at, path, status = n * 1_000_000, f"GET /users/{n}/orders", 500 if n > 8 else 200
        timed("requests", ORDERS, at, n * 10_000, id=n, text=path, status=status)
        timed("request_work", None, at + 5, n * 9500, track=WORKER, request=n)
        for k in range(n):
            place = {"file": "web.py", "line": 21}
            timed("queries", ITEMS, at + 100 + k * 5000, 1000, track=WORKER, request=n, **place)
    timed("requests", HEALTH, 11_000_000, 700, id=11, status=404)
    timed("requests", HUNG, 12_000_000, 8_000_000, id=12, finished=False)
    timed("queries", "COMMIT", 100, 10, file="web.py", line=5)
    timed("queries", "COMMIT", 200, 30, file="web.py", line=6)
    stuck = {"finished": False, "request": 12, "file": "web.py", "line": 40}
    timed("queries", "LOCK TABLE items", 13_000_000, 7_000_000, **stuck)
    for status in (200, 404, 503, None):
        timed("http_calls", "GET rates:80", 300, 50, status=status, file="web.py", line=30)
    return trace


def written(source, path):
    writer_for(path, None, {})(source, path)
    source.close()
    return path


@pytest.fixture
def web():
    return written(service(), "web.reel")


def by_name(*arguments):
    return {row.pop("name"): row for row in command_json("stats", *arguments)}


def test_stats_of_requests(web):
    found = by_name(web, "--of", "requests")
    assert list(found) == [ORDERS, HEALTH, HUNG]
    assert found[ORDERS] == {"count": 10, "total_ns": 550_000, "mean_ns": 55_000} | {
        "min_ns": 10_000,
        "max_ns": 100_000,
        "std_ns": 30_277,
        "p50_ns": 50_000,
        "p90_ns": 90_000,
        "p95_ns": 100_000,
        "p99_ns": 100_000,
        "unfinished": 0,
        "errors": 2,
        "mean_queries": 5.5,
        "max_queries": 10,
    }
    assert (found[HEALTH]["errors"], found[HEALTH]["mean_queries"]) == (0, 0)
    known = {name: value for name, value in found[HUNG].items() if value is not None}
    assert known == {"count": 0, "total_ns": 0, "unfinished": 1, "errors": 0}


def test_stats_of_queries_calls_and_imports(web):
    def summary(of, *options):
        found = by_name(web, "--of", of, *options)
        return {
            name: (r["count"], r["total_ns"], r["file"], r["line"]) for name, r in found.items()
        }

    assert summary("queries") == {
        ITEMS: (55, 55_000, "web.py", 21),
        "COMMIT": (2, 40, None, None),
        "LOCK TABLE items": (0, 0, "web.py", 40),
    }
    assert summary("queries", "--match", "price", "--by", "name") == {
        ITEMS: (55, 55_000, None, None)
    }
    assert list(summary("queries", "--sort", "unfinished", "--top", "1")) == ["LOCK TABLE items"]
    assert summary("queries", "--slowest", "orders") == {ITEMS: (10, 10_000, "web.py", 21)}
    assert summary("imports") == {"json": (1, 300, "web.py", 1)}
    assert summary("http_calls") == {"GET rates:80": (4, 200, "web.py", 30)}
    assert whole_trace(web).stats(of="http_calls")["errors"].to_pylist() == [2]


def test_tables_for_people_shorten_statements_and_csv_does_not(web):
    header, first, *_ = command("stats", web, "--of", "queries").stdout.splitlines()
    assert " ".join(header.split()) == "total count mean p50 p99 max unfinished where name"
    assert first.endswith("web.py:21  SELECT ... FROM items WHERE ? = items.order_id")
    text = command("stats", web, "--of", "queries", "--format", "csv").stdout
    assert next(csv.DictReader(io.StringIO(text)))["name"] == ITEMS
    header, first, *_ = command(
        "stats", web, "--of", "requests", "--sort", "p90"
    ).stdout.splitlines()
    assert "p90" in header
    assert " 5.5 " in first
    assert first.endswith(ORDERS)


@pytest.mark.parametrize(
    ("statement", "short"),
    [
        ("SELECT count(*) FROM t", None),
        ("SELECT pg_catalog.version(), current_schema()", None),
        ('SELECT EXTRACT(year FROM made), "from", b FROM t', "SELECT ... FROM t"),
        (
            "select count(*) from (select t.first, t.second, t.third from t) s",
            "select count(*) from (select ... from t) s",
        ),
        (
            "INSERT INTO t (first, second, third, fourth) VALUES (?, ?) RETURNING id",
            "INSERT INTO t (...) VALUES (?, ?) RETURNING id",
        ),
        ("UPDATE t SET first = ?, second = ? WHERE id = ?", "UPDATE t SET ... WHERE id = ?"),
        (")) SELECT (", None),
    ],
)
def test_short_statements(statement, short):
    assert short_statement(statement) == (short or statement)


def test_a_request_in_a_part_keeps_all_its_queries(web):
    # The range ends after the third query of the fourth request.
    found = by_name(web, "--of", "requests", "--since", "3500us", "--until", "4011us")
    assert [(row["count"], row["max_queries"]) for row in found.values()] == [(1, 4)]
    assert by_name(web, "--of", "requests", "--thread", "loop")[ORDERS]["mean_queries"] == 5.5


def test_a_thread_keeps_the_requests_that_it_worked_for(web):
    command("convert", web, "part.reel", "--thread", "worker", "--since", "8500us")
    part = whole_trace("part.reel")
    assert part.requests["id"].to_pylist() == [9, 10]
    assert (len(part.queries), len(part.request_work), len(part.http_calls)) == (19, 2, 0)


@pytest.mark.parametrize("copy", ["copy.reel", "copy.parquet", "copy.ctf"])
def test_formats_that_hold_context_keep_it_and_the_time_range(web, copy):
    assert "warning" not in command("convert", web, copy, "--to", copy[5:]).stderr
    original, trace = whole_trace(web), whole_trace(copy)
    for table in CONTEXT_TABLES:
        query = f"from {table} order by all"
        assert rows(trace, query) == rows(original, query) != []
    facts = command_json("info", copy)
    assert (facts["start_ns"], facts["end_ns"]) == (START, START + 20_000_000)


@pytest.mark.parametrize("extension", ["json", "pftrace", "tracy", "prof", "folded", "pstats"])
def test_other_formats_name_only_the_activity_that_they_leave_out(web, extension):
    said = command("convert", web, f"web.{extension}").stderr
    assert "left out: 12 requests, 58 queries, 4 http_calls\n" in said
    script = written(service(with_activity=False), "script.reel")
    assert "warning" not in command("convert", script, f"script.{extension}").stderr


def test_older_files_have_no_context():
    for path in (DATA / "parquet-1", *DATA.glob("version-1*.reel")):
        with warnings_said():
            trace = tracereel.open(path)
        assert [len(getattr(trace, table)) for table in CONTEXT_TABLES] == [0] * 6
        assert len(trace.stats(of="requests")) == 0


def test_merged_traces_keep_their_requests_apart(web):
    # This part has the query of the last request, but not that request.
    first = service(with_activity=False)
    first.add("queries", (LOOP, "SELECT ?", "SELECT ?", START, 1, True, 3))
    command("merge", written(first, "first.reel"), web, web, "-o", "all.reel", "--align", "start")
    merged = whole_trace("all.reel")
    assert rows(merged, "select count(*), count(distinct id) from requests") == [(24, 24)]
    query = """select count(*), count(distinct r.id), bool_and(a.pid = b.pid and b.name = 'worker')
               from requests r join queries q on q.request = r.id
               join tracks a on a.id = r.track join tracks b on b.id = q.track where r.name = ?"""
    assert rows(merged, query, ORDERS) == [(110, 20, True)]


def test_many_traces(web):
    both = web, written(service(), "twin.reel")
    summed = by_name(*both, "--of", "requests")[ORDERS]
    assert (summed["count"], summed["errors"], summed["max_queries"]) == (20, 4, 10)
    traces = tracereel.open_many(both, jobs=1)
    each = traces.stats(of="queries", by_trace=True, top=1).to_pylist()
    assert {(row["trace"], row["count"]) for row in each} == {(web, 55), ("twin.reel", 55)}
    query = "select count(*) as n from requests r join queries q on q.request = r.id"
    assert traces.sql(query)["n"].to_pylist() == [2 * 56]
    lines = command("stats", *both, "--of", "queries", "--by-trace", "--jobs", "1").stdout
    assert lines.splitlines()[0].split()[-3:] == ["trace", "where", "name"]


def test_info_counts_context_and_lists_what_was_running(web):
    text = command("info", web).stdout
    assert "12 requests, 10 request_work, 58 queries, 4 http_calls, 1 import, 1 collection" in text
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert lines[lines.index("Requests still running") + 2] == f"8.00 ms {HUNG} loop"
    assert lines[lines.index("Queries still running") + 2] == "7.00 ms LOCK TABLE items web.py:40"
    running = command_json("info", web)["unfinished_context"]
    assert [row["id"] for row in running["requests"]] == [12]
    assert running["http_calls"] == []


@pytest.mark.parametrize("path", ["bad.reel", "bad.parquet"])
def test_rows_that_make_no_sense_are_damage(path):
    trace = service(with_activity=False)
    trace.add("requests", (1, LOOP, HEALTH, "", START, 1, True))
    trace.add("requests", (None, LOOP, "no id", "", START, 1, True))
    trace.add("queries", (2, "no such track", "", START, 1, True))
    trace.add("http_calls", (LOOP, "negative", "", START, -1, True))
    trace.add("request_work", (None, LOOP, START, 1))
    faults = command("check", written(trace, path), status=1).stdout
    for table in ("requests", "queries", "http_calls", "request_work"):
        assert f"1 {table} in batch 0 lack a value" in faults
    assert list(by_name(path, "--of", "requests")) == [HEALTH]


def test_a_trace_of_nothing_but_context_has_parts_and_a_report():
    trace = TraceBuilder("bare")
    trace.add("tracks", (0, "thread", "main"))
    for n in range(3):
        trace.add("requests", (n, 0, HEALTH, HEALTH, START + 1000 * n, 10, True))
    path = written(trace, "bare.reel")
    assert by_name(path, "--of", "requests", "--since", "500ns")[HEALTH]["count"] == 2
    command("report", path, "-o", "bare.html")


def test_raw_events_keep_a_name_that_context_does_not_use():
    with ctf.Writer("ctf") as writer:
        writer.stream_type("main").event_type("queries", {"rows": "i32"}).add(5, {"rows": 7})
    assert rows(tracereel.open("ctf"), "select rows from queries") == [(7,)]
