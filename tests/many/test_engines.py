"""What DuckDB, loky and Dask ask of those who use them."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import tracereel
from tracereel._analysis.many import workers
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


def tasks(job, count=1, path="t.reel"):
    with tracereel.Writer("t.reel") as writer:
        writer.zone("main", "f", 0, 1)
    return [workers.Task(path, False, {}, job, id)] * count


def test_a_worker_that_grew_is_replaced_in_silence(recwarn):
    def seem_to_grow(source):
        from loky import process_executor

        process_executor._MAX_MEMORY_LEAK_SIZE = -(2**60)
        process_executor._MEMORY_LEAK_CHECK_DELAY = -1
        return os.getpid()

    pids = [outcome.result for outcome in workers._on_processes(tasks(seem_to_grow, 3), 1)]
    assert pids[0] != pids[2]
    assert not recwarn.list


KILLED = """
import multiprocessing.connection, os, signal
import tracereel
from tracereel._analysis.many import workers

def die():
    os.kill(os.getpid(), signal.SIGKILL)

class Fatal:
    __reduce__ = staticmethod(die)

def die_in_a_long_message(source):
    def send(self, data):
        os.write(self.fileno(), data[:4096])  # A pipe takes this much at once.
        if len(data) > 4096:
            die()

    multiprocessing.connection.Connection._send = send
    return bytes(9999)

def die_while_saving(source):
    return [bytes(1 << 20), Fatal()]

for job in (die_in_a_long_message, die_while_saving):
    try:
        tasks = [workers.Task("t.reel", False, {}, job, id)] * 2
        print(*(len(outcome.result) for outcome in workers.outcomes(tasks, 2, None)))
    except tracereel.TraceError as error:
        print(error)
"""


def test_half_a_result_is_never_awaited():
    tasks(id)
    output = subprocess.check_output([sys.executable, "-c", KILLED], text=True, timeout=60)
    assert output.startswith("9999 9999\nt.reel: a worker was killed")


MASKS = """
import signal
from tracereel._analysis.many import workers

def is_deaf(source):
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    return [number in mask for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]

tasks = [workers.Task("t.reel", False, {}, is_deaf, id)] * 2
print(*(all(outcome.result) for outcome in workers.outcomes(tasks, 2, None)), any(is_deaf(None)))
"""


def test_workers_leave_signals_to_their_parent():
    """In a new process, since the first pool also starts multiprocessing's helper."""
    tasks(id)
    assert subprocess.check_output([sys.executable, "-c", MASKS]) == b"True True False\n"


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
