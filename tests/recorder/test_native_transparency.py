"""Under `--native` threads are stopped all the time, and the program must not notice."""

import os
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
from native_samples import SOURCES, build_c, names_in, needs_x86_64, samples_of
from pacing import paced  # noqa: F401
from support import (
    OUTPUT,
    TRACEREEL,
    program,
    record,
    run,
    run_recorded,
    start_recorded,
    wait_until,
    whole_trace,
)
from waiting import is_pending

import tracereel

pytestmark = needs_x86_64
OFTEN = "--quiet", "--native", "--sample-interval", "500us"
IN_WORK = names_in("libwork.so")
SPINS = "import os\nprint(os.getpid(), flush=True)\nwhile not os.path.exists('end'): pass\n"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return build_c(tmp_path_factory.mktemp("libraries"), "work")


def test_calls_are_not_interrupted_and_signals_arrive_once(library):
    code = f"""
import ctypes, pace
work = ctypes.CDLL({str(library)!r})
for count in (work.count_interruptions, work.count_wrong_signals):
    print(sum(count(50) for _ in pace.until_seen(12)))
pace.wait_for_names()
"""
    assert run_recorded(*OFTEN, "-c", code).stdout == "0\n0\n"
    samples = samples_of(whole_trace())
    stopped_in = {name for s in samples if s.reason in (None, "cpu") for name in IN_WORK(s)}
    assert {"count_interruptions", "count_wrong_signals"} <= stopped_in


def test_large_calls_are_not_cut_short():
    result = run_recorded(*OFTEN, program("moves_much_data"), 0.15)
    assert (result.stdout, result.stderr) == ("", "")


def test_a_recording_that_ends_lets_go_of_a_write_that_it_was_finishing():
    code = f"""
import os, threading, time, tracereel
reading, writing = os.pipe()
data, counts, received = os.urandom(1 << 24), [], bytearray()

def write():
    while sum(counts) < len(data):
        counts.append(os.write(writing, memoryview(data)[sum(counts):]))

def is_held():
    with open(f"/proc/self/task/{{writer.native_id}}/status") as status:
        return "TracerPid:\\t0" not in status.read()

writer = threading.Thread(target=write)
with tracereel.record({OUTPUT!r}, native=True, sample_interval="200us"):
    writer.start()
    while not (received and is_held() and (time.sleep(0.3) or is_held())):
        received += os.read(reading, 4096)
        time.sleep(0.0005)
print(is_held())
while len(received) < len(data):
    received += os.read(reading, 1 << 16)
writer.join()
print(received == data, len(counts))
"""
    assert run(sys.executable, "-c", code).stdout == "False\nTrue 2\n"


@pytest.mark.parametrize(("ending", "status"), [("os._exit(7)", 7), ("os.abort()", -6)])
def test_the_exit_status_is_the_programs(ending, status):
    code = f"""
import hashlib, os, threading, time
def work():
    while True:
        hashlib.sha1(bytes(1 << 20))
for _ in range(3):
    threading.Thread(target=work).start()
time.sleep(0.2)
{ending}
"""
    run_recorded(*OFTEN, "-c", code, status=status)


def test_threads_forks_and_greenlets_come_and_go():
    pytest.importorskip("greenlet")
    flags = *OFTEN, "--min-duration", "1ms"
    assert run_recorded(*flags, program("churns_threads"), 1.5).stdout == "done\n"
    trace = whole_trace()
    assert any("builtin_sum" in sample.native_names for sample in samples_of(trace))
    names = [track["name"] for track in trace.tracks.to_pylist()]
    # A thread of Python's gets a second track only if it is caught in a library's clean-up.
    assert sum(not name.startswith(("MainThread", "Thread", "greenlet")) for name in names) <= 2


def test_the_job_stops_and_continues():
    process, pid = start_recorded(*OFTEN, "-c", SPINS, process_group=0)
    launcher = psutil.Process(process.pid)

    def has_settled():
        """Else it may pass the last SIGCONT on after the next stop."""
        time.sleep(0.1)
        (witness,) = (child for child in launcher.children() if child.pid != int(pid))
        was_asked = not is_pending(signal.SIGCONT, witness.pid)
        return was_asked and witness.status() == launcher.status() == "sleeping"

    wait_until(lambda: len(launcher.children()) == 2)
    for _ in range(5):
        wait_until(has_settled)
        os.killpg(process.pid, signal.SIGTSTP)
        assert os.WSTOPSIG(os.waitpid(process.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
        wait_until(lambda: psutil.Process(int(pid)).status() in ("stopped", "tracing-stop"))
        os.killpg(process.pid, signal.SIGCONT)
    Path("end").touch()
    assert process.communicate(timeout=60) == ("", "")
    assert process.returncode == 0


def test_a_launcher_that_stops_with_the_program_holds_no_thread():
    """Else a SIGCONT for the program alone could wake neither of them."""
    code = """
import os
program = os.getpid()
if not os.fork():
    print(program, os.getpid(), flush=True)
while not os.path.exists("end"): pass
"""
    process, pids = start_recorded(*OFTEN, "-c", code, process_group=0)
    launcher, (parent, child) = psutil.Process(process.pid), map(int, pids.split())
    tracers = set()
    for _ in range(15):
        time.sleep(0.05)
        os.kill(parent, signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        status = Path(f"/proc/{child}/status").read_text()
        tracers.add(status.partition("TracerPid:")[2].split()[0])
        os.kill(parent, signal.SIGCONT)
        wait_until(lambda: launcher.status() != "stopped")
    Path("end").touch()
    process.communicate(timeout=60)
    assert (tracers, process.returncode) == ({"0"}, 0)


def test_the_program_runs_on_if_the_collector_is_killed_during_a_stop():
    process, pid = start_recorded(*OFTEN, "-c", SPINS + "print('ended')")
    collector, spinner = psutil.Process(process.pid), psutil.Process(int(pid))

    def has_caught_a_stop():
        collector.resume()
        time.sleep(0.002)
        collector.suspend()
        time.sleep(0.002)
        return spinner.status() == "tracing-stop"

    wait_until(has_caught_a_stop)
    process.kill()
    Path("end").touch()
    assert process.communicate(timeout=60)[0] == "ended\n"


def test_a_debugger_is_named_and_the_rest_is_recorded(library):
    scenes = sys.executable, program("calls_native_code"), library.parent, "for_a_while", "asleep"
    debugger = """
import ctypes, subprocess, sys
ctypes.CDLL(None).prctl(15, b"toy-debugger")  # PR_SET_NAME
held_back = "sh", "-c", 'read line; exec "$@"', "sh"
child = subprocess.Popen([*held_back, *sys.argv[1:]], stdin=subprocess.PIPE)
assert not ctypes.CDLL(None).ptrace(0x4206, child.pid, None, None)  # PTRACE_SEIZE
child.communicate(b"\\n")
"""
    [warning] = run_recorded("--native", "-c", debugger, *scenes).stderr.splitlines()
    assert "have no native frames: ptrace: Operation not permitted; 'toy-debugger' (pid" in warning
    assert warning.endswith("detach that debugger")
    trace = tracereel.open(OUTPUT)
    assert trace.metadata["sampling"]["refusal"] in warning
    samples = samples_of(trace)
    assert "for_a_while" in {s.names[0] for s in samples if s.reason in (None, "cpu")}
    assert ("sleeps_in_sized_frame", "c_sleep") in map(IN_WORK, samples)


def test_a_sandbox_that_denies_ptrace_is_named(library):
    run("cc", SOURCES / "denies_ptrace.c", "-o", "sandbox")
    scene = program("calls_native_code"), library.parent, "for_a_while"
    command = TRACEREEL, "record", "--quiet", "--native", "-o", OUTPUT, *scene
    [warning] = run("./sandbox", *command).stderr.splitlines()
    assert warning.endswith("--cap-add SYS_PTRACE")
    running = [s for s in samples_of(tracereel.open(OUTPUT)) if s.reason in (None, "cpu")]
    assert "for_a_while" in {sample.names[0] for sample in running}
    assert not any(map(IN_WORK, running))


def test_native_needs_samples():
    result = run_recorded("--native", "--no-samples", "-c", "pass", status=2)
    assert "--native needs samples" in result.stderr


def test_with_manual_it_asks_for_samples(library):
    code = f"""
import ctypes, pace, tracereel
work = ctypes.CDLL({str(library)!r})
with tracereel.zone("work"):
    for _ in pace.until_stopped(10):
        work.c_work(3)
pace.wait_for_names()
"""
    trace = record("--native", "--manual", "-c", code)
    assert ("heavy", "both", "c_work") in map(IN_WORK, samples_of(trace))
