"""A capture between two tracereels has all that the program did, or says what it lacks."""

import json
import os
import re
import shutil
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from in_process import command
from support import TRACEREEL, counts, planted, program, start, warnings_said, zones_named
from test_listening import (
    BLOCKS,
    BLOCKS_END,
    GREETING,
    MAGIC,
    START,
    STARTED,
    STOP,
    Client,
    needs_duckdb,
    replaying,
)
from waiting import wait_until_forgotten

import tracereel

pytestmark = needs_duckdb


class Program:
    def __init__(self, options, env):
        words = TRACEREEL, "record", "--listen", "0", *options, program("works_on_command")
        self.process, _ = start(*words, env=env)
        self.address = self.process.stderr.readline().split()[2].rstrip(";")
        self.errors = None

    def do(self, *commands):
        for line in commands:
            print(line, file=self.process.stdin, flush=True)
            assert self.process.stdout.readline().strip() in (line, "")

    def release(self):
        """Let a command that waits for input end."""
        print(file=self.process.stdin, flush=True)
        self.process.stdout.readline()

    def capture(self, path, *commands):
        """The trace of these commands, and the client's warnings."""
        with warnings_said() as said:
            tracereel.capture(self.address, path, seconds=0.01, on_start=lambda: self.do(*commands))
        return tracereel.open(path, strict=True), said


@contextmanager
def listening(*options, env=None):
    running = Program(options, env)
    try:
        yield running
    finally:
        running.errors = running.process.communicate(timeout=60)[1]


def assert_has_the_work(trace, times=1):
    queries = zones_named(trace, "query")
    details = [(zone["text"], json.loads(zone["args"])) for zone in queries]
    assert details == [("select 1", {"value": 4096})] * times
    assert counts(trace)["descend"] == 300 * times
    assert counts(trace)["request"] == times
    assert max(trace.zones["depth"].to_pylist()) >= queries[0]["depth"] + 300
    counters = trace.counters.select(["track", "name", "int_value", "unit"]).to_pylist()
    assert sorted(tuple(row.values()) for row in counters) == sorted(
        (zone["track"], "queue", 3, "jobs") for zone in queries
    )
    assert trace.instants["level"].to_pylist() == ["warning"] * times
    assert trace.frames["name"].to_pylist() == ["tick"] * times


@pytest.mark.parametrize("options", [(), ("-o", "all.reel")], ids=["temporary", "kept"])
def test_a_capture_has_all_that_the_program_did_and_nothing_of_the_one_before(options):
    with listening(*options) as running:
        running.capture("first.reel", "fork", "work", "work")
        trace, said = running.capture("second.reel", "work", "fork", "hang")
    assert said == []
    assert_has_the_work(trace, times=2)
    assert [zone["finished"] for zone in zones_named(trace, "hang")] == [False]
    tracks = trace.tracks.to_pylist()
    assert len({tracks[zone["track"]]["pid"] for zone in zones_named(trace, "query")}) == 2
    assert set(trace.zones["track"].to_pylist()) == {track["id"] for track in tracks}
    assert trace.metadata["command"][-1] == program("works_on_command")
    assert trace.metadata["host"] == os.uname().nodename
    assert trace.metadata["hook"] != "none"
    assert trace.metadata["ending"]["clean"]
    assert not trace.metadata.keys() & {"session", "kept_since_ns"}
    assert not trace.losses
    assert "warning" not in running.errors


def test_a_fetched_capture_is_whole_too():
    with listening() as running:
        with Client(running.address) as client:
            client.ask(START, STARTED)
            running.do("work")
        tracereel.capture(running.address, "out.reel", seconds=0, compression="fast")
    assert_has_the_work(tracereel.open("out.reel", strict=True))


def test_each_client_gets_its_own_time_range_when_the_program_dies():
    def capture(path):
        started = threading.Event()
        future = pool.submit(tracereel.capture, running.address, path, on_start=started.set)
        assert started.wait(60)
        return future

    with ThreadPoolExecutor() as pool, listening() as running:
        first = capture("first.reel")
        running.do("work")
        second = capture("second.reel")
        running.do("work")
        inner, _ = running.capture("inner.reel", "work", "hang")
        running.release()
        running.do("die")
        first.result(), second.result()
    assert_has_the_work(inner)
    assert [zone["finished"] for zone in zones_named(inner, "hang")] == [False]
    assert not inner.losses
    for path, times in (("first.reel", 3), ("second.reel", 2)):
        trace = tracereel.open(path, strict=True)
        assert_has_the_work(trace, times)
        assert [zone["finished"] for zone in zones_named(trace, "die")] == [False]
        assert not trace.metadata["ending"]["clean"]


@pytest.mark.parametrize("options", [(), ("-o", "all.reel")], ids=["temporary", "kept"])
def test_a_process_that_is_not_recorded_is_a_gap_in_each_later_capture(options):
    with listening(*options) as running:
        captures = [running.capture("1.reel", "lose_a_child"), running.capture("2.reel", "work")]
    for trace, (warning,) in captures:
        (reason,) = trace.losses["reason"].to_pylist()
        assert "was not recorded" in reason
        assert reason in warning


def test_a_process_that_holds_the_gil_throughout_is_a_gap():
    with listening() as running:
        running.do("hold_the_gil")
        trace, said = running.capture("held.reel")
        running.release()
        assert running.capture("later.reel", "work")[1] == []
    (loss,) = trace.losses.to_pylist()
    assert "had not begun to record" in loss["reason"]
    assert loss["reason"] in said[-1]


def test_a_start_that_the_window_forgot_is_said():
    def wait():
        wait_until_forgotten(*Path().glob("tracereel-*/captures.reel"))

    environment = os.environ | {"TMPDIR": os.getcwd()}
    with listening("--last", "200ms", env=environment) as running, warnings_said() as said:
        tracereel.capture(running.address, "out.reel", seconds=0.01, on_start=wait)
    assert "has forgotten the capture's first" in said[0]


def test_an_output_that_holds_less_says_so():
    with listening() as running:
        _, (warning,) = running.capture("out.prof", "work")
    assert warning.startswith("out.prof: left out: ")
    for what in ("1 texts of zones", "1 args of zones", "deeper than 255", "1 frames"):
        assert what in warning


def test_a_prof_that_is_sent_says_what_it_lacks_and_so_does_its_program():
    with listening() as running, Client(running.address) as gui:
        gui.ask(START, STARTED)
        running.do("work", "lose_a_child")
        Path("gui.prof").write_bytes(sent := gui.ask(STOP, BLOCKS, BLOCKS_END))
    instants = tracereel.open("gui.prof", strict=True).instants.to_pylist()
    (bookmark,) = (row["name"] for row in instants if row["level"] == "bookmark")
    for what in ("1 texts of zones", "deeper than 255", "was not recorded"):
        assert what in bookmark
        assert what in running.errors

    # A server that sends such a .prof also to a tracereel is an older one.
    blocks = MAGIC + struct.pack("<BI", BLOCKS, len(sent)) + sent + MAGIC + bytes([BLOCKS_END])
    with replaying(MAGIC + bytes([GREETING, 0, 0, 0]) + blocks, 1 << 20) as address:
        assert "older tracereel" in command("capture", address, "-o", "old.reel", "--fetch").stderr


def test_a_capture_that_is_cut_on_its_way_keeps_its_sound_chunks():
    def relay_all_but_the_end():
        host, port = running.address.split(":")
        with proxy.accept()[0] as client, socket.create_connection((host, int(port))) as server:
            client.sendall(server.recv(8))
            server.sendall(client.recv(10, socket.MSG_WAITALL) + MAGIC + bytes([STOP]))
            data = b""
            while not data.endswith(MAGIC + bytes([BLOCKS_END])):
                data += server.recv(1 << 20)
            client.sendall(data[:-100])
            client.shutdown(socket.SHUT_WR)
            with suppress(OSError):
                client.recv(100, socket.MSG_WAITALL)

    with listening() as running, socket.create_server(("127.0.0.1", 0)) as proxy:
        with Client(running.address) as client:
            client.ask(START, STARTED)
            running.do("work")
        threading.Thread(target=relay_all_but_the_end, daemon=True).start()
        said = command("capture", proxy.getsockname()[1], "-o", "cut.reel", "--fetch").stderr
    assert "ended early" in said
    assert_has_the_work(tracereel.open("cut.reel"))
    assert "cut short" in tracereel.open("cut.reel").losses["reason"][0].as_py()


@pytest.mark.parametrize(
    "function",
    [
        "tracereel._collector.remote.captures:Captures.start",
        "tracereel._collector.remote.captures:Captures._add_new_sites",
        "tracereel._collector.remote.captured:CapturedSource.read",
    ],
)
def test_a_bug_is_said_at_both_ends_with_its_traceback(function):
    with listening(env=planted(function)) as running:
        said = command(
            "capture", running.address, "-o", "1.reel", "--seconds", "0.01", status=2
        ).stderr
        os.unlink("bug")
        assert_has_the_work(running.capture("2.reel", "work")[0])
    path = re.search(r"a bug in tracereel \(AttributeError.*its traceback is in (\S+)", said)[1]
    assert "None.planted" in Path(path).read_text()
    assert path in running.errors


def test_a_capture_that_cannot_start_is_said_at_both_ends():
    os.mkdir("temporary")
    with listening(env=os.environ | {"TMPDIR": os.path.abspath("temporary")}) as running:
        shutil.rmtree("temporary")
        said = command("capture", running.address, "-o", "out.reel", status=2).stderr
        running.do("work")
    for text in (said, running.errors):
        assert re.search(r"a capture could not be started: .*captures\.reel", text)


def test_a_recording_that_fails_midway_sends_what_it_has_and_says_so():
    def work_and_fail():
        with Client(running.address) as other:
            running.do("work")
            other.ask(STOP, BLOCKS, BLOCKS_END)  # So the work is in the file.
        Path("bug").touch()

    environment = planted("tracereel._collector.collector:Collector.run_round")
    os.unlink("bug")
    with listening(env=environment) as running, warnings_said() as said:
        tracereel.capture(running.address, "out.reel", on_start=work_and_fail)
    assert "the recording failed, and whatever followed is missing" in said[0]
    assert_has_the_work(tracereel.open("out.reel", strict=True))
