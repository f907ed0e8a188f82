"""Beside coverage.py, pdb and torch.compile; and inside pytest and IPython."""

import importlib.util
import json
import re
import sys
from pathlib import Path

import pytest
from support import (
    OUTPUT,
    counts,
    counts_by,
    program,
    python,
    record,
    run_recorded,
    whole_trace,
)

TESTS = """
import pytest
def step(): pass
@pytest.fixture
def prepared():
    step()
    yield
    step(); step()
@pytest.mark.parametrize("count", [10, 20, 30])
def test_steps(prepared, count):
    for _ in range(count): step()
def test_fails(): assert False
"""
CORES = ["ctrace", "pytrace", "sysmon"] if sys.version_info >= (3, 12) else ["ctrace", "pytrace"]


@pytest.mark.parametrize("core", CORES)
def test_coverage(core, monkeypatch):
    import coverage

    def report():
        measured = coverage.Coverage()
        measured.load()
        measured.json_report(outfile="coverage.json")
        return json.loads(Path("coverage.json").read_text())["files"]

    monkeypatch.setenv("COVERAGE_CORE", core)
    command = ("-m", "coverage", "run", program("calls_libraries"))
    python(*command)
    expected = report()
    assert counts(record(*command), match="^step$") == {"step": 21}
    assert report() == expected


def test_pdb():
    Path("app.py").write_text(
        "def f(x):\n    return x + 1\nbreakpoint()\nf(1)\nf(2)\nprint(f(3))\n"
    )
    commands = "break f\ncontinue\np x\nwhere\nnext\nstep\nclear 1\ncontinue\n"
    # On Python 3.13, the first stop is a line later under any tool that uses sys.monitoring.
    _, expected = python("app.py", input=commands).stdout.split("(Pdb)", 1)
    assert run_recorded("app.py", input=commands).stdout.split("(Pdb)", 1)[1] == expected
    assert counts(whole_trace())["f"] == 3


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
def test_torch_compile():
    expected = python(program("torch_compile")).stdout
    assert run_recorded(program("torch_compile")).stdout == expected
    assert counts(whole_trace(), match="^step$") == {"step": 20}


@pytest.mark.parametrize("flags", ["", "-n2", "--tracereel-options=--manual"])
def test_pytest(flags):
    Path("test_it.py").write_text(TESTS)
    result = python("-m", "pytest", "--tracereel", OUTPUT, *flags.split(), "test_it.py", status=1)
    assert "1 failed, 3 passed" in result.stdout
    assert f"tracereel stats {OUTPUT}" in result.stdout
    trace = whole_trace()
    query = """select z.name, text from zones z join sites s on s.id = site
               where category = ? order by all"""
    assert list(zip(*trace.sql(query, ["test"]).to_pydict().values(), strict=True)) == [
        ("test_it.py::test_fails", "failed"),
        *((f"test_it.py::test_steps[{count}]", "passed") for count in (10, 20, 30)),
    ]
    phases = trace.sql(query, ["pytest"]).to_pylist()
    own = [row["name"] for row in phases if row["text"] == "test_it.py::test_fails"]
    assert own == ["call", "setup", "teardown"]
    assert set(counts_by(trace, "test_it.py::test_fails", "kind")) == {"thread"}
    assert counts(trace, match="^step$")["step"] == (0 if "manual" in flags else 60 + 3 * 3)


def test_pytest_under_the_command_gets_no_warning():
    Path("test_it.py").write_text(TESTS)
    assert "1 failed, 3 passed in" in run_recorded("-m", "pytest", "-Werror", status=1).stdout


def test_a_recorded_test_may_use_the_api_itself():
    code = "import tracereel\ndef test_a():\n    with tracereel.record('own.reel'): pass\n"
    Path("test_it.py").write_text(code + "def test_b(): tracereel.stop()\ndef test_c(): pass")
    python("-m", "pytest", "--tracereel", OUTPUT)
    assert counts(whole_trace())["test_c"] == 1


def test_pytest_with_bad_options():
    for flags in (["missing/run.reel"], [OUTPUT, "--tracereel-options=--gcc"]):
        assert "--tracereel: " in python("-m", "pytest", "--tracereel", *flags, status=4).stderr


def test_the_cell_magic():
    cells = [
        "%load_ext tracereel",
        "def step(): pass",
        "%%tracereel -o run.reel --max-depth 5\nfor last in range(4): step()\nlast * 14",
        "print('kept', last, _)",
        "%%tracereel -o failed.reel -q\nstep()\n1 / 0",
        "%%tracereel --nonsense\nprint('ran')",
    ]
    code = (
        f"import IPython\nfor c in {cells}: IPython.InteractiveShell.instance().run_cell(c, True)"
    )
    result = python("-c", code, env={"IPYTHONDIR": "ipython"})
    assert "kept 3 42" in result.stdout
    assert " step " in result.stdout
    assert "ZeroDivisionError" in result.stdout
    assert "--nonsense" in result.stderr
    assert counts(whole_trace()) == {"<module>": 2, "step": 4}
    assert counts(whole_trace("failed.reel"))["step"] == 1


def test_another_tools_slot_on_code_objects_is_not_freed_for_ours():
    result = run_recorded(program("has_a_code_slot"))
    assert result.stdout == python(program("has_a_code_slot")).stdout == "[]\n[7]\n"
    assert counts(whole_trace())["shared"] == 3


@pytest.mark.parametrize("in_code", [False, True])
@pytest.mark.skipif(not importlib.util.find_spec("eventlet"), reason="eventlet is not installed")
def test_eventlet_finds_no_lock_of_ours(in_code):
    Path("green.py").write_text("import eventlet\neventlet.monkey_patch()\ndef f(): pass\nf()")
    if in_code:
        errors = python(program("in_code"), "{}", "green.py").stderr
    else:
        errors = run_recorded("green.py").stderr
    complaints = re.compile(r"\d+ RLock").findall
    assert complaints(errors) == complaints(python("green.py").stderr)
    assert counts(whole_trace())["f"] == 1
