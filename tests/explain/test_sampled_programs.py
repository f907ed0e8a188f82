"""Findings from the samples of real programs. Nothing here depends on how fast they run."""

import os
import re
import signal
import warnings
from pathlib import Path

import pytest
from following import MS, assert_opens_with_findings, explain, follow, of_kind
from in_process import command
from support import cli, start_recorded, wait_until

import tracereel


def line_of(source, words):
    [number] = (n for n, text in enumerate(source.splitlines(), 1) if words in text)
    return number


def summary_of(source):
    Path("program.py").write_text(source)
    return cli("record", "-o", "run.reel", "program.py").stderr.partition("self  libraries")[0]


LINES = """
import time
def job():
    numbers = range(2_000_000)
    for _ in range(4):
        began, end = time.monotonic(), time.thread_time() + 0.2
        while time.thread_time() < end:
            sum(numbers)
        time.sleep((time.monotonic() - began) / 3)
job()
"""


def test_the_hot_line_and_a_sleep():
    summary = summary_of(LINES)
    hot, sleeping = line_of(LINES, "sum("), line_of(LINES, "sleep")
    assert re.search(rf"is at program.py:{hot}, .*(running|CPU)", summary)
    assert re.search(rf"is at program.py:{sleeping}, .*sleeping", summary)
    [found] = of_kind("hot_code", explain("run.reel"))
    assert (found["name"], found["line"]) == ("job", hot)
    assert "sum(numbers)" in follow(found)


CONTENDING = """
import threading, time
lock, done = threading.Lock(), threading.Event()
def flush():
    with lock:
        time.sleep(0.1)
def read():
    with lock: return
def crunch():
    for _ in range(300_000): pass
def poll():
    time.sleep(0.001)
def repeat(function, pause):
    while not done.is_set():
        function()
        if pause: time.sleep(pause)
for arguments in (flush, 0.02), (read, 0.005), (crunch, 0), (poll, 0):
    threading.Thread(target=repeat, args=arguments).start()
time.sleep(1.5)
done.set()
"""


def test_the_gil_and_a_lock():
    summary = summary_of(CONTENDING)
    found = explain("run.reel")
    [lock], [gil] = of_kind("lock", found), of_kind("gil", found)
    assert (lock["name"], lock["line"]) == ("read", line_of(CONTENDING, "with lock: return"))
    assert re.search(
        r"for a lock that is held in (repeat > )?flush \(program.py:\d+\)", lock["text"]
    )
    assert gil["name"] == "poll"
    assert f"which crunch (program.py:{line_of(CONTENDING, 'range')}) holds" in gil["text"]
    assert_opens_with_findings(summary, command("explain", "run.reel").stdout)


HEALTHY = """
import queue, socket, threading
from concurrent.futures import ThreadPoolExecutor
jobs, plain_jobs = queue.Queue(), queue.SimpleQueue()
listener = socket.create_server(("127.0.0.1", 0))
def work(jobs):
    jobs.get()
def serve():
    listener.accept()[0].recv(1)
threads = [threading.Thread(target=work, args=[each]) for each in (jobs, plain_jobs) * 2]
threads.append(threading.Thread(target=serve))
for thread in threads:
    thread.start()
with ThreadPoolExecutor(4) as pool, socket.create_connection(listener.getsockname()):
    list(pool.map(abs, range(20)))
    threading.Event().wait(1)
for each in (jobs, plain_jobs) * 2:
    each.put(None)
"""


def test_threads_that_wait_for_work_are_no_finding():
    summary_of(HEALTHY)
    # A pause of the machine is rightly a finding, but has less at stake than a wait of a second.
    found = [row for row in explain("run.reel") if row["kind"] != "slow_import"]
    assert [row["text"] for row in found if row["at_stake_ns"] > 700 * MS] == []


HANGING = """
import threading, time
def take(first, second, both, timeout):
    with first:
        both.wait()
        while not second.acquire(timeout=timeout): pass
def start_pair(name, make_lock, timeout):
    locks, both = (make_lock(), make_lock()), threading.Barrier(2)
    for number, pair in enumerate((locks, locks[::-1])):
        target, arguments = take if timeout < 0 else retry, (*pair, both, timeout)
        threading.Thread(None, target, f"{name}{number}", arguments, daemon=True).start()
def retry(first, second, both, timeout):
    with first:
        both.wait()
        while not second.acquire(True, timeout): pass
def take_twice(lock):
    with lock:
        with lock: pass
start_pair("forever", threading.RLock, -1)
start_pair("retrying", threading.Lock, 0.1)
threading.Thread(None, take_twice, "twice", [threading.Lock()], daemon=True).start()
time.sleep(1.5)
print("stuck", flush=True)
threading.Event().wait()
"""


def deadlocked(findings):
    """The headlines' threads."""
    headlines = (found["text"].partition(" had been in a deadlock") for found in findings)
    return {threads for threads, words, _ in headlines if words}


DEADLOCKED = {"The threads forever0 and forever1", "The thread twice"}


@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
def test_deadlocks_while_they_last_and_afterwards(ending):
    Path("program.py").write_text(HANGING)
    process, _ = start_recorded("program.py")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", tracereel.TraceWarning)
            wait_until(lambda: deadlocked(explain("run.reel")) == DEADLOCKED)
            [pid] = (
                tracereel.open("run.reel").sql("select distinct pid from tracks")["pid"].to_pylist()
            )
        os.kill(pid, getattr(signal, ending))
    except BaseException:
        process.terminate()
        raise
    summary = process.communicate(timeout=60)[1]
    assert summary.count("had been in a deadlock") == 2
    found = of_kind("stuck", explain("run.reel"))
    assert deadlocked(found) == DEADLOCKED
    assert {(row["name"], row["line"]) for row in found} == {
        ("take", line_of(HANGING, "timeout=timeout")),
        ("retry", line_of(HANGING, "True, timeout")),
        ("take_twice", line_of(HANGING, "with lock: pass")),
    }
