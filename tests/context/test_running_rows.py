"""Context in a recording that is killed, paused, cut or short of room."""

import signal
import sys
import warnings
from contextlib import contextmanager

import psutil
import pytest
from in_process import command
from serving import APPS, SECRET, assert_keeps_the_secret, by_start, requests_by_path, work_of
from support import OUTPUT, end_of, run, start_recorded, wait_until, whole_trace

import tracereel


@contextmanager
def trace_so_far():
    with warnings.catch_warnings(action="ignore"), tracereel.open(OUTPUT) as trace:
        yield trace


class Program:
    def __init__(self, *options):
        self.recorder, pid = start_recorded(*options, APPS / "obedient.py")
        self.process = psutil.Process(int(pid))
        self.recorder.stdout.readline()

    def do(self, *lines):
        for line in lines:
            print(line, file=self.recorder.stdin, flush=True)
            assert self.recorder.stdout.readline() == "done\n"

    def get_stuck(self):
        """After one whole request, in an import within a call within a request."""
        self.do(
            "client.get('/whole')",
            "client.get('/obeys/stuck')",
            f"connection.putrequest('GET', '/asked?token={SECRET}')",
            "import obeys_too",
        )

    def wait_until_stored(self):
        def is_stored():
            with trace_so_far() as trace:
                return "obeys_too" in trace.imports["name"].to_pylist()

        wait_until(is_stored)

    def end(self):
        self.recorder.communicate()


def assert_is_stuck(trace):
    request = requests_by_path(trace)["/obeys/stuck"]
    assert (request["name"], request["status"]) == ("GET /obeys/<name>", None)
    (work,), (call,) = work_of(trace, request), trace.http_calls.to_pylist()
    assert (call["text"], call["request"]) == ("GET http://127.0.0.1:1/asked", request["id"])
    (module,) = [row for row in trace.imports.to_pylist() if not row["finished"]]
    assert module["name"] == "obeys_too"
    assert not request["finished"]
    assert not call["finished"]
    (zone,) = [row for row in trace.zones.to_pylist() if row["name"] == "obeys"]
    assert {end_of(row) for row in (request, work, call, module)} == {end_of(zone)}


def test_while_it_runs_in_a_snapshot_and_after_a_kill():
    program = Program("--include", "__main__")
    program.get_stuck()
    program.wait_until_stored()
    with trace_so_far() as trace:
        assert_is_stuck(trace)
    program.do("tracereel.snapshot('snapshot.reel')")
    assert_is_stuck(whole_trace("snapshot.reel"))
    program.process.kill()
    program.end()
    assert_is_stuck(whole_trace())
    assert requests_by_path(whole_trace())["/whole"]["finished"]
    assert_keeps_the_secret(OUTPUT)


@pytest.mark.parametrize("goes_on", [False, True])
def test_recover(goes_on):
    program = Program("--include", "__main__")
    program.get_stuck()
    program.wait_until_stored()
    program.recorder.kill()
    program.recorder.wait()
    if goes_on:
        program.do("leave", "connection.close()", "leave", "client.get('/later')")
    program.process.kill()
    wait_until(lambda: not program.process.is_running() or program.process.status() == "zombie")
    command("recover", OUTPUT)
    trace = whole_trace()
    if goes_on:
        assert [(row["name"], row["status"]) for row in by_start(trace.requests)] == [
            ("GET /<name>", 200),
            ("GET /obeys/<name>", 200),
            ("GET /<name>", 200),
        ]
        assert len(requests_by_path(trace)) == 3
        assert all(trace.imports["finished"].to_pylist() + trace.http_calls["finished"].to_pylist())
    else:
        assert_is_stuck(trace)


def test_last_keeps_what_is_still_running():
    def has_forgotten():
        with trace_so_far() as trace:
            return trace.requests["path"].to_pylist() == ["/obeys/stuck"]

    program = Program("--include", "__main__", "--last", "200ms")
    program.get_stuck()
    program.wait_until_stored()
    wait_until(has_forgotten)
    with trace_so_far() as trace:
        assert_is_stuck(trace)
    program.process.kill()
    program.end()
    assert_is_stuck(whole_trace())


def test_a_pause_begins_nothing_and_ends_what_had_begun():
    program = Program("--min-duration", "1s")
    program.do("client.get('/obeys/before')", "tracereel.pause()", "import colorsys", "leave")
    program.do("client.get('/obeys/during')", "tracereel.resume()")
    program.do("connection.putrequest('GET', '/'); connection.close()", "leave")
    program.do("client.get('/after')")
    program.end()
    trace = whole_trace()
    assert [(row["path"], row["status"]) for row in by_start(trace.requests)] == [
        ("/obeys/before", 200),
        ("/after", 200),
    ]
    assert trace.http_calls["request"].to_pylist() == [None]
    assert "colorsys" not in trace.imports["name"].to_pylist()


def test_an_end_is_not_lost_when_the_pool_is_full():
    program = Program("--on-full", "drop", "--include", "__main__")
    program.do("client.get('/obeys/before')")
    program.recorder.send_signal(signal.SIGSTOP)
    program.do("fill_the_pool()", "leave", "client.get('/during')")
    program.recorder.send_signal(signal.SIGCONT)

    def has_room_again():
        program.do("step()")
        with trace_so_far() as trace:
            return "the pool was full" in trace.losses["reason"].to_pylist()

    wait_until(has_room_again)
    program.do("client.get('/after')")
    program.process.kill()
    program.end()
    with trace_so_far() as trace:
        before, after = by_start(trace.requests)
        gap = by_start(trace.losses)[0]
        (work,) = work_of(trace, before)
    assert (before["name"], before["status"]) == ("GET /obeys/<name>", 200)
    assert gap["start_ns"] < end_of(work) <= end_of(before) < gap["end_ns"]
    assert after["path"] == "/after"


def test_a_capture():
    program = Program("--listen", "127.0.0.1:0", "--include", "__main__")
    address = program.recorder.stderr.readline().split()[2].rstrip(";")
    for name in ("first", "second"):
        program.do("client.get('/idle')")
        ask = f"client.get('/{name}')"
        path = f"{name}.reel"
        tracereel.capture(address, path, seconds=0.01, on_start=lambda ask=ask: program.do(ask))
        trace = whole_trace(path)
        (request,) = trace.requests.to_pylist()
        assert (request["path"], request["status"]) == (f"/{name}", 200)
        assert len(work_of(trace, request)) == 1
    program.end()


STOPS_IN_A_REQUEST = """
import contextvars, gc, weakref, flask, tracereel

class Session: pass

app, variable, session = flask.Flask("app"), contextvars.ContextVar("session"), Session()
reference = weakref.ref(session)

@app.get("/")
def view():
    variable.set(session)
    tracereel.stop()
    return ""

tracereel.start("stopped.reel")
contextvars.Context().run(app.test_client().get, "/")
del session
gc.collect()
assert reference() is None
"""


def test_a_stop_lets_go_of_an_open_requests_objects():
    run(sys.executable, "-c", STOPS_IN_A_REQUEST)
    assert whole_trace("stopped.reel").requests["finished"].to_pylist() == [False]
