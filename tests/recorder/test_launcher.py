"""To the program and to its parent, `tracereel record` is not there."""

import os
import resource
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import (
    OUTPUT,
    TRACEREEL,
    cli,
    counts,
    program,
    python,
    run,
    run_recorded,
    start,
    start_recorded,
    wait_until,
    whole_trace,
)
from waiting import is_pending

both_ways = pytest.mark.parametrize("flags", [[], ["--exec"]], ids=" ".join)


@pytest.mark.parametrize("name", ["SIGTTIN", "SIGTTOU", "SIGTSTP", "SIGALRM", "SIGRTMIN"])
def test_a_signal_that_the_program_handles_does_not_stop_the_recording(name):
    number = signal.Signals[name]
    code = f"""
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [{number}])
print(flush=True)
signal.sigwait([{number}])
def step(): pass
for _ in range(1_000_000): step()
"""
    process, _ = start_recorded("--quiet", "-c", code, process_group=0)
    process.send_signal(number)
    assert process.communicate(timeout=60) == ("", "")
    assert counts(whole_trace())["step"] == 1_000_000


@pytest.mark.parametrize("name", ["SIGCONT", "SIGWINCH"])
def test_a_stream_of_signals_for_the_launcher_does_not_hold_up_the_recording(name):
    process, _ = start_recorded("--quiet", program("obeys"))
    for _ in range(300):  # Each that the witness lacks could cost a wait.
        process.send_signal(signal.Signals[name])
        time.sleep(0.001)
    process.stdin.write("3000000\n")  # More calls than a pool holds.
    process.stdin.flush()
    while not select.select([process.stdout], [], [], 0.002)[0]:
        process.send_signal(signal.Signals[name])
    assert process.communicate(timeout=60) == ("done\n", "")
    assert counts(whole_trace())["step"] == 3_000_000


def test_the_launcher_stops_with_the_program_amid_other_signals():
    process, _ = start_recorded("--quiet", program("obeys"), process_group=0)
    process.send_signal(signal.SIGTSTP)
    deadline = time.monotonic() + 30
    while not os.waitpid(process.pid, os.WUNTRACED | os.WNOHANG)[0]:
        assert time.monotonic() < deadline
        os.kill(process.pid, signal.SIGWINCH)
        time.sleep(0.002)
    os.killpg(process.pid, signal.SIGCONT)
    assert process.communicate("1\n", timeout=60) == ("done\n", "")


@pytest.mark.parametrize("flags", [[], ["--listen", "127.0.0.1:0"]], ids=["samples", "listens"])
def test_only_the_launchers_main_thread_takes_signals(flags):
    """Else they could be noted out of their order, and a stop be undone by an earlier SIGCONT."""
    always_behind = """from tracereel._cli.main import main
from tracereel.formats._reel import appender
appender._BACKLOG_JOBS = 0
main()"""
    words = "record", "--quiet", *flags, "-o", OUTPUT, program("obeys")
    process, _ = start(sys.executable, "-c", always_behind, *words)
    folder = Path(f"/proc/{process.pid}/task")
    # Beside the main one: the writer, a compressor, and the sampler or the server.
    wait_until(lambda: len(os.listdir(folder)) >= 4)
    others = [task for task in folder.iterdir() if task.name != str(process.pid)]
    masks = [(task / "status").read_text().partition("SigBlk:")[2].split()[0] for task in others]
    process.communicate(timeout=60)
    assert {int(mask, 16) >> (signal.SIGCONT - 1) & 1 for mask in masks} == {1}


def test_the_programs_last_signal_reaches_the_parent():
    child = "import os, time\nfor n in (10, 12): time.sleep(0.008), os.kill(os.getppid(), n)"
    command = [TRACEREEL, "record", "--quiet", "-o", OUTPUT, "-c", f"{child}\nos._exit(0)"]
    parent = f"""
import signal, subprocess
got = set()
for number in (10, 12):
    signal.signal(number, lambda number, _: got.add(number))
subprocess.run({command})
print(*sorted(got))
"""
    assert python("-c", parent).stdout == "10 12\n"


@both_ways
def test_a_signal_to_the_parent_reaches_it_and_does_not_come_back(flags):
    child = "import os, time; os.kill(os.getppid(), 10); time.sleep(0.3)"
    command = [TRACEREEL, "record", "--quiet", "-o", OUTPUT, *flags, "-c", child]
    parent = f"""
import signal, subprocess
signal.signal(10, lambda *_: print("ready"))
print(subprocess.run({command}).returncode)
"""
    assert run(sys.executable, "-c", parent).stdout == "ready\n0\n"


@both_ways
@pytest.mark.parametrize("name", ["SIGSTOP", "SIGTSTP"])
@pytest.mark.parametrize("continued", ["job", "launcher", "program"])
def test_a_program_that_suspends_itself_stops_its_job(name, continued, flags):
    number = signal.Signals[name]
    code = f"import os\nprint(os.getpid(), flush=True)\nos.kill(os.getpid(), {number})"
    code += "\ndef woke(): print('woke')\nwoke()"
    process, pid = start_recorded("--quiet", *flags, "-c", code, process_group=0)
    assert os.WSTOPSIG(os.waitpid(process.pid, os.WUNTRACED)[1]) == number
    targets = {"job": -process.pid, "launcher": process.pid, "program": int(pid)}
    os.kill(targets[continued], signal.SIGCONT)
    assert process.communicate(timeout=60) == ("woke\n", "")
    assert counts(whole_trace())["woke"] == 1


DAWDLING_LAUNCHER = """import os, signal, time
from tracereel._cli.main import main
from tracereel._collector.launch.relay import SignalRelay, Witness
def wait_while(name):
    if os.path.exists(name):
        os.mkdir(f"is {name}")
    while os.path.exists(name):
        time.sleep(0.01)
def late(relay, inner=SignalRelay.pass_on_signals):
    wait_while("busy")
    inner(relay)
    if os.path.exists("is asking"):
        time.sleep(0.1)  # for the program to stop, if it has been told to
        os.rename("is asking", "has asked")
def slowly(witness, number, may_be_on_its_way, inner=Witness.got):
    if number == signal.SIGTSTP:
        wait_while("asking")
    return inner(witness, number, may_be_on_its_way)
SignalRelay.pass_on_signals, Witness.got = late, slowly
main()"""


def continued_and_stopped_while_the_launcher_is_busy():
    words = "record", "--quiet", "-o", OUTPUT, program("obeys")
    process, pid = start(sys.executable, "-c", DAWDLING_LAUNCHER, *words, process_group=0)
    Path("busy").touch()
    wait_until(Path("is busy").exists)
    os.killpg(process.pid, signal.SIGCONT)
    wait_until(lambda: not is_pending(signal.SIGCONT, process.pid))
    os.killpg(process.pid, signal.SIGTSTP)
    wait_until(lambda: psutil.Process(int(pid)).status() == "stopped")
    Path("busy").unlink()
    return process, pid


def test_a_job_that_is_continued_while_the_launcher_deals_with_its_stop_runs():
    Path("asking").touch()
    process, _ = continued_and_stopped_while_the_launcher_is_busy()
    wait_until(Path("is asking").exists)
    os.killpg(process.pid, signal.SIGCONT)
    wait_until(lambda: not is_pending(signal.SIGCONT, process.pid))
    Path("asking").unlink()
    wait_until(Path("has asked").exists)
    assert process.communicate("1\n", timeout=30) == ("done\n", "")


def test_a_job_that_is_continued_and_stopped_while_the_launcher_is_busy_stays_stopped():
    process, pid = continued_and_stopped_while_the_launcher_is_busy()
    wait_until(lambda: psutil.Process(process.pid).status() == "stopped")
    assert psutil.Process(int(pid)).status() == "stopped"
    os.killpg(process.pid, signal.SIGCONT)
    assert process.communicate("1\n", timeout=60) == ("done\n", "")


@both_ways
@pytest.mark.parametrize("which", ["stdout", "stderr", "another"])
def test_a_pipe_that_the_program_closes_ends(which, flags):
    reader, writer = os.pipe()
    number = {"stdout": 1, "stderr": 2, "another": writer}[which]
    code = f"import os; os.write({number}, b'last'); os.close({number}); os.read(0, 1)"
    given = {"pass_fds": [writer]} if which == "another" else {which: writer}
    command = [TRACEREEL, "record", "--quiet", "-o", OUTPUT, *flags, "-c", code]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, **given)
    os.close(writer)
    with open(reader) as pipe:
        assert pipe.read() == "last"
    assert process.poll() is None
    process.communicate()
    assert process.returncode == 0


@both_ways
def test_a_program_that_inherits_over_a_thousand_descriptors(flags):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 2048:
        pytest.skip("this machine allows too few descriptors")
    parent = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
for number in range(3, 1100):
    os.dup2(0, number)
os.execv(sys.argv[1], sys.argv[1:])
"""
    command = TRACEREEL, "record", "--quiet", "-o", OUTPUT, *flags, program("work"), 5
    assert run(sys.executable, "-c", parent, *command).stderr == ""
    assert counts(whole_trace())["step"] == 5


@both_ways
def test_a_working_folder_that_has_been_removed(flags, monkeypatch):
    monkeypatch.delenv("TRACEREEL_POOL_DIR")
    shell = "sh", "-c", 'mkdir gone; cd gone; rmdir ../gone; exec "$@"', "sh"
    command = TRACEREEL, "record", "--quiet", "-o", os.path.abspath(OUTPUT), *flags
    assert run(*shell, *command, program("work"), 5).stderr == ""
    assert counts(whole_trace())["step"] == 5


@both_ways
def test_an_output_that_the_shell_has_opened(flags):
    shell = "sh", "-c", f'exec "$@" 7>{OUTPUT}', "sh"
    command = TRACEREEL, "record", "--quiet", "-o", "/dev/fd/7", "--last", "1h", *flags
    assert run(*shell, *command, program("work"), 5).stderr == ""
    assert (counts(whole_trace())["step"], os.listdir()) == (5, [OUTPUT])


def test_with_exec_the_program_keeps_the_pid_and_has_no_child():
    code = "import os\ndef check(): print(os.environ['LISTEN_PID'] == str(os.getpid()))\ncheck()"
    code += "\ntry: os.wait()\nexcept ChildProcessError: raise SystemExit(7)"
    supervisor = ["sh", "-c", 'LISTEN_PID=$$ exec "$@"', "sh"]
    result = run(*supervisor, TRACEREEL, "record", "--exec", "-o", OUTPUT, "-c", code, status=7)
    assert result.stdout == "True\n"
    assert f"into {OUTPUT}" in result.stderr
    trace = whole_trace()
    assert (counts(trace)["check"], trace.metadata["ending"]["clean"]) == (1, True)


@pytest.mark.parametrize(("code", "status"), [("pass", 0), ("exit(3)", 3), ("1 / 0", 1)])
def test_with_exec_the_exit_status_is_known_where_the_kernel_does_not_tell(code, status):
    launcher = """from tracereel._cli.main import main
from tracereel._collector.launch.exit_watcher import ExitWatcher
ExitWatcher.returncode = lambda self: None
main()"""
    forks = "import os\nos.fork() or exit(9)\nos.wait()\n"
    python("-c", launcher, "record", "--exec", "-o", OUTPUT, "-c", forks + code, status=status)
    assert whole_trace().metadata["ending"]["returncode"] == status


def test_with_exec_a_supervisor_may_signal_every_process():
    process, _ = start(TRACEREEL, "record", "--exec", "-o", OUTPUT, program("obeys"))
    print(1000, file=process.stdin, flush=True)
    process.stdout.readline()
    ours = [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == os.getcwd()]
    ours.remove(psutil.Process())
    assert len(ours) == 2
    for each in ours:
        each.terminate()
    assert process.wait() == -signal.SIGTERM
    assert "ended abruptly" in process.stderr.read()
    trace = whole_trace()
    assert (counts(trace)["step"], trace.metadata["ending"]["clean"]) == (1000, False)


def test_with_exec_what_cannot_start_is_an_error_and_leaves_nothing(pools):
    with open("no-shebang", "wb", opener=lambda *arguments: os.open(*arguments, 0o755)) as file:
        file.write(b"\0")
    assert "cannot run it" in run_recorded("--exec", "--", "./no-shebang", status=2).stderr
    refused = cli("record", "--exec", "-o", "no/such.reel", "-c", "print('ran')", status=2)
    assert (refused.stdout, "no/such.reel" in refused.stderr) == ("", True)
    wait_until(lambda: (os.listdir(), os.listdir(pools)) == (["no-shebang"], []))


def test_a_witness_that_is_stopped_while_it_is_asked_makes_no_signal_up():
    code = """import os, signal, threading, time
from tracereel._collector.launch import witness
def pause():
    time.sleep(0.1)
    os.kill(asked.pid, signal.SIGSTOP)
    time.sleep(0.3)
    os.kill(asked.pid, signal.SIGCONT)
witness._WAIT_SECONDS = 0.3
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
asked = witness.Witness(os.getpid())
pausing = threading.Thread(target=pause)
pausing.start()
print(asked.got(signal.SIGUSR1, may_be_on_its_way=True))
pausing.join()
asked.close()"""
    assert python("-c", code).stdout == "False\n"
