"""`--mine`, against a plain recursive fold and against real recordings."""

import json
import os
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from in_process import command, command_json
from scenes import Scene
from support import assert_nested, cli, record

import tracereel
from tracereel._analysis.own_code.view import OwnCode
from tracereel._model.wrapper import SourceWrapper

LIBRARY = "/env/lib/python3.11"
FILES = {
    "own": "/app/main.py",
    "helper": "/app/vendor/tools.py",
    "query": f"{LIBRARY}/site-packages/orm/session.py",
    "loads": f"{LIBRARY}/json/__init__.py",
    "Condition.wait": f"{LIBRARY}/threading.py",
    "BaseServer.serve_forever": f"{LIBRARY}/socketserver.py",
    "_worker": f"{LIBRARY}/concurrent/futures/thread.py",
}
PACKAGES = {"query": "orm", "loads": "json", "Condition.wait": "threading"}
PACKAGES |= {"BaseServer.serve_forever": "socketserver", "_worker": "concurrent"}
MS = 10**6

shapes = st.recursive(
    st.just([]),
    lambda inner: st.lists(st.tuples(st.sampled_from([*FILES, *["own"] * 6]), inner), max_size=4),
    max_leaves=30,
)


def write(shapes_by_track, path="shapes.reel"):
    """Each zone spends 1 ms before each child, and 1 ms after the last."""

    def lay_out(track, shape, time):
        for name, inner in shape:
            start = time + MS
            time = lay_out(track, inner, start) + MS
            writer.zone(track, name, start, time - start, file=FILES[name], line=1)
        return time

    with tracereel.Writer(path) as writer:
        for track, shape in shapes_by_track.items():
            lay_out(track, shape, 0)
    return tracereel.open(path, strict=True)


def has_own_code(shape):
    return any(name not in PACKAGES or has_own_code(inner) for name, inner in shape)


def expected_self_times(shape, times, path=(), host=None, is_working=False):
    """The rules of the documentation, from the top down."""
    for name, inner in shape:
        is_own = name not in PACKAGES
        working = is_own or (is_working and name not in ("BaseServer.serve_forever", "_worker"))
        if is_own:
            shown = name
        elif host == "(idle)":
            shown = None
        elif name == "Condition.wait" and not working:
            shown = "(idle)"
        elif host is None and has_own_code(inner):
            shown = "(outside own code)"
        elif host is None or host in FILES:
            shown = f"{PACKAGES[name]}: {name}"
        else:
            shown = None
        below = (*path, shown) if shown else path
        times[(*below, "(idle)") if name == "_worker" else below] += (len(inner) + 1) * MS
        expected_self_times(inner, times, below, shown or host, working)
    return times


def self_times(tree):
    times, path = Counter(), []
    for row in tree.to_pylist():
        path[row["depth"] :] = [row["name"]]
        times[tuple(path)] += row["self_ns"]
    return +times


class InSmallBatches(SourceWrapper):
    def __init__(self, source, rows):
        super().__init__(source, ["zones"])
        self._rows = rows

    def read_changed(self, table, window):
        return iter(self._source.table(table).to_batches(self._rows))


@given(shapes, shapes, st.integers(1, 9))
@settings(max_examples=250, deadline=None, derandomize=True)
def test_the_fold_follows_its_rules_however_the_batches_are_cut(first, second, rows):
    by_track = {"first": [("own", []), *first], "second": second}
    whole = write(by_track)
    folded = tracereel.Trace(OwnCode(InSmallBatches(whole._source, rows)))
    expected = Counter()
    for shape in by_track.values():
        expected_self_times(shape, expected)
    assert self_times(folded.tree()) == expected
    assert sum(expected.values()) == sum(whole.zones["self_ns"].to_pylist())
    assert_nested(folded)


@given(shapes, st.integers(0, 40), st.integers(1, 40))
@settings(max_examples=60, deadline=None, derandomize=True)
def test_a_time_range_keeps_its_total(shape, since, length):
    trace = write({"main": [("own", []), *shape]})
    part = {"since": since * MS + 7, "until": (since + length) * MS + 7}
    totals = [sum(self_times(trace.tree(**part, mine=mine)).values()) for mine in (False, True)]
    assert totals[0] == totals[1]


CALLS = {"main": [("own", [("query", [("loads", [])]), ("helper", [("loads", [])])])]}


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"mine": True}, {"own", "helper", "orm: query", "json: loads"}),
        ({"include": "orm"}, {"own", "helper", "query", "json: loads"}),
        ({"include": ["*/site-packages/orm"]}, {"own", "helper", "query", "json: loads"}),
        ({"exclude": "vendor"}, {"own", "vendor: helper", "orm: query"}),
        ({"exclude": Path("/app/vendor")}, {"own", "tools: helper", "orm: query"}),
        (
            {"include": "orm", "exclude": "orm.session"},
            {"own", "helper", "orm: query", "json: loads"},
        ),
    ],
)
def test_include_and_exclude_adjust_it(options, names):
    assert set(write(CALLS).stats(**options)["name"].to_pylist()) == names


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_time_that_was_folded_into_own_code_outlasts_its_batch(rows):
    scene = Scene()
    with scene.inside("threading:Thread.run"), scene.inside("threading:call"), scene.inside("main"):
        with scene.inside("load"):
            scene.call("<frozen importlib._bootstrap>:_handle_fromlist", 5)
            for _ in range(7):
                scene.call("parse", 1)
        for _ in range(7):
            scene.call("parse", 1)
    whole = scene.open()
    folded = tracereel.Trace(OwnCode(InSmallBatches(whole._source, rows)))
    assert self_times(folded.tree())["(outside own code)", "main", "load"] == 5 * MS + 4000
    assert_nested(folded)


def test_a_pattern_that_matches_nothing_is_mentioned():
    write(CALLS)
    assert "matches --include" in command("stats", "shapes.reel", "--include", "ormm").stderr


def test_without_own_code_the_rows_are_packages():
    trace = write({"main": [("query", [("query", [("loads", [("loads", [])])]), ("loads", [])])]})
    rows = trace.stats(mine=True).to_pylist()
    assert {row["name"]: row["self_ns"] for row in rows} == {"orm": 5 * MS, "json": 4 * MS}


def test_a_library_call_may_be_named_without_its_package():
    rows = write(CALLS).callers("loads", mine=True).to_pylist()
    assert [(row["name"], row["count"]) for row in rows] == [("helper", 1)]


def test_djangos_manager_is_shown_as_the_method_that_it_forwards_to():
    scene, method = Scene(), "BaseManager._get_queryset_methods.<locals>.create_method.<locals>"
    with scene.inside("view"), scene.inside(f"django/db/models/manager:{method}.manager_method"):
        scene.call("django/db/models/manager:BaseManager.get_queryset")
        scene.call("django/db/models/query:QuerySet.get")
    assert scene.open().tree(mine=True)["name"].to_pylist() == ["view", "django: QuerySet.get"]


def test_tables_for_people_count_recursion_once():
    write({"main": [("helper", [("own", [("own", [("own", [])])])])]})  # 7, 5, 3 and 1 ms

    def totals(*words):
        header, *lines = (
            command("stats", "shapes.reel", *words).stdout.replace(" ms", "").splitlines()
        )
        columns = header.split().index("total"), header.split().index("name")
        return {line.split()[columns[1]]: float(line.split()[columns[0]]) for line in lines}

    assert totals() == {"helper": 7, "own": 5}
    assert list(totals("--sort", "total")) == ["helper", "own"]
    assert totals("--callers", "own") == {"helper": 5, "own": 3}
    assert {r["name"]: r["total_ns"] for r in command_json("stats", "shapes.reel")}["own"] == 9 * MS


PROGRAM = """
import dataclasses, json, sys, threading, time
from concurrent.futures import ThreadPoolExecutor

@dataclasses.dataclass
class Point:
    x: int

def encode(point):
    return point.x

def job():
    import fractions, _csv
    return json.dumps([Point(1), Point(2)], default=encode)

with ThreadPoolExecutor(1) as pool:
    worker = pool.submit(threading.get_ident).result()
    pool.submit(job).result()
    while sys._current_frames()[worker].f_code.co_name != "_worker":
        time.sleep(0.001)
    time.sleep(0.2)
"""


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "program.py").write_text(PROGRAM)
    cli("record", "-q", "-o", "run.reel", "program.py", cwd=folder)
    return folder / "run.reel"


def test_a_recording(recording):
    trace = tracereel.open(recording)
    times = self_times(trace.tree(mine=True))
    in_job = {path[2:] for path in times if path[:2] == ("(outside own code)", "job")}
    assert in_job == {
        (),
        ("import fractions",),
        ("import _csv",),
        ("generated: __init__",),
        ("json: dumps",),
        ("json: dumps", "encode"),
    }
    assert times["(outside own code)", "(idle)"] > 190 * MS
    assert ("<module>", "concurrent: Future.result") in times
    assert sum(times.values()) == sum(trace.zones["self_ns"].to_pylist())


@pytest.mark.parametrize("extension", ["reel", "json"])
def test_convert_writes_the_view(recording, extension):
    command("convert", recording, f"own.{extension}", "--mine")
    expected = self_times(tracereel.open(recording).tree(mine=True))
    assert self_times(tracereel.open(f"own.{extension}").tree()) == expected
    assert self_times(tracereel.open(f"own.{extension}").tree(mine=True)) == expected


def test_the_report_takes_it(recording):
    command("report", recording, "-o", "own.html", "--mine")
    command("report", recording, "-o", "all.html")
    for name, expected in ("own.html", True), ("all.html", False):
        assert ("json: dumps" in Path(name).read_text()) == expected


def test_another_tracers_imports_are_named_by_their_files():
    events = [
        ("main (/app/main.py:1)", 0, 10),
        ("_find_and_load (<frozen importlib._bootstrap>:1165)", 1, 8),
        (f"<module> ({LIBRARY}/site-packages/orm/__init__.py:1)", 2, 6),
        (f"setup ({LIBRARY}/site-packages/orm/base.py:9)", 3, 1),
    ]
    rows = [{"ph": "X", "pid": 1, "tid": 1, "name": n, "ts": ts, "dur": d} for n, ts, d in events]
    Path("other.json").write_text(json.dumps(rows))
    assert self_times(tracereel.open("other.json").tree(mine=True)) == {
        (events[0][0],): 2000,
        (events[0][0], "import orm"): 8000,
    }


@pytest.mark.parametrize(
    ("words", "is_own"),
    [
        (["-c", "f()"], True),
        (["timeout", "5", "/env/bin/python3.11", "-X", "dev", "-uc", "f()"], True),
        (["python", "app.py", "-c", "app.ini"], False),
        (["gunicorn", "-c", "settings.py", "app:app"], False),
    ],
)
def test_only_pythons_own_option_makes_a_text_own_code(words, is_own):
    scene = Scene(command=words)
    with scene.inside("main"):
        scene.call("<string>:f")
    names = scene.open().tree(mine=True)["name"].to_pylist()
    assert names == ["main", "f" if is_own else "generated: f"]


def test_a_script_beside_the_interpreter_is_own_code_unless_it_is_a_launcher():
    scene = Scene(library_folders=["/usr/local/bin", "/opt/packages"])
    with scene.inside("/usr/local/bin/serve:<module>"), scene.inside("/usr/local/bin/job:main"):
        scene.call("/opt/packages/orm/session.py:execute")
    names = scene.open().tree(mine=True)["name"].to_pylist()
    assert names == ["(outside own code)", "main", "orm: execute"]


def test_a_time_range_without_own_code_has_the_same_root():
    scene = Scene()
    with scene.inside("threading:Thread._bootstrap"):
        scene.wait(50)
        scene.call("job", 1)
    rows = scene.open().tree(mine=True, until="10ms")
    assert rows["name"].to_pylist() == ["(outside own code)"]


def test_code_given_as_text_is_own_code():
    trace = record("--", sys.executable, "-c", "import json\ndef f(): json.dumps(1)\nf()")
    assert ("<module>", "f", "json: dumps") in self_times(trace.tree(mine=True))


@pytest.mark.parametrize(
    ("script", "name"), [("app.py", "helper: work"), ("vendor/app.py", "work")]
)
def test_a_folder_that_pip_filled_has_libraries_unless_the_program_is_in_it(script, name):
    Path("vendor/helper-1.0.dist-info").mkdir(parents=True)
    Path("vendor/helper.py").write_text("def work(): pass")
    Path(script).write_text("import helper\nhelper.work()")
    trace = record(script, env=os.environ | {"PYTHONPATH": os.path.abspath("vendor")})
    assert name in trace.stats(mine=True)["name"].to_pylist()
