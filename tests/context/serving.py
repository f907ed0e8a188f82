"""Recording a server on loopback, and finding in its trace what belongs to each request."""

import http.client
import itertools
import os
import signal
import socket
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
from support import OUTPUT, TRACEREEL, end_of, reserved_port, run, wait_until, whole_trace

from tracereel.formats._reel.chunk_file import ChunkFile

APPS = Path(__file__).parent / "apps"
#: The programs put this wherever a value must not be recorded.
SECRET = "hunter2"


def environment(folder):
    return os.environ | {"PYTHONPATH": str(APPS), "TRACEREEL_POOL_DIR": str(folder)}


def record_app(folder, name, *arguments, options=()):
    """The whole trace of one of the programs in `apps`, and what it printed."""
    words = TRACEREEL, "record", "-q", "-o", OUTPUT, *options, APPS / f"{name}.py", *arguments
    result = run(*words, cwd=folder, env=environment(folder))
    return whole_trace(folder / OUTPUT), result.stdout


class Server:
    def __init__(self, port):
        self.port = port
        #: For each request that was answered: its method, its path and its status.
        self.answers = []
        self.trace = None

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def ask(self, *paths, method="GET"):
        """One after the other, on one connection if the server keeps it."""
        connection = self.connect()
        for path in paths:
            headers = {"Authorization": SECRET, "Cookie": f"session={SECRET}"}
            connection.request(method, f"{path}?token={SECRET}", headers=headers)
            response = connection.getresponse()
            response.read()
            self.answers.append((method, path, response.status))
        connection.close()

    def ask_at_once(self, *paths):
        with ThreadPoolExecutor(len(paths)) as pool:
            list(pool.map(self.ask, paths))

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@contextmanager
def serving(folder, command, *options, stop=signal.SIGINT):
    """`command` is for `python`, with PORT in it. After the block, the server has its `trace`."""
    with reserved_port() as port:
        yield from _serve(Server(port), folder, command, options, stop)


def _serve(server, folder, command, options, stop):
    program = sys.executable, *command.replace("PORT", str(server.port)).split()
    words = TRACEREEL, "record", "-q", "-o", OUTPUT, *options, "--", *program
    with open(folder / "log", "w") as log:
        process = subprocess.Popen(
            words, cwd=folder, env=environment(folder), stdout=log, stderr=log
        )
    try:
        wait_until(lambda: process.poll() is not None or server.is_listening())
        assert process.poll() is None, (folder / "log").read_text()
        yield server
        process.send_signal(stop)
        process.wait(60)
    finally:
        if process.poll() is None:
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
            process.kill()
            process.wait()
    server.trace = whole_trace(folder / OUTPUT)


def by_start(table):
    return sorted(table.to_pylist(), key=lambda row: row["start_ns"])


def requests_by_path(trace):
    rows = trace.requests.to_pylist()
    found = {row["path"]: row for row in rows}
    assert len(found) == len({row["id"] for row in rows}) == len(rows)
    return found


def work_of(trace, request):
    return [work for work in by_start(trace.request_work) if work["request"] == request["id"]]


def assert_has_the_answers(server, routes):
    """`routes` has the route of each path that was asked for, or None."""
    requests = requests_by_path(server.trace)
    assert {path for _, path, _ in server.answers} == routes.keys()
    for method, path, status in server.answers:
        expected = {
            "name": f"{method} {routes[path] or '(no route)'}",
            "text": f"{method} {path}",
            "method": method,
            "route": routes[path],
            "status": status,
            "finished": True,
        }
        assert {name: requests[path][name] for name in expected} == expected


def assert_work_is_owned(trace, marks):
    """Each of that many calls of `mark(path)` lies in the work of that request, or of "nobody"."""
    requests = {row["id"]: row for row in trace.requests.to_pylist()}
    by_track = defaultdict(list)
    for work in by_start(trace.request_work):
        by_track[work["track"]].append(work)
        request = requests[work["request"]]
        assert request["start_ns"] <= work["start_ns"] <= end_of(work) <= end_of(request)
    for stretches in by_track.values():
        assert all(end_of(a) <= b["start_ns"] for a, b in itertools.pairwise(stretches))

    def owner(track, time_ns):
        found = [w for w in by_track[track] if w["start_ns"] <= time_ns < end_of(w)]
        return requests[found[0]["request"]]["path"] if found else "nobody"

    instants = trace.instants.to_pylist()
    for instant in instants:
        assert owner(instant["track"], instant["ts_ns"]) == instant["name"], instant
    assert len(instants) == marks, len(instants)


def assert_keeps_the_secret(path):
    """Nowhere in the file, not even in a checkpoint."""
    file = ChunkFile(str(path), str(path))
    file.scan()
    stored = b"".join(bytes(file.payload(chunk)) for chunk in file.chunks)
    file.close()
    assert b"start_ns" in stored
    assert SECRET.encode() not in stored


def line_of(app, remark):
    """The file and the line that end in this comment."""
    path = APPS / f"{app}.py"
    lines = enumerate(path.read_text().splitlines(), 1)
    (number,) = (number for number, line in lines if line.endswith(f"# {remark}"))
    return str(path), number


def origin(row):
    return row["file"], row["line"]
