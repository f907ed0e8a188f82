"""A recorded program behaves as it does untraced."""

import os
import signal
import sys

import pytest
from support import (
    OUTPUT,
    PROGRAMS,
    counts,
    program,
    python,
    run_recorded,
    start,
    start_recorded,
    warnings_said,
    whole_trace,
)

import tracereel

FAILS = "def f(): raise ValueError('no')\nf()"


@pytest.mark.parametrize(
    "arguments",
    [
        [program("looks_at_itself"), "-o", "--help", "--", "a b"],
        ["-m", "looks_at_itself", "--quiet"],
        ["-c", "import sys; print(sys.argv, sys.path, __name__)", "-o", "x"],
        ["-c", FAILS],
        ["-c", "def f(:"],
        ["-c", "import sys; sys.exit(7)"],
        ["-c", "import sys; sys.exit('a message')"],
        ["-c", "import os; os._exit(9)"],
        ["-c", "import os; os.kill(os.getpid(), 15)"],
        ["-c", "import os; os.kill(os.getpid(), 9)"],
        ["-c", "raise KeyboardInterrupt"],
        ["-c", "import os; os.wait()"],
        [program("deep_recursion")],
        [program("recursion_limit")],
    ],
    ids=lambda arguments: " ".join(map(os.path.basename, arguments)),
)
def test_same_output_and_ending(arguments, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PROGRAMS))
    bare = python(*arguments, status=None, input="from stdin")
    traced = run_recorded(*arguments, status=bare.returncode, input="from stdin")
    assert (traced.stdout, traced.stderr) == (bare.stdout, bare.stderr)
    whole_trace()


def test_a_program_with_its_own_sitecustomize(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('customised')\nmine = 1")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = run_recorded("-c", "import sitecustomize\ndef f(): print(sitecustomize.mine)\nf()")
    assert result.stdout.split()[-2:] == ["customised", "1"]
    assert counts(whole_trace())["f"] == 1


def test_ctrl_c_gives_the_programs_traceback_and_a_whole_file():
    bare, _ = start(sys.executable, program("obeys"), start_new_session=True)
    traced, _ = start_recorded("--quiet", program("obeys"), start_new_session=True)
    for process in (bare, traced):
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == -signal.SIGINT
        errors = process.stderr.read().splitlines()
        assert (errors[0], errors[-1]) == (
            "Traceback (most recent call last):",
            "KeyboardInterrupt",
        )
    assert counts(whole_trace())["serve"] == 1


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_once(send):
    process, _ = start_recorded("--quiet", program("counts_signals"), start_new_session=True)
    for number in (signal.SIGINT, signal.SIGUSR1, signal.SIGTERM):
        send(process.pid, number)
        assert process.stdout.readline() == f"{number.name}\n"
    os.kill(process.pid, signal.SIGWINCH)
    assert process.stdout.read() == ""
    assert process.wait() == 0


def test_a_closed_stdout_reaches_the_pipeline_while_the_program_runs():
    process, _ = start_recorded("-c", "import os; print(1, flush=True); os.close(1); os.read(0, 1)")
    assert process.stdout.read() == ""
    assert process.poll() is None
    process.communicate()


def test_the_api_adds_no_child_thread_or_heavy_import():
    code = "import tracereel, os; tracereel.start('run.reel'); import looks_at_itself; os.wait()"
    result = python("-c", code, status=1, input="", env=os.environ | {"PYTHONPATH": str(PROGRAMS)})
    assert result.stderr.splitlines()[-1].startswith("ChildProcessError")
    assert "1 True\n['0', '1', '2', '3']\n" in result.stdout
    assert result.stdout.endswith("set()\n")


def test_sub_interpreters_run_undisturbed_and_are_said_to_be_missing():
    result = run_recorded(program("sub_interpreters"))
    assert result.stdout == "inside\n" * 2
    assert all("ran a sub-interpreter" in line for line in result.stderr.splitlines())
    with warnings_said():
        trace = tracereel.open(OUTPUT)
        assert counts(trace)["after"] == 1
    assert "ran a sub-interpreter" in trace.losses["reason"][0].as_py()
