"""What `sql` prints for DuckDB's rarer types and statements."""

from pathlib import Path

import pytest
from in_process import command
from support import cli_json

import tracereel

NANOSECONDS = "1970-01-01 00:00:00.000000001"


@pytest.fixture(autouse=True)
def trace():
    with tracereel.Writer("t.reel") as writer:
        writer.zone("main", "f", 1, 1)


def test_values():
    expected = {
        "to_seconds(90.5)": "90.5 s",
        "interval '2 days'": "2 days",
        f"{2**128 - 1}::uhugeint": str(2**128 - 1),
        "['101'::bit]": "[101]",
        "10::bignum": "10",
        "[make_timestamp_ns(start_ns)]": [NANOSECONDS],
        "{'t': make_timestamp_ns(start_ns)}": {"t": NANOSECONDS},
        "'12:00:00.123456789'::time_ns": "12:00:00.123456789",
        'start_ns as "a""b"': 1,
    }
    (row,) = cli_json("sql", "t.reel", f"select {', '.join(expected)} from zones")
    assert list(row.values()) == list(expected.values())
    assert list(row)[-1] == 'a"b'


def test_a_decimal_keeps_its_digits():
    query = "select 12345678901234567890.123456789 as a, 1.50 as b"
    printed = command("sql", "t.reel", query, "--format", "csv").stdout
    assert printed == "a,b\n12345678901234567890.123456789,1.5\n"


def test_copy():
    query = "copy (select name from zones) to 'names.csv'"
    assert "COPY" in command("sql", "t.reel", query, "--by-trace", status=2).stderr
    assert not Path("names.csv").exists()
    assert not command("sql", "t.reel", query).stdout.strip()
    assert Path("names.csv").read_text() == "name\nf\n"
