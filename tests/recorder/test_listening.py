"""Capture on request. Messages are written out here from the protocol's description."""

import importlib.util
import os
import re
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from in_process import command
from support import (
    DATA,
    TRACEREEL,
    assert_nested,
    cli,
    counts,
    counts_by,
    program,
    python,
    rows,
    start,
    wait_until,
    warnings_said,
    whole_trace,
)

import tracereel

REMOTE = DATA / "easy_profiler/remote"
REQUESTS, REPLIES = (
    (REMOTE / f"{n}.bin").read_bytes() for n in ("client-to-server", "server-to-client")
)
MAGIC = b"\x8d\xa1\x33\x01"
START, STARTED, STOP, BLOCKS, BLOCKS_END, GREETING, LIST, LISTED, LIST_END, SET_STATUS = range(
    1, 11
)
ASK_FRAME_TIME, FRAME_TIME = 14, 15
needs_duckdb = pytest.mark.skipif(not importlib.util.find_spec("duckdb"), reason="needs DuckDB")


def read_message(file):
    head = file.read(5)
    assert head[:4] == MAGIC
    fixed = file.read({GREETING: 3, FRAME_TIME: 8, BLOCKS: 4, LISTED: 4}.get(head[4], 0))
    is_sized = head[4] in (BLOCKS, LISTED)
    return head[4], file.read(int.from_bytes(fixed, "little")) if is_sized else fixed


def wait_for_frames(letter="r", count=5):
    """Until `serves_frames` has run this many more frames of a kind, from begin to end."""

    def logged():
        return Path("frames").read_text().count(letter) if Path("frames").exists() else 0

    wanted = logged() + 1 + count
    wait_until(lambda: logged() >= wanted)


class Client:
    def __init__(self, address):
        host, port = address.split(":")
        self.socket = socket.create_connection((host, int(port)), 60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.file = self.socket.makefile("rb")
        self.flags = self.expect(GREETING)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.file.close()
        self.socket.close()

    def send(self, kind, fields=b""):
        self.socket.sendall(MAGIC + bytes([kind]) + fields)

    def expect(self, kind):
        found, payload = read_message(self.file)
        assert found == kind
        return payload

    def ask(self, kind, *answers):
        self.send(kind)
        return [self.expect(answer) for answer in answers][0]  # noqa: RUF015

    def wait_until_read(self):
        """Until the server has taken all that was sent, as the kernel's list of sockets shows."""
        ports = self.socket.getpeername()[1], self.socket.getsockname()[1]
        empty_queue = re.compile(r":{:04X} \w+:{:04X} \w+ \w+:0+ ".format(*ports))
        wait_until(lambda: empty_queue.search(Path("/proc/net/tcp").read_text()))

    def sites(self):
        data, at, ids = self.ask(LIST, LISTED, LIST_END), 20, {}
        for _ in range(struct.unpack_from("<I", data, 8)[0]):
            size, number = struct.unpack_from("<HI", data, at)
            ids[data[at + 18 :].partition(b"\0")[0].decode()] = number
            at += 2 + size
        assert at == len(data)
        return ids

    def capture(self):
        self.ask(START, STARTED)
        wait_for_frames()
        path = Path(f"{time.monotonic_ns()}.prof")
        path.write_bytes(self.ask(STOP, BLOCKS, BLOCKS_END))
        return whole_trace(path)


@contextmanager
def serving(*options, env=None, **keywords):
    """The address of a program that `record` runs; or, without options, that listens by itself."""
    if options:
        process, _ = start(TRACEREEL, "record", *options, program("serves_frames"), env=env)
        address = process.stderr.readline().split()[2].rstrip(";")
    else:
        process, address = start(sys.executable, program("serves_frames"), repr(keywords), env=env)
    try:
        yield address
    finally:
        output, errors = process.communicate(timeout=60)
    assert (output, process.returncode) == ("unharmed\n", 0), errors
    said = [line for line in errors.lower().splitlines() if "warning" in line]
    assert all(line.endswith(" zones that never ended") for line in said), said
    assert "Traceback" not in errors


def is_capturing(address):
    with Client(address) as client:
        return client.flags[0]


def assert_has_frames(trace):
    # On a busy machine, calls begin some frames after the marks.
    since_calls = "start_ns >= (select min(start_ns) from zones where name = 'draw')"
    found = dict(rows(trace, f"select name, count(*) from zones where {since_calls} group by name"))
    assert found["frame"] > 0
    assert all(abs(found[name] - found["frame"]) <= 2 for name in ("render", "update", "draw"))
    assert_nested(trace)


@pytest.mark.parametrize("piece", [1, len(REQUESTS)], ids=["singly", "at once"])
@needs_duckdb
def test_the_recorded_requests_get_the_recorded_kinds_of_answer(piece):
    with (REMOTE / "server-to-client.bin").open("rb") as file:
        wanted = [read_message(file)[0] for _ in range(10)]
        assert not file.read()
    with serving("--listen", "0") as address, Client(address) as client:
        for offset in range(0, len(REQUESTS), piece):
            client.socket.sendall(REQUESTS[offset : offset + piece])
            client.wait_until_read()
        client.socket.shutdown(socket.SHUT_WR)
        assert [GREETING] + [read_message(client.file)[0] for _ in range(9)] == wanted
        assert not client.file.read()


@needs_duckdb
def test_a_session_as_the_gui_has_it(pools):
    with serving() as address, Client(address) as client:
        assert address.startswith("127.0.0.1:")
        assert not client.flags[0]
        ids = client.sites()
        assert {"frame", "update", "render"} <= ids.keys()
        assert "draw" not in ids
        wait_for_frames("i")
        longest, mean = struct.unpack("<II", client.ask(ASK_FRAME_TIME, FRAME_TIME))
        assert 5000 <= mean <= longest
        first = client.capture()
        assert_has_frames(first)
        assert set(rows(first, "select name, int_value from counters")) == {("entities", 7)}

        client.send(SET_STATUS, struct.pack("<IB", ids["update"], 0))
        client.send(SET_STATUS, struct.pack("<IB", ids["render"], 5))  # on, without children
        second = client.capture()
        assert counts(second).keys() & {"frame", "update", "render", "draw"} == {"frame", "render"}
        assert min(second.zones["start_ns"].to_pylist()) > max(first.zones["start_ns"].to_pylist())
        assert ids.items() < client.sites().items()
    assert not list(pools.iterdir())
    assert not list(Path().glob("*.reel"))


@needs_duckdb
def test_only_captures_are_recorded_and_a_named_file_keeps_them():
    with serving("--listen", "127.0.0.1:0", "-o", "all.reel") as address:
        wait_for_frames("i")
        before_ns = time.monotonic_ns()
        cli("capture", address, "-o", "1.reel", "--seconds", "0.5")
        with warnings_said():
            tracereel.capture(address, "2.tracy", seconds=0.01, on_start=wait_for_frames)
    for name in ("1.reel", "2.tracy"):
        assert_has_frames(whole_trace(name))
    kept = whole_trace("all.reel")
    assert min(kept.zones["start_ns"].to_pylist()) > before_ns
    assert counts(kept)["draw"] == sum(
        counts(whole_trace(n))["draw"] for n in ("1.reel", "2.tracy")
    )


@needs_duckdb
def test_children_are_captured_too():
    def wait_for_both():
        wait_for_frames("r")
        wait_for_frames("c")

    with serving(env=os.environ | {"WITH_CHILD": "1"}) as address:
        tracereel.capture(address, "both.reel", seconds=0.01, on_start=wait_for_both)
    assert counts_by(whole_trace("both.reel"), "draw", "name").keys() == {"MainThread", "child"}


@needs_duckdb
def test_rude_clients_harm_nobody():
    with serving(manual=False) as address, Client(address) as silent, Client(address) as halfway:
        halfway.socket.sendall(MAGIC[:3])
        for garbage in (
            b"GET / HTTP/1.1\r\n\r\n",
            MAGIC + b"\xff",
            MAGIC + bytes([BLOCKS]) + b"\xff" * 4,
        ):
            with Client(address) as client:
                client.socket.sendall(garbage)
        with Client(address) as client:
            client.send(SET_STATUS, b"\xff" * 5)
            client.ask(START, STARTED)
            client.send(STOP)
            client.socket.recv(10)
            client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        with Client(address) as client:
            assert_has_frames(client.capture())
        assert silent.ask(ASK_FRAME_TIME, FRAME_TIME)


@needs_duckdb
def test_a_capture_stops_when_its_client_leaves_and_can_be_fetched_once():
    with serving() as address:
        with Client(address) as client:
            client.ask(START, STARTED)
            assert is_capturing(address)
            wait_for_frames()
        wait_until(lambda: not is_capturing(address))
        command("capture", address, "-o", "fetched.prof", "--fetch")
        again = command("capture", address, "-o", "fetched.prof", "--fetch", status=2).stderr
    assert_has_frames(whole_trace("fetched.prof"))
    assert "recorded nothing" in again


@needs_duckdb
def test_a_capture_that_cannot_be_converted_is_said_and_kept():
    Path("broken").mkdir()
    Path("broken/duckdb.py").write_text("raise OSError('the disk is full')")
    words = TRACEREEL, "record", "--listen", "0", program("serves_frames")
    process, _ = start(*words, env={"PYTHONPATH": str(Path("broken").resolve())})
    try:
        address = process.stderr.readline().split()[2].rstrip(";")
        with Client(address) as client:
            client.ask(START, STARTED)
            wait_for_frames()
            client.send(STOP)
            assert not client.file.read()
        Path("broken/duckdb.py").unlink()
        command("capture", address, "-o", "fetched.prof", "--fetch")
    finally:
        errors = process.communicate(timeout=60)[1]
    assert "can still be fetched: OSError: the disk is full" in errors
    assert_has_frames(whole_trace("fetched.prof"))


@needs_duckdb
def test_a_second_client_does_not_end_the_firsts_capture():
    with serving() as address, Client(address) as first, Client(address) as second:
        first.ask(START, STARTED)
        wait_for_frames()
        inner = second.capture().zones["start_ns"].to_pylist()
        wait_for_frames()
        outer = first.capture().zones["start_ns"].to_pylist()
    assert min(outer) < min(inner) < max(inner) < max(outer)


@needs_duckdb
def test_a_capture_does_not_slide_out_of_the_window_while_it_waits():
    def let_the_window_pass(client):
        """A round ends after it, too: the list of sites is sent between two of them."""
        end = time.monotonic() + 0.2
        wait_until(lambda: time.monotonic() > end)
        client.sites()
        client.sites()

    with serving(last="200ms") as address:
        with Client(address) as client:
            client.ask(START, STARTED)
            wait_for_frames()
        wait_until(lambda: not is_capturing(address))
        with Client(address) as client:
            for _ in range(3):  # The file holds up to two windows.
                let_the_window_pass(client)
        tracereel.capture(address, "late.reel", seconds=0)
    assert counts(whole_trace("late.reel"))["frame"] > 0


@pytest.mark.parametrize("end", ["Ctrl-C", "the program's end"])
@needs_duckdb
def test_a_capture_without_a_time_ends_at(end):
    with serving() as address:
        capture = subprocess.Popen(
            [TRACEREEL, "capture", address, "-o", "out.reel"],
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        assert b"Capturing" in capture.stderr.readline()
        wait_for_frames()
        if end == "Ctrl-C":
            capture.send_signal(signal.SIGINT)
            capture.wait(60)
    assert b"Wrote" in capture.communicate(timeout=60)[1]
    assert capture.returncode == 0
    assert_has_frames(whole_trace("out.reel"))


def test_the_handle_frees_its_port_and_a_taken_port_is_named():
    code = """import socket, tracereel
with tracereel.listen(0) as first:
    pass
tracereel.listen(first.address).stop()
with socket.create_server(("127.0.0.1", 0)) as taken:
    try:
        tracereel.listen(taken.getsockname()[1], "127.0.0.1", path="kept.reel")
    except tracereel.RecordingError as error:
        print(error)"""
    Path("kept.reel").touch()
    assert "Address already in use" in python("-c", code).stdout
    assert Path("kept.reel").exists()


def test_another_host_gets_a_warning():
    """In a network of its own, where nothing else can connect."""
    isolate = ["unshare", "--map-root-user", "--net"]
    if subprocess.run(["env", *isolate, "true"], capture_output=True).returncode:
        pytest.skip("there are no network namespaces")
    words = [*isolate, TRACEREEL, "record", "--listen", "0.0.0.0:0", "-c", "pass"]
    assert "no authentication" in subprocess.run(words, capture_output=True, text=True).stderr


@contextmanager
def replaying(data, piece):
    """The address of a server that sends these bytes, whatever it is asked."""

    def serve():
        with listening.accept()[0] as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for offset in range(0, len(data), piece):
                connection.sendall(data[offset : offset + piece])
            connection.shutdown(socket.SHUT_WR)
            while connection.recv(100):
                pass

    def serve_until_it_leaves():
        with suppress(OSError):
            serve()

    with socket.create_server(("127.0.0.1", 0)) as listening:
        server = threading.Thread(target=serve_until_it_leaves, daemon=True)
        server.start()
        yield f"127.0.0.1:{listening.getsockname()[1]}"
        server.join()


@pytest.mark.parametrize("piece", [1, len(REPLIES)], ids=["singly", "at once"])
def test_the_client_takes_a_real_servers_answers(piece):
    with replaying(REPLIES, piece) as address:
        tracereel.capture(address, "out.prof", seconds=0.01)
    assert Path("out.prof").read_bytes() == (REMOTE / "capture.prof").read_bytes()


def test_the_client_keeps_part_of_a_capture_and_names_other_failures():
    with replaying(REPLIES[:2500], 1000) as address:
        assert "ended early" in command("capture", address, "-o", "cut.reel").stderr
    cut = tracereel.open("cut.reel")
    assert 0 < len(cut.zones) < 75
    assert "cut short" in cut.losses["reason"][0].as_py()
    for data, cause in ((b"SSH-2.0-OpenSSH\r\n", "does not speak"), (REPLIES[:8], "closed")):
        with replaying(data, 100) as address:
            said = command("capture", address, "-o", "none.prof", status=2).stderr
        assert address in said
        assert cause in said
    os.mkdir("taken.prof")
    with replaying(REPLIES, 1000) as address:
        kept = command("capture", address, "-o", "taken.prof", status=2).stderr.split()[-1]
    assert Path(kept).read_bytes() == (REMOTE / "capture.prof").read_bytes()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        said = command("capture", closed.getsockname()[1], "-o", "none.prof", status=2).stderr
    assert "cannot connect" in said
    assert not Path("none.prof").exists()


def test_captures_cost_the_collector_no_descriptors():
    def watched_exits():
        links = []
        for entry in Path(f"/proc/{process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                links.append(os.readlink(entry))
        return sum("pidfd" in link for link in links)

    code = "print(flush=True); input()"
    process, _ = start(TRACEREEL, "record", "--listen", "0", "-c", code)
    address = process.stderr.readline().split()[2].rstrip(";")
    for _ in range(2):
        with Client(address) as client:
            client.send(START)
            client.expect(STARTED)
            client.send(STOP)
            client.expect(BLOCKS)
    assert watched_exits() <= 1
    process.communicate("\n")
