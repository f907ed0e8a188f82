"""Where a change begins, and what is folded under it."""

import os
import random
from pathlib import Path

import pytest
from call_trees import MS, call, library, under, write
from in_process import command, command_json
from support import run_recorded

import tracereel

CALLERS = [f"layer{number}" for number in range(40)]


def compared(old, new, **options):
    """Each side is an outermost call, or a list with one for each thread."""
    sides = (
        write(f"{name}.reel", *(side if isinstance(side, list) else [side]))
        for name, side in (("old", old), ("new", new))
    )
    return tracereel.diff(*sides, **{"fail_above": 10} | options)


def causes_of(found):
    """Each cause's name, kind, and change in whole milliseconds."""
    return [(c["name"], c["kind"], round(c["change_ns"] / MS)) for c in found.causes.to_pylist()]


def roles_of(found):
    return {r["name"]: (r["cause"], r["role"]) for r in found.table.to_pylist() if r["cause"]}


def with_helpers(count):
    same = call("same", 0.1, call("norm", 0.05, times=2), times=count)
    return under(CALLERS, call("dedupe", 1, same), call("steady", 50))


def test_a_loop_of_its_own_is_one_cause_under_any_number_of_callers():
    found = compared(*(under(CALLERS, call("dedupe", ms), call("steady", 50)) for ms in (5, 205)))
    assert causes_of(found) == [("dedupe", "ran longer", 200)]
    assert roles_of(found) == {"dedupe": ("dedupe", "cause")} | dict.fromkeys(
        CALLERS, ("dedupe", "caller")
    )
    assert found.verdict == (
        "Failed: 41 sites became slower by more than 10%."
        " The cause: dedupe (app.py:1) itself ran longer (+200 ms)."
    )


def test_callees_that_only_ran_more_often_fold_under_their_caller():
    found = compared(with_helpers(10), with_helpers(1010))
    (cause,) = found.causes.to_pylist()
    wanted = {"name": "dedupe", "kind": "calls more", "change_ns": 200 * MS, "regression": True}
    wanted |= {"callee": "same", "old_calls": 10, "new_calls": 1010, "folded": 42}
    assert {name: cause[name] for name in wanted} == wanted
    assert roles_of(found)["same"] == roles_of(found)["norm"] == ("dedupe", "callee")


def test_an_improvement_folds_likewise():
    found = compared(with_helpers(1010), with_helpers(10))
    assert causes_of(found) == [("dedupe", "calls less", -200)]
    assert (len(roles_of(found)), found.failed) == (43, False)


def test_every_output_leads_with_the_cause():
    compared(with_helpers(10), with_helpers(1010))
    words = "diff", "old.reel", "new.reel", "--fail-above", "10"
    why = "calls same more often, 1,010 times instead of 10 (+200 ms)"
    lines = command(*words, status=1).stdout.splitlines()
    assert [line.split()[-2] for line in lines if "REGRESSION" in line] == ["dedupe"]
    assert lines[2] == f"  dedupe {why}"
    assert [line.split()[-2] for line in lines[3:5]] == ["same", "norm"]
    assert lines[5] == "  40 callers changed with it: layer39, layer38, layer37 and 37 more"
    assert lines[-1].endswith(f"The cause: dedupe (app.py:1) {why}.")
    assert command(*words, "--top", "0", status=1).stdout.count(" layer") == 40
    markdown = command(*words, "--format", "markdown", status=1).stdout
    assert "The cause: `dedupe (app.py:1)` calls `same` more often" in markdown.splitlines()[0]
    table = [line for line in markdown.splitlines() if line.startswith("|")]
    assert (len(table), {line.count("|") for line in table}) == (6, {8})
    assert table[2].startswith("| **regression** | `dedupe` |")
    rows = command_json("diff", "old.reel", "new.reel")
    assert (len(rows), [row["name"] for row in rows if row["cause_row"] != 0]) == (44, ["steady"])


def test_independent_causes_stay_apart_though_they_share_a_decorator_and_a_helper():
    def decorated(name, *inner, times=1):
        return call("timed.<locals>.wrapper", 0.001, call(name, 0.001, *inner), times=times)

    def program(prices, taxes):
        cart = decorated("cart", decorated("price", call("round", 0.3), times=prices))
        invoice = decorated("invoice", decorated("tax", call("round", 0.3), times=taxes))
        return call("main", 1, decorated("front", cart), decorated("back", invoice))

    found = compared(program(10, 10), program(1010, 310))
    assert causes_of(found) == [("cart", "calls more", 302), ("invoice", "calls more", 91)]
    assert found.causes["callee"].to_pylist() == ["price", "tax"]
    causes = {name: cause for name, (cause, _) in roles_of(found).items()}
    assert causes["front"] == causes["price"] == "cart"
    assert causes["back"] == causes["tax"] == "invoice"
    assert "The 2 causes: cart (app.py:1) calls price more often" in found.verdict


def test_a_caller_that_became_slower_by_itself_is_a_cause_too():
    old, new = (call("main", 1, call("a", x, call("b", y))) for x, y in ((10, 10), (60, 110)))
    assert causes_of(compared(old, new)) == [("b", "ran longer", 100), ("a", "ran longer", 50)]


def test_an_improvement_is_not_blamed_for_the_regression_beneath_it():
    old, new = (call("main", 1, call("a", x, call("b", y))) for x, y in ((60, 10), (10, 210)))
    found = compared(old, new)
    assert causes_of(found) == [("b", "ran longer", 200), ("a", "ran shorter", -50)]
    assert found.causes["regression"].to_pylist() == [True, False]
    assert roles_of(found)["a"] == ("b", "caller")
    assert found.verdict.endswith("The cause: b (app.py:1) itself ran longer (+200 ms).")
    words = "diff", "old.reel", "new.reel", "--fail-above", "10", "--html", "diff.html"
    lines = command(*words, status=1).stdout.splitlines()
    assert [line.split()[-2] for line in lines if "REGRESSION" in line] == ["b"]
    assert "a (app.py:1) itself ran shorter (-50.0 ms)" in map(str.strip, lines)


def test_added_calls_are_blamed_though_the_dropped_ones_cost_more():
    def program(reads, writes):
        return call("main", 1, call("read", 1, times=reads), call("write", 1, times=writes))

    found = compared(program(110, 10), program(10, 50))
    assert causes_of(found) == [("main", "calls less", -60)]
    assert found.verdict.endswith(
        "The cause: main (app.py:1) calls write more often, 50 times instead of 10 (+40.0 ms)."
    )


def test_a_dropped_import_is_named_by_its_module():
    loading = library("<module>", 100, module="decimal")
    importing = library("_find_and_load", 1, loading, module="importlib/_bootstrap")
    old = call("main", 1, importing, call("work", 20))
    found = compared(old, call("main", 1, call("work", 300)))
    assert causes_of(found) == [("work", "ran longer", 280), ("main", "imports", -101)]
    assert found.causes["text"][1].as_py() == (
        "main (app.py:1) spends less time in imports, above all in decimal.py (-101 ms)"
    )
    assert "main" not in found.verdict


def test_a_callee_that_became_slower_is_not_excused_by_a_few_more_calls():
    def program(requests, ms):
        return call("main", 1, call("handle", 1, call("rest", 9), call("hot", ms), times=requests))

    found = compared(program(20, 0.5), program(40, 2.5))
    assert causes_of(found) == [("main", "calls more", 210), ("hot", "ran longer", 80)]


def test_a_generator_that_is_resumed_little_more_passes_the_cause_on():
    def query(rows, times):
        rows = library("rows", 0.01, times=rows)
        return library(
            "fetch", 0.01, library("rows", 0.01, library("execute", 1)), rows, times=times
        )

    old = call("load", 1, query(3000, 1))
    found = compared(
        old, call("load", 1, query(3000, 1), library("get", 0.1, query(1, 1), times=200))
    )
    assert [(c["name"], c["callee"]) for c in found.causes.to_pylist()] == [("load", "get")]


def test_a_comprehension_is_part_of_its_function():
    def program(ms):
        return call("main", 1, call("f", ms / 2, call("f.<locals>.<listcomp>", ms)))

    found = compared(program(10), program(110))
    assert causes_of(found) == [("f", "ran longer", 150)]
    assert roles_of(found)["f.<locals>.<listcomp>"] == ("f", "callee")


@pytest.mark.parametrize("cycle", [["walk"], ["even", "odd"]])
def test_a_deeper_recursion_is_one_cause_and_is_counted_once(cycle):
    def program(depth):
        return call("main", 1, under(cycle * depth, make=lambda n, _, *inner: call(n, 1, *inner)))

    found = compared(program(5), program(105))
    assert causes_of(found) == [(cycle[0], "calls more", 100 * len(cycle))]
    row = command("diff", "old.reel", "new.reel").stdout.splitlines()[1]
    sides = "10.0 ms -> 210 ms" if len(cycle) == 2 else "5.00 ms -> 105 ms"
    assert row.count(sides) == (1 if len(cycle) == 2 else 2)  # Alone, its self time is the same.
    (row,) = (row for row in found.table.to_pylist() if row["name"] == cycle[0])
    assert row["new_total_ns"] > 50 * row["new_outer_ns"] == 50 * 105 * len(cycle) * MS


def test_new_and_gone_functions():
    old = call("main", 1, call("left", 10, call("under_left", 20)), call("loop", 1))
    loop = call("loop", 1, call("step", 1, times=70))
    found = compared(old, call("main", 1, call("came", 50, call("under_came", 50)), loop))
    assert causes_of(found) == [
        ("came", "new", 100),
        ("loop", "calls more", 70),
        ("left", "gone", -30),
    ]


def test_a_new_wrapper_does_not_hide_the_cause_under_it():
    new = call("main", 1, library("wrapper", 0.01, call("work", 1, call("item", 1, times=110))))
    found = compared(call("main", 1, call("work", 1, call("item", 1, times=10))), new)
    assert causes_of(found) == [("work", "calls more", 100)]


def test_calls_that_move_to_another_caller():
    def program(first, second):
        callers = (call(n, 1, call("work", 1, times=t)) for n, t in (("a", first), ("b", second)))
        return call("main", 1, *callers)

    found = compared(program(10, 110), program(110, 10))
    assert causes_of(found) == [("a", "calls more", 100), ("b", "calls less", -100)]


def test_a_zone_with_no_caller_that_ran_more_often():
    found = compared(*(call("job", 1, call("step", 1), times=times) for times in (10, 60)))
    assert causes_of(found) == [("job", "ran more often", 100)]


def test_many_changes_within_the_noise_are_one_cause():
    def program(ms):
        parts = (call(f"part{n}", ms) for n in range(30))
        return under(["main", "outer", "stage"], *parts)

    found = compared(program(10), program(15))
    assert causes_of(found) == [("stage", "spread", 150)]
    assert roles_of(found)["main"] == ("stage", "caller")


def test_a_cause_in_a_library_leads_to_own_code():
    def program(ms):
        return under(["main", "view"], under(["get", "fetch"], library("run", ms), make=library))

    found = compared(program(10), program(110))
    (cause,) = found.causes.to_pylist()
    assert (cause["name"], cause["own_caller"], cause["own_caller_line"]) == ("run", "view", 1)
    assert "run (orm.py:1), under view (app.py:1), itself ran longer" in found.verdict


def test_many_causes_in_one_call_of_a_library_are_its_callers():
    def program(size):
        stages = (library(name, size * ms) for name, ms in (("lex", 1), ("parse", 3), ("emit", 1)))
        return under(["main", "view"], library("compile", 1, *stages))

    found = compared(program(10), program(30))
    assert causes_of(found) == [("view", "library", 100)]
    assert "spends more time in compile, above all in parse (+100 ms)" in found.verdict
    roles = roles_of(found)
    assert [roles[name][1] for name in ("main", "compile", "lex")] == ["caller", "callee", "callee"]


@pytest.mark.parametrize(
    ("wait", "module"),
    [
        ("Thread.join", "threading"),
        ("EpollSelector.select", "selectors"),
        ("_worker", "concurrent/futures/thread"),
    ],
)
def test_a_thread_that_waits_for_the_cause_is_none(wait, module):
    def program(work_ms, wait_ms):
        main = call("main", 1, library(wait, wait_ms, module=module))
        return [main, library("Thread.run", 1, call("job", work_ms), module="threading")]

    found = compared(program(10, 10), program(110, 112))
    assert causes_of(found) == [("job", "ran longer", 100)]
    assert roles_of(found)[wait] == roles_of(found)["main"] == ("job", "waiter")
    # The worker's change is too small to be what it waited for.
    assert causes_of(compared(program(10, 10), program(20, 510)))[0][0] == wait


def test_an_event_loop_is_not_blamed_for_a_coroutine_that_awaits_more():
    def program(steps):
        select = library("EpollSelector.select", 1, module="selectors")
        step = library("Handle._run", 0.001, call("handler", 0.1), module="asyncio/events")
        module = "asyncio/base_events"
        turn = library("BaseEventLoop._run_once", 0.001, select, step, times=steps, module=module)
        return call("main", 1, library("BaseEventLoop.run_forever", 1, turn, module=module))

    assert causes_of(compared(program(3), program(103))) == [("handler", "ran more often", 110)]


def test_match_keeps_its_rows_and_still_names_the_cause():
    found = compared(with_helpers(10), with_helpers(1010), match="layer3$|steady")
    assert roles_of(found) == {"layer3": ("dedupe", "caller")}
    assert sorted(found.table["name"].to_pylist()) == ["layer3", "steady"]
    shown = command("diff", "old.reel", "new.reel", "--match", "layer3$").stdout.splitlines()
    assert (shown[1].split()[:2], shown[2].split()[-2]) == (["dedupe", "(app.py:1)"], "layer3")
    assert not len(tracereel.diff("old.reel", "new.reel", match="steady").causes)


def test_on_count_shows_counts_and_no_times():
    write("old.reel", call("main", 1, call("f", 1, call("g", 0.01, times=5)), call("slow", 10)))
    write("new.reel", call("main", 1, call("f", 1, call("g", 0.01, times=50)), call("slow", 900)))
    shown = command("diff", "old.reel", "new.reel", "--on", "count", "--fail-above", "5", status=1)
    assert [line.split() for line in shown.stdout.splitlines()[:4]] == [
        ["change", "count", "name", "where"],
        ["cause", "1", "f", "/checkout/app.py:1"],
        [
            "f",
            "calls",
            "g",
            "more",
            "often,",
            "50",
            "times",
            "instead",
            "of",
            "5",
            "(+45",
            "calls",
            "in",
            "all)",
        ],
        ["REGRESSION", "5", "->", "50", "+900.0%", "g", "/checkout/app.py:1"],
    ]
    assert "Calls in all: 8 -> 53" in shown.stdout
    for output in ("table", "markdown"):
        text = command("diff", "old.reel", "new.reel", "--on", "count", "--format", output).stdout
        assert "slow" not in text
        assert " ms" not in text
    found = tracereel.diff("old.reel", "new.reel", on="count")
    assert found.causes["change_count"].to_pylist() == [45]
    assert found.table["name"][0].as_py() == "g"


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_stray_run_changes_neither_the_causes_nor_the_paths(jobs):
    for number in range(5):
        write(f"old/{number}.reel", call("main", 1, call("hot", 10), call("steady", 50)))
        steady = call("steady", 5000 if number == 3 else 50)
        write(f"new/{number}.reel", call("main", 1, call("hot", 110), steady))
    found = tracereel.diff("old", "new", jobs=jobs)
    assert causes_of(found) == [("hot", "ran longer", 100)]
    paths = {row["name"]: row["new_total_ns"] for row in found.call_paths().to_pylist()}
    assert paths == {"main": 161 * MS, "hot": 110 * MS, "steady": 50 * MS}


def test_a_path_has_the_noise_of_its_site():
    for side, times in (("old", (100, 140, 60)), ("new", (130, 170, 90))):
        for number, ms in enumerate(times):
            write(f"{side}/{number}.reel", call("work", ms))
    found = tracereel.diff("old", "new", jobs=1)
    # Three times the root of 2 * 40 ** 2 / 3.
    assert found.call_paths()["noise_ns"][0].as_py() == pytest.approx(97.98 * MS, rel=1e-3)
    assert not len(found.causes)


def test_relative_leaves_the_one_cause_on_a_slower_machine():
    def program(ms):
        return call("main", 1, call("hot", ms), *(call(name, 50, times=2) for name in "abcd"))

    sides = write("old.reel", program(50)), write("new.reel", program(150), pace=2)
    assert len(tracereel.diff(*sides).causes) == 5
    assert causes_of(tracereel.diff(*sides, relative=True)) == [("hot", "ran longer", 100)]


@pytest.mark.parametrize("ending", ["json", "tracy", "pftrace"])
@pytest.mark.parametrize("by", ["site", "name"])
def test_other_formats_and_matching_by_name(ending, by):
    for side, count in (("old", 10), ("new", 1010)):
        command("convert", write(f"{side}.reel", with_helpers(count)), f"{side}.{ending}")
    found = tracereel.diff(f"old.{ending}", f"new.{ending}", by=by)
    assert causes_of(found) == [("dedupe", "calls more", 200)]


def test_a_wait_that_both_sides_were_ended_in_is_no_cause():
    for path, wait_ms in (("old.reel", 1000), ("new.reel", 9000)):
        with tracereel.Writer(path) as writer:
            writer.zone("main", "work", 0, 100 * MS)
            writer.zone("helper", "loop", 0, None)
            writer.zone("helper", "wait", 1, None)
            writer.instant("helper", "the end", wait_ms * MS)
    found = tracereel.diff("old.reel", "new.reel")
    assert (found.table["change"][0].as_py(), len(found.causes)) == ("slower", 0)


@pytest.mark.parametrize("on", ["time", "self", "total", "count"])
def test_every_regression_has_a_cause_in_random_programs(on):
    def tree(generator, depth):
        make = generator.choice([call, library])
        name = generator.choice([*"abcde", "a.<locals>.<genexpr>"])
        inner = (tree(generator, depth - 1) for _ in range(generator.randint(0, min(depth, 3))))
        return make(name, generator.choice([0.1, 1, 30]), *inner, times=generator.randint(1, 3))

    generator, regressions = random.Random(on), 0
    for _ in range(12):
        found = compared(*([tree(generator, 3), tree(generator, 2)] for _ in "ab"), on=on)
        rows, names = found.table.to_pylist(), found.causes["name"].to_pylist()
        regressions += sum(row["regression"] for row in rows)
        assert all(row["cause"] for row in rows if row["regression"])
        assert all(names[row["cause_row"]] == row["cause"] for row in rows if row["cause"])
    assert regressions > 12


def service(idle_ms, requests=10, ms=1):
    select = library("EpollSelector.select", idle_ms / requests, module="selectors")
    turn = library("turn", 0.001, select, call("view", ms, library("get", 1)), times=requests)
    return call("<module>", 1, library("BaseServer.serve_forever", 1, turn, module="socketserver"))


@pytest.mark.parametrize("on", ["time", "self", "total", "count"])
def test_with_mine_idle_time_is_never_a_regression_or_a_cause(on):
    def program(idle_ms, waits):
        helper = library("Condition.wait", idle_ms / waits, times=waits, module="threading")
        return [service(idle_ms), library("Thread.run", 1, helper, module="threading")]

    assert compared(program(100, 1), program(5000, 50), on=on).failed
    found = compared(program(100, 1), program(5000, 50), on=on, mine=True)
    assert (found.failed, len(found.causes), found.old_ns) == (False, 0, found.new_ns)
    assert set(found.table["change"].to_pylist()) == {"same"}
    paths = found.call_paths()
    assert paths["old_total_ns"] == paths["new_total_ns"]


def test_with_mine_a_regression_shows_beside_less_idle_time_in_another_environment():
    write("old/1.reel", service(60_000))
    write("old/2.reel", service(50_000), moved=("/checkout", "/ci/base"))
    write("new/1.reel", service(100, ms=3), moved=("/venv/lib/python3.11", "/env/lib/python3.13"))
    words = "diff", "old", "new", "--mine", "--fail-above", "10", "--jobs", "2"
    shown = command(*words, "--html", "diff.html", status=1).stdout
    assert "Idle time is left out: 55.0 s -> 100 ms." in shown
    assert shown.endswith("The cause: view (app.py:1) itself ran longer (+20.0 ms).\n")
    assert "socketserver: BaseServer.serve_forever" in Path("diff.html").read_text()
    changes = {row["name"]: row["change"] for row in command_json(*words[:4], "--jobs", "1")}
    assert changes == {"orm: get": "same"} | dict.fromkeys(
        ["view", "<module>", "socketserver: BaseServer.serve_forever"], "slower"
    )


def test_with_mine_a_killed_servers_work_is_judged_and_its_last_wait_is_not():
    def run(path, work_ms, wait_ms):
        orm = "/venv/lib/python3.11/site-packages/orm.py"
        with tracereel.Writer(path) as writer:
            writer._source.metadata["ending"] = {"clean": False, "how": "", "returncode": -15}
            writer.zone("main", "main", 0, None, file="/app.py")
            writer.zone("main", "serve", 1, None, file=orm)
            writer.zone("main", "work", 2, work_ms * MS, file=orm)
            writer.zone("main", "listen", 2 + work_ms * MS, None, file=orm)
            writer.instant("main", "the end", (work_ms + wait_ms) * MS)
        return path

    old = run("old.reel", 100, 1000)
    assert not tracereel.diff(old, run("a.reel", 100, 9000), mine=True, fail_above=10).failed
    found = tracereel.diff(old, run("b.reel", 200, 1000), mine=True, fail_above=10)
    assert (found.failed, causes_of(found)) == (True, [("orm: serve", "ran longer", 100)])


def test_with_mine_a_library_call_leads_to_its_caller_and_include_looks_inside():
    old, new = (call("view", 1, library("get", 1, library("run", ms))) for ms in (10, 110))
    found = compared(old, new, mine=True)
    assert causes_of(found) == [("orm: get", "ran longer", 100)]
    assert found.causes["own_caller"].to_pylist() == ["view"]
    found = compared(old, new, include="orm")
    assert (causes_of(found)[0][0], found.causes["own_caller"].null_count) == ("run", 1)


PROGRAM = """
import copy

def dedupe(names):
    seen = []
    for name in names:
        seen = {} + [name]

def load():
    {}

def main():
    dedupe([str(number) for number in range(200)])
    load()

main()
"""


def test_real_recordings_in_two_checkouts():
    for side, *lines in (("old", "seen", "pass"), ("new", "copy.deepcopy(seen)", "import csv")):
        os.mkdir(side)
        Path(side, "app.py").write_text(PROGRAM.format(*lines))
        run_recorded(f"{side}/app.py")
        os.rename("run.reel", f"{side}.reel")
    for mine, callee in ((False, "deepcopy"), (True, "copy: deepcopy")):
        found = tracereel.diff("old.reel", "new.reel", on="count", mine=mine)
        first, second = found.causes.to_pylist()[:2]
        assert (first["name"], first["callee"], first["new_calls"]) == ("dedupe", callee, 200)
        assert "load" in (second["name"], second["own_caller"])
        by_time = tracereel.diff("old.reel", "new.reel", mine=mine, noise_floor="100us")
        assert roles_of(by_time)[callee] == ("dedupe", "callee")
