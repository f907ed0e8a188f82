"""In Docker's layout, and in pid namespaces."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import psutil
import pytest
from support import (
    OUTPUT,
    PROGRAMS,
    TRACEREEL,
    counts,
    counts_by,
    program,
    record,
    rows,
    run,
    wait_until,
    whole_trace,
)
from test_resources import MS, needs_perf

UNSHARE = ["unshare", *([] if os.geteuid() == 0 else ["--map-root-user"])]
OWN_PIDS = [*UNSHARE, "--pid", "--fork"]
RECORD = [TRACEREEL, "record", "--quiet", "-o", OUTPUT]
# A /dev/shm of 64 MB, and the temporary folder on overlayfs.
LAYOUT = """
set -e
mkdir -p layers tmp
mount -t tmpfs tmpfs layers
mkdir layers/lower layers/upper layers/work
mount -t overlay overlay -o lowerdir=layers/lower,upperdir=layers/upper,workdir=layers/work tmp
mount -t tmpfs -o size=64m tmpfs /dev/shm
unset TRACEREEL_POOL_DIR
TMPDIR=$PWD/tmp exec "$@"
"""


def skip_unless_it_runs(*command):
    if subprocess.run(shlex.join([*command, "true"]), shell=True, capture_output=True).returncode:
        pytest.skip("this machine lets no such namespace be made")


@pytest.fixture
def container():
    command = [*UNSHARE, "--mount", "sh", "-c", LAYOUT, "sh"]
    skip_unless_it_runs(*command)
    return command


@pytest.fixture
def own_pids():
    skip_unless_it_runs(*OWN_PIDS, "--mount-proc")
    return OWN_PIDS


@pytest.mark.parametrize("in_code", [False, True])
def test_workers_are_all_recorded_and_shared_memory_is_the_programs(container, in_code):
    launcher = [sys.executable, program("in_code"), "{}"] if in_code else RECORD
    assert run(*container, *launcher, program("has_workers")).stderr == ""
    assert list(counts_by(whole_trace(), "step", "pid").values()) == [10] * 8


@pytest.mark.parametrize("flags", [[], ["--exec"]], ids=" ".join)
def test_gunicorn_grows_and_stops_with_exact_counts(container, flags):
    def worker_that_answers():
        with urllib.request.build_opener(no_proxy).open(url, timeout=30) as reply:
            answers.append(int(reply.read()))
        return answers[-1]

    def master():
        return psutil.Process(worker_that_answers()).parent()

    answers, no_proxy = [], urllib.request.ProxyHandler({})
    with socket.create_server(("127.0.0.1", 0)) as listening:
        url = f"http://127.0.0.1:{listening.getsockname()[1]}"
        gunicorn = f"-m gunicorn -w 2 -b fd://{listening.fileno()} service:application".split()
        process = subprocess.Popen(
            [*container, *RECORD, *flags, *gunicorn],
            pass_fds=[listening.fileno()],
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": str(PROGRAMS), "HOME": os.getcwd()},
        )
    wait_until(lambda: len(master().children()) == 2)
    process.send_signal(signal.SIGTTIN)
    wait_until(lambda: len(master().children()) == 3)
    for _ in range(300):
        worker_that_answers()
    process.terminate()
    errors = process.communicate()[1]
    assert (process.returncode, b"tracereel" in errors) == (0, False)
    trace = whole_trace()
    assert counts_by(trace, "application", "pid") == {pid: answers.count(pid) for pid in answers}
    assert counts(trace)["step"] == 10 * len(answers)


@pytest.mark.parametrize("flags", [[], ["--exec"]], ids=" ".join)
def test_a_containers_first_process_leaves_a_whole_file(own_pids, flags):
    code = "import os\ndef f(): print(os.getpid())\nf()"
    result = run(*own_pids, "--mount-proc", *RECORD, *flags, "-c", code)
    assert (result.stdout == "1\n") == bool(flags)
    trace = whole_trace()
    assert (counts(trace)["f"], trace.metadata["ending"]["clean"]) == (1, True)


@pytest.mark.parametrize("flags", [[], ["--exec"]], ids=" ".join)
@pytest.mark.parametrize("handles", [True, False])
def test_a_program_that_signals_its_containers_first_process_means_itself(own_pids, handles, flags):
    handler, seconds = (
        ("lambda *_: exit(print('handled'))", 30) if handles else ("signal.SIG_DFL", 0.5)
    )
    code = f"import os, signal, time; signal.signal(15, {handler}); os.kill(1, 15)"
    code += f"; time.sleep({seconds})"
    plain, recorded = (
        subprocess.Popen([*own_pids, "--mount-proc", *launcher, "-c", code], stdout=subprocess.PIPE)
        for launcher in ([sys.executable], [*RECORD, *flags])
    )
    assert recorded.communicate()[0] == plain.communicate()[0]
    assert recorded.returncode == plain.returncode == 0


@pytest.mark.parametrize("flags", [[], ["--exec"]], ids=" ".join)
def test_a_containers_program_waits_for_its_own_children_and_keeps_its_status(own_pids, flags):
    code = """import os
os.fork() or os._exit(0)
os.wait()
try: os.wait()
except ChildProcessError: raise SystemExit(3)"""
    run(*own_pids, "--kill-child", "--mount-proc", *RECORD, *flags, "-c", code, status=3)
    assert whole_trace().metadata["ending"]["returncode"] == 3


def test_the_launcher_as_a_containers_first_process_reaps_orphans(own_pids):
    code = """import os, subprocess, time
orphans = subprocess.check_output("sleep 0.1 & echo $!", shell=True, text=True).split()
deadline = time.monotonic() + 20
while {*orphans} & {*os.listdir("/proc")} and time.monotonic() < deadline: time.sleep(0.01)
print(len({*orphans} & {*os.listdir("/proc")}))"""
    assert run(*own_pids, "--mount-proc", *RECORD, "-c", code).stdout == "0\n"


@pytest.mark.parametrize("proc", [[], ["--mount-proc"]], ids=" ".join)
def test_a_child_with_its_own_pids_has_its_own_metrics(own_pids, proc):
    command = *own_pids, *proc, sys.executable, program("uses_resources")
    trace = record("--metrics", "--metrics-interval", "20ms", "--", *command)
    highest = dict(rows(trace, "select name, max(value) from counters group by all"))
    assert 200e6 < highest["rss"] < 400e6
    assert highest["threads"] == 4
    assert 30e6 <= highest["bytes_written"] < 31e6


@needs_perf
def test_a_child_with_its_own_pids_has_switches(own_pids):
    trace = record("--switches", "--", *own_pids, sys.executable, program("works_and_waits"))
    found = {row["name"]: row for row in trace.stats().to_pylist()}
    assert found["spin"]["on_cpu_ns"] > 190 * MS
    for name, slept in {"nap": 300, "thread_nap": 200, "child_nap": 200}.items():
        assert found[name]["off_cpu_ns"] > 0.9 * slept * MS


def test_children_with_the_same_pid_are_told_apart(own_pids):
    Path("naps.py").write_text("import time\ndef nap(): time.sleep(0.5)\nnap()")
    child = shlex.join([*own_pids, sys.executable, "naps.py"])
    trace = record("--", "sh", "-c", f"{child} & {child}; wait")
    assert list(counts_by(trace, "nap", "pid").values()) == [1, 1]
