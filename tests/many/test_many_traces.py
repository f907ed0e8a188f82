import os
import random
import shutil
import signal
import statistics
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
from in_process import command, command_json
from support import DATA, TRACEREEL, cli, wait_until, warnings_said

import tracereel


def write_ranks(count, slow=None):
    """Returns the lengths of each rank's steps."""
    os.makedirs("ranks", exist_ok=True)
    lengths = {}
    for rank in range(count):
        chance, path = (
            random.Random(rank),
            f"ranks/rank{rank}.{('reel', 'json', 'pftrace')[rank % 3]}",
        )
        lengths[path] = [
            chance.randrange(1000, 2000) * (3 if rank == slow else 1) for _ in range(50)
        ]
        with tracereel.Writer(path) as writer:
            for step, ns in enumerate(lengths[path]):
                writer.zone(f"thread of {rank}", "step", 10_000 * step, ns)
            writer.zone("loader", f"load {rank % 2}", 0, 10)
    return lengths


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_stats_of_many_are_those_of_all_their_zones_and_bad_files_are_named(jobs):
    lengths = sorted(ns for steps in write_ranks(6).values() for ns in steps)
    Path("ranks/rank9.json").write_text("no trace")
    Path("ranks/.hidden").write_text("no trace")
    Path("ranks/cut.json").write_text('[{"ph":"X","name":"cut","ts":1,"dur":0.001},{"ph')
    result = cli("stats", "ranks", "--jobs", jobs, "--format", "csv")
    cut, bad = result.stderr.splitlines()
    assert "ranks/cut.json: it is cut short" in cut
    assert "ranks/rank9.json: not a trace" in bad
    step = dict(zip(*(line.split(",") for line in result.stdout.splitlines()[:2]), strict=True))
    wanted = [300, sum(lengths), lengths[0], lengths[-1], round(statistics.stdev(lengths))]
    assert [int(step[n]) for n in ("count", "total_ns", "min_ns", "max_ns", "std_ns")] == wanted
    assert int(step["p50_ns"]) == pytest.approx(lengths[149], rel=0.01)
    assert int(step["p99_ns"]) == pytest.approx(lengths[296], rel=0.01)
    assert "cut.json" in cli("stats", "ranks", "--jobs", jobs, "--strict", status=2).stderr


def test_by_trace_finds_the_straggler():
    lengths = write_ranks(12, slow=10)
    found = command_json("stats", "ranks/rank*", "--by-trace", "--match", "step")
    assert [row["trace"] for row in found] == sorted(lengths, key=lambda p: -sum(lengths[p]))
    slowest = lengths["ranks/rank10.json"]
    assert (found[0]["total_ns"], found[0]["max_ns"]) == (sum(slowest), max(slowest))
    assert found[0]["span_ns"] == 490_000 + slowest[-1]
    by_name = tracereel.open_many("ranks").stats(by_trace=True, sort="trace")
    assert by_name["trace"].to_pylist() == list(lengths)
    assert (
        command("stats", "ranks", "--by-trace")
        .stdout.splitlines()[1]
        .endswith("rank10.json     step")
    )


def test_sql_over_many_keeps_ids_apart_and_names_the_trace():
    lengths = write_ranks(4)
    query = """select z.trace, t.name, sum(dur_ns) as ns from zones z join tracks t on id = track
               where z.name = 'step' group by all order by 1"""
    assert command_json("sql", "ranks/*0*", "ranks/rank[1-3].*", query) == [
        {"trace": path, "name": f"thread of {rank}", "ns": sum(steps)}
        for rank, (path, steps) in enumerate(lengths.items())
    ]
    query = "select max(dur_ns) as ns from zones where name = ?"
    found = tracereel.open_many("ranks").sql(query, ["step"], by_trace=True).to_pylist()
    assert found == [{"trace": path, "ns": max(steps)} for path, steps in lengths.items()]
    assert (
        "the query failed" in command("sql", "ranks", "select nope", "--by-trace", status=2).stderr
    )


def test_many_become_one_dataset():
    lengths = write_ranks(4)
    Path("ranks/bad").write_text("no trace")
    assert "ranks/bad" in command("convert", "ranks", "all", "--to", "parquet").stderr
    query = """select trace, sum(dur_ns) from 'all/zones/*.parquet'
               where name = 'step' group by 1 order by 1"""
    assert duckdb.sql(query).fetchall() == [(path, sum(ns)) for path, ns in lengths.items()]
    command("convert", "all", "again.parquet")
    assert command_json("stats", "again.parquet", "--by-trace") == command_json(
        "stats", "ranks", "--by-trace"
    )
    assert command_json("stats", "all") == command_json("stats", "ranks")
    assert command_json("stats", "all", "--tree") == command_json("stats", "ranks", "--tree")


def test_traces_without_the_thread_are_passed_over():
    write_ranks(3)
    with warnings_said() as said:
        found = tracereel.open_many("ranks").stats(thread="thread of [02]")
    assert found["count"].to_pylist() == [100]
    assert [text.split(";")[0] for text in said] == [
        "ranks/rank1.json: no thread matches 'thread of [02]'"
    ]


@pytest.mark.parametrize(
    ("send", "number"),
    [
        (os.killpg, signal.SIGINT),
        (os.kill, signal.SIGTERM),
        (os.killpg, signal.SIGTERM),
        (os.killpg, signal.SIGHUP),
    ],
)
def test_an_interrupted_conversion_leaves_nothing(send, number):
    os.mkdir("temporary")
    words = (
        "convert",
        *[DATA / "chrome/torch_cpu_train.json.gz"] * 500,
        "out.parquet",
        "--jobs",
        "2",
    )
    environment = os.environ | {"TMPDIR": os.path.abspath("temporary")}
    process = subprocess.Popen(
        [TRACEREEL, *words],
        env=environment,
        stderr=subprocess.PIPE,
        process_group=0,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # `nohup` ignores SIGHUP.
    )
    wait_until(lambda: any(Path().glob(".tracereel-*/zones/*")))
    send(process.pid, number)
    assert (process.communicate()[1], process.returncode) == (b"", 128 + number)
    assert list(Path().rglob("*")) == [Path("temporary")]


def test_a_folder_is_one_trace_or_many():
    shutil.copytree(DATA / "ctf/lttng-ust/cyg-profile", "all/session/ctf")
    assert tracereel.open_many("all").paths == ["all"]
    shutil.copy(DATA / "version-1.reel", "all/odd [name].reel")
    assert tracereel.open_many("all").paths == ["all/odd [name].reel", "all/session"]
    assert tracereel.open_many("all/odd [name].reel").paths == ["all/odd [name].reel"]
    os.mkdir("empty")
    assert "empty: a folder with no trace" in command("stats", "empty", status=2).stderr
    assert "it matches none" in command("stats", "*.tracy", status=2).stderr


def test_waiting_is_added_up_over_those_that_know_it():
    for name, waits in (("a.reel", 10), ("b.reel", 0), ("c.reel", 30)):
        with tracereel.Writer(name) as writer:
            writer.zone("t", "f", 0, 100)
            writer.zone("t", name, 200, 1)
            if waits:
                writer.switch("t", 5, waits)
    found = {r["name"]: r["off_cpu_ns"] for r in tracereel.open_many("*.reel").stats().to_pylist()}
    assert found == {"f": 40, "a.reel": 0, "b.reel": None, "c.reel": 0}


# The first worker that is about to read its third trace gets stuck, and leaves its pid.
STOPPER = """
import contextlib, itertools, os, time
from tracereel._analysis.many import tasks

def get_stuck(_):
    os.mkdir(f"stuck-{{os.getpid()}}")
    time.sleep(100)

def attempt(task, turns=itertools.count(1), plain=tasks.attempt):
    if os.path.exists({armed!r}) and next(turns) == 3:
        with contextlib.suppress(FileNotFoundError):
            os.remove({armed!r})
            task = task._replace(afterwards=get_stuck)
    return plain(task)

tasks.attempt = attempt
"""


@pytest.fixture
def cluster(tmp_path):
    """A scheduler and two workers on loopback, in a working folder of their own."""
    distributed = pytest.importorskip("distributed")
    os.mkdir("elsewhere")
    Path("stopper.py").write_text(STOPPER.format(armed=str(tmp_path / "armed")))

    def start(role, *words):
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", "--host", "127.0.0.1"]
        command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command += ["--scheduler-file", tmp_path / "scheduler.json", *words]
        return subprocess.Popen(command, cwd="elsewhere", stderr=subprocess.DEVNULL)

    start("scheduler", "--port", "0")
    options = "--no-nanny", "--nthreads", "1", "--local-directory", "."
    workers = [start("worker", *options, "--preload", tmp_path / "stopper.py") for _ in range(2)]
    with distributed.Client(scheduler_file="scheduler.json", timeout=60) as client:
        client.wait_for_workers(2)
        return client.scheduler.address, workers


def test_a_cluster_gives_the_same_even_if_a_worker_is_killed_midway(cluster):
    address, workers = cluster
    write_ranks(24)
    Path("ranks/bad.json").write_text("no trace")
    local = command("stats", "ranks", "--format", "json").stdout
    remote = cli("stats", "ranks", "--format", "json", "--scheduler", address)
    assert remote.stdout == local
    assert "ranks/bad.json: not a trace" in remote.stderr
    with warnings_said():
        rows = [
            tracereel.open_many("ranks", scheduler=a).stats(by_trace=True) for a in (None, address)
        ]
    assert rows[0] == rows[1]

    Path("armed").touch()
    words = [TRACEREEL, "convert", "ranks", "remote", "--to", "parquet", "--scheduler", address]
    converting = subprocess.Popen(words, stderr=subprocess.DEVNULL)
    wait_until(lambda: any(Path("elsewhere").glob("stuck-*")))
    [victim] = (worker for worker in workers if os.path.exists(f"elsewhere/stuck-{worker.pid}"))
    assert converting.poll() is None
    victim.send_signal(signal.SIGKILL)
    assert converting.wait(60) == 0
    command("convert", "ranks", "local", "--to", "parquet")

    def files(folder):
        return {
            p.relative_to(folder): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()
        }

    assert files("remote") == files("local")
    assert command("stats", "remote", "--format", "json").stdout == local
    assert (
        "cannot be split"
        in command("stats", "ranks", "--tree", "--scheduler", address, status=2).stderr
    )
