"""oneprof's files and reports, against the tables that it printed."""

import gzip
import json
import os
import re
import resource
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from support import DATA, cli, cli_json, rows, samples, warnings_said, whole_trace

import tracereel

TILES = DATA / "oneprof/two-tiles"
METRIC_LISTS = samples("oneprof", "*/metric-list.txt")
RESULTS = samples("oneprof", "*/result.*.bin")
REAL = Path(os.environ.get("TRACEREEL_CORPUS", "/"), "oneprof/real")
INTERVALS = "select name, track, dur_ns, start_ns, start_ns + dur_ns from zones"


def printed(path):
    """A table's rows, as dicts of texts without their units."""
    found, names = [], []
    for line in path.read_text().splitlines():
        if "SubDeviceId," in line:
            names = re.sub(r"\[.*?\]", "", line).split(",")[:-1]
        elif line.endswith(","):
            found.append(dict(zip(names, line[:-1].rsplit(",", len(names) - 1), strict=True)))
    return found


def as_printed(table, like):
    """The rows that have samples, in the columns of one of oneprof's tables."""
    found = []
    for row in table.to_pylist():
        row |= {
            "Kernel": row["name"],
            "KernelTime": row["dur_ns"],
            "SubDeviceId": row["track"].split()[1],
        }
        if row["GpuTime"] is not None:
            found.append(
                {k: f"{row[k]:g}" if type(row[k]) is float else str(row[k]) for k in like[0]}
            )
    return found


def assert_same(table, path):
    wanted = printed(path)
    assert wanted
    assert sorted(as_printed(table, wanted), key=str) == sorted(wanted, key=str)


def opened(path, **options):
    with warnings_said() as said:
        trace = tracereel.open(path, **options)
    return trace, " ".join(said)


def copy_of_tiles():
    return Path(shutil.copytree(TILES, "run", ignore=shutil.ignore_patterns("expected.*")))


@pytest.mark.parametrize("path", RESULTS)
def test_results_have_their_kernels_and_intervals(path):
    (trace, _), wanted = (
        opened(path, strict=True),
        json.loads(path.with_name("expected.result.json").read_text()),
    )
    names = wanted.get("kernel_names")
    assert sorted(rows(trace, INTERVALS)) == sorted(
        (
            launch.get("kernel_name") or names[launch["kernel_id"]],
            i["sub_device"],
            i["end_ns"] - i["start_ns"],
            i["start_ns"],
            i["end_ns"],
        )
        for launch in wanted["kernel_runs"]
        for i in launch["intervals"]
    )
    assert rows(trace, "select kind, pid from tracks") == [("gpu", wanted["pid"])] * len(
        wanted["sub_devices"]
    )


@pytest.mark.parametrize("by_way_of", ["", "copy.reel"])
@pytest.mark.parametrize("path", METRIC_LISTS)
def test_every_printed_row_is_reproduced(path, by_way_of):
    trace = whole_trace(path.parent)
    if by_way_of:
        trace.save(by_way_of)
        trace = whole_trace(by_way_of)
    assert sorted(tuple(map(str, row)) for row in rows(trace, INTERVALS)) == sorted(
        tuple(row.values()) for row in printed(path.with_name("expected.kernel-intervals.txt"))
    )
    by_run, listed = trace.metrics(by="run"), trace.metrics(samples=True)
    assert_same(by_run, path.with_name("expected.aggregated.txt"))
    assert_same(
        listed.filter(listed["name"].is_valid()), path.with_name("expected.kernel-metrics.txt")
    )
    raw = printed(path.with_name("expected.raw-metrics.txt"))
    assert {str(row) for row in as_printed(listed, raw)} == set(map(str, raw))
    assert len(trace.counters) == 16 * len(raw)
    assert len(by_run) == 7
    assert by_run["samples"].to_pylist().count(0) == by_run["GpuTime"].null_count == 1


def test_shapes_units_and_kinds():
    trace = whole_trace(TILES)
    ((args,),) = rows(trace, "select args from zones where name like 'tiny%'")
    assert (
        json.loads(args).items()
        >= {"simd": 8, "groups": [1, 1, 1], "group_size": [8, 1, 1]}.items()
    )
    assert set(rows(trace, "select name, unit, kind from counters")) >= {
        ("GpuBusy", "%", "duration"),
        ("SynthFlag", None, "flag"),
    }


def test_the_command_adds_up_by_name():
    launches = printed(TILES / "expected.aggregated.txt")
    for row in cli_json("metrics", TILES, "--metric", "Cs*"):
        values = [
            int(launch["CsThreads"]) for launch in launches if launch["Kernel"] == row["name"]
        ]
        assert row["CsThreads"] == (sum(values) if values else None)
    assert "EuStall[%]" in cli("metrics", TILES, "--by", "run").stdout


@pytest.mark.parametrize("by_way_of", ["", "copy.reel"])
@pytest.mark.parametrize("path", RESULTS)
def test_writing_gives_the_same_files(path, by_way_of):
    if by_way_of:
        opened(path)[0].save(by_way_of)
    opened(by_way_of or path)[0].save("out", "oneprof")
    assert Path("out", path.name).read_bytes() == path.read_bytes()
    for data in path.parent.glob("data.*.bin"):
        ours, theirs = (
            np.fromfile(p, "<u8").reshape(-1, 2) for p in (Path("out", data.name), data)
        )
        tags = theirs[:, 0] % 2**32
        masks = np.array([2**32 - 1, 2**64 - 1, 2**32 - 1, 2**64 - 1, 255], np.uint64)[tags]
        assert np.array_equal(ours, np.column_stack([tags, theirs[:, 1] & masks]))
        assert_same(whole_trace("out").metrics(by="run"), path.with_name("expected.aggregated.txt"))


def test_any_trace_can_be_written():
    with tracereel.Writer("in.reel") as writer:
        writer.zone("main", "work", 100, 100)
        writer.zone("main", "blink", 300, 0)
        writer.counter("other", "load (1 min)", 110, 0.5)
        writer.counter("other", "depth", 150, 2**63 + 1, unit="jobs")
        writer.counter("other", "load (1 min)", 190, 2.0)
    said = cli("convert", "in.reel", "out", "--to", "oneprof").stderr
    assert "3 values are filled in" in said
    assert "1 zones last 1 ns" in said
    columns = whole_trace("out").metrics(samples=True).to_pydict()
    assert columns["name"] == ["work", "work", "work", "blink"]
    assert columns["load_(1 min)"] == [0.5, 0.5, 2.0, None]
    assert columns["depth"] == [2**63 + 1] * 3 + [None]


def test_what_needs_the_driver_or_a_list_is_said():
    trace, said = opened(DATA / "oneprof/not-finalized")
    assert "driver" in said
    assert len(trace.zones) == 7
    trace, said = opened(DATA / "oneprof/query")
    assert "driver" in said
    assert list(trace.metadata["query_runs"].values()) == [2, 2, 1]
    (copy_of_tiles() / "metric-list.txt").unlink()
    trace, said = opened("run")
    assert "oneprof --metric-list" in said
    assert (len(trace.zones), len(trace.counters)) == (7, 0)
    assert "GpuTime" in cli_json("metrics", "run", "--metric-list", TILES / "metric-list.txt")[0]


def test_several_runs_and_missing_files_are_refused():
    folder = copy_of_tiles()
    assert "result.<pid>.bin" in cli("info", folder / "data.4102.0.bin", status=2).stderr
    assert "gone.txt" in cli("info", folder, "--metric-list", "gone.txt", status=2).stderr
    (folder / "data.4102.1.bin").unlink()
    assert "data.4102.1.bin" in cli("info", folder, status=2).stderr
    (folder / "data.4102.0.bin").unlink()
    assert "data.4102.0.bin" in cli("info", folder, status=2).stderr
    shutil.copy(DATA / "oneprof/query/result.4103.bin", folder)
    assert "result.4102.bin, result.4103.bin" in cli("info", folder, status=2).stderr


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (r".*Metric 15:.*\n", "", "other types"),
        (r".*Metric 4:.*\n", "", "metric 4"),
        ("FLOAT64", "UINT64", "SynthRatio64"),
        ("SyntheticBasic", "ComputeBasic", "lacks the run's group"),
        ("QueryBeginTime", "Other", "no QueryBeginTime"),
        ("CsThreads", "QueryBeginTime2", "does not rise"),
    ],
)
def test_a_list_that_does_not_fit_is_refused(old, new, cause):
    Path("list.txt").write_text(re.sub(old, new, (TILES / "metric-list.txt").read_text()))
    with pytest.raises(tracereel.FormatError, match=f"list.txt.*{cause}"):
        tracereel.open(TILES, metric_list="list.txt")


def test_cut_files_give_their_whole_rows_and_runs():
    folder = copy_of_tiles()
    os.truncate(folder / "data.4102.1.bin", 10 * 256 + 100)
    trace, said = opened(folder)
    assert "data.4102.1.bin is cut short" in said
    assert len(trace.counters) == 16 * (80 + 10)
    os.truncate(folder / "data.4102.1.bin", 80 * 256)
    assert "damaged rows" in opened(folder)[1]
    os.truncate(result := folder / "result.4102.bin", result.stat().st_size - 1)
    trace, said = opened(folder)
    assert "cut short or damaged" in said
    assert len(trace.zones) == 6


def test_runs_keep_their_numbers_across_batches():
    count = 70_000
    head = struct.pack("<IIQQ1sQQQQQ1sQ", 1, 0, 9, 1, b"G", 1, 10**9, 2**32 - 1, 1, 1, b"k", count)
    launches = (struct.pack("<IQQQI", 0, 1, 10 * n, 10 * n + 3, 0) for n in range(count))
    Path("result.1.bin").write_bytes(head + b"".join(launches))
    query = "select count(*), sum(dur_ns) from zones where (args ->> 'run')::int * 10 = start_ns"
    assert rows(whole_trace("result.1.bin"), query) == [(count, 3 * count)]


def test_more_sub_devices_than_files_may_be_open():
    with warnings_said(), tracereel.Writer("many", format="oneprof") as writer:
        for number in range(300):
            writer.zone(f"thread {number}", "work", start_ns=0, dur_ns=10)
        writer.counter("thread 0", "load", ts_ns=5, value=2)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 100, limits[1]))
    try:
        loads = rows(
            whole_trace("many"), "select count(*), sum(value) from counters where name = 'load'"
        )
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert loads == [(300, 600)]


def test_a_result_may_be_renamed_and_gzipped():
    folder = copy_of_tiles()
    (folder / "saved").write_bytes(gzip.compress((folder / "result.4102.bin").read_bytes()))
    assert whole_trace(folder / "saved").metrics().equals(whole_trace(TILES).metrics())


def as_people_save_it(*paths):
    lines = ["Matrix size: 1024 x 1024, 4 times", "[INFO] starting"]
    for line in "".join(path.read_text() for path in paths).splitlines():
        lines += [line, "", "[WARNING] the console, again"]
    Path("console.log").write_text("\ufeff" + "\r\n".join(lines))
    return whole_trace("console.log")


REPORTS = [
    *samples("oneprof", "*/expected.*-metrics.txt"),
    *samples("oneprof", "*/expected.aggregated.txt"),
]


@pytest.mark.parametrize("path", [*REPORTS, *sorted(REAL.glob("oneprof-*-metrics.txt"))])
def test_a_printed_table_is_read_back(path):
    is_total = re.search("aggregated|query", path.name)
    for trace in (whole_trace(path), as_people_save_it(path)):
        assert_same(trace.metrics(by="run") if is_total else trace.metrics(samples=True), path)


@pytest.mark.parametrize("prefix", ["[0] ", "2025-01-02T03:04:{:02}Z ", "[1,0]<stdout>:"])
@pytest.mark.parametrize("path", REPORTS[:4])
def test_lines_may_have_a_prefix(path, prefix):
    lines = enumerate(path.read_text().splitlines(keepends=True))
    Path("job.log").write_text("".join(prefix.format(n % 60) + line for n, line in lines))
    trace, is_total = whole_trace("job.log"), re.search("aggregated|query", path.name)
    assert_same(trace.metrics(by="run") if is_total else trace.metrics(samples=True), path)


def test_queries_without_their_heading_do_not_pass_for_samples():
    text = (DATA / "oneprof/query/expected.query-metrics.txt").read_text()
    Path("q.txt").write_text(re.sub("==.*==", "", text))
    assert "heading" in opened("q.txt")[1]


@pytest.mark.parametrize(
    "tables", [("raw-metrics",), ("kernel-metrics", "aggregated"), ("aggregated",)]
)
@pytest.mark.parametrize("path", METRIC_LISTS)
def test_a_report_of_several_tables_gives_the_results_sums(path, tables):
    trace = as_people_save_it(
        *(path.with_name(f"expected.{n}.txt") for n in ("kernel-intervals", *tables))
    )
    ours, exact = (t.metrics(by="run").to_pydict() for t in (trace, whole_trace(path.parent)))
    for name in (
        "name",
        "start_ns",
        "dur_ns",
        "GpuTime",
        "AvgGpuCoreFrequencyMHz",
        "CsThreads",
        "ContextId",
    ):
        assert ours[name] == exact[name]
    np.testing.assert_allclose(*(np.array(t["EuActive"], float) for t in (ours, exact)), 1e-5)


def test_totals_beside_raw_samples_stay_exact_also_behind_other_text():
    raw, totals = (TILES / f"expected.{name}.txt" for name in ("raw-metrics", "aggregated"))
    Path("both.txt").write_text(
        raw.read_text() + totals.read_text().replace("Kernel,", "50%Kernel,")
    )
    assert_same(whole_trace("both.txt").metrics(by="run"), totals)


def test_a_cut_row_is_named():
    Path("cut.txt").write_text((TILES / "expected.raw-metrics.txt").read_text()[:1000])
    assert re.search(r"cut.txt: line \d+ is cut", opened("cut.txt")[1])


def test_unitraces_timeline():
    Path("own.txt").write_text(
        'Thread 5 Device 9 : "f<a, b>[SIMD_ANY {1; 2; 3} {4; 5; 6}]"'
        " [ns] 1 (append) 2 (submit) 3 (start) 7 (end)"
    )
    for path in (Path("own.txt"), *REAL.glob("unitrace-*-timeline.txt")):
        lines = [line.split('"') for line in path.read_text().splitlines() if line]
        wanted = sorted(
            (name, int(rest.split()[5]), int(rest.split()[7])) for _, name, rest in lines
        )
        assert (
            sorted(
                rows(as_people_save_it(path), "select name, start_ns, start_ns + dur_ns from zones")
            )
            == wanted
        )
    Path("summary.txt").write_text("=== Device Timing Summary ===\n")
    assert "with -t" in cli("info", "summary.txt", status=2).stderr
