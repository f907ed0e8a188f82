"""Reading /proc takes many steps. A descendant is found whichever step it changes at."""

import os
import signal
import subprocess
from contextlib import contextmanager
from itertools import count

import pytest

from tracereel._collector import procfs
from tracereel._collector.census import Census
from tracereel._collector.tables import Tables
from tracereel._probe.environment import SESSION_VARIABLE


def new_census():
    return Census(Tables(), os.getcwd(), None, file_forgets=False)


@contextmanager
def descendant():
    """A shell that, when its input is closed, leaves a child behind and ends."""
    with subprocess.Popen(
        ["sh", "-c", "echo; read line; sleep 60 &"],
        env=os.environ | {SESSION_VARIABLE: os.getcwd()},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as shell:
        shell.stdout.readline()
        try:
            yield shell
        finally:
            os.killpg(shell.pid, signal.SIGKILL)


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
    shell.stdin.close()
    os.waitid(os.P_PID, shell.pid, os.WEXITED | os.WNOWAIT)


def begin_an_exec(shell, patch):
    """A real one cannot be held halfway, where the command and the variables read as empty."""
    read, readings = procfs.read, count()

    def read_during_exec(number, name):
        if number == shell.pid and name in ("cmdline", "environ") and next(readings) < 3:
            return b""
        return read(number, name)

    patch.setattr(procfs, "read", read_during_exec)


@pytest.mark.parametrize("change", [fork_and_exit, begin_an_exec])
@pytest.mark.parametrize("is_known", [True, False], ids=["known", "orphan"])
def test_a_descendant_that_changes_during_the_search_is_still_expected(change, is_known):
    for step in count(1):
        census = new_census()
        with descendant() as shell, pytest.MonkeyPatch.context() as patch:
            if is_known:
                census.follow(shell.pid)
            steps = Steps(patch, shell.pid, step, lambda: change(shell, patch))
            assert census.expects_more(), f"it was lost by a change after step {step}"
        if not steps.has_acted:
            break
    assert step > 3
