"""Reading a budget's recording. The same scene with nothing muted gives the expected times."""

import json
import pstats
import random
import re
from collections import Counter
from pathlib import Path

import pytest
from explain.scenes import MS
from in_process import command, command_json
from muted_scenes import MutedScene, played

import tracereel
from tracereel._analysis.muting import with_estimates
from tracereel._analysis.ranking import Ranking
from tracereel._analysis.stats.site_stats import site_stats
from tracereel._cli.summary.answer import answer_lines
from tracereel._cli.summary.sampled import sampled_lines
from tracereel._cli.summary.totals import totals_lines
from tracereel._collector.site import Site
from tracereel._model.columns import zone_columns
from tracereel._model.schemas import SCHEMAS, batch_from_rows
from tracereel._model.wrapper import SourceWrapper

MUTED = "parse", "token", "json/encoder:dumps"


def turn(scene, token_ms=3):
    with scene.inside("handle"):
        scene.wait(2)
        with scene.inside("parse"):
            scene.wait(5)
            scene.call("token", token_ms)
            with scene.inside("store"):
                scene.wait(4)
                scene.call("token", 2)
            with scene.inside("json/encoder:dumps"):
                scene.wait(2)
                scene.call("json/encoder:encode", 3)


def service(scene):
    with scene.inside("main"):
        for number in range(20):
            if number in (0, 11):
                with scene.on_trial():
                    turn(scene)
            else:
                turn(scene, 40 if number == 7 else 3)
    scene.on("worker", at_ms=0)
    with scene.inside("work"):
        scene.call("token", 30)


@pytest.fixture
def whole():
    return played(service, path="whole.reel")


@pytest.fixture
def muted():
    return played(service, MUTED)


def times(table):
    """By the path of names: self and total milliseconds."""
    found, stack = {}, []
    for row in table.to_pylist():
        stack[row.get("depth", 0) :] = [row["name"]]
        found[" > ".join(stack)] = row["self_ns"] / MS, row["total_ns"] / MS
    return found


def assert_alike(found, expected, ms=0.5):
    assert found.keys() == expected.keys()
    for path, pair in expected.items():
        assert found[path] == pytest.approx(pair, abs=ms), path


def by_name(table):
    return {row["name"]: row for row in table.to_pylist()}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"by": "name"},
        {"mine": True},
        {"thread": "worker"},
        {"slowest": "handle"},
        {"slowest": "handle", "mine": True},
        {"since": "100ms", "until": "300ms"},
    ],
    ids=str,
)
@pytest.mark.parametrize("report", ["stats", "tree"])
def test_times_are_those_of_a_full_recording(whole, muted, report, options):
    found, expected = (getattr(trace, report)(**options) for trace in (muted, whole))
    assert_alike(times(found), times(expected))
    assert sum(found["self_ns"].to_pylist()) == sum(expected["self_ns"].to_pylist())


def test_counts_and_figures_of_one_call_are_those_of_the_recorded_calls(muted):
    rows = by_name(muted.stats())
    assert {name for name, row in rows.items() if row["muted"]} == {"parse", "token", "dumps"}
    assert {row["muted"] for row in rows.values()} == {True, False}
    assert [rows[name]["count"] for name in ("parse", "token", "store")] == [2, 4, 20]
    lengths = [rows["token"][name] for name in ("min_ns", "mean_ns", "max_ns")]
    assert lengths == [2_002_000, 2_502_000, 3_002_000]


def test_callers_have_the_time_of_calls_that_were_not_recorded(whole, muted):
    for name in ("token", "store"):
        assert_alike(times(muted.callers(name)), times(whole.callers(name)))


def test_counts_by_caller_say_how_accurate_they_are(whole, muted):
    def accuracies(table):
        return {(row["name"], row["muted"], row["accuracy"]) for row in table.to_pylist()}

    assert accuracies(muted.callers("handle")) == {("main", False, "exact")}
    assert accuracies(muted.callers("store")) == {("parse", True, "estimated")}
    assert accuracies(muted.callers("token")) == {
        *(("parse", True, "partial"), ("store", False, "partial"), ("work", False, "partial"))
    }
    found = {row["name"]: row["accuracy"] for row in muted.tree().to_pylist()}
    assert [found[name] for name in ("handle", "parse", "store")] == [
        *("exact", "partial", "estimated")
    ]
    assert muted.callees("store")["accuracy"].to_pylist() == ["exact", "partial"]
    assert "accuracy" not in whole.tree().column_names + whole.callers("store").column_names
    done = command("stats", "muted.reel", "--callers", "store")
    assert re.search(r"~20 +parse \(muted\)", done.stdout)
    assert "counts by caller (~) are estimates" in done.stderr


def test_a_call_that_no_sample_met_is_not_passed_off_as_its_recorded_parents():
    scene = MutedScene(MUTED)
    with scene.inside("main"):
        with scene.on_trial(), scene.inside("parse"):
            scene.brief("store")
        scene.wait(5)
        with scene.inside("parse"):
            scene.brief("store", 9)
    row = by_name(scene.open().callers("store"))["main"]
    assert (row["count"], row["accuracy"]) == (9, "estimated")


def test_the_slowest_call_of_a_muted_function_is_a_recorded_one(muted):
    assert muted.stats(slowest="token")["total_ns"].to_pylist() == [3_002_000]
    said = command("stats", "muted.reel", "--slowest", "token").stderr
    assert "The slowest recorded call of token (muted) took 3.00 ms" in said
    with pytest.raises(tracereel.UsageError, match="'token' was muted"):
        muted.stats(slowest="token", thread="worker")


def test_a_mark_keeps_its_place_among_muted_frames():
    def script(scene):
        with scene.inside("main"), scene.inside("parse"):
            scene.wait(5)
            with scene.mark("phase", "parse"):
                scene.wait(7)
                scene.call("token", 9)

    found, expected = (times(played(script, muted).tree()) for muted in (MUTED, ()))
    assert "main > parse > phase > token" in expected
    assert_alike(found, expected)


def test_a_recursion_that_was_muted_midway_and_a_thread_without_zones():
    def script(scene):
        with scene.on_trial():
            outer = scene.inside("parse")
            outer.__enter__()
        scene.wait(3)
        with scene.inside("token"):
            scene.wait(4)
            scene.call("parse", 6)
        outer.__exit__(None, None, None)
        scene.on("worker", at_ms=1)
        scene.call("token", 8)

    assert_alike(*(times(played(script, muted).tree()) for muted in (MUTED, ())))


def test_a_sample_stands_for_no_stretch_in_which_none_were_taken():
    scene = MutedScene(MUTED)
    with scene.inside("main"):
        scene.call("token", 1)
        scene.now += 1000 * MS
    assert 1 <= times(scene.open().stats())["token"][0] <= 4


def test_muted_callers_of_an_unfinished_call_lose_no_earlier_time():
    scene = MutedScene(MUTED, "killed by SIGKILL", -9)
    with scene.inside("main", ends=False):
        scene.call("parse", 50)
        with scene.inside("parse"), scene.inside("store", ends=False):
            scene.wait(20)
    parse = by_name(scene.open().stats())["parse"]
    assert (round(parse["self_ns"] / MS), parse["unfinished"]) == (50, 1)


class InSmallBatches(SourceWrapper):
    def __init__(self, source, rows):
        super().__init__(source, ["zones"])
        self._rows = rows

    def read_changed(self, table, window):
        for batch in self._source.batches(table, window):
            yield from (batch.slice(at, self._rows) for at in range(0, len(batch), self._rows))


@pytest.mark.parametrize("seed", range(4))
def test_any_forest_keeps_its_zones_and_its_time_however_it_is_stored(seed):
    chance, scene = random.Random(seed), MutedScene("abc")

    def calls(depth):
        for _ in range(chance.randrange(1, 4) if depth < 5 else 0):
            scene._is_on_trial = chance.random() < 0.2
            with scene.inside(chance.choice("abcxyz")):
                scene.wait(chance.randrange(3))
                calls(depth + 1)

    for thread in ("MainThread", "worker"):
        scene.on(thread, at_ms=0)
        with scene.inside("root"):
            calls(0)
    trace = scene.open()
    stats = []
    for rows in (1, 7, 10**6):
        source = with_estimates(InSmallBatches(trace._source, rows))
        zones = source.table("zones").to_pylist()
        recorded = [
            (z["track"], z["site"], z["start_ns"], z["dur_ns"]) for z in zones if z["finished"]
        ]
        stored = trace.zones.select(["track", "site", "start_ns", "dur_ns"]).to_pydict().values()
        assert sorted(recorded) == sorted(zip(*stored, strict=True))
        assert sum(z["self_ns"] for z in zones) == sum(trace.zones["self_ns"].to_pylist())
        waiting = {}
        for zone in zones:
            stack, children = waiting.setdefault(zone["track"], []), []
            while stack and stack[-1]["depth"] > zone["depth"]:
                children.append(stack.pop())
            assert all(child["depth"] == zone["depth"] + 1 for child in children)
            assert zone["self_ns"] + sum(c["dur_ns"] for c in children) == zone["dur_ns"]
            stack.append(zone)
        assert any((zone_columns(b).finished == 2).any() for b in source.batches("zones"))
        stats.append(by_name(site_stats([source], Ranking())))
    assert stats[0] == stats[1] == stats[2]


def test_tables_for_people_mark_and_explain(whole, muted):
    done = command("stats", "muted.reel")
    assert re.search(r"~16\d ms +~16\d ms +4\+ .* token \(muted\)", done.stdout)
    assert re.search(r"~80.\d ms +120 ms +20 .* store ", done.stdout)
    assert done.stderr.count("Samples divide the time") == 1
    callers = command("stats", "muted.reel", "--callers", "token").stdout
    assert re.search(r"2\+ +store  ", callers)
    assert "muted" not in "".join(
        vars(command("stats", "whole.reel"))[s] for s in ("stdout", "stderr")
    )
    assert (
        command("stats", "muted.reel", "--format", "csv")
        .stdout.splitlines()[0]
        .endswith(",muted,calls_muted")
    )


def test_without_samples_the_times_stay_as_recorded_and_are_said_to():
    rows = by_name(played(service, MUTED, has_samples=False).stats())
    assert (round(rows["token"]["total_ns"] / MS), rows["token"]["muted"]) == (10, True)
    done = command("stats", "muted.reel")
    assert re.search(r"10.0 ms\+ +4\+ .* token \(muted\)", done.stdout)
    assert "is in its callers' self time" in done.stderr
    assert "is in its callers' self time" in command("stats", "muted.reel", "--format=json").stderr


def test_many_traces_and_their_merge(whole, muted):
    doubled = {name: (2 * a, 2 * b) for name, (a, b) in times(whole.stats()).items()}
    paths = ["whole.reel", "muted.reel"]
    tracereel.merge(paths, "merged.reel", align="start")
    for table in (
        tracereel.open_many(paths, jobs=1).stats(),
        tracereel.open("merged.reel").stats(),
    ):
        assert_alike(times(table), doubled)
        assert (by_name(table)["token"]["muted"], by_name(table)["token"]["count"]) == (True, 45)
    rows = tracereel.open_many(paths, jobs=1).stats(by_trace=True, match="token").to_pylist()
    assert {row["trace"]: row["muted"] for row in rows} == {"whole.reel": False, "muted.reel": True}
    tree = command_json("stats", *paths, "--callees", "parse")
    assert tree[0]["total_ns"] / MS == pytest.approx(doubled["parse"][1], abs=0.5)


def test_info_and_sql(muted):
    assert {row["name"] for row in command_json("info", "muted.reel")["muted"]} == {
        *("parse", "token", "dumps")
    }
    assert "Muted      3 functions" in command("info", "muted.reel").stdout
    assert "only some calls" in command("sql", "muted.reel", "select count(*) from zones").stderr
    assert not command("sql", "muted.reel", "select count(*) from samples").stderr


def test_the_closing_summary_in_each_of_its_forms(muted):
    assert re.search(r"~16\d ms .* 4\+ +token \(muted\)", "\n".join(answer_lines(muted)))
    [caller] = (line.split() for line in answer_lines(muted) if re.search(r"\d +handle ", line))
    assert (caller[0][0], caller[-5][0].isdigit()) == ("~", True)  # Its total is exact.
    assert re.search(r"~167 ms .* token \(muted\)", "\n".join(sampled_lines(muted)))
    sites = {0: Site("token", "token", "/app/app.py", 5, None, None)}
    lines = totals_lines({0: (4, 10 * MS, 10 * MS)}, sites, {}, {0})
    assert re.search(r"10.0 ms\+ .* 4\+ +token \(muted\)", lines[1])
    assert "callers' self time" in lines[2]


@pytest.mark.parametrize("path", ["copy.reel", "copy.parquet"])
def test_own_formats_keep_the_flag_and_a_version_that_older_readers_refuse(whole, muted, path):
    muted.save(path)
    assert tracereel.open(path).stats() == muted.stats()
    whole.save(f"whole-{path}")
    versions = [
        json.loads(Path(name, "tracereel.json").read_text())["version"]
        if Path(name).is_dir()
        else Path(name).read_bytes()[8]
        for name in (f"whole-{path}", path)
    ]
    assert versions == [1, 2]


def test_a_copy_of_the_own_code_view_has_its_estimates(whole, muted):
    muted.save("mine.reel", mine=True)
    found, expected = times(tracereel.open("mine.reel").stats()), times(whole.stats(mine=True))
    for name in ("handle", "parse", "token", "store"):
        assert found[name] == pytest.approx(expected[name], abs=0.5)


@pytest.mark.parametrize("suffix", ["json", "tracy", "pftrace", "prof", "pstats", "folded"])
def test_other_formats_warn(muted, suffix):
    assert "a budget muted 3 functions" in command("convert", "muted.reel", f"o.{suffix}").stderr
    if suffix not in ("pstats", "folded"):
        assert " token (muted)  " in command("stats", f"o.{suffix}").stdout
    elif suffix == "pstats":
        _, calls, self_s, *_ = pstats.Stats("o.pstats").stats["/app/app.py", 5, "token (muted)"]
        assert (calls, round(self_s * 1000)) == (4, 167)
    else:
        [line] = [
            n for n in Path("o.folded").read_text().splitlines() if "work;token (muted) " in n
        ]
        assert round(int(line.split()[-1]) / MS) == 30


def test_a_report_has_the_estimates_and_the_marks(muted):
    muted.report("report.html", mine=True)
    page = Path("report.html").read_text()
    data = json.loads(re.search(r'type="application/json"[^>]*>(.*?)</script>', page, re.S)[1])
    statistics, flames = data["statistics"], data["flames"]
    [token] = [row for row in statistics["rows"] if row["site"]["name"] == "token (muted)"]
    values = dict(zip(statistics["columns"], token["values"], strict=True))
    assert (token["muted"], values["count"], round(values["self_ns"] / MS)) == (True, 4, 167)
    assert token["site"]["id"] in flames["muted"]
    widths = [box[2] for box in flames["down"] if box[1] == token["site"]["id"]]
    assert round(sum(widths) / MS) == 167
    assert statistics["muting"]["hasEstimates"]
    assert "store" in {flames["sites"][str(site)][0] for site in flames["guessed"]}


def test_totals_that_were_left_out_have_estimates_too(whole):
    """All turns but the two recorded whole are only in totals, as `--keep-slow` stores them."""
    scene = MutedScene(MUTED, keeps_slow=True)
    service(scene)
    source = scene.open("all.reel")._source
    names = source.table("sites")["name"].to_pylist()
    zones = source.table("zones").to_pylist()
    first_turn = next(z for z in zones if names[z["site"]] == "handle")
    end_ns = first_turn["start_ns"] + first_turn["dur_ns"]
    trial = [z for z in zones if names[z["site"]] == "parse"][-1]
    kept = [
        (0, end_ns),
        (trial["start_ns"] - 2_001_000, trial["start_ns"] + trial["dur_ns"] + 1000),
    ]
    rows = {"kept_ranges": [{"start_ns": a, "dur_ns": b - a} for a, b in kept], "zones": []}
    by_path, above = {}, {}
    for zone in reversed(zones):
        path = above[zone["track"]] = (*above.get(zone["track"], ())[: zone["depth"]], zone["site"])
        sums = by_path.setdefault(path, Counter())
        start, end = zone["start_ns"], zone["start_ns"] + zone["dur_ns"]
        if any(start < b and end > a for a, b in kept):
            rows["zones"].insert(0, zone)
        else:
            sums.update(count=1, total_ns=zone["dur_ns"], self_ns=zone["self_ns"])
    period = {"start_ns": end_ns, "dur_ns": 0, "count": 0, "total_ns": 0, "self_ns": 0}
    paths = [
        period | {"depth": len(p) - 1, "site": p[-1], "caller": (None, *p)[-2], **by_path[p]}
        for p in sorted(by_path)
    ]
    rows["left_out_paths"] = rows["left_out_calls"] = paths
    rows["left_out_zones"] = [row | {"outer_ns": row["total_ns"]} for row in paths]

    class Sifted(SourceWrapper):
        def read_changed(self, table, window):
            return iter([batch_from_rows(SCHEMAS[table], rows[table])])

    trace = tracereel.Trace(Sifted(source, rows))
    assert len(trace.zones) < len(zones) / 3
    for report, options in (("stats", {}), ("stats", {"mine": True}), ("tree", {"mine": True})):
        found, expected = (getattr(t, report)(**options) for t in (trace, whole))
        assert_alike(times(found), times(expected))
        assert sum(found["self_ns"].to_pylist()) == sum(expected["self_ns"].to_pylist())
    for name in ("token", "store"):
        assert_alike(times(trace.callers(name)), times(whole.callers(name)))
