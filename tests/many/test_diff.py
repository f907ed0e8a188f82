import os
from pathlib import Path

import pytest
from in_process import command, command_json
from support import DATA, cli_json, run_recorded

import tracereel

MS = 1_000_000


def write(path, *calls):
    """Each call is a name, its milliseconds and perhaps its file and line. All are in `main`."""
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with tracereel.Writer(path) as writer:
        time = 0
        for name, ms, file, line in ((*call, "/a/app.py", 1)[:4] for call in calls):
            writer.zone("t", name, time + 1, int(ms * MS), file=file, line=line)
            time += int(ms * MS)
        writer.zone("t", "main", 0, time + 2)
    return path


def changes(*sides, **options):
    table = tracereel.diff(*sides, **options).table.to_pylist()
    return {row["name"]: row["change"] for row in table}


def test_slower_faster_new_and_gone():
    write("old.reel", ("up", 100), ("down", 100), ("left", 10), ("still", 50), ("often", 1))
    write("new.reel", ("up", 130), ("down", 60), ("came", 20), ("still", 50), *[("often", 0.5)] * 2)
    found = {row["name"]: row for row in command_json("diff", "old.reel", "new.reel")}
    assert {name: row["change"] for name, row in found.items()} == {
        "down": "faster",
        "up": "slower",
        "came": "new",
        "left": "gone",
        "often": "more calls",
        "still": "same",
        "main": "same",
    }
    numbers = ("old_self_ns", "new_self_ns", "self_percent", "total_percent", "new_count")
    assert [found["up"][name] for name in numbers] == [100 * MS, 130 * MS, 30.0, 30.0, 1]
    assert [found["came"][name] for name in numbers] == [0, 20 * MS, None, None, 1]
    result = command("diff", "old.reel", "new.reel", "--fail-above", "29%", status=1)
    assert result.stdout.splitlines()[1].split()[:6] == [
        "REGRESSION",
        "100",
        "ms",
        "->",
        "130",
        "ms",
    ]
    assert "Failed: 1 site became slower by more than 29%." in result.stdout
    assert "Passed" in command("diff", "old.reel", "new.reel", "--fail-above", "30").stdout
    assert tracereel.diff("old.reel", "new.reel", fail_above=50, on="count").failed


def test_moved_lines_and_another_checkout_change_nothing():
    def run(path, root, line, order):
        calls = [
            ("<module>", ms, f"{root}/{p}/__init__.py", line) for p, ms in (("a", 10), ("b", 90))
        ]
        return write(path, *calls[::order])

    found = tracereel.diff(run("old.reel", "/ci/1", 1, 1), run("new.reel", "C:\\work", 7, -1))
    assert found.table["change"].to_pylist() == ["same"] * 3
    assert sorted(found.table["new_self_ns"].to_pylist()) == [2, 10 * MS, 90 * MS]


def test_names_that_hold_a_place_or_an_address_match_too():
    for name, root, line in (("old.json", "/a", 5), ("new.json", "/b", 9)):
        names = f"f ({root}/m.py:{line})", f"{root}/n.py({line}): g", f"<x at 0x{line}f>"
        events = (f'{{"ph":"X","name":"{n}","ts":{i}e6,"dur":1e5}}' for i, n in enumerate(names))
        Path(name).write_text(f"[{','.join(events)}]")
    assert changes("old.json", "new.json") == {"f": "same", "g": "same", "<x>": "same"}


@pytest.mark.parametrize(
    ("floor", "fails"), [(None, False), ("1%", True), ("15ms", False), ("14ms", True)]
)
def test_changes_under_the_noise_floor_do_not_count(floor, fails):
    write("old.reel", ("big", 990), ("small", 10))
    write("new.reel", ("big", 990), ("small", 25))
    assert tracereel.diff("old.reel", "new.reel", fail_above=10, noise_floor=floor).failed == fails


def test_a_renamed_or_inlined_function_is_no_regression_but_new_work_is():
    write("old.reel", ("before", 100))
    assert not tracereel.diff("old.reel", write("a.reel", ("after", 100)), fail_above=5).failed
    with tracereel.Writer("inlined.reel") as writer:
        writer.zone("t", "main", 0, 100 * MS)
    assert not tracereel.diff("old.reel", "inlined.reel", fail_above=5).failed
    assert tracereel.diff("old.reel", "inlined.reel", fail_above=5, on="self").failed
    found = tracereel.diff("old.reel", write("b.reel", ("before", 100), ("more", 9)), fail_above=5)
    assert found.table.filter(found.table["regression"])["name"].to_pylist() == ["more", "main"]


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ([100, 140, 80, 120, 60], [130, 160, 100, 145, 85], 0),
        ([100, 101, 99, 102, 98], [130, 131, 129, 128, 132], 1),
        ([100, 101, 99, 102, 98], [100, 101, 99, 102, 900], 0),
        ([100, 101, 99, 102, 900], [130, 131, 129, 128, 132], 1),
        ([100, 140, 80, 120, 60], [130], 0),
    ],
)
def test_folders_of_runs_are_compared_by_their_spread(old, new, status):
    for folder, times in (("old", old), ("new", new)):
        for number, ms in enumerate(times):
            write(f"{folder}/{number}.reel", ("work", ms))
    assert "spread" in command("diff", "old", "new", "--fail-above", "10", status=status).stdout


def test_a_rise_that_only_the_spread_hides_is_mentioned():
    for folder, times in (("old", (100, 140, 60)), ("new", (130, 170, 90))):
        for number, ms in enumerate(times):
            write(f"{folder}/{number}.reel", ("work", ms))
    assert tracereel.diff("old", "new", fail_above=35).verdict.endswith("more than 35%.")
    found = tracereel.diff("old", "new", fail_above=25)
    assert not found.failed
    assert "vary too much to tell for 2 sites" in found.verdict  # It and its caller.


def test_relative_takes_the_machines_pace_out():
    def run(path, pace, hot=100):
        return write(
            path, *((n, ms * pace) for n, ms in zip("abcd", (hot, 40, 20, 10), strict=True))
        )

    old, busy, slowed = run("old.reel", 1), run("busy.reel", 1.5), run("slowed.reel", 0.5, 130)
    command("diff", old, busy, "--fail-above", "15", status=1)
    assert (
        "took 1.50 times" in command("diff", old, busy, "--fail-above", "15", "--relative").stdout
    )
    found = tracereel.diff(old, slowed, fail_above=20, relative=True)
    hot = found.table.to_pylist()[0]
    assert (found.pace, hot["name"], hot["regression"], hot["self_percent"]) == (0.5, "a", True, 30)
    assert 130 * MS in found.call_paths()["new_self_ns"].to_pylist()
    with pytest.raises(tracereel.UsageError, match=r"few\.reel: it has 1 of"):
        tracereel.diff(old, write("few.reel", ("a", 1)), relative=True)


def test_a_run_that_is_cut_short_does_not_pass_for_a_fast_one():
    events = ",".join(f'{{"ph":"X","name":"f","ts":{n}e5,"dur":5e4}}' for n in range(10))
    Path("old.json").write_text(f"[{events}]")
    Path("new.json").write_text(f"[{events[:100]}")
    result = command("diff", "old.json", "new.json", "--fail-above", "10", status=1)
    assert "incomplete or unreadable: new.json.\nFailed: a new run is incomplete" in result.stdout
    command("diff", "new.json", "new.json", "--fail-above", "10")


def test_markdown_keeps_names_as_text():
    name = "a|b `c` <img src=x> @all\n"
    write("old.reel", (name, 100))
    write("new.reel", (name, 200))
    result = command(
        "diff", "old.reel", "new.reel", "--format", "markdown", "--fail-above", "5", status=1
    )
    assert result.stdout.startswith("**Failed: 2 sites")
    cells = "`` a\\|b `c` <img src=x> @all\\n `` | 100 ms → 200 ms (+100.0%)"
    assert f"| **regression** | {cells} |" in result.stdout


def test_call_paths_have_both_sides():
    paths = tracereel.diff(write("old.reel", ("f", 1)), write("new.reel", ("g", 2))).call_paths()
    found = paths.select(["parent", "name", "old_total_ns", "new_total_ns"]).to_pylist()
    assert [tuple(row.values()) for row in found] == [
        (-1, "main", MS + 2, 2 * MS + 2),
        (0, "f", MS, 0),
        (0, "g", 0, 2 * MS),
    ]


def test_real_recordings_in_two_checkouts():
    for name, blank_lines, calls in (("one", 0, 10), ("two", 5, 20)):
        os.mkdir(name)
        text = "\n" * blank_lines + f"def step(): pass\nfor _ in range({calls}): step()"
        Path(name, "app.py").write_text(text)
        run_recorded(f"{name}/app.py")
        os.rename("run.reel", f"{name}.reel")
    found = cli_json("diff", "one.reel", "two.reel", "--on", "count", "--fail-above", "0", status=1)
    assert [found[0][key] for key in ("name", "line", "old_count", "new_count")] == [
        "step",
        6,
        10,
        20,
    ]


def test_it_works_on_the_zones_of_ctf():
    path = DATA / "ctf/lttng-ust/cyg-profile"
    assert set(changes(path, path).values()) == {"same"}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["empty.reel"], "empty.reel: it has no zones, so"),
        (["old.reel", "--since", "9s"], "old.reel: it has no zones in the chosen part"),
        (["missing.reel"], "missing.reel: cannot read"),
        (["old.reel", "--fail-above", "nan"], "not a percentage"),
        (["old.reel", "--noise-floor", "5"], "not a time"),
    ],
)
def test_a_gate_does_not_pass_on_bad_input(words, cause):
    tracereel.Writer("empty.reel").close()
    assert cause in command("diff", write("old.reel", ("f", 1)), *words, status=2).stderr


@pytest.mark.parametrize("output", ["table", "markdown"])
def test_a_table_for_people_stops_at_30_changes(output):
    for path, length in (("old.reel", 10**9), ("new.reel", 2 * 10**9)):
        with tracereel.Writer(path) as writer:
            for number in range(32):
                writer.zone("main", f"f{number}", number * length, length)
    shown = command("diff", "old.reel", "new.reel", "--format", output).stdout
    assert shown.count("slower") == 30
    assert "2 smaller changes not shown" in shown
