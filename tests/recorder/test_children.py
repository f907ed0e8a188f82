"""Every Python process that a program starts is recorded, on one timeline."""

import os
import resource
import shlex
import signal
import sys
import venv
from pathlib import Path

import pytest
from in_process import command, command_json
from support import (
    OUTPUT,
    TRACEREEL,
    assert_nested,
    counts,
    counts_by,
    end_of,
    program,
    python,
    record,
    record_in_code,
    run,
    run_recorded,
    wait_until,
    whole_trace,
    zones_named,
)

import tracereel

WAYS = "os_fork fork spawn forkserver futures loky subprocess shell exec own_pythonpath isolated"


def steps_by_process(trace):
    return sorted(counts_by(trace, "step", "pid").values())


@pytest.mark.parametrize("in_code", [False, True])
@pytest.mark.parametrize("way", WAYS.split())
def test_children(way, in_code, pools):
    if in_code:
        trace = record_in_code("starts_children", way)
    else:
        trace = record(program("starts_children"), way)
    own, *children = steps_by_process(trace)
    assert (own, sum(children)) == (7, 600)
    (main,) = trace.sql(
        "select z.* from zones z join sites s on s.id = site where z.name = 'main' and file = ?",
        [program("starts_children")],
    ).to_pylist()
    first, last = trace.sql("select min(start_ns), max(start_ns) from zones where name = 'step'")
    assert main["start_ns"] < first[0].as_py() < last[0].as_py() < end_of(main)
    assert not os.listdir(pools)


@pytest.mark.parametrize("way", ["os_fork", "spawn", "shell"])
def test_no_children(way):
    assert steps_by_process(record("--no-children", program("starts_children"), way)) == [7]
    assert steps_by_process(record_in_code("starts_children", way, children=False)) == [7]


def test_no_children_leaves_the_environment_alone():
    code = "import os; print(sorted(os.environ.items()))"
    clean = {"env": {"PATH": "/bin", "TRACEREEL_POOL_DIR": os.environ["TRACEREEL_POOL_DIR"]}}
    code += "; import sys; print(sys.flags)"
    assert (
        run_recorded("--no-children", "-c", code, **clean).stdout
        == python("-c", code, **clean).stdout
    )


def test_a_fork_from_a_thread():
    trace = record(program("fork_from_a_thread"))
    assert steps_by_process(trace) == [10, 3200]
    assert counts(trace, thread="born in the child")["step"] == 200
    assert_nested(trace)


def test_a_fork_inside_a_zone():
    trace = record(program("fork_inside_a_zone"))
    found = counts(trace)
    assert (found["in_parent"], found["in_child"], found["around the fork"]) == (
        300_000,
        300_000,
        1,
    )


STALLS_ONCE_IT_HAS_LISTED_A_POOL = """import os
from tracereel._cli.main import main
from tracereel._collector.collector import Collector
def late(collector, process, inner=Collector._is_in_use):
    if os.path.exists(f"/proc/{collector.main_pid}"):
        os.waitid(os.P_PID, collector.main_pid, os.WEXITED | os.WNOWAIT)
    return inner(collector, process)
Collector._is_in_use = late
main()"""


@pytest.mark.parametrize("stalls", [False, True])
def test_exec_keeps_the_pid_and_ends_what_was_running(stalls):
    launcher = [sys.executable, "-c", STALLS_ONCE_IT_HAS_LISTED_A_POOL] if stalls else [TRACEREEL]
    words = "record", "--quiet", "-o", OUTPUT, program("execs_itself"), 2
    assert run(*launcher, *words).stderr == ""
    trace = whole_trace()
    assert steps_by_process(trace) == [300]
    first, second = zones_named(trace, "replace")
    assert not first["finished"]
    assert end_of(first) <= zones_named(trace, "steps")[1]["start_ns"] < second["start_ns"]
    assert trace.metadata["ending"]["clean"]


def test_a_program_that_is_killed_while_the_collector_stalls_keeps_its_last_calls_length():
    code = "import os, time\ndef die(): time.sleep(0.3); os.kill(os.getpid(), 9)\ndie()"
    launcher = sys.executable, "-c", STALLS_ONCE_IT_HAS_LISTED_A_POOL
    run(*launcher, "record", "--quiet", "-o", OUTPUT, "-c", code, status=None)
    [die] = zones_named(whole_trace(), "die")
    assert die["dur_ns"] >= 0.3e9


def test_terminated_and_killed_children_keep_their_events():
    # The children die at once, so their last samples may be of different lines.
    trace = record("--no-samples", program("pool_is_terminated"))
    assert steps_by_process(trace) == [1000, 2000, 4000]
    (after,) = zones_named(trace, "after")
    hanging = zones_named(trace, "hang")
    assert [zone["finished"] for zone in hanging] == [False] * 3
    assert all(end_of(zone) < end_of(after) for zone in hanging)
    info = command("info", OUTPUT).stdout
    assert (info.count(" hang "), info.count("and 1 more with this stack")) == (2, 1)


@pytest.mark.parametrize("in_code", [False, True])
def test_a_child_that_outlives_its_parent(in_code, pools):
    if in_code:
        record_in_code("child_outlives_parent")
    else:
        assert "was still running" in run_recorded(program("child_outlives_parent")).stderr
    assert counts(tracereel.open(OUTPUT, strict=True))["step"] == 100
    Path("go").touch()
    wait_until(Path("done").exists)
    assert Path("errors").read_text() == ""
    assert not os.listdir(pools)


def test_pools_are_let_go_as_children_end():
    def limit_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))

    result = run_recorded(program("many_short_children"), preexec_fn=limit_files)
    assert steps_by_process(whole_trace()) == [10] * 150
    assert result.stdout == "1\n"


def test_a_fork_server_outlasts_a_recording():
    python(program("fork_server_outlasts_a_recording"))
    assert [counts(whole_trace(f"{count}.reel"))["step"] for count in (100, 200)] == [100, 200]


def test_any_command():
    work = shlex.join([sys.executable, program("work")])
    Path("Makefile").write_text(f"all:\n\t{work} 10\n\tPYTHONPATH=src {work} 20\n\texit 1\n")
    assert steps_by_process(record("--", "make", "-s", status=2)) == [10, 20]


def test_a_command_gets_the_usual_signals():
    script = "yes | head -1; echo ${PIPESTATUS[0]}"
    assert run_recorded("--", "bash", "-c", script).stdout == f"y\n{128 + signal.SIGPIPE}\n"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["true"], "true ran no Python"),
        ([sys.executable, "-S", "-c", "pass"], "with -S"),
        (["env", "-i", sys.executable, "-c", "pass"], "another environment"),
    ],
)
def test_a_command_in_which_nothing_was_traced(words, cause):
    errors = run_recorded("--", *words).stderr
    assert "no Python process was traced" in errors
    assert cause in errors
    whole_trace()


def test_a_command_that_cannot_run_leaves_nothing(pools):
    Path("no-shebang").write_bytes(b"\0")
    os.chmod("no-shebang", 0o755)
    for name in ("no-such-command", "./no-shebang"):
        assert name in run_recorded("--", name, status=2).stderr
    assert os.listdir() == ["no-shebang"]
    assert not os.listdir(pools)


def test_an_environment_without_tracereel():
    venv.create("bare")
    assert counts(record("--", "bare/bin/python", program("work"), 5))["step"] == 5


def test_a_python_that_cannot_load_the_probe_runs_and_is_named():
    venv.create("bare")
    Path("other").mkdir()
    Path("other/tracereel.py").write_text("raise ImportError('built for another Python')")
    script = "PYTHONPATH=other:$PYTHONPATH bare/bin/python -c 'print(\"ran\")'"
    result = run_recorded("--", "sh", "-c", script)
    assert result.stdout == "ran\n"
    assert "tracereel is not installed in" in result.stderr
    assert len(command_json("info", OUTPUT)["losses"]) == 1


def test_such_a_python_is_named_in_a_last_window_that_it_ran_in():
    venv.create("bare")
    Path("other").mkdir()
    Path("other/tracereel.py").write_text("raise ImportError('built for another Python')")
    child = "PYTHONPATH=other:$PYTHONPATH bare/bin/python -c 'import time; time.sleep(1.5)'"
    run_recorded("--last", "300ms", "-c", f"import os; os.system({child!r})")
    (loss,) = command_json("info", OUTPUT)["losses"]
    assert "tracereel is not installed in" in loss["reason"]
