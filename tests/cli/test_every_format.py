"""The main commands on every format. `make lowest` runs this at the lowest declared versions."""

import pytest
from in_process import command, command_json
from support import DATA, OUTPUT, cli_json, run_recorded

TRACES = {
    "reel": "version-1.reel",
    "parquet": "parquet-1",
    "tracy": "tracy/demo-0.14.0.tracy",
    "tracy-lz4": "tracy/demo-0.7.6-exact-lz4.tracy",
    "ctf": "ctf/lttng-ust/cyg-profile",
    "easy_profiler": "easy_profiler/game-2.1.0.prof",
    "chrome": "chrome/viztracer_mixed.json.gz",
    "perfetto": "chrome/builder_track_events.pftrace.gz",
    "oneprof": "oneprof/two-tiles",
}


def zones_in_stats(trace):
    return sum(row["count"] + row["unfinished"] for row in cli_json("stats", trace, "--top", "0"))


@pytest.mark.parametrize("name", TRACES)
def test_reading(name):
    trace = DATA / TRACES[name]
    zones = command_json("info", trace)["rows"]["zones"]
    assert zones_in_stats(trace) == zones > 0
    assert command_json("sql", trace, "select count(*) as n from zones") == [{"n": zones}]
    assert "Passed" in command("diff", trace, trace, "--fail-above", "0", "--jobs", "1").stdout
    command("report", trace, "-o", "report.html")
    command("convert", trace, "copy", "--to", "parquet")
    assert "whole" in command("check", "copy").stdout


def test_recording_and_writing():
    run_recorded("--metrics", "-c", "def step(): pass\nfor _ in range(7): step()")
    formats = ("reel", "parquet", "tracy", "ctf", "easy_profiler", "chrome", "perfetto")
    for name in formats:
        command("convert", OUTPUT, name, "--to", name)
    (row,) = cli_json("stats", *formats, "--by", "name", "--match", "^step$", "--jobs", "2")
    assert row["count"] == 7 * len(formats)
    command("merge", "reel", "tracy", "-o", "both.reel")
    assert "step" in command("stats", "both.reel", "--tree").stdout
    assert command_json("metrics", OUTPUT)
