"""`tracereel attach`."""

import ctypes
import mmap
import os
import signal
import stat
import sys
import threading
from pathlib import Path

import psutil
import pytest
from running import (
    NOBODY,
    Running,
    attached,
    has_pool,
    needs_detour,
    needs_root,
    other_python,
    start_attach,
)
from support import (
    OUTPUT,
    PROGRAMS,
    TRACEREEL,
    assert_nested,
    cli,
    cli_json,
    compile_library,
    counts,
    counts_by,
    reserved_port,
    rows,
    wait_until,
    whole_trace,
    zones_named,
)
from test_containers import OWN_PIDS, skip_unless_it_runs
from waiting import trace_so_far

import tracereel
from tracereel._collector.attach import injection
from tracereel._collector.attach.session import AttachSession

pytestmark = needs_detour
_PTRACE_SEIZE = 0x4206


def attach_during(pid, action, **options):
    """Through the API, which is quicker than the command."""
    tracereel.attach(pid, OUTPUT, seconds=0.001, on_start=action, **options)
    return whole_trace()


def sampled_functions():
    return {row["name"] for row in cli_json("stats", OUTPUT, "--of", "lines")}


def test_every_call_is_recorded_and_nothing_stays_behind(pools):
    running = Running()
    hooks, holdings = running.do("hooks()"), running.holdings()
    with attached(running.pid) as output:
        running.do("work(100_000)")
        assert running.do("hooks()") != hooks
    assert "warning" not in output[0]
    assert "  work  " in output[0]
    trace = whole_trace()
    assert (counts(trace)["work"], counts(trace)["leaf"]) == (1, 100_000)
    assert rows(trace, "select name, tid, process from tracks") == [
        ("MainThread", running.pid, "already_running.py")
    ]
    assert (running.do("hooks()"), running.holdings()) == (hooks, holdings)
    assert list(pools.iterdir()) == []
    for count in (3, 5):
        trace = attach_during(running.pid, lambda count=count: running.do(f"work({count})"))
        assert counts(trace)["leaf"] == count
    assert (running.do("hooks()"), running.holdings()) == (hooks, holdings)
    running.end()


def test_the_tree_has_its_roots():
    running = Running()
    trace = attach_during(running.pid, lambda: running.do("work(2)"))
    assert_nested(trace)
    outermost = rows(trace, "select name from zones where not finished order by depth")
    assert outermost == [("<module>",), ("main",)]
    assert [zone["depth"] for zone in zones_named(trace, "work")] == [3]


def test_a_deadlock_is_found():
    running = Running()
    running.do("deadlock()")
    running.send("first_lock.acquire()")  # So no thread would ever run a pending call.
    output = cli("attach", running.pid, "--seconds", "0.7", "-o", OUTPUT).stderr
    assert "The threads transfer and audit had been in a deadlock" in output
    assert "warning" not in output


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"hook": "profile", "c_calls": True}, {"work": 1, "leaf": 7, "builtins.eval": 1}),
        ({"exclude": "json", "args": "work"}, {"leaf": 7, "dumps": 0}),
        ({"max_depth": 4}, {"work": 1, "leaf": 0}),
        ({"budget": 3, "gc": True, "metrics": True}, {"leaf": 7}),
        ({"keep_of": "work", "last": "1m"}, {"leaf": 7}),
        ({"native": True, "allocations": True, "tasks": True}, {"leaf": 7}),
    ],
    ids=lambda value: " ".join(value),
)
def test_the_options_of_record(options, expected):
    running = Running()
    hooks = running.do("hooks()")
    found = counts(attach_during(running.pid, lambda: running.do("work(7)"), **options))
    assert running.do("hooks()") == hooks
    assert {name: found[name] for name in expected} == expected
    assert counts(attach_during(running.pid, lambda: running.do("work(2)")))["leaf"] == 2
    running.end()


def test_allocations_are_found_each_time():
    running = Running()
    for size in (5_000_000, 7_000_000):
        keep = f"globals().update(kept_{size}=bytearray({size}))"
        trace = attach_during(running.pid, lambda keep=keep: running.do(keep), allocations=True)
        assert rows(trace, "select size from allocations where size > 1e6") == [(size + 1,)]


def test_a_thread_that_holds_the_loaders_lock_is_waited_for():
    running = Running()
    loop = "while True: list_libraries(); time.sleep(0.002)"
    running.do(f"start(exec, 'lister', {loop!r}, globals())")
    assert counts(attach_during(running.pid, lambda: running.do("work(1)"), allocations=True))


def test_requests_and_queries_of_libraries_that_were_imported_before():
    running = Running(python=[sys.executable])
    setup = """
import flask, sqlalchemy
app, engine = flask.Flask("shop"), sqlalchemy.create_engine("sqlite://")
@app.get("/orders/<int:number>")
def orders(number):
    with engine.connect() as connection:
        return str(connection.exec_driver_sql("select 5").scalar())
"""
    running.do(f"exec({setup!r}, globals())")
    running.do(request := "app.test_client().get('/orders/7').text")
    trace = attach_during(running.pid, lambda: running.do(request))
    query = "select r.name, q.text from requests r join queries q on q.request = r.id"
    assert rows(trace, query) == [("GET /orders/<int:number>", "select ?")]


def test_a_program_that_has_tracereel_gets_its_marks_and_can_record_later():
    running = Running(python=[sys.executable])
    running.do("exec('import tracereel', globals())")
    trace = attach_during(running.pid, lambda: running.do("tracereel.message('hello'), work(3)"))
    assert trace.instants["name"].to_pylist() == ["hello"]
    running.do("tracereel.start('own.reel', hook='monitoring'), work(4), tracereel.stop()")
    assert counts(whole_trace("own.reel"))["leaf"] == 4
    running.end()


def test_listening_serves_captures():
    running = Running()
    holdings = running.holdings()
    with reserved_port() as port, attached(running.pid, "--listen", str(port)):
        running.do("work(1000)")
        tracereel.capture(port, "c.reel", seconds=0.001, on_start=lambda: running.do("work(6)"))
    assert counts(whole_trace("c.reel"))["leaf"] == 6
    assert running.holdings() == holdings


def test_the_end_of_the_process_ends_the_recording():
    running = Running()
    command, _ = start_attach(running.pid, "--seconds", "100")
    running.do("work(9)")
    running.send("sys.exit(3)")
    assert command.wait() == 0
    assert running.process.wait() == 3
    assert counts(whole_trace())["leaf"] == 9
    assert whole_trace().metadata["ending"]["how"] == "exit status 3"


def wait_until_recorded(running):
    def is_in_the_file():
        running.do("leaf()")
        with trace_so_far() as trace:
            return running.pid in counts_by(trace, "leaf", "pid")

    wait_until(is_in_the_file)


def test_after_exec_it_attaches_again():
    running = Running()
    with attached(running.pid):
        running.do("work(0)")
        running.do("os.execv(sys.executable, sys.orig_argv)")
        wait_until_recorded(running)
        running.do("work(0)")
    assert counts(whole_trace())["work"] == 2


@pytest.mark.parametrize("children", [False, True])
def test_forked_children_old_and_new(children):
    def work_everywhere():
        running.do("work(1), order_child()")
        pids.append(running.do("fork(100)"))
        running.do("order_child()")

    running = Running()
    pids = [running.pid, running.do("fork(10)")]
    trace = attach_during(running.pid, work_everywhere, children=children)
    expected = dict(zip(pids, (1, 10, 100), strict=True)) if children else {running.pid: 1}
    assert counts_by(trace, "leaf", "pid") == expected
    roots = "select distinct pid from zones z join tracks t on t.id = track where z.name = 'main'"
    assert {pid for (pid,) in rows(trace, roots)} == expected.keys()
    for pid in pids:
        assert not has_pool(pid)
        assert psutil.Process(pid).num_threads() == 1


def test_children_that_are_started_later_below_a_shell():
    running = Running("sh", "-c", '"$@"; "$@"; true', "sh")
    first = running.pid
    with attached(running.process.pid, "--children"):
        running.do("work(0)")
        running.pid = running.do("sys.exit()")  # The next one begins by telling its pid.
        wait_until_recorded(running)
        running.do("work(0), work(0)")
    assert counts_by(whole_trace(), "work", "pid") == {first: 1, running.pid: 2}


@pytest.fixture(scope="module")
def native_code(tmp_path_factory):
    path = tmp_path_factory.mktemp("native") / "keeps_its_state.so"
    compile_library(PROGRAMS / "keeps_its_state.c", path)
    return f"ctypes.CDLL({str(path)!r})"


@pytest.mark.parametrize("function", ["spin", "allocate"])
def test_a_running_thread_is_not_disturbed(native_code, function):
    Path("stop").write_bytes(bytes(4))
    running = Running()
    running.do('exec(\'import mmap; file = open("stop", "r+b")\', globals())')
    running.do("globals().update(stop=ctypes.c_int.from_buffer(mmap.mmap(file.fileno(), 4)))")
    running.do(f"print('null', flush=True) or {native_code}.{function}(ctypes.byref(stop))")
    for _ in range(10):
        assert attach_during(running.pid, lambda: None).metadata["hook"] != "none"
    with open("stop", "r+b") as file:
        mmap.mmap(file.fileno(), 4)[0] = 1
    assert running.reply() == 0


def test_a_busy_event_loop_lets_the_probe_in_and_out():
    running = Running()
    hooks, holdings = running.do("hooks()"), running.holdings()
    running.do("starve_waiters()")
    for _ in range(3):
        tracereel.attach(running.pid, OUTPUT, seconds=0.02)  # A warning would be an error.
        assert running.holdings() == holdings
    running.do("None")
    assert running.reply() is None
    assert running.do("hooks()") == hooks


def test_a_wait_goes_on_to_its_own_end(native_code):
    waiting = []
    for function in ("sleep_for", "poll_for"):
        waiting.append(running := Running())
        running.do(f"print('null', flush=True) or {native_code}.{function}(1)")
        running.wait_until_blocked(lambda call: call[0] != "0")
        attach_during(running.pid, lambda: None)
    assert min(running.reply() for running in waiting) >= 1000


def test_a_signal_during_the_stop_ends_the_wait(monkeypatch):
    def signal_first(injector, tracer):
        os.kill(running.pid, signal.SIGUSR1)
        return send_on_detour(injector, tracer)

    send_on_detour = injection.Injector._send_on_detour
    monkeypatch.setattr(injection.Injector, "_send_on_detour", signal_first)
    running = Running()
    running.do(f"__import__('signal').signal({signal.SIGUSR1:d}, lambda *_: os.write(1, b'7\\n'))")
    running.wait_until_blocked()
    attach_during(running.pid, lambda: None)
    assert running.reply() == 7


def test_the_programs_finalizers_do_not_run_on_the_probes_thread():
    running = Running()
    running.do("gc.collect(), gc.set_threshold(300), bool(Garbage())")
    running.wait_until_blocked()
    attach_during(running.pid, lambda: None)
    assert running.do("gc.collect(), gc.isenabled(), Garbage.finalized_by")[1:] == [
        True,
        [running.pid],
    ]


def test_children_that_are_forked_at_any_moment_inherit_nothing():
    running = Running(python=[sys.executable, "-W", "ignore::DeprecationWarning"])
    attach_during(running.pid, lambda: None)  # From now on `hooks` shows the same modules.
    holdings = running.holdings()
    running.do("fork_until_input()")
    for _ in range(5):
        tracereel.attach(running.pid, OUTPUT, seconds=0.001)
        assert not has_pool(running.pid)
    assert running.do("None") == 1
    assert (running.reply(), running.holdings()) == (None, holdings)


def test_a_process_that_is_in_its_exit_handlers():
    running = Running()
    # C's handlers run once the interpreter has gone. This one waits for a byte of input.
    running.do("ctypes.CDLL(None).on_exit(ctypes.CDLL(None).getchar, None)")
    running.do("__import__('atexit').register(lambda: print(1, flush=True) or os.read(0, 1))")
    running.do("sys.exit()")
    with attached(running.pid):
        running.send("")
        wait_until(lambda: len(running.holdings()[0]) == 1)
    running.end()


def test_the_programs_own_recording_takes_over():
    running = Running(python=[sys.executable])
    running.do("exec('import tracereel', globals())")
    command, _ = start_attach(running.pid)
    running.do("work(3), tracereel.start('own.reel'), work(4), tracereel.stop()")
    assert "has only samples, since the probe has left" in command.stderr.readline()
    command.terminate()
    assert command.wait() == 0
    assert counts(whole_trace("own.reel"))["leaf"] == 4
    assert {row["name"]: row["count"] for row in cli_json("stats", OUTPUT)}["leaf"] == 3
    running.end()


def test_a_blocked_write_is_not_cut_short():
    running = Running()
    running.send("os.write(1, b'1' * 999_999 + b'\\n')")
    running.wait_until_blocked(lambda call: call[0] == "1")
    with pytest.warns(tracereel.TraceWarning, match="none of its threads came to a point"):
        tracereel.attach(running.pid, OUTPUT, seconds=0.001)
    assert len(running.process.stdout.readline()) == running.reply() == 1_000_000


@pytest.mark.parametrize("options", [[], ["--budget", "3"]], ids=" ".join)
def test_killing_the_command_ends_the_recording_in_the_process(pools, options):
    running = Running()
    hooks, holdings = running.do("hooks()"), running.holdings()
    command, _ = start_attach(running.pid, *options)
    command.kill()
    wait_until(lambda: running.holdings() == holdings)
    assert running.do("hooks()") == hooks
    assert list(pools.iterdir()) == []
    cli("recover", OUTPUT)
    running.end()


def test_a_stopped_command_does_not_hold_the_process_up():
    running = Running()
    command, _ = start_attach(running.pid, "--seconds", "100")
    command.send_signal(signal.SIGSTOP)
    seconds = running.do("-time.monotonic() + (work(1_000_000) or time.monotonic())")
    command.terminate()
    command.send_signal(signal.SIGCONT)
    assert "events lost: the pool was full" in command.stderr.read()
    assert seconds < 4  # `record` waits for 5.


def test_what_an_early_kill_left_is_removed_by_the_next_command(pools):
    old = pools / "tracereel-attach-0123456789abcdef"
    (old / "secret").mkdir(parents=True)
    os.utime(old, (0, 0))
    with attached(Running().pid):
        [live] = pools.iterdir()
        os.utime(live, (0, 0))
        tracereel.attach(Running().pid, "second.reel", seconds=0.001)
        assert list(pools.iterdir()) == [live] != [old]


def test_a_held_gil_gives_samples_and_leaves_no_thread():
    running = Running()
    running.do("start(time.sleep, 'idler', 100)")
    running.hold_the_gil()
    holdings = running.holdings()
    output = cli("attach", running.pid, "--seconds", "0.2", "-o", OUTPUT).stderr
    cause = "has only samples, since one of its threads does not release the GIL"
    assert output.count("warning") == output.count(cause) == 1
    assert running.holdings() == holdings
    assert "hold_the_gil" in sampled_functions()
    trace = tracereel.open(OUTPUT)
    assert sorted(trace.tracks["name"].to_pylist()) == ["MainThread", "idler"]
    assert trace.losses["reason"].to_pylist() == [f"process {running.pid} {cause}"]
    error = cli("attach", running.pid, "--no-samples", "-o", "none.reel", status=2).stderr
    assert "nothing was recorded" in error
    assert not os.path.exists("none.reel")


def test_the_probe_starts_once_the_gil_is_released():
    running = Running()
    # So that samples are taken while the probe's thread is in code of the program's.
    running.do("sys.addaudithook(lambda name, _: name == 'marshal.loads' and sum(range(10**7)))")
    running.hold_the_gil()
    command, said = start_attach(running.pid)
    assert "has only samples" in said
    running.release_the_gil()
    assert "its calls follow" in command.stderr.readline()
    wait_until(lambda: len(running.holdings()[0]) == 2)
    running.do("work(4)")
    command.terminate()
    assert command.wait() == 0
    query = "select count(*), count(distinct track) from zones where name = 'leaf'"
    assert [*cli_json("sql", OUTPUT, query)[0].values()] == [4, 1]
    assert len(cli_json("sql", OUTPUT, "select * from tracks")) == 1


def test_another_version_of_python_gives_samples():
    if not other_python():
        pytest.skip("there is no other version from Python 3.11 on")
    running = Running(python=[other_python()])
    running.send("work(10**12)")
    output = cli("attach", running.pid, "--seconds", "0.3", "-o", OUTPUT).stderr
    assert "has only samples, since it runs Python 3." in output
    assert "work" in sampled_functions()


def test_a_refusal_inside_the_process_is_told_to_the_command_alone():
    running = Running()
    hook = "lambda event, arguments: event == 'import' and '_native' in arguments[0] and 1 / 0"
    running.do(f"sys.addaudithook({hook})")
    with pytest.warns(tracereel.TraceWarning, match="probe does not load there: division by zero"):
        tracereel.attach(running.pid, OUTPUT, seconds=0.001)
    running.end()


def test_a_copy_of_the_bundle_in_its_place_is_not_run(monkeypatch):
    def add_and_replace_file(session, data):
        path, status = add_file(session, data)
        os.replace(add_file(session, data)[0], path)
        return path, status

    add_file = AttachSession.add_file
    monkeypatch.setattr(AttachSession, "add_file", add_and_replace_file)
    running = Running()
    with pytest.warns(tracereel.TraceWarning, match="the probe did not start"):
        tracereel.attach(running.pid, OUTPUT, seconds=0.001)
    assert running.do("[name for name in sys.modules if 'tracereel' in name]") == []


@pytest.mark.skipif(not hasattr(sys, "remote_exec"), reason="it needs Python 3.14")
def test_without_a_detour_the_interpreter_is_asked(monkeypatch):
    monkeypatch.setattr(injection, "is_supported", lambda: False)
    running = Running()
    running.send("[time.sleep(0.001) or leaf() for _ in iter(int, 1)]")
    tracereel.attach(running.pid, OUTPUT, seconds=0.2)
    assert counts(whole_trace())["leaf"] > 0
    assert not has_pool(running.pid)


@needs_root
def test_from_root_into_another_users_process():
    def check_the_pool():
        [pool] = {m.path for m in psutil.Process(running.pid).memory_maps() if ".pool" in m.path}
        assert (os.stat(pool).st_uid, stat.S_IMODE(os.stat(pool).st_mode)) == (NOBODY, 0o600)
        ours = [path for path in Path(pool).parent.iterdir() if str(path) != pool]
        assert all(path.is_fifo() or not path.stat().st_mode & 0o022 for path in ours)
        assert all(not folder.stat().st_mode & 0o044 for folder in Path(pool).parents[:2])
        running.do("work(8)")

    running = Running()
    running.do(f"os.setgid({NOBODY}), os.setuid({NOBODY})")
    assert counts(attach_during(running.pid, check_the_pool))["leaf"] == 8
    assert os.stat(OUTPUT).st_uid == 0
    running.end()


@pytest.mark.parametrize("may_run_files", [True, False])
def test_into_a_container_that_lacks_our_files(may_run_files):
    """As Docker's, its /dev/shm is small and forbids running code."""
    if not may_run_files and not hasattr(os, "memfd_create"):
        pytest.skip("this build of Python 3.11 or later has no memfd_create")
    layout = """
        mount -t tmpfs -o size=64m,noexec tmpfs /dev/shm
        mount -t tmpfs tmpfs "$0"
        mount -t tmpfs -o noexec tmpfs "$TRACEREEL_POOL_DIR"
        "$@"; ls -A /dev/shm "$TRACEREEL_POOL_DIR" | grep tracereel- >&2; true
    """
    if not may_run_files:
        read_only = "mount --rbind {0} {0}; mount -o remount,bind,ro {0}\n"
        layout = read_only.format("/tmp") + read_only.format("/var/tmp") + layout
    prefix = [*OWN_PIDS, "--mount-proc", "sh", "-ec", layout.replace('"$@";', 'set +e; "$@";')]
    skip_unless_it_runs(*prefix, tracereel.__path__[0])
    running = Running(*prefix, tracereel.__path__[0])
    thread = running.do("start(exec, 'worker', 'while True: time.sleep(0.001)', globals()).name")
    trace = attach_during(running.pid, lambda: running.do("work(5), time.sleep(0.1)"))
    assert counts(trace)["leaf"] == 5
    tids = dict(rows(trace, "select name, tid from tracks where pid = ?", running.pid))
    assert sorted(tids) == ["MainThread", thread]
    assert sorted(map(str, tids.values())) == running.holdings()[0]
    assert trace.samples.num_rows
    running.end()


def test_a_process_that_is_being_recorded_is_refused():
    Path("kept.reel").write_bytes(b"")
    running = Running()
    with attached(running.pid):
        error = cli("attach", running.pid, "-o", "kept.reel", status=2).stderr
        assert "already being recorded by another `tracereel attach`" in error
        running.do("work(2)")
    assert counts(whole_trace())["leaf"] == 2
    for options, remedy in (
        ([], "read that recording's file"),
        (["--listen=0"], "tracereel capture"),
    ):
        running = Running(python=[TRACEREEL, "record", "-q", "-o", "own.reel", *options])
        pid = running.do("os.getpid()")
        error = cli("attach", pid, "-o", "kept.reel", status=2).stderr
        assert "already being recorded" in error
        assert remedy in error
        running.process.communicate()
    assert os.path.getsize("kept.reel") == 0


def test_a_debugger_is_named():
    running, is_tracing, is_over = Running(), threading.Event(), threading.Event()

    def trace():
        ctypes.CDLL(None).ptrace(_PTRACE_SEIZE, running.pid, None, None)
        is_tracing.set()
        is_over.wait()

    threading.Thread(target=trace, daemon=True).start()
    is_tracing.wait()
    error = cli("attach", running.pid, status=2).stderr
    assert cli_json("dump", running.pid)[0]["thread"] == "MainThread"
    is_over.set()
    assert "is tracing it already; detach that debugger" in error


def test_bad_arguments():
    running = Running()
    assert "cannot last 0" in cli("attach", running.pid, "--seconds", "0", status=2).stderr
    assert "cannot write" in cli("attach", running.pid, "-o", "no/folder.reel", status=2).stderr
    with pytest.raises(tracereel.UsageError, match=r"use `tracereel\.record`"):
        tracereel.attach(os.getpid())
    with pytest.raises(TypeError, match=r"attach\(\) got an unexpected keyword argument 'sconds'"):
        tracereel.attach(running.pid, sconds=1)
    assert f"`tracereel attach {running.pid}`" in cli("record", running.pid, status=2).stderr
    assert os.listdir() == os.listdir(os.environ["TRACEREEL_POOL_DIR"]) == []


def test_an_error_in_on_start_is_the_callers_and_comes_after_detaching():
    running = Running()
    holdings = running.holdings()
    with pytest.raises(ZeroDivisionError):
        tracereel.attach(running.pid, OUTPUT, seconds="1h", on_start=lambda: 1 / 0)
    assert running.holdings() == holdings
    assert whole_trace().metadata["ending"]["clean"]


@pytest.mark.parametrize("words", [["dump"], ["attach", "--seconds", "1ms"]], ids=" ".join)
def test_forgotten_children_are_mentioned(words):
    running = Running()
    hint = "It has 2 Python child processes, as a server's workers are; --children adds those."
    running.do("fork(1), fork(1)")
    assert hint in cli(*words, running.pid).stderr
    assert "--children" not in cli(*words, running.pid, "--children").stderr


def test_capture_of_a_pid_points_to_attach(monkeypatch):
    with reserved_port() as port:
        monkeypatch.setattr(psutil, "pid_exists", lambda number: number in (port, 70_000))
        for number in (port, 70_000):
            with pytest.raises(tracereel.TraceError, match=f"`tracereel attach {number}`"):
                tracereel.capture(number, OUTPUT)
        for address in (f"localhost:{port}", 70_001):
            with pytest.raises(tracereel.TraceError) as error:
                tracereel.capture(address, OUTPUT)
            assert "attach" not in str(error.value)
