"""A bug of ours is called one, with its traceback in a file, and the program runs on."""

import os
import re
import sys
import venv
from pathlib import Path

import pytest
from in_process import command, command_json
from support import OUTPUT, planted, program, python, run_recorded, start


def assert_names_the_traceback(errors):
    path = re.search(r"a bug in tracereel \(AttributeError.*its traceback is in ([^\s;]+)", errors)
    assert path, errors
    assert "None.planted" in Path(path[1]).read_text()


@pytest.mark.parametrize("how", ["command", "exec", "code"])
@pytest.mark.parametrize(
    "function",
    [
        "tracereel._collector.collector:Collector._commit",
        "tracereel._collector.threads:Threads.rename",
        "tracereel._collector.tables:Tables.new_track",
        "tracereel._collector.collector:Collector.finish",
    ],
)
def test_a_bug_in_the_collector(function, how):
    Path("job.py").write_text(
        "import threading; threading.current_thread().name = 'x'; print('ran')"
    )
    if how == "code":
        result = python(program("in_code"), "{}", "job.py", env=planted(function))
    else:
        result = run_recorded(*["--exec"] if how == "exec" else [], "job.py", env=planted(function))
    assert result.stdout == "ran\n"
    assert "cannot write" not in result.stderr
    assert_names_the_traceback(result.stderr)
    command("recover", OUTPUT, "-o", "saved.reel")


def test_a_bug_in_the_probe():
    environment = planted("tracereel._probe.pools:map_pool")
    result = python(program("in_code"), "{}", program("work"), 5, env=environment)
    assert_names_the_traceback(result.stderr)
    (loss,) = command_json("info", OUTPUT)["losses"]
    assert "a bug in tracereel" in loss["reason"]


def test_a_bug_while_the_probe_is_imported_is_not_called_a_missing_install():
    venv.create("bare")
    Path("other").mkdir()
    Path("other/tracereel.py").write_text("None.planted")
    script = "TMPDIR=$PWD PYTHONPATH=other:$PYTHONPATH bare/bin/python -c 'print(\"ran\")'"
    result = run_recorded("--", "sh", "-c", script)
    assert result.stdout == "ran\n"
    assert "not installed" not in result.stderr
    assert_names_the_traceback(result.stderr)


def test_a_program_that_listens_tells_its_user_of_a_failed_capture():
    code = "import tracereel; print(tracereel.listen(0).address, flush=True); input()"
    environment = planted("tracereel._collector.remote.captures:Captures.start")
    process, address = start(sys.executable, "-c", code, env=environment)
    command("capture", address, "-o", "out.reel", "--seconds", "0.1", status=2)
    assert_names_the_traceback(process.stderr.readline())
    process.communicate("\n")
    assert not os.path.exists("out.reel")
