"""Statements, against a real PostgreSQL that listens only on a socket in its own folder."""

import os
import pwd
import re
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest
from serving import assert_keeps_the_secret, by_start, line_of, origin, record_app
from support import end_of, run

TEXTS = {
    "plain": "select %s as plain",
    "literal": "select ? as literal",
    "many": "select %s as many",
    "bound": "select %s as bound",
    "composed": "select ?, %s as composed",
    "wrapped": "select ? as wrapped",
    "streamed": "select %s as streamed",
    "declared": 'DECLARE "named" CURSOR FOR select pg_sleep(?), %s as declared',
    "failed": "select nonsense as failed",
    "huge": "select ? as huge, ?",
    "padded": "select ? as padded from pg_am",
    "django": "select %s as django",
    "alchemy": "select %(a)s as alchemy",
    "awaited": "select pg_sleep(?), %s as awaited",
    "awaited_many": "select %s as awaited_many",
    "simple": "select pg_sleep(?) as simple",
    "executed": "select $1::text as executed",
    "fetched": "select $1::text as fetched",
    "one_row": "select $1::text as one_row",
    "one_value": "select $1::text as one_value",
    "batch": "select $1::text as batch",
    "prepared": "select $1::text as prepared",
    "scrolled": "select $1::text as scrolled",
    "cancelled": "select pg_sleep(?) as cancelled",
}


def find_program(name):
    installed = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return shutil.which(name) or (installed and installed[-1])


@pytest.fixture(scope="module")
def postgresql():
    initdb, pg_ctl = map(find_program, ("initdb", "pg_ctl"))
    if not initdb or not pg_ctl:
        pytest.skip("PostgreSQL is not installed")
    # Not below pytest's folder, which another user cannot enter.
    with tempfile.TemporaryDirectory(prefix="tracereel-postgresql-", dir="/tmp") as folder:
        options = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        run(initdb, "--no-sync", "-A", "trust", "-U", "postgres", "-E", "UTF8", "data", **options)
        settings = f"-F -c listen_addresses= -k {folder}"
        run(pg_ctl, "start", "-D", "data", "-l", "log", "-o", settings, **options)
        yield folder
        run(pg_ctl, "stop", "-D", "data", "-m", "immediate", **options)


@pytest.fixture(scope="module")
def trace(postgresql, tmp_path_factory):
    return record_app(tmp_path_factory.mktemp("statements"), "statements", postgresql)[0]


@pytest.fixture(scope="module")
def by_column(trace):
    found = defaultdict(list)
    for query in trace.queries.to_pylist():
        for column in re.findall(r" as (\w+)", query["text"]):
            found[column].append(query)
    return found


@pytest.mark.parametrize("column", TEXTS)
def test_each_is_recorded_once_with_its_line(column, by_column):
    (query,) = by_column[column]
    assert (query["text"], query["finished"], query["request"]) == (TEXTS[column], True, None)
    assert origin(query) == line_of("statements", column)


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
def test_async_sqlalchemy_over_a_driver(driver, by_column):
    (query,) = by_column[f"over_{driver}"]
    assert origin(query) == line_of("statements", "over a driver")
    assert query["dur_ns"] >= 50e6


def test_an_awaited_statement_has_its_true_length(by_column):
    assert by_column["awaited"][0]["dur_ns"] >= 50e6
    assert by_column["simple"][0]["dur_ns"] >= 50e6
    assert by_column["cancelled"][0]["dur_ns"] < 30e9


def test_a_stream_ends_before_its_rows_are_consumed(trace, by_column):
    consumed = sorted(trace.instants["ts_ns"].to_pylist())
    for column, time_ns in zip(("streamed", "flowed"), consumed, strict=True):
        (query,) = by_column[column]
        assert end_of(query) <= time_ns
    assert by_column["flowed"][0]["dur_ns"] >= 50e6


@pytest.mark.parametrize(
    ("remark", "text"),
    [
        ("named fetch", 'FETCH FORWARD ALL FROM "named"'),
        ("async fetch", 'FETCH FORWARD ALL FROM "other"'),
        ("asyncpg fetch", "FETCH"),
    ],
)
def test_a_server_side_cursor_takes_its_time_in_the_fetch(remark, text, trace):
    (query,) = [q for q in by_start(trace.queries) if origin(q) == line_of("statements", remark)]
    assert query["text"] == text
    assert query["dur_ns"] >= 50e6


def test_a_task_without_own_code_has_the_line_that_started_it(by_column):
    assert list(map(origin, by_column["gathered"])) == 2 * [line_of("statements", "gathered")]


def test_no_value_is_stored(trace):
    assert_keeps_the_secret(trace.path)
