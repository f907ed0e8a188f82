"""Users' text stays text."""

import csv
import io
import os
import subprocess

import pytest
from support import OUTPUT, TRACEREEL, cli, cli_json, record

import tracereel

ESCAPES = "\x1b[2J\x1b]0;title\x07\x9b\u202e[red]"
FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1"]
NAMES = [ESCAPES, *FORMULAS, "'; drop table zones; --", 'a,"b"\nc', "名前", "nul\0"]


@pytest.fixture
def odd_names(pools):
    with tracereel.Writer(OUTPUT) as writer:
        for number, name in enumerate(NAMES):
            writer.zone(ESCAPES, name, 10 * number, 5, file=ESCAPES)
        writer.zone(ESCAPES, ESCAPES, 1000, None, text=ESCAPES)


def assert_harmless(text):
    assert r"\x1b[2J" in text
    assert "[red]" in text
    assert not set(text) & set("\x1b\x07\x9b\u202e\0")


@pytest.mark.parametrize(
    "command", [["stats"], ["stats", "--tree"], ["info"], ["sql", "select name from zones"]]
)
def test_control_characters_do_not_reach_a_terminal(odd_names, command):
    assert_harmless(cli(command[0], OUTPUT, *command[1:]).stdout)


def test_nor_through_the_summary_or_an_error():
    code = f"import tracereel\nwith tracereel.zone({ESCAPES!r}): pass"
    assert_harmless(cli("record", "--manual", "-c", code).stderr)
    assert_harmless(cli("info", ESCAPES, status=2).stderr)


def test_json_and_sql_keep_names_exactly(odd_names):
    assert {row["name"] for row in cli_json("stats", OUTPUT)} == set(NAMES)
    trace = tracereel.open(OUTPUT)
    for name in NAMES:
        assert len(trace.sql("from zones where name = ? and finished", [name])) == 1
        assert trace.callers(name)["count"].to_pylist() == [1]


def test_csv_disarms_formulas_and_leaves_numbers_alone(odd_names):
    command = [TRACEREEL, "sql", OUTPUT, "select name, -1, -1.5 from zones", "--format", "csv"]
    _, *rows = csv.reader(io.StringIO(subprocess.check_output(command).decode(), newline=""))
    assert {row[0] for row in rows} == {f"'{n}" if n in FORMULAS else n for n in NAMES}
    assert {tuple(row[1:]) for row in rows} == {("-1", "-1.5")}


def test_a_script_whose_name_is_not_utf8():
    name = os.fsdecode(b"caf\xe9.py")
    with open(name, "w") as file:
        file.write("def f(): pass\nf()")
    (row,) = record(name).stats(match="^f$").to_pylist()
    assert row["file"].endswith(r"caf\udce9.py")
    cli("info", OUTPUT)
    cli("convert", OUTPUT, "copy.reel")
