"""Each command's options and output, on a trace whose numbers are known."""

import csv
import io
import json
import os
import pty
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from in_process import command, command_json
from support import TRACEREEL, cli, cli_json, python

import tracereel

MS = 10**6


@pytest.fixture(autouse=True)
def known(pools):
    with tracereel.Writer("known.reel") as writer:
        writer.zone("main", "run", 0, 100 * MS, file="app.py", line=1)
        for start in (10, 30, 50):
            writer.zone("main", "Parser.parse", start * MS, 10 * MS, file="app.py", line=5)
        writer.zone("worker", "Parser.parse", 0, 40 * MS, file="other.py", line=9)


def column(name, *options):
    return [row[name] for row in command_json("stats", "known.reel", *options)]


def test_stats_has_the_columns_of_the_contract():
    lines = cli("stats", "known.reel", "--format", "csv").stdout.splitlines()
    assert lines[0] == (
        "name,file,line,count,total_ns,self_ns,outer_ns,mean_ns,min_ns,max_ns,std_ns,p50_ns,p99_ns,"
        "unfinished,muted"
    )
    assert lines[1].startswith("run,app.py,1,1,100000000,70000000,100000000,")


@pytest.mark.parametrize(
    ("options", "self_ms"),
    [
        ("", [70, 40, 30]),
        ("--sort count --top 1", [30]),
        ("--thread work*", [40]),
        ("--by name --match ^Par", [70]),
        ("--since 15ms --until 0.035s --thread main --sort name", [10, 10]),
        ("known.reel", [140, 80, 60]),
        ("--tree", [70, 30, 40]),
        ("--callers parse", [40, 30]),
    ],
)
def test_stats_options(options, self_ms):
    assert column("self_ns", *options.split()) == [ms * MS for ms in self_ms]


@pytest.mark.parametrize(("traces", "told"), [(1, "1 unfinished zone;"), (2, "2 unfinished zones")])
def test_a_stuck_call_is_mentioned_though_its_row_is_cut(traces, told):
    events = [{"ph": "B", "name": "stuck", "ts": 0, "pid": 1, "tid": 1}]
    events += [{**events[0], "ph": "X", "name": f"f{n}", "ts": n, "dur": 1} for n in range(40)]
    for n in range(traces):
        Path(f"stuck{n}.json").write_text(json.dumps(events))
    result = command("stats", *(f"stuck{n}.json" for n in range(traces)))
    assert (len(result.stdout.splitlines()), "stuck" in result.stdout) == (1 + 30, False)
    assert told in result.stderr
    assert "unfinished" not in command("stats", "known.reel").stderr


def test_tables_for_people():
    assert re.search(
        r"70.0 ms +100 ms +1 .* run +app.py:1\n", command("stats", "known.reel").stdout
    )
    tree = command("stats", "known.reel", "--tree").stdout.splitlines()
    assert tree[2].index("Parser.parse") == tree[1].index("run") + 2
    info = command("info", "known.reel").stdout
    assert all(fact in info for fact in ("reel 1", "100 ms", "5 zones", "worker"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("stats known.reel --sort speed", "speed"),
        ("stats known.reel --since 5", "unit"),
        ("stats known.reel --since 2s --until 1s", "empty"),
        ("stats known.reel --match (", "regular expression"),
        ("stats known.reel --thread nobody", "'main', 'worker'"),
        ("stats known.reel --callers nobody", "nobody"),
        ("sql known.reel selec", "syntax"),
        ("convert known.reel out.xyz", "out.xyz"),
        ("convert known.reel known.reel", "also the input"),
        ("convert known.reel missing/out.reel", "missing/out.reel"),
        ("record missing.py", "missing.py"),
        ("record --compression gzip -c pass", "gzip"),
    ],
)
def test_bad_usage_gets_one_line(arguments, cause):
    (line,) = cli(*arguments.split(), status=2).stderr.splitlines()
    assert cause in line
    assert os.listdir() == ["known.reel"]


def test_sql():
    query = "select name, sum(dur_ns) as ns from zones group by 1 order by 2"
    assert cli_json("sql", "known.reel", query) == [
        {"name": "Parser.parse", "ns": 70 * MS},
        {"name": "run", "ns": 100 * MS},
    ]
    cli("sql", "known.reel", "copy (select count(*) as n from zones) to 'n.csv'")
    with open("n.csv") as file:
        assert file.read() == "n\n5\n"


def test_convert_cuts_a_part_out():
    command("convert", "known.reel", "part", "--to", "reel", "--until", "20ms", "--thread", "main")
    assert tracereel.open("part").zones["dur_ns"].to_pylist() == [10 * MS, 20 * MS]


def test_record_ends_with_the_hottest_function_and_a_command_that_works():
    code = "import time\ndef slow(): time.sleep(0.1)\nslow()"
    result = cli("record", "-o", "my run.reel", "-c", code)
    lines = result.stderr.strip().splitlines()
    assert result.stdout == ""
    [header] = (number for number, line in enumerate(lines) if line.split()[:1] == ["self"])
    assert "slow" in lines[header + 1]
    assert re.search(r"my run.reel \([\d.]+ (kB|bytes)\)", lines[-4])
    assert "slow" in cli(*shlex.split(lines[-1])[2:]).stdout


def test_python_m():
    assert python("-m", "tracereel", "--version").stdout == f"tracereel {tracereel.__version__}\n"


def test_a_reader_that_leaves_early_causes_no_traceback():
    command = [TRACEREEL, "sql", "known.reel", "from range(1000000)", "--format", "csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize("on_terminal", [True, False])
def test_long_work_shows_a_bar_on_a_terminal_only(on_terminal):
    code = "from tracereel._cli import main, progress_bar as p; p._QUIET_SECONDS = -1; main.main()"
    reader, writer = pty.openpty() if on_terminal else os.pipe()
    command = [sys.executable, "-c", code, "stats", "known.reel", "--format", "csv"]
    environment = os.environ | {"TERM": "xterm"}
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=writer, env=environment)
    os.close(writer)
    shown = b""
    with open(reader, "rb", buffering=0) as screen, suppress(OSError):
        while piece := screen.read(4096):
            shown += piece
    assert (b"Reading zones" in shown) == on_terminal
    assert len(list(csv.reader(io.StringIO(process.communicate()[0].decode())))) == 4


def test_a_word_with_white_space_is_no_option():
    with tracereel.Writer("-old run.reel") as writer:
        writer.zone("t", "f", 0, 1)
    command("convert", "-old run.reel", "new.reel")
    assert command_json("sql", "new.reel", "--note\nselect(1)one") == [{"one": 1}]


def test_everything_that_is_missing_is_named():
    assert "required: TRACE, -o/--output;" in command("merge", status=2).stderr
    assert "expected one argument" in command("merge", "a", "b", "-o", status=2).stderr


def test_values_that_look_like_options():
    with tracereel.Writer("-a.reel") as writer:
        writer.zone("t", "--", 0, 1)
        writer.zone("t", "other", 2, 1)
    for match in (["--match", "--"], ["--match=--"], ["--match", "-+"]):
        result = command("stats", "--format", "csv", *match, "--", "-a.reel")
        assert len(result.stdout.splitlines()) == 2
    assert command_json("sql", "./-a.reel", "--x=1\nselect 1 as one") == [{"one": 1}]
    for words in (["stats", "./-a.reel", "--top", "--"], ["stats", "--bogus"], ["bogus"]):
        assert len(command(*words, status=2).stderr.splitlines()) == 1
