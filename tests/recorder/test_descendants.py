"""Reading /proc takes many steps. A descendant is found whichever step it changes at."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager
from itertools import count

import pytest
from support import wait_until

from tracereel._collector import procfs
from tracereel._collector.samplers.descendants import DescendantTracker
from tracereel._collector.tables import Tables
from tracereel._probe.environment import SESSION_VARIABLE


def new_tracker():
    return DescendantTracker(Tables(), os.getcwd(), None, file_forgets=False)


@contextmanager
def shell_running(script, **variables):
    """Once it has printed a line."""
    with subprocess.Popen(
        ["sh", "-c", script],
        env=os.environ | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,
    ) as shell:
        shell.stdout.readline()
        try:
            yield shell
        finally:
            os.killpg(shell.pid, signal.SIGKILL)


def descendant():
    """It runs the first line that it is sent."""
    return shell_running('echo; read line; eval "$line"', **{SESSION_VARIABLE: os.getcwd()})


class Steps:
    """Counts the listings of /proc and the readings of one process, and acts after one of them."""

    def __init__(self, patch, pid, chosen, act):
        self._pid, self._left, self._act = pid, chosen, act
        self._read, self._numbers_in = procfs.read, procfs.numbers_in
        patch.setattr(procfs, "read", self.read)
        patch.setattr(procfs, "numbers_in", self.numbers_in)

    @property
    def has_acted(self):
        return self._left <= 0

    def read(self, number, name):
        found = self._read(number, name)
        if number == self._pid:
            self._step()
        return found

    def numbers_in(self, folder=""):
        found = self._numbers_in(folder)
        self._step()
        return found

    def _step(self):
        self._left -= 1
        if self._left == 0:
            self._act()


def fork_and_exit(shell, patch):
    shell.stdin.write(b"sleep 60 &\n")
    os.waitid(os.P_PID, shell.pid, os.WEXITED | os.WNOWAIT)


def call_exec(shell, patch):
    """An `exec` cannot be held halfway, so the command and the variables are blanked a while."""
    shell.stdin.write(b"exec sh -c 'echo; read line'\n")
    shell.stdout.readline()
    read, readings = procfs.read, count()

    def read_during_exec(number, name):
        if number == shell.pid and name in ("cmdline", "environ") and next(readings) < 3:
            return b""
        return read(number, name)

    patch.setattr(procfs, "read", read_during_exec)


@pytest.mark.parametrize(
    ("change", "is_known"), [(fork_and_exit, True), (fork_and_exit, False), (call_exec, False)]
)
def test_a_descendant_that_changes_during_the_search_is_still_expected(change, is_known):
    for step in count(1):
        tracker = new_tracker()
        with descendant() as shell, pytest.MonkeyPatch.context() as patch:
            if is_known:
                tracker.follow(shell.pid)
            steps = Steps(patch, shell.pid, step, lambda: change(shell, patch))
            assert tracker.expects_more(), f"it was lost by a change after step {step}"
        if not steps.has_acted:
            break
    assert step > 3


def test_a_stranger_is_not_waited_for():
    tracker = new_tracker()
    with shell_running("echo; read line"):
        wait_until(lambda: not tracker.expects_more())


def test_a_search_that_keeps_coming_too_late_is_no_proof(monkeypatch):
    tracker, beyond_any_pid = new_tracker(), count(2**22 + 1)
    monkeypatch.setattr(procfs, "numbers_in", lambda: [next(beyond_any_pid)])
    assert tracker.expects_more()


def test_the_child_of_an_exiting_member_is_followed_without_its_environment(monkeypatch):
    tracker, status = new_tracker(), procfs.status
    with shell_running("sleep 60 & echo; wait") as shell:
        tracker.follow(shell.pid)
        exiting = status(shell.pid)._replace(flags=0x4)
        monkeypatch.setattr(procfs, "status", lambda n: exiting if n == shell.pid else status(n))
        # Other tests' processes would make the search unsure, which also gives True.
        family = [n for n in procfs.numbers_in() if (s := status(n)) and s.parent == shell.pid]
        monkeypatch.setattr(procfs, "numbers_in", lambda: [shell.pid, *family])
        assert tracker.expects_more()


def test_an_earlier_python_that_ends_during_the_last_search_is_a_loss(monkeypatch):
    with shell_running(f"{shlex.quote(sys.executable)} -uc 'print(); input()'; echo; read x") as sh:
        tables = Tables()
        tracker = DescendantTracker(tables, os.getcwd(), sh.pid, file_forgets=False)

        def let_it_end():
            sh.stdin.write(b"\n")
            sh.stdout.readline()

        Steps(monkeypatch, None, 1, let_it_end)
        tracker.sample([], 0, is_last=True)
    assert ["started before the recording" in why for why in tables.unrecorded.values()] == [True]
