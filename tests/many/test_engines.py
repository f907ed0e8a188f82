"""What DuckDB and Dask ask of those who use them, and the local workers."""

import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pytest
from support import python, start

import tracereel
from tracereel._analysis.many import workers
from tracereel._analysis.many.tasks import Task
from tracereel._columnar import database
from tracereel._columnar.database import BatchStream
from tracereel._util import parallel


def test_duckdb_gets_its_125_mb_for_each_thread(monkeypatch):
    monkeypatch.setattr(database, "core_count", lambda: 64)

    def threads():
        [batch] = database.query("select current_setting('threads')")
        return batch[0][0].as_py()

    assert threads() == 2
    with parallel.on_one_core():
        assert threads() == 1


def test_a_sort_that_cannot_spill_says_where(monkeypatch):
    monkeypatch.setattr(database, "_WORKING_MB", 20)
    monkeypatch.setattr(database, "_MB_PER_THREAD", 20)
    batch = pa.record_batch({"n": np.random.default_rng(0).integers(0, 2**60, 65_536)})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(tracereel.TraceError, match=r"cannot sort in .* File too large"):
            list(
                database.query(
                    "from t order by n", t=BatchStream(batch.schema, lambda: [batch] * 99)
                )
            )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


CTRL_C = """
import os, signal, threading
import tracereel

with tracereel.Writer("t.reel") as writer:
    writer.zone("main", "f", 0, 1)
trace = tracereel.open("t.reel")
trace.sql("select 1")
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    trace.sql("select sum(range) from range(1e15::int8)")
except KeyboardInterrupt:
    print("interrupted")
"""


def test_ctrl_c_in_a_query_stays_ctrl_c():
    assert subprocess.check_output([sys.executable, "-c", CTRL_C], timeout=30) == b"interrupted\n"


def test_ctrl_c_just_as_a_query_is_handed_to_its_thread(monkeypatch):
    has_begun, ends = threading.Event(), []

    def endless_query():
        with database.connect({}) as connection:
            has_begun.set()
            try:
                connection.execute("select sum(range) from range(1e10::int8)").fetchall()
            except BaseException:
                ends.append("interrupted")

    class Interrupted(ThreadPoolExecutor):
        def submit(self, work):
            future = super().submit(work)
            if work is endless_query:
                has_begun.wait()
                raise KeyboardInterrupt
            return future

    monkeypatch.setattr(database, "ThreadPoolExecutor", Interrupted)
    with pytest.raises(KeyboardInterrupt):
        database.interruptibly(endless_query)
    assert ends == ["interrupted"]


def tasks(job, count=1, path="t.reel"):
    with tracereel.Writer("t.reel") as writer:
        writer.zone("main", "f", 0, 1)
    return [Task(path, False, {}, job, id)] * count


class Fatal:
    def __reduce__(self):
        os.kill(os.getpid(), signal.SIGKILL)


def die_in_a_long_answer(source):
    return [bytes(4 << 20), Fatal()]


def test_half_a_result_is_never_awaited():
    with pytest.raises(tracereel.TraceError, match=r"t\.reel: a worker was killed"):
        list(workers.outcomes(tasks(die_in_a_long_answer, 2), 2, None))


def long_answer(source):
    print("A job's own output does not disturb its answer.", flush=True)
    return bytes(4 << 20)


def test_a_long_answer_arrives_whole_whatever_the_default_timeout():
    socket.setdefaulttimeout(0.001)
    try:
        outcomes = list(workers.outcomes(tasks(long_answer, 3), 2, None))
    finally:
        socket.setdefaulttimeout(None)
    assert [len(outcome.result) for outcome in outcomes] == [4 << 20] * 3


WITH_THE_SCRIPTS_OWN_VALUES = """
import collections, tracereel
with tracereel.Writer("a.reel") as writer:
    writer.zone("main", "f", 0, 1)
traces = tracereel.open_many(["a.reel"] * 2, jobs=2)
parameters = collections.namedtuple("Parameters", "number")(7)
print(traces.sql("select ? as n", parameters, by_trace=True)["n"].to_pylist())
for threads in ({"main": 1}.keys(), iter(["main"])):
    print(traces.stats(thread=threads)["count"].to_pylist())
"""


def test_arguments_that_pickle_cannot_take_to_a_worker():
    assert python("-c", WITH_THE_SCRIPTS_OWN_VALUES).stdout == "[7, 7]\n[2]\n[2]\n"


def has_a_bug(source):
    raise ZeroDivisionError


def test_a_bug_in_a_worker_comes_out_with_its_traceback():
    earlier = set(psutil.Process().children())  # Other tests may have left zombies.
    with pytest.raises(ZeroDivisionError, match="in has_a_bug"):
        list(workers.outcomes(tasks(has_a_bug, 2), 2, None))
    assert set(psutil.Process().children()) <= earlier


def blocked_signals(source):
    return signal.pthread_sigmask(signal.SIG_BLOCK, [])


def test_workers_leave_signals_to_their_parent():
    masks = [outcome.result for outcome in workers.outcomes(tasks(blocked_signals, 2), 2, None)]
    assert masks == [{signal.SIGINT, signal.SIGTERM, signal.SIGHUP}] * 2
    assert blocked_signals(None) == set()


def never_end(source):
    os.write(1, b"working\n")
    time.sleep(100)


def test_workers_end_with_a_parent_that_is_killed(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    monkeypatch.setenv("TMPDIR", os.getcwd())
    code = "from test_engines import *; list(workers.outcomes(tasks(never_end, 2), 2, None))"
    parent, _ = start(sys.executable, "-c", code)
    parent.kill()
    parent.communicate(timeout=30)  # The workers hold its pipes for as long as they live.


def test_a_cluster_finds_the_same_file_and_tells_its_faults_from_a_tasks():
    distributed = pytest.importorskip("distributed")
    os.makedirs("deep/er")
    os.symlink("deep/er", "link")
    counting = tasks(lambda source: source.row_count("zones"), path="link/../t.reel")
    failing = [counting[0]._replace(job=lambda source: Path("missing").read_bytes())]
    os.rename("t.reel", "deep/t.reel")
    settings = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, processes=False, **settings) as cluster:
        address = cluster.scheduler_address
        assert [outcome.result for outcome in workers.outcomes(counting, None, address)] == [1]
        with pytest.raises(tracereel.FileError, match=r"a worker failed on it: .*'missing'"):
            list(workers.outcomes(failing, None, address))
