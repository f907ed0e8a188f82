"""tracereel.h, in the example extension and in a plain library."""

import shutil
import sys
from pathlib import Path

import pytest
from support import (
    OUTPUT,
    PROGRAMS,
    assert_nested,
    compile_library,
    counts,
    counts_by,
    end_of,
    python,
    record,
    rows,
    run,
    run_recorded,
    whole_trace,
    zones_named,
)

import tracereel

EXAMPLE = Path(__file__).parents[2] / "examples/extension"
LOAD = "import ctypes; lib = ctypes.CDLL('./marks.so')\n"
# The longest chain below 10,000 starts at 6171 (OEIS A006877).
SEARCH = "import collatz\ndef main(): assert collatz.longest(10_000) == 262\nmain()"


@pytest.fixture(scope="module")
def compiled_library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "marks.so"
    compile_library(PROGRAMS / "native_marks.c", path, "-std=gnu99", "-Wextra", "-pedantic")
    return path


@pytest.fixture
def library(compiled_library):
    Path("marks.so").symlink_to(compiled_library)


def assert_is_the_search(trace):
    assert counts_by(trace, "batch", "name") == {"searcher 0": 5, "searcher 1": 5}
    names = "main", "longest", "wait for the searchers"
    ((main,), (longest,), (wait,)) = (zones_named(trace, name) for name in names)
    assert main["track"] == longest["track"] == wait["track"]
    assert main["depth"] + 2 == longest["depth"] + 1 == wait["depth"]
    assert rows(trace, "select count(*), max(int_value) from counters") == [(10, 262)]
    assert rows(trace, "select name from instants") == [("the search is over",)]
    ((function, file, line),) = rows(
        trace, "select function, file, line from sites where name = 'batch'"
    )
    assert function == "search"
    assert '"batch"' in (EXAMPLE / Path(file).name).read_text().splitlines()[line - 1]
    assert_nested(trace)


def test_the_example_builds_and_nests_in_pythons_zones():
    pytest.importorskip("setuptools")
    shutil.copytree(EXAMPLE, ".", dirs_exist_ok=True)
    python("setup.py", "build_ext", "--inplace")
    assert_is_the_search(record("-c", SEARCH))


@pytest.mark.parametrize(("compiler", "language"), [("cc", "c"), ("c++", "c++")])
def test_an_extension_may_be_loaded_before_tracereel(compiler, language):
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    flags = "-x", language, "-fvisibility=hidden"
    compile_library(EXAMPLE / "collatz.c", "collatz.so", *flags, compiler=compiler)
    python("-c", f"{SEARCH}\nimport tracereel\nwith tracereel.record({OUTPUT!r}): main()")
    assert_is_the_search(whole_trace())


def test_an_extension_runs_without_tracereel():
    compile_library(EXAMPLE / "collatz.c", "collatz.so")
    run(sys.executable, "-S", "-c", f"{SEARCH}\nimport sys; assert 'tracereel' not in sys.modules")


def test_the_macros_can_be_compiled_away():
    compile_library(EXAMPLE / "collatz.c", "collatz.so", "-DTRACEREEL_DISABLE")
    assert counts(record("-c", SEARCH)).keys() & {"main", "batch", "longest"} == {"main"}


def test_marks_keep_their_values(library):
    trace = record("-c", LOAD + "lib.marks('é'.encode() * 50_000)")
    assert rows(trace, "select name, value, int_value from counters order by ts_ns") == [
        ("half", 0.5, None),
        ("large", 2.0**63, 2**63 - 1),
    ]
    assert rows(trace, "select name from instants order by ts_ns") == [("é" * 50_000,), ("",)]
    assert trace.tracks["name"].to_pylist() == ["renamed \ufffd"]


def test_python_nests_inside_native_zones_at_any_depth(library):
    code = "def callback(): lib.descend(1000)\nlib.around(ctypes.CFUNCTYPE(None)(callback))"
    trace = record("-c", LOAD + code)
    (around,), (callback,) = zones_named(trace, "around"), zones_named(trace, "callback")
    assert callback["depth"] == around["depth"] + 1
    depths = [zone["depth"] - callback["depth"] for zone in zones_named(trace, "descend")]
    assert sorted(depths) == list(range(1, 1001))


def test_a_span_outlives_the_call_that_began_it(library):
    code = """import time
def begin(): lib.open_span()
lib.close_span(); begin(); time.sleep(0.05); lib.close_span(); lib.close_span()"""
    trace = record("-c", LOAD + code)
    (span,), (scope,) = zones_named(trace, "span"), zones_named(trace, "scope")
    assert span["dur_ns"] - scope["dur_ns"] > 40e6
    assert span["finished"]
    assert span["dur_ns"] >= 50e6


def test_greenlets_end_their_own_zones(library):
    code = """import greenlet, time
callback, main = ctypes.CFUNCTYPE(None), greenlet.getcurrent()
def switch(): main.switch()
def enter(): lib.around(callback(switch))
first, second = greenlet.greenlet(enter), greenlet.greenlet(enter)
first.switch(); second.switch(); first.switch(); time.sleep(0.1); second.switch()"""
    first, second = zones_named(record("-c", LOAD + code), "around")
    assert end_of(second) - end_of(first) > 50e6


def test_pausing_covers_native_zones(library):
    code = "import tracereel; tracereel.pause(); lib.pairs(5); tracereel.resume(); lib.pairs(2)"
    assert counts(record("--manual", "-c", LOAD + code)) == {"outer": 2, "inner": 2}


@pytest.mark.parametrize(("threads", "pairs"), [(4, 200_000), (700, 50)])
def test_native_threads_lose_nothing_beside_python(library, threads, pairs):
    code = f"""def step(): lib.pairs(1)
lib.start_threads({threads}, {pairs})
for _ in range(20_000): step()
lib.join_threads(0)"""
    found = counts(record("-c", LOAD + code))
    assert found["step"] == 20_000
    assert found["outer"] == found["inner"] == threads * pairs + 20_000


def test_recordings_and_forks_come_and_go_under_running_threads(library):
    code = """import os, tracereel, warnings
warnings.simplefilter("ignore")
lib.start_threads(2, ctypes.c_long(2**60))
for number in range(4):
    with tracereel.record(f"{number}.reel", manual=True):
        if not (child := os.fork()):
            lib.descend(3)
            os._exit(0)
        os.waitpid(child, 0)
        lib.wait_for_a_new_pair()
lib.join_threads(1)"""
    python("-c", LOAD + code)
    for number in range(4):
        found = counts(whole_trace(f"{number}.reel"))
        assert found["descend"] == 3
        assert found["outer"] > 0
        assert abs(found["outer"] - found["inner"]) <= 4


def test_a_crash_keeps_native_zones(library):
    code = "import os; lib.pairs(3); lib.around(ctypes.CFUNCTYPE(None)(os.abort))"
    run_recorded("--manual", "-c", LOAD + code, status=-6)
    trace = tracereel.open(OUTPUT)
    assert rows(trace, "select name, finished, count(*) from zones group by all order by 1") == [
        ("around", False, 1),
        ("inner", True, 3),
        ("outer", True, 3),
    ]
