"""A full disk, a read-only folder, Ctrl-C and a closed pipe, around every command."""

import ctypes
import fcntl
import gzip
import os
import resource
import select
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest
from support import DATA, TRACEREEL, cli, wait_until

import tracereel
from tracereel._columnar.lanes import Lanes
from tracereel._util.files import atomic_folder
from tracereel._util.parallel import prefetch

WRITERS = [
    *(f"convert in.reel out/a.{kind}" for kind in ("reel", "json", "json.gz", "pftrace")),
    *(f"convert in.reel out/a.{kind}" for kind in ("tracy", "prof", "pstats", "folded")),
    *(f"convert in.reel out/a --to {kind}" for kind in ("ctf", "parquet", "oneprof")),
    "convert in.tracy out/a.tracy",
    "merge in.reel in.tracy -o out/a.reel",
    "report in.reel -o out/a.html",
    "diff in.reel in.reel --html out/a.html",
    "recover cut.reel -o out/a.reel",
]
PRINTERS = [
    "info in.reel",
    "stats in.reel",
    "metrics in.reel",
    "sql in.reel 'from zones' --format csv",
    "events ctf",
    "diff in.reel in.tracy",
    "check in.reel",
    "recover in.reel",
    "view in.reel --no-browser",
    "--help",
]
PR_CAPBSET_DROP, CAP_DAC_OVERRIDE = 24, 1


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture(autouse=True)
def nothing_changes(pools, monkeypatch):
    """No input is harmed, and no output, part of one or temporary file is left."""
    shutil.copy(DATA / "version-1.reel", "in.reel")
    shutil.copy(DATA / "tracy/demo-0.14.0.tracy", "in.tracy")
    shutil.copytree(DATA / "ctf/lttng-ust/cyg-profile", "ctf")
    Path("cut.reel").write_bytes(Path("in.reel").read_bytes()[:-500])
    Path("in.gz").write_bytes(gzip.compress(Path("in.reel").read_bytes()))
    for folder in ("out", "tmp"):
        os.mkdir(folder)
    monkeypatch.setenv("TMPDIR", os.path.abspath("tmp"))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # With little room, Python cuts it short.
    before = contents()
    yield
    assert contents() == before


def errors_of(stderr):
    return [line for line in stderr.splitlines() if not line.startswith("tracereel: warning")]


def with_little_room():
    resource.setrlimit(resource.RLIMIT_FSIZE, (40, 40))


def without_roots_rights():
    ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE)


def with_output(command, stdout):
    words = [TRACEREEL, *shlex.split(command)]
    result = subprocess.run(words, stdout=stdout, stderr=subprocess.PIPE, text=True, timeout=60)
    return result.returncode, errors_of(result.stderr)


@pytest.mark.parametrize("command", WRITERS)
def test_a_full_disk(command):
    (line,) = errors_of(cli(*command.split(), status=2, preexec_fn=with_little_room).stderr)
    assert line.startswith("tracereel: error: out/a")
    assert line.endswith(": cannot write: File too large")


@pytest.mark.parametrize("command", ["stats in.gz", "stats in.gz in.gz --jobs 2 --strict"])
def test_a_full_temporary_folder(command):
    errors = cli(*command.split(), status=2, preexec_fn=with_little_room).stderr
    assert "tmp: cannot write a temporary file: File too large; set TMPDIR" in errors


@pytest.mark.parametrize(
    "command", [*WRITERS, "record -o out/a.reel -c pass", "capture 127.0.0.1:0 -o out/a.reel"]
)
def test_a_read_only_folder(command):
    os.chmod("out", 0o555)
    (line,) = errors_of(cli(*command.split(), status=2, preexec_fn=without_roots_rights).stderr)
    assert line.startswith("tracereel: error: out/a")
    assert line.endswith(": cannot write: Permission denied")


@pytest.mark.parametrize("command", PRINTERS)
def test_stdout_on_a_full_disk(command):
    with open("/dev/full", "w") as full:
        said = "tracereel: error: standard output: cannot write: No space left on device"
        assert with_output(command, full) == (2, [said])


@pytest.mark.parametrize("command", PRINTERS)
def test_a_closed_pipe(command):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        assert with_output(command, pipe) == (128 + signal.SIGPIPE, [])


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Writing it in another format takes long enough to be interrupted."""
    path = tmp_path_factory.mktemp("large") / "large.reel"
    cli("record", "-o", path, "-c", "def f(): pass\nfor _ in range(5_000_000): f()")
    return path


@pytest.mark.parametrize(
    ("output", "number"),
    [
        ("a.json.gz", signal.SIGINT),
        ("a.pftrace", signal.SIGTERM),
        ("a.reel --compression zstd:15", signal.SIGHUP),
        ("a --to ctf", signal.SIGINT),
        ("a --to parquet", signal.SIGINT),
    ],
)
def test_a_signal_while_writing(large, output, number):
    with subprocess.Popen(
        [TRACEREEL, "convert", large, *f"out/{output}".split()],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # A shell's `&` ignores SIGINT.
    ) as process:
        wait_until(lambda: os.listdir("out"))
        process.send_signal(number)
        assert errors_of(process.stderr.read()) == []
    assert process.returncode == 128 + number


@pytest.mark.parametrize(
    "command",
    ["events ctf", "sql in.reel 'from range(1e15::int8)' --format csv"],
)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_nobody_reads_the_pipe(command, number):
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    with (
        open(reader),
        open(writer, "w") as pipe,
        subprocess.Popen(
            [TRACEREEL, *shlex.split(command)],
            stdout=pipe,
            preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
        ) as process,
    ):
        try:
            wait_until(lambda: not select.select([], [pipe], [], 0)[1])
            time.sleep(0.2)
            process.send_signal(number)
            assert process.wait(20) == 128 + number
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_one_signal_ends_a_query_that_gives_no_rows(number):
    query = "select sum(range) from range(1e15::int8)"
    with subprocess.Popen([TRACEREEL, "sql", "in.gz", query], stderr=subprocess.PIPE) as process:
        try:
            # The unpacked trace, and DuckDB's folder.
            wait_until(lambda: len(list(Path("tmp").glob("*/*"))) == 2)
            process.send_signal(number)
            assert (process.communicate(timeout=20)[1], process.returncode) == (b"", 128 + number)
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_half_of_a_copy(number):
    with subprocess.Popen(
        [TRACEREEL, "sql", "in.reel", "copy (from range(1e15::int8)) to 'out/a.csv'"],
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        try:
            wait_until(lambda: any(file.stat().st_size for file in Path("out").iterdir()))
            process.send_signal(number)
            assert process.wait(20) == 128 + number
        finally:
            process.kill()
    assert os.listdir("out") == []


DURING_A_CAPTURE = """
import os, signal
from tracereel._cli import signals

signals._ECHO_SECONDS = 60
with signals.ending_cleanly():
    signals.interrupt_once()
    try:
        signal.raise_signal(signal.SIGTERM)
    except KeyboardInterrupt:
        os.write(1, b"stopped ")
    signal.raise_signal(signal.SIGTERM)
    os.write(1, b"echoed")
    signals._ECHO_SECONDS = 0
    signal.raise_signal(signal.SIGINT)
    os.write(1, b" and went on")
"""


def test_a_capture_is_abandoned_by_a_second_signal_but_not_by_an_echo():
    ended = subprocess.run([sys.executable, "-c", DURING_A_CAPTURE], capture_output=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (130, b"stopped echoed", b"")


def test_a_signal_gives_the_terminal_its_cursor_back(large):
    ours, theirs = os.openpty()
    words = [TRACEREEL, "convert", large, "out/a.json.gz"]
    with subprocess.Popen(words, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        while b"\x1b[?25l" not in shown:
            shown += os.read(ours, 4096)
        process.terminate()
        with suppress(OSError):  # It has ended.
            while True:
                shown += os.read(ours, 4096)
    os.close(ours)
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")


def test_a_folder_is_given_up_while_a_worker_adds_to_it(monkeypatch):
    def remove_after_a_late_write(*path, remove=os.rmdir, **options):
        with suppress(FileNotFoundError):
            Path(folder, "late").touch()
        remove(*path, **options)

    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(os, "rmdir", remove_after_a_late_write)
        with atomic_folder("out/a") as folder:
            raise KeyboardInterrupt
    assert os.listdir("out") == []


AT_A_BAD_MOMENT = """
import logging, signal, sys, time
from tracereel._cli import main
from tracereel._cli.commands import info
from tracereel._util import scratch

def send():
    signal.raise_signal({number})

def in_an_import():
    import swallows

def in_a_finalizer():
    type("Dying", (), dict(__del__=lambda self: send()))()

def twice():
    scratch._undo_actions.append(lambda: scratch._undo_actions.pop() and send())
    send()

def in_a_library_that_complains():
    try:
        send()
    finally:
        logging.getLogger("distributed.comm.tcp").warning("Closing dangling stream")

def before_an_error():
    in_an_import()
    raise OSError("a worker is gone")

info.info = lambda **options: {moment}() or time.sleep(20)
sys.argv[1:] = ["info", "in.reel"]
main.main()
"""
SWALLOWS = """
import __main__
try:
    __main__.send()
except BaseException:
    pass
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    "moment",
    [
        "in_an_import",
        "in_a_finalizer",
        "twice",
        "in_a_library_that_complains",
        "before_an_error",
    ],
)
def test_a_signal_at_a_bad_moment_is_not_lost(moment, number, tmp_path_factory):
    folder = tmp_path_factory.mktemp("modules")
    (folder / "swallows.py").write_text(SWALLOWS)
    program = AT_A_BAD_MOMENT.format(moment=moment, number=number)
    ended = subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True)
    assert (ended.returncode, ended.stderr) == (128 + number, b"")


def test_ordering_zones_on_another_thread_ends_when_nobody_waits():
    with tracereel.open("in.reel") as trace:
        zones = next(iter(trace.batches("zones"))).slice(0, 1)
    is_ordering, read = threading.Event(), []

    def long_trace():
        for number in range(2000):
            is_ordering.set()
            read.append(number)
            time.sleep(0.01)
            yield zones

    def lines():
        yield "opening"
        yield Lanes(long_trace())

    with closing(prefetch(lines())) as written:
        assert next(written) == "opening"
        is_ordering.wait()
    assert len(read) < 2000


def test_sigterm_ends_a_command_that_was_started_with_ctrl_c_blocked():
    with subprocess.Popen(
        [TRACEREEL, "sql", "in.reel", "from range(1e15::int8)", "--format", "csv"],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT]),
    ) as process:
        try:
            process.stdout.readline()
            process.terminate()
            process.communicate(timeout=20)
            assert process.returncode == 128 + signal.SIGTERM
        finally:
            process.kill()
