"""`stats --of lines`: its rows, its table for people, and a function's source."""

import csv
import io
import os
import time
from collections import Counter
from pathlib import Path

import pytest
from in_process import command, command_json
from sampled_scenes import MS, SampledScene
from support import DATA

import tracereel

TRACY = DATA / "tracy/demo-0.11.1-sampled.tracy"
SOURCE = """\
import codec

@cached
def load(path):
    # café
    text = read(path)
    rows = [codec.decode(line) for line in text]
    return rows

def other():
    pass
"""


def in_ms(table, column):
    return {(r["name"], r["line"]): r[column] / MS for r in table.to_pylist() if r[column]}


def job(path="scene.reel", file="job.py", **metadata):
    scene = SampledScene(**metadata)
    scene.places["load"] = os.path.abspath(file), 3
    scene.places["load.<locals>.<listcomp>"] = os.path.abspath(file), 7
    with scene.inside("main", line=20):
        with scene.inside("load"):
            scene.wait(1, line=8)
        scene.at_line(21)
        with scene.inside("load"):
            scene.wait(30, line=6, reason="io")
            scene.wait(2)
            scene.wait(7, line=7)
            with scene.inside("load.<locals>.<listcomp>", line=7):  # noqa: SIM117
                with scene.inside("codec/core:decode", line=101):
                    scene.wait(10)
                    with scene.frame("/lib/libz.so:inflate", line=0):
                        scene.wait(50)
    return scene.open(path)


def listing(*arguments):
    """For each line that is shown, the words before its number and the text after it."""
    result = command("stats", "scene.reel", "--of", "lines", *arguments)
    _title, header, *rows = result.stdout.partition("\n\n")[0].splitlines()
    end = header.index("line") + 4
    shown = {row[:end].split()[-1]: (row[:end].split()[:-1], row[end + 2 :]) for row in rows}
    return shown, result.stderr


def test_each_line_has_its_own_time_and_that_of_its_callees():
    table = job().stats(of="lines")
    own = {("decode", 101): 60, ("load", 6): 32, ("load", 7): 7, ("load", 8): 1}
    assert list(in_ms(table, "self_ns").items()) == list(own.items())
    callers = {("main", 20): 1, ("main", 21): 99, ("load.<locals>.<listcomp>", 7): 60}
    assert in_ms(table, "total_ns") == own | callers | {("load", 7): 67}
    reading = table.to_pylist()[1]
    assert (reading["samples"], reading["self_percent"], reading["reason"]) == (32, 32, "io")
    assert (reading["running_ns"], reading["wait_ns"]) == (2 * MS, 30 * MS)
    assert command_json("stats", "scene.reel", "--of", "lines") == table.to_pylist()


def test_a_librarys_time_goes_to_the_own_line_that_called_it():
    own = {("load.<locals>.<listcomp>", 7): 60, ("load", 6): 32, ("load", 7): 7, ("load", 8): 1}
    assert in_ms(job().stats(of="lines", mine=True), "self_ns") == own


def test_people_also_see_their_own_lines_if_libraries_have_most_of_the_time():
    job()
    first, own = command("stats", "scene.reel", "--of", "lines").stdout.split("\n\n")
    assert "decode" in first.splitlines()[1]
    assert own.splitlines()[2].split()[:3] == ["60.0", "ms", "60.0%"]
    assert "job.py:7" in own.splitlines()[2]
    assert "\n\n" not in command("stats", "scene.reel", "--of", "lines", "--until", "45ms").stdout


def test_a_recursion_counts_once_for_a_line():
    scene = SampledScene()
    with scene.inside("walk", line=7), scene.inside("walk", line=7), scene.inside("walk"):
        scene.wait(3, line=7)
        scene.wait(4, line=8)
    assert in_ms(scene.open().stats(of="lines"), "total_ns") == {("walk", 7): 7, ("walk", 8): 4}


def test_no_time_is_lost_to_stacks_without_python():
    scene = SampledScene()
    scene.wait(2)
    with scene.frame("/lib/libc.so:clone", line=0), scene.frame("/lib/libblas.so:dgemm", line=0):
        scene.wait(3)
    scene._add("samples", track=0, ts_ns=scene.now, stack=[99], lines=[1], weight_ns=4 * MS)
    expected = {("dgemm", None): 3, ("(no recorded code)", None): 6}
    assert in_ms(scene.open().stats(of="lines"), "self_ns") == expected


def test_rows_can_be_grouped_sorted_and_chosen():
    trace = job()
    by_name = in_ms(trace.stats(of="lines", by="name"), "self_ns")
    assert by_name == {("decode", None): 60, ("load", None): 40}
    assert trace.stats(of="lines", sort="total", top=1)["line"].to_pylist() == [21]
    assert trace.stats(of="lines", match="^load$", sort="line")["line"].to_pylist() == [6, 7, 8]
    assert trace.callees("load", of="lines")["line"].to_pylist() == [7, 6, 8]
    assert ("load", 8) not in in_ms(trace.stats(of="lines", slowest="load"), "self_ns")
    with pytest.raises(tracereel.UsageError, match="cannot sort by 'mean'"):
        trace.stats(of="lines", sort="mean")


def test_several_traces_add_up():
    Path("job.py").write_text(SOURCE)
    job("a.reel"), job("b.reel")
    traces = tracereel.open_many(["a.reel", "b.reel"], jobs=1)
    first = traces.stats(of="lines").to_pylist()[0]
    assert (first["self_ns"], first["threads"]) == (120 * MS, 2)
    apart = traces.stats(of="lines", by_trace=True, top=1)
    assert apart.select(["trace", "self_ns"]).to_pylist() == [
        {"trace": name, "self_ns": 60 * MS} for name in ("a.reel", "b.reel")
    ]
    printed = command("stats", "a.reel", "b.reel", "--of", "lines", "load", "--jobs", 1).stdout
    assert "80.0 ms of self time" in printed
    assert "return rows" in printed
    assert "b.reel" in command("stats", "*.reel", "--of", "lines", "--by-trace", "--jobs", 1).stdout


def test_tracys_samples_have_the_lines_of_their_sites():
    trace = tracereel.open(TRACY)
    sites = trace.sites.to_pylist()
    innermost = (sites[stack[0]] for stack in trace.samples["stack"].to_pylist())
    expected = Counter((site["name"], site["file"], site["line"]) for site in innermost)
    rows = [row for row in trace.stats(of="lines").to_pylist() if row["samples"]]
    assert {(r["name"], r["file"], r["line"]): r["samples"] for r in rows} == expected
    assert all(row["self_ns"] > 0 for row in rows)
    printed = command("stats", TRACY, "--of", "lines", "__libc_start_call_main")
    assert " 74" in printed.stdout
    assert "is not on this machine" in printed.stderr


def test_idle_threads_do_not_bury_the_work():
    scene = SampledScene()
    with scene.inside("crunch"):
        scene.wait(6, line=7)
        scene.wait(2, line=8, reason="sleep")
    for number in range(40):
        scene.on(f"idler {number}", at_ms=0)
        with scene.inside(f"consumer_{number}"):
            scene.wait(100, reason="lock")
    scene.on("server", at_ms=0)
    with scene.inside("selectors:EpollSelector.select"):
        scene.wait(200, reason="io")
    assert scene.open().stats(of="lines")["idle_ns"][0].as_py() == 200 * MS
    busy, idle = command("stats", "scene.reel", "--of", "lines").stdout.split("\n\n")
    assert [line.split()[2] for line in busy.splitlines()[1:]] == ["75.0%", "25.0%"]
    assert idle.splitlines()[2].split()[:3] == ["200", "ms", "EpollSelector.select"]
    assert len(idle.splitlines()) == 7


@pytest.mark.parametrize("mine", [False, True])
def test_a_background_loop_is_idle_but_not_the_work_that_it_calls(mine):
    scene = SampledScene()
    scene.on("beat")
    with scene.inside("heartbeat", ends=False):
        scene.wait(90, line=7, reason="sleep")
        scene.wait(1, line=7, reason="gil")
        with scene.inside("db/cursor:execute"):
            scene.wait(8, reason="io")
        with scene.inside("report", ends=False):
            scene.wait(2, reason="io")
    scene.on("job", at_ms=0)
    with scene.inside("download"):
        scene.wait(50, reason="io")
    assert in_ms(scene.open().stats(of="lines", mine=mine), "idle_ns") == {("heartbeat", 7): 90}


@pytest.mark.parametrize("words", ["load", "--match load", "--callees load", "--slowest load"])
def test_a_functions_source_has_the_time_beside_each_line(words):
    Path("job.py").write_text(SOURCE)
    job()
    shown, _ = listing(*words.split())
    assert [text for _, text in shown.values()] == SOURCE.splitlines()[2:8]
    assert list(shown) == list("345678")
    assert shown["5"][0] == []
    assert shown["7"][0][:2] == ["67.0", "ms"]
    assert shown["7"][0][3:] == ["7.00", "ms"]
    assert shown["6"][0][-3:] == ["30.0", "ms", "io"]


def test_programs_get_rows_and_no_source():
    job()
    printed = command("stats", "scene.reel", "--of", "lines", "load", "--format", "csv").stdout
    assert [row["line"] for row in csv.DictReader(io.StringIO(printed))] == ["6", "7", "8"]


@pytest.mark.parametrize(
    "data",
    [
        SOURCE.replace("\n", "\r\n").encode(),
        SOURCE.encode("utf-8-sig"),
        SOURCE.replace("import codec", "# coding: latin-1").encode("latin-1"),
        SOURCE.replace("import codec", "# coding: hex").encode(),
        SOURCE.replace("import codec", "\f# \u2028").encode(),
    ],
    ids=["CRLF", "BOM", "latin-1", "no text encoding", "form feed"],
)
def test_source_is_read_as_python_reads_it(data):
    Path("job.py").write_bytes(data)
    job()
    assert listing("load")[0]["5"][1] == "    # café"


def test_source_cannot_drive_the_terminal():
    Path("job.py").write_text(SOURCE.replace("read(path)", "'\x1b[2J'" + " + x" * 900))
    job()
    for words in ([], ["load"]):
        printed = command("stats", "scene.reel", "--of", "lines", *words).stdout
        assert "\\x1b[2J" in printed
        assert "\x1b" not in printed
        assert max(map(len, printed.splitlines())) < 300


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "is not on this machine"),
        (os.mkfifo, "is no regular file"),
        (Path.mkdir, "is no regular file"),
        (lambda path: path.write_bytes(b"\n" * 5_000_000), "is too large"),
        (lambda path: path.write_bytes(b"\x7fELF\0"), "is no text"),
        (lambda path: path.write_text("\n" + SOURCE), "has changed since the recording"),
        (lambda path: path.write_text(SOURCE.replace("load", "save")), "has changed"),
        (lambda path: path.write_text(SOURCE.replace("    # café\n", "")), "has changed"),
    ],
)
def test_without_the_source_that_ran_the_times_are_still_shown(make, cause):
    job(unix_offset_ns=1)
    make(Path("job.py"))
    shown, note = listing("load")
    assert [(line, text) for line, (_, text) in shown.items()] == [("6", ""), ("7", ""), ("8", "")]
    assert f"job.py {cause}" in note


@pytest.mark.parametrize("hours", [-1, 1])
def test_a_newer_file_that_still_fits_is_shown_with_a_caution(hours):
    Path("job.py").write_text(SOURCE)
    job(unix_offset_ns=time.time_ns() + hours * 3600 * 10**9)
    shown, note = listing("load")
    assert shown["8"][1] == "    return rows"
    assert ("newer than the recording" in note) == (hours < 0)
    assert ("read(path)" in command("stats", "scene.reel", "--of", "lines").stdout) == (hours > 0)


def test_a_long_function_is_shown_around_its_sampled_lines():
    Path("job.py").write_text("def long():\n" + "".join(f"    x = {n}\n" for n in range(2, 500)))
    scene = SampledScene()
    scene.places["long"] = "job.py", 1
    with scene.inside("long"):
        scene.wait(1, line=300)
    scene.open()
    assert list(listing("long")[0]) == ["1", "...", "298", "299", "300", "301", "302"]


def test_a_name_without_samples_is_told_from_an_unknown_one():
    scene = SampledScene()
    scene.call("brief"), scene.call("main", 2)
    scene.open()
    assert (
        "No sample found brief" in command("stats", "scene.reel", "--of", "lines", "brief").stderr
    )
    said = command("stats", "scene.reel", "--of", "lines", "--slowest", "brief").stderr
    assert "shorter --sample-interval" in said
    refused = command("stats", "scene.reel", "--of", "lines", "breif", status=2).stderr
    assert "no function matches 'breif'; it has 'brief'" in refused


@pytest.mark.parametrize("of", ["lines", "waits", "locks"])
@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"sampling": None, "options": {"samples": False}}, "with --no-samples"),
        ({"sampling": None}, "recorded without them"),
        ({"sampling": {"refusal": "seccomp forbids it"}}, "seccomp forbids it"),
        ({"options": {"include": ["unused"]}}, "hide less"),
        ({}, "a shorter --sample-interval"),
    ],
)
def test_a_trace_without_samples_says_why(of, metadata, cause):
    scene = SampledScene(**metadata)
    scene.call("main")
    assert not len(scene.open().stats(of=of))
    result = command("stats", "scene.reel", "--of", of, "--format", "json")
    assert result.stdout.split() == ["[", "]"]
    assert cause in result.stderr


def namesakes(own_name):
    scene = SampledScene()
    with scene.inside("main"):
        scene.call(own_name, 7)
        scene.call("re/_parser:parse", 2)
        scene.call("email/parser:Parser.parse", 1)
    return scene.open()


@pytest.mark.parametrize("own_name", ["parse", "Reader.parse"])
def test_a_name_means_own_code_and_tells_how_to_reach_a_librarys(own_name):
    trace = namesakes(own_name)
    done = command("stats", "scene.reel", "--of", "lines", "parse")
    assert done.stdout.startswith(f"{own_name} (/app/app.py:5): 7.00 ms of self time")
    assert "_parser.py" not in done.stdout
    assert "give it as re/_parser.py:parse\n" in done.stderr
    assert sum(trace.callees("parse", of="lines")["self_ns"].to_pylist()) == (7 + 2) * MS


def test_a_name_may_follow_the_name_of_generated_code():
    scene = SampledScene()
    scene.places["parse"] = "<string>", 1
    scene.call("parse", 3)
    scene.call("re/_parser:parse", 2)
    assert sum(scene.open().callees("<string>:parse", of="lines")["self_ns"].to_pylist()) == 3 * MS


@pytest.mark.parametrize(
    ("name", "ms"),
    [("re/_parser.py:parse", 2), ("app.py:parse", 7), ("parser.py:parse", 1), ("pp.py:parse", 0)],
)
def test_a_name_may_follow_its_file(name, ms):
    trace = namesakes("parse")
    assert sum(trace.callees(name, of="lines")["self_ns"].to_pylist()) == ms * MS
    done = command("stats", "scene.reel", "--of", "lines", name)
    assert f"{ms}.00 ms of self time" in done.stdout if ms else "No sample found" in done.stderr
