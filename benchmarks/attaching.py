"""`attach` and `dump` against their targets: `attaching.py [SECTION]...`.

The sections are delay, dump, frames, pause, speed, rounds and kills. The second and third need
py-spy. It exits with 1 if a target was harmed. These variables change what is run:

    ROUNDS, KILLS  how many of those there are
    TARGET_PYTHON  another build of this version of Python, for the targets
    PROGRAMS       for `frames`: arguments of Python's, with semicolons between the programs
"""

import json
import os
import random
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import threading
import time
import warnings
from contextlib import ExitStack, contextmanager
from pathlib import Path

import attach_targets
import psutil
from measure import ENVIRONMENT, TRACEREEL, heading, medians, row, run, run_sections, verdict

import tracereel

PYTHON = os.environ.get("TARGET_PYTHON", sys.executable)
ROUNDS, KILLS = int(os.environ.get("ROUNDS", 500)), int(os.environ.get("KILLS", 100))
SEARCH_PATH = os.pathsep.join([str(Path(__file__).parent), str(Path(psutil.__file__).parents[1])])
PY_SPY = shutil.which("py-spy", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
harm = []


@contextmanager
def started(*arguments, **options):
    process = subprocess.Popen(
        [PYTHON, *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=ENVIRONMENT | {"PYTHONPATH": SEARCH_PATH},
        **options,
    )
    try:
        yield process
    finally:
        process.terminate()
        process.send_signal(signal.SIGCONT)
        process.wait()


@contextmanager
def program(*arguments):
    with started(attach_targets.__file__, *arguments) as process:
        process.stdout.readline()
        yield process


class Load:
    """Two clients that send one request after another."""

    def __init__(self, address):
        self.answered = self.failed = 0
        self._address, self._is_over = address, threading.Event()
        self._threads = [threading.Thread(target=self._send) for _ in range(2)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        while self.answered < 200 and not self.failed:
            time.sleep(0.1)
        return self

    def __exit__(self, *exception):
        self._is_over.set()
        for thread in self._threads:
            thread.join()

    def _send(self):
        expected = attach_targets.bill()
        while not self._is_over.wait(0.001):
            try:
                with socket.create_connection(self._address, timeout=10) as connection:
                    connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
                    reply = connection.makefile("rb").read()
            except OSError:
                reply = b""
            self.answered += reply.endswith(expected)
            self.failed += not reply.endswith(expected)


@contextmanager
def target(name):
    """Its process, and the load on it, if any."""
    with ExitStack() as stack:
        if name == "NumPy":
            yield stack.enter_context(program("numpy_job")), None
            return
        listening = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        descriptor = listening.fileno()
        arguments = [attach_targets.__file__, "asyncio_server", descriptor]
        if name == "gunicorn":
            arguments = ["-m", "gunicorn", "-w", 2, "--log-level", "error"]
            arguments += ["-b", f"fd://{descriptor}", "attach_targets:application"]
        process = stack.enter_context(started(*arguments, pass_fds=[descriptor]))
        yield process, stack.enter_context(Load(listening.getsockname()))


def family(process):
    first = psutil.Process(process.pid)
    return [first, *first.children(recursive=True)]


def holdings(processes):
    """Resident kB, descriptors and threads. The fewest of some looks, as requests come and go."""
    looks = []
    for _ in range(20):
        each = [(p.memory_info().rss // 1000, p.num_fds(), p.num_threads()) for p in processes]
        looks.append(list(map(sum, zip(*each, strict=True))))
        time.sleep(0.005)
    return list(map(min, zip(*looks, strict=True)))


def has_pool(processes):
    return any(b".pool" in Path(f"/proc/{p.pid}/maps").read_bytes() for p in processes)


def attach_command(process, path, *options):
    return [TRACEREEL, "attach", str(process.pid), "-q", "-o", str(path), *map(str, options)]


def rounds(scratch):
    columns = "Rounds with calls", "Requests", "Failed", "Same processes"
    heading(f"{ROUNDS} rounds", "Target", *columns, "Resident kB", "Descriptors", "Threads")
    for name in ("gunicorn", "asyncio", "NumPy"):
        with target(name) as (process, load), warnings.catch_warnings():
            warnings.simplefilter("always")
            processes, with_calls, early = family(process), 0, None
            for number in range(ROUNDS):
                path = tracereel.attach(
                    process.pid, scratch / "round.reel", seconds=0.05, children=True
                )
                with tracereel.open(path, strict=True) as trace:
                    with_calls += any(trace.zones["finished"].to_pylist())
                if number == min(20, ROUNDS // 2):
                    early = holdings(processes)
            is_same = family(process) == processes and process.poll() is None
            changes = [f"{a:,} to {b:,}" for a, b in zip(early, holdings(processes), strict=True)]
            requests = (f"{load.answered:,}", load.failed) if load else ("-", "-")
            row(name, with_calls, *requests, is_same, *changes)
            if not is_same or (load and load.failed) or has_pool(processes):
                harm.append(name)


def kills(scratch):
    chance = random.Random(0)
    columns = "While recording", "Left stopped", "Longest time to stop recording", "Failed requests"
    heading(f"{KILLS} kills of each", "Target", *columns, "Same processes and threads")
    for name in ("gunicorn", "asyncio", "NumPy"):
        with target(name) as (process, load):
            processes = family(process)
            threads = holdings(processes)[-1]
            recording = stopped = longest = 0
            for number in range(KILLS):
                path = scratch / f"{name}-{number}.reel"
                options = "--children", "--seconds", 0.2
                command = subprocess.Popen(attach_command(process, path, *options), env=ENVIRONMENT)
                while not path.exists():  # The probe is started within milliseconds of that.
                    time.sleep(0.0005)
                time.sleep(chance.choice((0.03, 0.35)) * chance.random())
                recording += has_pool(processes)
                command.kill()
                command.wait()
                killed_at = time.monotonic()
                stopped += any(p.status() in ("stopped", "tracing-stop") for p in processes)
                while has_pool(processes) or sum(p.num_threads() for p in processes) > threads:
                    assert time.monotonic() < killed_at + 10, "it did not stop recording"
                    time.sleep(0.002)
                longest = max(longest, time.monotonic() - killed_at)
            is_same = family(process) == processes and process.poll() is None
            failed = load.failed if load else "-"
            row(name, recording, stopped, f"{longest * 1000:.0f} ms", failed, is_same)
            if stopped or not is_same or (load and load.failed):
                harm.append(name)


def read_stopwatch(process):
    """Its longest pause and its fastest batch, in seconds."""
    print(file=process.stdin, flush=True)
    return tuple(map(float, process.stdout.readline().split()))


def pause(scratch):
    heading("The longest pause, in 20 new processes", "Work", "Left alone, ms", "Attached, ms")
    for kind in ("light", "calls"):
        alone = attached = 0
        for _ in range(20):
            with program("stopwatch", kind) as process:
                time.sleep(0.7)
                alone = max(alone, read_stopwatch(process)[0])
                run(*attach_command(process, scratch / "pause.reel", "--seconds", 0.5))
                attached = max(attached, read_stopwatch(process)[0])
        row(kind, f"{alone * 1000:.1f}", verdict(attached * 1000, 50, 1))


def speed(scratch):
    def fastest_batch(process):
        read_stopwatch(process)
        time.sleep(0.7)
        return read_stopwatch(process)[1]

    heading("The fastest batch after, over that before; median of 15", "Options", "Ratio")
    for options in (None, [], ["--budget", 3], ["--allocations"]):
        ratios = []
        for _ in range(15):
            with program("stopwatch", "calls") as process:
                before = fastest_batch(process)
                if options is not None:
                    run(*attach_command(process, scratch / "s.reel", "--seconds", 0.5, *options))
                ratios.append(fastest_batch(process) / before)
        label = "Not attached" if options is None else " ".join(map(str, options)) or "None"
        row(label, verdict(statistics.median(ratios), 1.01, 3))


def delay(scratch):
    heading("From the command to the first recorded call, of 10", "Target", "Median s", "Longest s")
    for name, arguments in {
        "One busy thread": ("busy_threads", 1),
        "16 busy threads": ("busy_threads", 16),
        "An event loop, with 10 calls in a turn": ("event_loop", 10),
        "An event loop, with 200 calls in a turn": ("event_loop", 200),
        "`sum(range(300_000))` over and over": ("native_calls", 300_000),
        "`sum(range(5_000_000))` over and over": ("native_calls", 5_000_000),
    }.items():
        delays = []
        for _ in range(10):
            with program(*arguments) as process:
                began_ns = time.monotonic_ns()
                run(*attach_command(process, scratch / "delay.reel", "--seconds", 0.5))
                with tracereel.open(scratch / "delay.reel") as trace:
                    first = trace.sql("select min(start_ns) from zones where finished")[0][0]
                delays.append((first.as_py() - began_ns) / 1e9)
        row(name, f"{statistics.median(delays):.2f}", verdict(max(delays), 1))


def frames(scratch):
    """Each program is stopped at random moments, so that both tools see the same."""

    def places(stack, file):
        return [(frame["name"], frame[file], frame["line"]) for frame in stack]

    chance = random.Random(0)
    heading("Frames and lines beside py-spy's", "Program", "Moments", "The same")
    for words in os.environ.get("PROGRAMS", f"{attach_targets.__file__} busy_threads 4").split(";"):
        outcomes = []
        for _ in range(10):
            with started(*words.split()) as process:
                time.sleep(chance.uniform(0.1, 1.5))
                process.send_signal(signal.SIGSTOP)
                time.sleep(0.05)
                peer = [PY_SPY, "dump", "--json", "--nonblocking", "--pid", str(process.pid)]
                reply = subprocess.run(peer, capture_output=True, check=False)
                # The program may be ending, and py-spy fails at times.
                threads = [] if reply.returncode else json.loads(reply.stdout)
                if any(thread["frames"] for thread in threads):
                    theirs = {t["os_thread_id"]: places(t["frames"], "filename") for t in threads}
                    ours = {
                        t["tid"]: places(t["stack"], "file") for t in tracereel.dump(process.pid)
                    }
                    outcomes.append(ours == theirs)
                process.kill()
        row(" ".join(map(os.path.basename, words.split())), len(outcomes), sum(outcomes))


def dump(scratch):
    columns = (
        "`dump`, ms",
        "`py-spy dump`, ms",
        "Python's start, ms",
        "Over twice the one plus the other",
    )
    heading("dump", "Threads", *columns)
    for threads in (2, 200):
        with program("idle_threads", threads) as process:
            ours, peer, start = medians(
                [TRACEREEL, "dump", process.pid],
                [PY_SPY, "dump", "--pid", process.pid],
                [sys.executable, "-c", "pass"],
                rounds=41,
            )
        times = (f"{seconds * 1000:.1f}" for seconds in (ours, peer, start))
        row(threads + 1, *times, verdict(ours / (2 * peer + start), 1))


if __name__ == "__main__":
    run_sections(delay, dump, frames, pause, speed, rounds, kills)
    sys.exit(f"Harmed: {', '.join(harm)}" if harm else 0)
