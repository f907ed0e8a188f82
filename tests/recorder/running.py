"""A process that was not started under tracereel, and attaching to it."""

import functools
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from support import OUTPUT, TRACEREEL, program, start, wait_until

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")
needs_detour = pytest.mark.skipif(os.uname().machine != "x86_64", reason="it needs x86-64")


class Running:
    """By default its Python cannot import tracereel."""

    def __init__(self, *prefix, python=(sys.executable, "-I", "-S"), **options):
        self.process, _ = start(*prefix, *python, program("already_running"), **options)
        first = psutil.Process(self.process.pid)
        self.pid = [first, *first.children(recursive=True)][-1].pid

    def send(self, expression):
        print(expression, file=self.process.stdin, flush=True)

    def reply(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def do(self, expression):
        self.send(expression)
        return self.reply()

    def hold_the_gil(self):
        self.do("hold_the_gil()")
        self.wait_until_blocked(lambda call: call[3] == "0x1")  # Only that read wants one byte.

    def release_the_gil(self):
        self.do("")

    def wait_until_blocked(self, is_the_call=lambda call: True):
        def is_blocked():
            call = Path(f"/proc/{self.pid}/syscall").read_text().split()
            return len(call) > 3 and is_the_call(call)

        wait_until(is_blocked)

    def holdings(self):
        """Its threads, its descriptors, and whether it has a pool."""
        threads, descriptors = (sorted(os.listdir(f"/proc/{self.pid}/{n}")) for n in ("task", "fd"))
        return threads, descriptors, has_pool(self.pid)

    def end(self):
        """It must end well, and must not have been made to say anything."""
        assert self.process.communicate(timeout=30) == ("", "")
        assert self.process.returncode == 0


def has_pool(pid):
    return ".pool" in Path(f"/proc/{pid}/maps").read_text(errors="replace")


def start_attach(pid, *options, output=OUTPUT):
    """The command once it records, and what it said before that."""
    words = [TRACEREEL, "attach", str(pid), "-o", output, *options]
    command, said = subprocess.Popen(words, stderr=subprocess.PIPE, text=True), ""
    while not (line := command.stderr.readline()).startswith(("Recording", "Listening")):
        assert line, said
        said += line
    return command, said + line


@contextmanager
def attached(pid, *options):
    """Gives a list, which has the command's output once the block has ended it with Ctrl-C."""
    command, said = start_attach(pid, *options)
    output = [said]
    yield output
    command.send_signal(signal.SIGINT)
    output[0] += command.stderr.read()
    assert command.wait() == 0, output


@functools.cache
def other_python():
    """One of another version, or None."""
    for minor in {11, 12, 13, 14} - {sys.version_info.minor}:
        name = f"python3.{minor}"
        shelves = [*os.get_exec_path(), *Path.home().glob(".pyenv/versions/*/bin")]
        for path in filter(None, (shutil.which(name, path=folder) for folder in shelves)):
            if not subprocess.run([path, "-c", "import ctypes"], capture_output=True).returncode:
                return path
    return None
