"""One long-lived process of a program under a tool, which works only when it is given a turn."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from measure import ENVIRONMENT
from overhead_programs import SERVICE

PROGRAM = Path(__file__).with_name("overhead_programs.py")
RECORDERS = ("earlier", "all", "budget")
_USUAL = ("-m", "tracereel")
_MOST_QUEUED_REQUESTS = 100


class Python(NamedTuple):
    executable: str
    version: str
    libraries: Path
    #: The folder `src` of the earlier commit's build, if there is one.
    earlier: Path | None


class Turn(NamedTuple):
    loops: int
    start_ns: int
    end_ns: int
    cpu_ns: int
    #: The elapsed time, less that in which the program was ready to run and had no CPU.
    time_ns: int


class Worker:
    def __init__(self, python, program, tool, scratch, seed, budget, launcher=_USUAL, under=()):
        """`launcher` is what makes Python run tracereel, and `under` precedes the program."""
        self.tool = tool
        self._python, self._sampler, self._address = python, None, None
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self.trace = self.folder / "run.reel"
        environment = ENVIRONMENT | {"PYTHONHASHSEED": str(seed)}
        if tool == "earlier":
            environment["PYTHONPATH"] = str(python.earlier)
        command = [*under, python.executable, PROGRAM, program, python.libraries, tool]
        if tool in RECORDERS:
            options = ["--budget", budget] if tool == "budget" else []
            record = [*launcher, "record", "-q", "-o", self.trace, *options, "--"]
            command = [python.executable, *record, *command]
        with ExitStack() as stack:
            descriptors = []
            if program == SERVICE:
                listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
                self._address, descriptors = listener.getsockname(), [listener.fileno()]
            self._process = subprocess.Popen(
                list(map(str, command + descriptors)),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stack.enter_context(open(self.folder / "errors", "w")),
                text=True,
                env=environment,
                pass_fds=descriptors,
            )

    def wait_until_ready(self):
        self.pid = self._read_line()[0]
        commands = {
            "py-spy": [self._python.libraries / "bin/py-spy", "record", "-f", "raw", "--pid"],
            "sampler": [self._python.executable, "-m", "profiling.sampling", "attach"],
        }
        if self.tool in commands:
            command = [*commands[self.tool], self.pid, "-o", self.folder / "samples"]
            with open(self.folder / "errors", "a") as errors:
                self._sampler = subprocess.Popen(
                    list(map(str, command)), stdout=errors, stderr=errors, env=ENVIRONMENT
                )

    def run(self, loops):
        if not self._address:
            print(loops, file=self._process.stdin, flush=True)
            return _turn(loops, *self._read_line())
        loops = min(loops, _MOST_QUEUED_REQUESTS)
        paths = ["/clocks", *(f"/users/{user}/basket" for user in range(loops)), "/clocks"]
        before, *_, after = self._request_all(paths)
        return _turn(loops, json.loads(before), json.loads(after))

    def run_for(self, seconds, loops):
        """Turns of this many loops, until they have taken that much CPU time."""
        turns = []
        while sum(turn.cpu_ns for turn in turns) < seconds * 1e9:
            turns.append(self.run(loops))
        return turns

    @property
    def tool_pid(self):
        """The collector's or the sampler's. None if the tool has no process of its own."""
        if self._sampler:
            return self._sampler.pid
        return self._process.pid if self.tool in RECORDERS else None

    def tool_cpu_ns(self):
        return time.clock_gettime_ns(~self.tool_pid << 3 | 2)  # as `clock_getcpuclockid` makes it

    def check_tool(self):
        """A tool that has given up costs nothing, and would win."""
        has_ended = self._sampler and self._sampler.poll() is not None
        if has_ended or "tracereel: warning" in (self.folder / "errors").read_text():
            self._fail()

    def ask_to_end(self):
        if self._sampler:
            self._sampler.kill()
            self._sampler.wait()
        self._process.stdin.close()
        if self._address and self._process.poll() is None:
            os.kill(self._process.pid, signal.SIGTERM)

    def wait_until_ended(self):
        self._process.wait()
        self._process.stdout.close()

    def _request_all(self, paths):
        """The first is sent last, so the server finds all waiting and is never idle."""
        with ExitStack() as stack:
            sockets = [stack.enter_context(socket.create_connection(self._address)) for _ in paths]
            for connection, path in reversed(list(zip(sockets, paths, strict=True))):
                connection.sendall(f"GET {path} HTTP/1.0\r\nHost: shop\r\n\r\n".encode())
                connection.shutdown(socket.SHUT_WR)
            # The last first too: a client that woke for each reply would disturb the server.
            replies = [_receive_all(connection) for connection in reversed(sockets)][::-1]
        if not all(reply.startswith(b"HTTP/1.0 200") for reply in replies):
            self._fail()
        return [reply.partition(b"\r\n\r\n")[2] for reply in replies]

    def _read_line(self):
        return json.loads(self._process.stdout.readline() or self._fail())

    def _fail(self):
        sys.exit(f"{self._process.args} failed:\n{(self.folder / 'errors').read_text()}")


def _receive_all(connection):
    with connection.makefile("rb") as file:
        return file.read()


def _turn(loops, before, after):
    _, elapsed_ns, cpu_ns, queued_ns = (b - a for a, b in zip(before, after, strict=True))
    return Turn(loops, before[1], after[1], cpu_ns, elapsed_ns - queued_ns)
