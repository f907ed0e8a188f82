"""`--keep-slow` and `--keep-of`. The expected values are those of the same events in full."""

import gzip
import os
import shutil
import signal
import warnings
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from in_process import command, command_json
from support import (
    OUTPUT,
    cli,
    counts,
    end_of,
    program,
    python,
    rows,
    run_recorded,
    start_recorded,
    wait_until,
    whole_trace,
    zones_named,
)

import tracereel
from tracereel._analysis.left_out.sums import with_paths
from tracereel._collector.keeping.choosing import Chooser
from tracereel._collector.keeping.examples import Examples
from tracereel._collector.keeping.keeper import Keeper, Rule
from tracereel._collector.keeping.ranges import KeptRanges
from tracereel._collector.keeping.sites import SiteFlags, is_named
from tracereel._collector.recovery.excerpt import _latest
from tracereel._collector.retention import Window
from tracereel._collector.site import Site
from tracereel._collector.tables import Tables
from tracereel._util.units import parse_duration
from tracereel.formats._reel.appender import Appender, parse_settings
from tracereel.formats._reel.layout import Chunk
from tracereel.formats._reel.payloads import rows_payload

SLOW_NS = 300_000_000
JOBS = program("handles_jobs")
OF_JOBS = ("--keep-of", "job", "--keep-slow", "300ms")
TAIL = f".{OUTPUT}.tail"
SUMS = ("count", "total_ns", "self_ns", "unfinished")


def record_twice(folder, *arguments, **options):
    """The recording, and the same events in full."""
    python(program("records_twice"), "--quiet", *arguments, cwd=folder, **options)
    return whole_trace(Path(folder, OUTPUT)), whole_trace(Path(folder, "full.reel"))


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    pytest.importorskip("django")
    folder = tmp_path_factory.mktemp("service")
    return record_twice(folder, "--keep-slow", "300ms", program("has_slow_requests"))


def by_place(table, columns=None):
    return {
        (row["name"], row.get("file"), row.get("line")): {n: row[n] for n in columns or row}
        for row in table.to_pylist()
    }


def by_path(tree):
    found, path = {}, []
    for row in tree.to_pylist():
        path[row["depth"] :] = [row["name"]]
        found[tuple(path)] = [row[name] for name in SUMS]
    return found


def assert_same_stats(found, expected, percentile_error=0.0):
    found, expected = by_place(found), by_place(expected)
    assert found.keys() == expected.keys()
    for place, row in expected.items():
        near = {
            name: pytest.approx(row[name], rel=percentile_error) for name in row if name[0] == "p"
        }
        near["std_ns"] = pytest.approx(row["std_ns"], rel=1e-6, abs=1)
        assert found[place] == row | near


def tell(process, line):
    print(line, file=process.stdin, flush=True)
    assert process.stdout.readline() == "done\n"


def read_unfinished(path=OUTPUT):
    with warnings.catch_warnings(action="ignore", category=tracereel.TraceWarning):
        return tracereel.open(path)


def test_stats_are_those_of_a_full_recording(service):
    kept, full = service
    assert len(kept.zones) < len(full.zones) / 2
    assert_same_stats(kept.stats(), full.stats())
    assert counts(kept)["orders"] == 300
    for name in ("depth_of", "look_up", "pause", "CursorWrapper.execute"):
        assert by_place(kept.callers(name)) == by_place(full.callers(name))


@pytest.mark.parametrize("of", ["requests", "queries"])
def test_stats_of_context_are_those_of_a_full_recording(service, of):
    kept, full = service
    assert len(getattr(kept, of)) < len(getattr(full, of)) == 600
    assert_same_stats(kept.stats(of=of), full.stats(of=of), percentile_error=0.008)


def test_every_threads_rows_during_a_slow_request_are_kept(service):
    kept, full = service
    slow = [request for request in full.requests.to_pylist() if request["dur_ns"] >= SLOW_NS]
    assert {"/orders/50", "/orders/150", "/orders/250"} <= {request["path"] for request in slow}

    def during_slow_ones(trace, table):
        is_point = table in ("instants", "counters")
        start, end = ("ts_ns", "ts_ns") if is_point else ("start_ns", "start_ns + dur_ns")
        overlaps = [f"({start} <= {end_of(r)} and {end} >= {r['start_ns']})" for r in slow]
        columns = "* exclude (text)" if table == "zones" else "*"  # The full copy has no texts.
        query = f"select {columns} from {table} where {' or '.join(overlaps)} order by all"
        return trace.sql(query).to_pylist()

    for table in ("zones", "requests", "queries", "request_work", "instants", "counters"):
        assert during_slow_ones(kept, table) == during_slow_ones(full, table) != []
    assert {zone["text"] for zone in zones_named(kept, "heartbeat")} == {"a text"}
    assert kept.samples == full.samples
    routes = Counter(r["name"] for r in kept.requests.to_pylist() if r["dur_ns"] < SLOW_NS)
    assert len(routes) == 2
    assert min(routes.values()) >= 3


def test_the_own_code_view_covers_the_whole_run(service):
    kept, full = service
    found, expected = by_path(kept.tree(mine=True)), by_path(full.tree(mine=True))
    below_handlers = [path for path in expected if {"orders", "health"} & {*path}]
    assert [found[path] for path in below_handlers] == [expected[path] for path in below_handlers]
    importing = [path for path in expected if path[-1] == "import django.core.wsgi"]
    assert [found[path] for path in importing] == [expected[path] for path in importing] != []
    assert sum(row[2] for row in found.values()) == sum(row[2] for row in expected.values())
    own = "^(orders|look_up|depth_of)$"
    assert_same_stats(kept.stats(mine=True, match=own), full.stats(mine=True, match=own))


def test_explain_knows_the_true_usual_time(service):
    kept, _ = service
    found, expected = (trace.explain("look_up")["text"][0].as_py() for trace in service)
    assert found.partition(", but")[0] == expected.partition(", but")[0]
    assert "There are 300 calls." in found
    slow = "".join(kept.explain("GET /orders/<int:user>")["text"].to_pylist())
    assert "There are 300 requests." in slow
    assert "wait_for_stock" in slow
    hottest = [trace._digest(0, 100).hottest for trace in service]
    found, expected = ([row for row in rows if row["name"] == "look_up"] for rows in hottest)
    assert found == expected != []


def test_diff_finds_no_difference_from_the_full_recording(service):
    kept, full = service
    table = tracereel.diff(full.path, kept.path).table.to_pylist()
    assert table
    for name in ("count", "self_ns", "total_ns"):
        assert [row[f"old_{name}"] for row in table] == [row[f"new_{name}"] for row in table]


@pytest.mark.parametrize("copy", ["copy.reel", "copy.parquet", "copy"])
def test_a_copy_keeps_the_totals(service, copy):
    kept, _ = service
    kept.save(copy, None if "." in copy else "ctf")
    assert tracereel.open(copy).stats() == kept.stats()
    assert tracereel.open(copy).stats(of="requests") == kept.stats(of="requests")


def test_a_copy_of_the_own_code_view_is_sound_and_whole(service):
    kept, _ = service
    kept.save("mine.reel", mine=True)
    command("check", "mine.reel")
    found, expected = whole_trace("mine.reel").stats(), kept.stats(mine=True)
    assert by_place(found, SUMS) == by_place(expected, SUMS)


def test_paths_with_the_totals_come_depth_first_so_that_runs_can_be_compared():
    stored = pa.table({"depth": [0, 1, 2], "site": [0, 1, 2], "name": [None] * 3})
    for name in ("count", "total_ns", "self_ns"):
        stored = stored.append_column(name, [[1] * 3])
    source = SimpleNamespace(batches=lambda table: stored.to_batches())
    kept = np.array([[-1, 0, 0, 1, 9, 9, 0], [-1, 3, 0, 1, 9, 8, 0], [1, 1, 1, 1, 1, 1, 0]])
    paths = with_paths(kept, [(source, np.arange(4))])
    assert paths[:, :3].tolist() == [[-1, 0, 0], [0, 1, 1], [1, 2, 2], [-1, 3, 0], [3, 1, 1]]


def test_many_traces_add_up(service):
    kept, _ = service
    shutil.copy(kept.path, "other.reel")
    tracereel.merge([kept.path, "other.reel"], "merged.reel")
    for both in (
        tracereel.open_many([kept.path, "other.reel"], jobs=1),
        whole_trace("merged.reel"),
    ):
        assert both.stats(match="^orders$")["count"].to_pylist() == [600]
        assert both.stats(of="requests")["count"].to_pylist() == [600, 600]
    assert whole_trace("merged.reel").callers("look_up")["count"].to_pylist() == [600]


def test_commands_say_what_they_cover(service):
    kept, full = service
    assert "totals for the rest are included" in command("stats", kept.path).stderr
    assert "covers only those" in command("stats", kept.path, "--tree").stderr
    assert "covers only those" in command("stats", kept.path, "--since", "1ms").stderr
    assert "only in totals" in command("convert", kept.path, "copy.json").stderr
    assert "only the detail that --keep-slow kept" in command("stats", "copy.json").stderr
    assert not command("sql", kept.path, "select count(*) from left_out_zones").stderr
    facts = command_json("info", kept.path)
    for table, count in facts["kept"]["left_out"].items():
        assert facts["rows"][table] + count == len(getattr(full, table))
    least_ns = parse_duration(facts["metadata"]["options"]["keep_slow"])
    query = f"select text from requests where finished and dur_ns >= {least_ns} order by -dur_ns"
    slow = [text for (text,) in rows(full, query)]
    assert [request["text"] for request in facts["slow_requests"]] == slow
    assert slow[0] in command("info", kept.path).stdout.partition("Slow requests")[2]
    assert counts(kept, since="1ms")["orders"] == len(zones_named(kept, "orders"))


def test_a_flame_graph_says_that_it_has_only_the_kept_detail(service):
    for trace, has_note in zip(service, (True, False), strict=True):
        trace.report("report.html")
        assert ("Only the kept detail" in Path("report.html").read_text()) == has_note


def test_recursion_with_too_many_paths_still_adds_up():
    kept, full = record_twice(".", *OF_JOBS, JOBS, input="branch(14); job(0.3); branch(3)\n")
    assert "(outer frames)" in kept.tree(mine=True)["name"].to_pylist()
    assert_same_stats(kept.stats(), full.stats())
    assert_same_stats(kept.stats(mine=True, match="twig"), full.stats(mine=True, match="twig"))


def test_keep_of_alone_keeps_every_call_and_names_what_matched_nothing():
    options = "--keep-of", "handles_jobs:job", "--keep-of", "nothing"
    said = run_recorded(*options, JOBS, input="jobs(50); branch(3)\n").stderr
    assert "matches --keep-of nothing;" in said
    assert len(zones_named(whole_trace(), "job")) == len(zones_named(whole_trace(), "step")) == 50


def test_keep_of_chooses_requests_by_their_route():
    pytest.importorskip("django")
    options = "--keep-of", "GET /orders/*", "--keep-of", "/nowhere", "--keep-slow", "300ms"
    said = run_recorded(*options, program("has_slow_requests")).stderr
    paths = whole_trace().requests["path"].to_pylist()
    assert {"/orders/50", "/orders/150", "/orders/250"} <= {*paths}
    assert len(paths) < 600
    assert "matches --keep-of /nowhere;" in said


def test_keep_of_warns_of_a_coroutine_unless_a_zone_covers_its_awaits():
    Path("shop.py").write_text(
        "import asyncio, tracereel\n"
        "async def bare(): await asyncio.sleep(0.05)\n"
        "@tracereel.zone()\n"
        "async def marked(): await bare()\n"
        "asyncio.run(marked())\n"
    )
    said = run_recorded("--keep-of", "bare", "--keep-slow", "40ms", "shop.py").stderr
    assert "bare is a coroutine" in said
    said = run_recorded("--keep-of", "marked", "--keep-slow", "40ms", "shop.py").stderr
    assert "is a coroutine" not in said
    assert max(zone["dur_ns"] for zone in zones_named(whole_trace(), "marked")) >= 40_000_000


def test_only_the_first_minute_around_a_request_that_hangs_is_kept():
    second = 10**9
    chooser = Chooser(SLOW_NS, [], SiteFlags(Tables(), [], []), second)
    row = (0, second, "GET /hang", "/hang", 1, "GET /hang", "GET", "/hang")
    rows = SimpleNamespace(running={1: ("requests", row)})
    for now in (2, 30, 100, 500):
        process = SimpleNamespace(state=SimpleNamespace(rows=rows))
        assert chooser.undecided_since([process], now * second) == now * second
    chooser.note_requests([(*row, 599 * second, False, None)])
    assert chooser.ranges.between(0, 700 * second) == [(second, 61 * second)]
    assert chooser.ranges.touch(600 * second, 600 * second)
    assert "GET /hang ran for more than 60.0 s" in chooser.describe_problems([])[0]


def test_a_program_without_requests_is_told_of_keep_of():
    said = run_recorded("--keep-slow", "1s", JOBS, input="jobs(50)\n").stderr
    assert "served no requests" in said
    assert "--keep-of" in said
    assert not len(whole_trace().zones)
    assert counts(whole_trace())["job"] == 50
    assert "only totals for 'job'" in command("explain", OUTPUT, "job", status=2).stderr


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"keep_slow": "1s", "listen": 0}, "--listen"),
        ({"keep_slow": "1s", "context": False}, "--no-context records no requests"),
        ({"keep_slow": "soon"}, "not a time"),
        ({"keep_of": ""}, "not an empty text"),
    ],
)
def test_what_cannot_work_is_refused(options, reason):
    with pytest.raises(tracereel.UsageError, match=reason):
        tracereel.start(OUTPUT, **options)


def test_the_last_moments_before_a_kill_are_kept():
    run_recorded(*OF_JOBS, JOBS, input="jobs(40_000); die()\n", status=None)
    trace = whole_trace()
    assert len(zones_named(trace, "last_words")) == 1
    assert [zone["finished"] for zone in zones_named(trace, "die")] == [False]
    assert len(zones_named(trace, "job")) < counts(trace)["job"] == 40_000
    assert not os.path.exists(TAIL)


def test_a_running_recording_is_whole_and_so_is_one_whose_collector_died():
    process, pid = start_recorded("--quiet", *OF_JOBS, JOBS)
    with process:
        tell(process, "jobs(20_000); hang()")

        def has_all(trace):
            steps = [zone for zone in zones_named(trace, "step") if zone["thread"] == "hanging"]
            return len(steps) == 1 and counts(trace)["step"] == 20_001

        wait_until(lambda: os.path.exists(TAIL) and has_all(read_unfinished()))
        tell(process, "snapshot('snapshot.reel'); jobs(10)")
        assert has_all(whole_trace("snapshot.reel"))
        wait_until(lambda: counts(read_unfinished())["job"] == 20_010)
        process.send_signal(signal.SIGKILL)
        process.wait()
        tell(process, "jobs(5)")
        os.kill(int(pid), signal.SIGKILL)
    shutil.copy(OUTPUT, "alone.reel")
    Path("packed.reel.gz").write_bytes(gzip.compress(Path(OUTPUT).read_bytes()))
    Path(".another.reel.tail").write_text("no recording")
    assert [counts(read_unfinished(p))["job"] for p in ("alone.reel", "packed.reel.gz")] == [
        20_010
    ] * 2
    os.renames("alone.reel", "elsewhere/alone.reel")
    assert "(.*.tail) beside the original" in command("info", "elsewhere/alone.reel").stderr
    wait_until(lambda: cli("recover", OUTPUT, status=None).returncode == 0)
    trace = tracereel.open(OUTPUT, strict=True)
    assert counts(trace)["job"] == 20_015
    assert [Path(path).read_bytes()[8] for path in (OUTPUT, "snapshot.reel")] == [2, 2]
    assert [z["thread"] for z in zones_named(trace, "job") if not z["finished"]] == ["hanging"]
    assert not os.path.exists(TAIL)


def test_snapshots_that_clear_count_each_call_once():
    lines = "jobs(30_000); snapshot('first.reel', clear=True); jobs(20_000)\n"
    run_recorded(*OF_JOBS, JOBS, input=lines)
    assert counts(whole_trace("first.reel"))["job"] == 30_000
    assert counts(whole_trace())["job"] == 20_000


def test_last_forgets_old_totals_and_old_detail():
    process, _ = start_recorded("--quiet", "--last", "1s", *OF_JOBS, JOBS)
    with process:
        tell(process, "job(0.3); branch(5)")

        def has_forgotten():
            tell(process, "jobs(10_000)")
            found = counts(read_unfinished())
            # The first job alone may be in the file before `branch` is.
            return found["job"] >= 10_000 and not found["branch"]

        wait_until(has_forgotten)
    trace = whole_trace()
    assert not counts(trace)["branch"]
    assert not os.path.exists(TAIL)


@pytest.mark.parametrize(
    ("size_kb", "left"), [(9, "zT"), (29, "zT"), (45, "zT"), (65, "zzTzT"), (99, "zzTzzTzT")]
)
def test_last_size_keeps_a_periods_totals_only_with_all_its_detail(size_kb, left):
    tables = {"z": "zones", "T": "left_out_zones"}
    blank = Chunk(*[0] * len(Chunk._fields))
    chunks = [blank._replace(table=tables[letter], stored_size=10_000) for letter in "zzTzzTzT"]
    kept = _latest(chunks, Window(size=size_kb * 1000), end_ns=0, used=0)
    assert [chunk.table for chunk in kept] == [tables[letter] for letter in left]


@pytest.mark.parametrize(("rows", "expected"), [(1, [10, 40, 160, 640, 1540]), (200, [900, 1800])])
def test_periods_grow_with_the_run_if_the_totals_are_small(rows, expected):
    keeper, ends = Keeper(Tables(), Rule(SLOW_NS, ["job"]), ["job.py"], None, None), []
    for second in range(1, 2400, 10):
        keeper.end_round([], second * 10**9, second * 10**9, must_commit=True)
        for number in range(rows):
            keeper._totals.add_row(("queries", str(number), None, None), 1, is_error=False)
        ends += [second - 1] * keeper._is_period_over()
        keeper.take_chunks()
    assert ends == expected


def test_a_budget_does_not_mute_what_keep_of_names():
    run_recorded("--budget", "0.1", *OF_JOBS, JOBS, input="jobs(300_000)\n")
    assert counts(whole_trace())["job"] == 300_000
    said = command("stats", OUTPUT, shutil.copy(OUTPUT, "other.reel"), "--jobs", "1").stderr
    assert said.count("other.reel has the detail of") == 1


@pytest.mark.parametrize("recorded_ns", [0, 400])
def test_samples_divide_left_out_time_between_muted_functions_and_their_caller(recorded_ns):
    """Those in the recorded calls of one must not count again."""
    period, site = {"start_ns": 0, "dur_ns": 1000}, {"file": "/srv/app.py", "line": 1}
    job = {"site": 0, "depth": 0, "count": 10, "total_ns": 800, "self_ns": 800 - recorded_ns}
    step = {"site": 1, "depth": 1, "caller": 0, "count": recorded_ns // 100}
    step |= {"total_ns": recorded_ns, "self_ns": recorded_ns}
    sums = [period | row | {"outer_ns": row["total_ns"]} for row in (job, step) if row["count"]]
    stacks = [[0], [0], [3, 0], *[[1, 0]] * 5]
    tables = {
        "tracks": [{"id": 0, "kind": "thread", "name": "main"}],
        "sites": [
            site | {"id": 0, "name": "job", "function": "job"},
            site | {"id": 1, "name": "step", "function": "step", "muted": True},
            {"id": 2, "name": "dumps", "function": "dumps", "file": "/lib/python3.11/json.py"},
            site | {"id": 3, "name": "check", "function": "check", "muted": True},
        ],
        **dict.fromkeys(("left_out_zones", "left_out_calls", "left_out_paths"), sums),
        "kept_ranges": [{"start_ns": 900, "dur_ns": 100}],
        "samples": [
            {"track": 0, "ts_ns": time_ns, "weight_ns": 100, "stack": stack}
            for time_ns, stack in [*zip(range(50, 850, 100), stacks, strict=True), (950, [0])]
        ],
    }
    with open(OUTPUT, "wb") as file, Appender(file, parse_settings()) as appender:
        appender.set_metadata({"keeps_slow": True})
        for table, its_rows in tables.items():
            appender.add(rows_payload, table, its_rows)
        appender.finish()
    for is_mine in (False, True):
        rows = whole_trace().stats(mine=is_mine).select(["name", "count", "total_ns", "self_ns"])
        assert [[*row.values()] for row in rows.to_pylist()] == [
            ["step", recorded_ns // 100, 500, 500],
            ["job", 10, 800, 200],
            ["check", 0, 100, 100],
        ]


def test_ranges_join_and_old_ones_are_forgotten():
    ranges, second = KeptRanges(), 10**9
    for start, end in ((50, 60), (10, 20), (30, 40), (15, 35)):
        ranges.add(start * second, end * second)
    assert list(ranges.as_array()) == [n * second for n in (10, 40, 50, 60)]
    assert ranges.touch(45 * second, 50 * second)
    assert not ranges.touch(41 * second, 49 * second)
    ranges.forget_before(100 * second)
    assert ranges.between(0, 55 * second) == [(50 * second, 55 * second)]


def test_examples_get_rarer_and_one_follows_a_slow_request():
    examples = Examples(interval_ns=10_000)
    assert [n for n in range(1000) if examples.takes("GET /", n)] == [1, 2, 3, 4, 16, 64, 256]
    examples.note_slow_one("GET /")
    assert [examples.takes("GET /", n) for n in (2000, 2001, 12_000)] == [True, False, True]


@pytest.mark.parametrize(
    ("name", "is_chosen"),
    [
        *[(name, True) for name in ("save", "Cart.save", "cart.Cart.save", "shop.cart:Cart.*")],
        *[(name, False) for name in ("ave", "art.save", "Cart", "other:Cart.save")],
    ],
)
def test_names(name, is_chosen):
    site = Site("Cart.save", "Cart.save", "/srv/shop/cart.py", 1, None, None)
    assert is_named(site, name) == is_chosen
