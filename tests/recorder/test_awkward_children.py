"""A child is recorded, or is a loss with the true reason; and a clean run ends clean."""

import os
import resource
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from support import (
    OUTPUT,
    PROGRAMS,
    counts,
    counts_by,
    program,
    python,
    record,
    run_recorded,
    start_recorded,
    warnings_said,
    whole_trace,
)
from test_listening import needs_duckdb

import tracereel

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")


@pytest.fixture(autouse=True)
def importable_programs(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PROGRAMS))


@pytest.fixture
def public_folder(monkeypatch):
    folder = tempfile.mkdtemp(dir="/tmp")
    os.chmod(folder, 0o777)
    monkeypatch.chdir(folder)
    yield
    shutil.rmtree(folder)


def reasons(path=OUTPUT):
    with warnings_said():
        return tracereel.open(path, strict=True).losses["reason"].to_pylist()


def test_a_child_whose_parent_exits_at_once():
    child = [sys.executable, program("work"), "5"]
    assert counts(record("-c", f"import subprocess; subprocess.Popen({child})"))["step"] == 5


def test_a_daemon():
    trace = record(program("becomes_a_daemon"))
    assert (counts(trace)["step"], trace.metadata["ending"]["clean"]) == (5, True)


def test_a_resource_tracker_that_is_slow_to_end_is_no_loss():
    # It ends when its pipe is closed, which `cat` holds. Some Pythons wait for that as they exit.
    code = """
import multiprocessing.resource_tracker as tracker, os, subprocess
subprocess.Popen(["cat"], pass_fds=[tracker.getfd()])
print(flush=True)
os._exit(0)
"""
    process, _ = start_recorded("--quiet", "-c", code)
    assert process.wait() == 0
    assert process.communicate()[1] == ""
    assert reasons() == []


def test_a_child_that_merely_imports_the_resource_tracker_is_a_loss():
    work = "from multiprocessing.resource_tracker import unregister; print(); time.sleep(5)"
    child = [sys.executable, "-uc", f"import time; {work}"]
    pipes = "stdout=subprocess.PIPE, stderr=subprocess.DEVNULL"
    run_recorded("-c", f"import subprocess; subprocess.Popen({child}, {pipes}).stdout.readline()")
    (reason,) = reasons()
    assert "was still running" in reason


def test_a_child_that_starts_after_the_end_is_a_loss():
    script = f"sleep 3; {sys.executable} -c pass"
    quiet = "stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL"
    run_recorded("-c", f"import subprocess; subprocess.Popen({script!r}, shell=True, {quiet})")
    (reason,) = reasons()
    assert "may have had a Python yet to start" in reason


def test_a_child_with_python_only_in_its_folders_name_is_no_loss():
    os.makedirs("lib/python3.11")
    shutil.copy(shutil.which("sleep"), "lib/python3.11/sleep")
    quiet = "stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL"
    record("-c", f"import subprocess; subprocess.Popen(['lib/python3.11/sleep', '3'], {quiet})")


def test_a_shell_whose_python_is_recorded_is_no_loss():
    script = f"{sys.executable} -c 'print(flush=True); input()'; true"
    code = f"""
import subprocess, tracereel
with tracereel.record("run.reel"):
    child = subprocess.Popen({script!r}, shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    child.stdout.readline()
child.communicate(b"\\n")
"""
    assert python("-c", code).stderr == ""
    assert reasons() == []


@pytest.mark.parametrize(
    ("flags", "environment", "cause"),
    [([], {}, "its environment lacks"), (["-S"], None, "with -S")],
)
def test_a_child_that_cannot_hear_of_the_recording_is_a_loss(flags, environment, cause):
    code = f"from has_a_missed_child import *\nwith missed_child({flags}, {environment}): pass"
    result = run_recorded("-c", code)
    (reason,) = reasons()
    assert cause in reason
    assert cause in result.stderr


@pytest.mark.parametrize(
    "copy",
    [
        "snapshot('copy.reel', clear=True)",
        pytest.param("capture(recording.address, 'copy.reel', seconds=0.01)", marks=needs_duckdb),
    ],
    ids=["snapshot", "capture"],
)
def test_a_missed_child_that_still_runs_is_a_loss_in_a_copy_too(copy):
    code = f"""
from has_a_missed_child import missed_child, tracereel
with tracereel.record("run.reel", listen={0 if "capture" in copy else None}) as recording:
    with missed_child(["-S"]):
        tracereel.{copy}
"""
    python("-c", code)
    assert ["with -S" in reason for reason in reasons("copy.reel")] == [True]
    assert ["with -S" in reason for reason in reasons()] == [True]


def test_workers_that_an_earlier_recording_started_are_a_loss():
    code = """
import concurrent.futures, tracereel, work
pool = concurrent.futures.ProcessPoolExecutor(1)
for path in ("one.reel", "two.reel"):
    with tracereel.record(path):
        pool.submit(work.steps, 10).result()
"""
    assert "started before the recording" in python("-c", code).stderr
    assert counts(whole_trace("one.reel"))["step"] == 10
    (reason,) = reasons("two.reel")
    assert "started before the recording" in reason


def test_earlier_workers_that_work_and_end_at_once_are_a_loss():
    code = """
import concurrent.futures, multiprocessing, tracereel, work
pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
pool.submit(work.steps, 1).result()
with tracereel.record("run.reel"):
    pool.submit(work.steps, 10).result()
    pool.shutdown()
"""
    python("-c", code)
    (reason,) = reasons()
    assert "started before the recording" in reason


@pytest.mark.parametrize("children", [0, 1])
def test_an_earlier_fork_server_is_a_loss_once_it_is_used(children):
    code = f"""
import multiprocessing, tracereel, work
def run_child():
    child = multiprocessing.get_context("forkserver").Process(target=work.steps, args=[10])
    child.start()
    child.join()
run_child()
with tracereel.record("run.reel"):
    for _ in range({children}):
        run_child()
"""
    python("-c", code)
    assert sum("fork server" in reason for reason in reasons()) == children


@pytest.mark.parametrize("way", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("is_joined", [False, True])
def test_a_child_that_runs_on_when_the_programs_exit_ends_the_recording_is_a_loss(way, is_joined):
    Path("leaves.py").write_text(f"""
import atexit, multiprocessing.util, tracereel
def wait(pipe):
    pipe.send(None)
    pipe.recv()
if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    atexit.register(ours.send, None)
    tracereel.start("run.reel")
    child = multiprocessing.get_context({way!r}).Process(target=wait, args=[theirs])
    child.start()
    ours.recv()
    if {is_joined}:
        ours.send(None)
        child.join()
""")
    python("leaves.py")
    assert ["was still running" in reason for reason in reasons()] == ([] if is_joined else [True])


@needs_root
def test_a_program_that_becomes_another_user(public_folder, pools):
    result = python(program("drops_privileges"))
    assert (int(result.stdout), result.stderr) == (os.path.getsize("whole.reel"), "")
    whole = whole_trace("whole.reel")
    assert sorted(counts_by(whole, "step", "pid").values()) == [20, 301]
    assert whole.metadata["ending"]["clean"]
    assert counts(whole_trace("copy.reel"))["step"] == 21
    assert (os.stat("copy.reel").st_uid, os.listdir(pools)) == (65534, [])


@needs_root
def test_a_snapshot_gives_another_user_none_of_roots_rights(public_folder):
    os.mkdir("roots")
    code = "import os, tracereel; os.setuid(65534); tracereel.snapshot('roots/copy.reel')"
    assert "Permission denied" in run_recorded("-c", code, status=1).stderr
    assert not os.listdir("roots")


@pytest.mark.parametrize("flags", [[], ["--metrics"]], ids=" ".join)
def test_more_children_than_descriptors(flags, pools):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    trace = record(*flags, program("many_children_at_once"), preexec_fn=limit_files)
    assert list(counts_by(trace, "step", "pid").values()) == [1] * 120
    assert not os.listdir(pools)


def test_a_program_that_has_used_up_its_descriptors_is_recorded_and_can_stop():
    code = """
import contextlib, os, resource, tracereel, work
tracereel.start("run.reel")
resource.setrlimit(resource.RLIMIT_NOFILE, (20, 20))
with contextlib.suppress(OSError):
    while True:
        os.dup(1)
work.steps(1_000_000)
print(os.path.getsize(tracereel.stop()))
"""
    assert int(python("-c", code).stdout) == os.path.getsize(OUTPUT)
    trace = whole_trace()
    assert (counts(trace)["step"], trace.metadata["ending"]["clean"]) == (1_000_000, True)


def test_a_program_that_executes_itself_carries_its_recording_on():
    Path("again.py").write_text("""
import os, sys, tracereel, work
tracereel.start("run.reel")
work.steps(10)
if len(sys.argv) == 1:
    os.execv(sys.executable, [sys.executable, __file__, "again"])
print(os.path.getsize(tracereel.stop()))
""")
    assert int(python("again.py").stdout) == os.path.getsize(OUTPUT)
    trace = whole_trace()
    assert (counts(trace)["step"], trace.metadata["ending"]["clean"]) == (20, True)
