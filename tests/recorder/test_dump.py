"""`tracereel dump`, and why a process cannot be looked into."""

import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from running import NOBODY, Running, needs_root, other_python
from support import TRACEREEL, cli, cli_json, python, run, start_recorded, wait_until
from test_containers import own_pids  # noqa: F401

import tracereel
from tracereel._collector._pool import Pool
from tracereel._collector.outside import refusals
from tracereel._collector.outside.target import Target, find_process
from tracereel._collector.samplers import permission
from tracereel._collector.samplers.stacks._reading import Interpreter


def by_name(pid, **options):
    return {row["thread"]: row for row in tracereel.dump(pid, **options)}


def wait_for_states(pid, **states):
    wait_until(lambda: states.items() <= {n: r["state"] for n, r in by_name(pid).items()}.items())


def deadlocked(*prefix, **options):
    running = Running(*prefix, **options)
    running.do("deadlock()")
    wait_until(lambda: sum(bool(row["holder"]) for row in tracereel.dump(running.pid)) == 2)
    return running


@pytest.mark.parametrize("version", ["ours", "another"])
def test_a_deadlock_has_the_stacks_that_python_tells(version):
    executable = sys.executable if version == "ours" else other_python()
    if not executable:
        pytest.skip("there is no other version from Python 3.11 on")
    running = deadlocked(python=[executable])
    rows = {row["thread"]: row for row in cli_json("dump", running.pid)}
    expected, tids = running.do("stacks(), {t.name: t.native_id for t in threading.enumerate()}")
    assert {name: row["tid"] for name, row in rows.items()} == tids
    for name, other in (("transfer", "audit"), ("audit", "transfer")):
        assert rows[name]["stack"] == expected[name]
        assert rows[name]["state"] == "lock"
        assert rows[name]["holder"] == {"tid": tids[other], "thread": other, **expected[other][0]}
    assert [frame["name"] for frame in rows["MainThread"]["stack"]] == ["main", "<module>"]


def test_the_first_screen_names_the_deadlock():
    running = deadlocked()
    running.do("[start(time.sleep, f'idle {n}', 100).name for n in range(20)]")
    wait_for_states(running.pid, **{f"idle {n}": "sleep" for n in range(20)}, MainThread="io")
    overview, first, _, _, idle = cli("dump", running.pid).stdout.split("\n\n")
    assert overview.splitlines()[1:] == [
        "  No thread has the GIL.",
        "  Deadlock: transfer waits for audit, which waits for transfer.",
    ]
    assert "waiting for a lock, held by thread audit in take_both" in first
    assert first.endswith("with other:")
    assert idle.splitlines()[0].endswith(" and 17 more with this stack: sleeping")


def test_a_wait_with_a_timeout_is_no_deadlock():
    running = Running()
    running.do("start(exec, 'patient', 'with first_lock: first_lock.acquire(True, 99)', globals())")
    wait_until(lambda: by_name(running.pid)["patient"]["holder"])
    assert "Deadlock" not in cli("dump", running.pid).stdout


def test_native_code_that_holds_the_gil():
    running = Running()
    running.do("start(exec, 'eager', 'while True: time.sleep(0.001)', globals())")
    running.hold_the_gil()
    wait_for_states(running.pid, eager="gil")
    rows = by_name(running.pid)
    assert [row["has_gil"] for row in rows.values()] == [True, False]
    assert rows["MainThread"]["state"] == "io"
    assert rows["MainThread"]["stack"][0]["name"] == "hold_the_gil"
    assert "  MainThread has the GIL" in cli("dump", running.pid).stdout


def test_a_thread_with_no_python_frame_is_listed():
    running = Running()
    tid = running.do(
        "(lambda before: (__import__('_thread').start_new_thread(time.sleep, (100,)),"
        " max({*map(int, os.listdir('/proc/self/task'))} - {os.getpid()}))[1])(0)"
    )
    wait_for_states(running.pid, **{f"Thread {tid}": "sleep"})
    assert by_name(running.pid)[f"Thread {tid}"]["stack"] == []


def test_it_does_not_even_wake_the_process():
    def turns():
        return [path.read_text() for path in Path(f"/proc/{running.pid}/task").glob("*/schedstat")]

    running = deadlocked()
    running.wait_until_blocked()
    before = turns()
    cli("dump", running.pid)
    assert turns() == before


def test_names_of_every_kind_stay_text():
    running = Running()
    names = ["\x1b[2Jé漢😀", "=1+1", "with a dict", "with many attributes", "renamed"]
    running.do(f"[start(time.sleep, name, 100).name for name in {names[:4]!a}]")
    running.do("vars(threading.enumerate()[3])")
    running.do("[setattr(threading.enumerate()[4], f'a{n}', n) for n in range(99)]")
    running.do("setattr(threading.main_thread(), 'name', 'renamed')")
    assert sorted(by_name(running.pid)) == sorted(names)
    assert "\x1b" not in cli("dump", running.pid).stdout
    table = csv.DictReader(io.StringIO(cli("dump", running.pid, "--format", "csv").stdout))
    row = next(row for row in table if "1+1" in row["thread"])
    assert row["thread"] == "'=1+1"
    assert json.loads(row["stack"])[0]["name"] == "Thread.run"


def test_a_source_that_has_changed_is_not_shown():
    Path("app.py").write_text("print(flush=True)\ninput()\n")
    os.utime("app.py", (0, 0))
    process = subprocess.Popen([sys.executable, "app.py"], stdin=-1, stdout=-1)
    process.stdout.readline()
    wait_for_states(process.pid, MainThread="io")
    assert cli("dump", process.pid).stdout.endswith("app.py:2  input()\n")
    Path("app.py").write_text("\nanother_line()\n")
    assert cli("dump", process.pid).stdout.endswith("app.py:2\n")


def test_children_also_below_a_shell():
    running = Running("sh", "-c", '"$@"; true', "sh")
    shell, child = running.process.pid, running.do("fork(1)")
    assert [row["pid"] for row in tracereel.dump(running.pid)] == [running.pid]
    rows = cli_json("dump", shell, "--children")
    assert [(row["pid"], row["tid"]) for row in rows] == [(running.pid,) * 2, (child, child)]
    error = cli("dump", shell, status=2).stderr
    assert "it is sh, and not Python; add --children" in error
    assert error.endswith(f": {running.pid}, {child}\n")


def test_in_a_pid_namespace_the_ids_are_ours(own_pids):  # noqa: F811
    running = deadlocked(*own_pids, "--mount-proc")
    assert running.do("os.getpid()") == 1
    rows = by_name(running.pid)
    assert sorted(row["tid"] for row in rows.values()) == sorted(map(int, running.holdings()[0]))
    assert rows["audit"]["holder"]["tid"] == rows["transfer"]["tid"]


def test_a_stopped_process_stays_so():
    running = Running()
    running.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: find_process(running.pid).is_stopped)
    assert f"It is stopped; `kill -CONT {running.pid}`" in cli("dump", running.pid).stdout
    assert find_process(running.pid).is_stopped


def test_the_table_of_offsets_is_what_the_compiler_says(pools):
    process, pid = start_recorded("-c", "import os; print(os.getpid(), flush=True); input()")
    [path] = pools.glob("*/*.pool")
    published = Interpreter(0, Pool(memoryview(bytearray(path.read_bytes())))).layout
    target = Target(find_process(int(pid)))
    target.close()
    of_the_interpreter = {name: value for name, value in published.items() if "tag" not in name}
    assert of_the_interpreter.items() <= target.runtime.layout.items()
    process.communicate("\n")


@pytest.mark.parametrize("command", ["dump", "attach"])
def test_what_is_no_running_python_is_refused(command):
    sleeper = subprocess.Popen(["sleep", "100"])
    assert "it is sleep, and not Python" in cli(command, sleeper.pid, status=2).stderr
    assert "and not Python" in cli(command, sleeper.pid, "--children", status=2).stderr
    sleeper.kill()
    os.waitid(os.P_PID, sleeper.pid, os.WEXITED | os.WNOWAIT)
    assert f"process {sleeper.pid}: it has ended" in cli(command, sleeper.pid, status=2).stderr
    assert "there is no such process" in cli(command, 2**40, status=2).stderr
    assert "a pid is a whole number above 0" in cli(command, 0, status=2).stderr
    assert os.listdir() == []


@needs_root
def test_another_users_process_needs_root():
    running = Running()
    code = "import os, sys, tracereel; pid = int(sys.argv[1]); tracereel.dump(pid); import pwd"
    error = python("-c", f"{code}; os.setuid({NOBODY}); tracereel.dump(pid)", running.pid, status=1)
    assert "it belongs to the user root; run this command as root, with sudo" in error.stderr


@needs_root
@pytest.mark.parametrize("command", ["dump", "attach"])
def test_root_without_sys_ptrace_is_told_so(command):
    if not shutil.which("setpriv"):
        pytest.skip("root cannot drop a capability without setpriv")
    running = Running()
    without = "setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace"
    error = run(*without, TRACEREEL, command, running.pid, status=2).stderr
    assert "lacks the capability SYS_PTRACE; in Docker add --cap-add SYS_PTRACE" in error


@pytest.mark.parametrize(
    ("scope", "remedy"), [(1, "sysctl kernel.yama.ptrace_scope=0"), (3, "only a reboot")]
)
def test_yama_is_named(scope, remedy, monkeypatch):
    Path("scope").write_text(f"{scope}\n")
    monkeypatch.setattr(permission, "_YAMA", "scope")
    monkeypatch.setattr("tracereel._collector.procfs.has_capability", lambda number: False)
    running = Running()
    error = str(refusals.denied(running.pid, running.pid, PermissionError(13, "Permission denied")))
    assert f"ptrace_scope is {scope}" in error
    assert remedy in error


def test_it_loads_little():
    code = "import sys, tracereel._cli.commands as c; c.run(sys.argv[1:]); print(*sys.modules)"
    loaded = set(python("-c", code, "dump", Running().pid).stdout.splitlines()[-1].split())
    loaded -= set(python("-c", "import sys; print(*sys.modules)").stdout.split())
    assert "tracereel._collector.outside.dump" in loaded
    assert loaded & {"tracereel._collector.tables", "json", "pyarrow", "tempfile"} == set()
