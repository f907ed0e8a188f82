"""`explain` on many traces. Most are written with known times, so the figures are arithmetic."""

import csv
import io
import os
import pickle
import shutil
from pathlib import Path

import pytest
from following import MS, event, explain, follow, follow_json, of_kind, write_torch
from in_process import command, command_json
from scenes import Scene
from support import DATA, TRACEREEL, program, start

import tracereel
from tracereel._analysis.explain.many.one_trace import Question, answers_of
from tracereel.formats._registry import open_source

HEADER = "kind,name,file,line,at_stake_ns,track,start_ns,dur_ns,text,command,trace"
STEPS = 10
COLLECTIVE = "torch/distributed/c10d_logger:_exception_logger.<locals>.wrapper"


def write_rank(path, load_ms=10, loads=1, wait=None, step_ms=None, hitch_ms=0):
    """Ten steps. With `step_ms` each lasts that long, and the rest of it is spent in `wait`."""
    Path(path).parent.mkdir(exist_ok=True)
    with tracereel.Writer(path) as writer:
        now = 0
        for number in range(STEPS):
            begin = now
            work = [("load", load_ms)] * loads + [("compute", 20 + hitch_ms * (number == 7))]
            for name, ms in work:
                writer.zone("main", name, now, ms * MS, file="train.c", line=len(name))
                now += ms * MS
            if step_ms:
                if wait:
                    writer.zone("main", wait, now, begin + step_ms * MS - now)
                now = begin + step_ms * MS
            if wait or not step_ms:
                writer.zone("main", "step", begin, now - begin, file="train.c", line=1)
        writer.zone("main", "exit", now, MS)


def write_ranks(*options, **for_all):
    for rank, own in enumerate(options):
        write_rank(f"runs/rank{rank}.reel", **for_all | own)


def explain_many(*name, traces="runs", **options):
    return tracereel.open_many(traces, **options).explain(*name).to_pylist()


def stragglers(**options):
    return [row["trace"] for row in of_kind("straggler", explain_many(**options))]


def test_a_run_that_takes_longer():
    write_ranks({}, {}, {"load_ms": 40}, {})
    first, *others = explain_many()
    assert ",".join(first) == HEADER
    assert (first["kind"], first["trace"]) == ("straggler", "runs/rank2.reel")
    assert (first["name"], first["file"], first["line"]) == ("load", "train.c", 4)
    assert (first["at_stake_ns"], first["dur_ns"]) == (STEPS * 30 * MS, 40 * MS)
    assert first["text"].splitlines() == [
        "runs/rank2.reel is the straggler among 4 traces:"
        " it takes 601 ms, and the usual one 301 ms.",
        "300 ms of the difference is in step > load (train.c:4).",
        "load ran longer: 400 ms, and usually 100 ms.",
    ]
    assert first["command"] == "tracereel diff runs/rank0.reel runs/rank2.reel --mine"
    assert "load" in follow(first)
    assert not of_kind("straggler", others)


def test_a_function_that_ran_more_often():
    write_ranks({"loads": 4}, {}, {})
    assert "load ran more often: 40 times, and usually 10 times." in explain_many()[0]["text"]


@pytest.mark.parametrize("wait", ["MPI_Barrier", "wait_for_peers", "exchange", None])
def test_ranks_that_all_last_equally_long(wait):
    write_ranks({}, {"load_ms": 40}, {}, {}, wait=wait, step_ms=61)
    (found,) = of_kind("straggler", explain_many())
    assert (found["trace"], found["name"]) == ("runs/rank1.reel", "load")
    assert found["at_stake_ns"] == STEPS * 30 * MS
    assert "load ran longer: 400 ms, and usually 100 ms." in found["text"]
    if wait:
        assert f"{wait}, and the usual one 310 ms" in found["text"]


@pytest.mark.parametrize("wait", ["all_reduce", "wait_for_peers", None])
def test_two_ranks(wait):
    write_ranks({"load_ms": 40}, {}, wait=wait, step_ms=61)
    assert stragglers() == ["runs/rank0.reel"]
    assert "the other one" in explain_many()[0]["text"]


def test_two_ranks_of_which_either_could_be_waiting():
    write_ranks({"load_ms": 40}, {}, wait="exchange", step_ms=61)
    assert stragglers() == []


@pytest.mark.parametrize("wait", ["all_reduce", "wait_for_peers", None])
def test_a_rank_with_less_to_do_is_no_straggler(wait):
    write_ranks({}, {}, {"load_ms": 5}, {}, load_ms=40, wait=wait, step_ms=61)
    assert stragglers() == []


def test_a_rank_that_only_started_early_and_waited():
    write_ranks({}, {}, {}, {"step_ms": 90}, wait="barrier", step_ms=31)
    assert stragglers() == []


def test_ordinary_spread_and_a_finding_that_all_share():
    write_ranks(*({"load_ms": ms} for ms in (10, 12, 9, 11, 13)), hitch_ms=200)
    found = explain_many()
    assert "straggler" not in command("explain", "runs").stdout
    (shared,) = of_kind("slow_call", found)
    assert "All 5 traces have this" in shared["text"]
    assert shared["text"].startswith(f"{shared['trace']}: step (train.c:1) usually takes")
    assert "compute" in follow(shared)


def test_a_finding_of_one_trace():
    write_ranks({}, {"hitch_ms": 400}, {})
    straggler, *others = explain_many()
    assert (straggler["trace"], straggler["name"]) == ("runs/rank1.reel", "compute")
    (own,) = of_kind("slow_call", others)
    assert (own["trace"], own["dur_ns"]) == ("runs/rank1.reel", 430 * MS)
    assert "traces have this" not in own["text"]


def test_several_stragglers():
    write_ranks({}, {"load_ms": 30}, {}, {}, {"load_ms": 40}, {}, wait="barrier", step_ms=61)
    assert stragglers() == ["runs/rank4.reel", "runs/rank1.reel"]
    assert "is one of 2 stragglers among 6 traces" in explain_many()[0]["text"]
    assert len(tracereel.open_many("runs").explain(top=1)) == 1


def test_mixed_formats_other_programs_and_an_unreadable_file():
    for name in ("a.reel", "b.json", "c.prof", "d.pftrace"):
        write_rank(f"runs/{name}")
    write_rank("runs/e.tracy", load_ms=40)
    shutil.copy(DATA / "chrome" / "tsc_compile.json.gz", "runs")  # It lasts five times as long.
    Path("runs/notes.txt").write_text("no trace")
    done = command("explain", "runs")
    assert done.stdout.startswith("runs/e.tracy is the straggler among 5 traces")
    assert done.stdout.count("straggler") == 1
    assert "runs/tsc_compile.json.gz: checkSourceFile" in done.stdout
    assert "notes.txt" in done.stderr
    command("explain", "runs", "--strict", status=2)


def test_two_models_are_not_compared():
    for model, us in ("aten::conv2d", 100), ("aten::lstm", 9000):
        write_torch(f"runs/{us}.json", [event(model, 10, us)])
    assert stragglers() == []


@pytest.mark.parametrize(
    ("delay", "sentence"),
    [
        ("queue:Queue.get", "800 ms of the difference is in next_batch (/app/app.py:5) > queue:"),
        (None, "It is 800 ms behind, and no zone holds that time."),
    ],
)
def test_a_straggler_that_does_no_more_work(delay, sentence):
    os.mkdir("runs")
    for rank, late_ms in enumerate([0, 800, 0]):
        scene = Scene()
        scene.call("compute", 100)
        if delay:
            with scene.inside("next_batch"):
                scene.call(delay, late_ms)
        else:
            scene.wait(late_ms)
        scene.call("all_reduce", 800 - late_ms)
        scene.open(f"runs/{rank}.reel").close()
    (found,) = of_kind("straggler", explain_many())
    assert found["trace"] == "runs/1.reel"
    assert sentence in found["text"]


def test_a_rank_that_hangs_before_the_barrier():
    os.mkdir("runs")
    for rank in range(3):
        scene = Scene("killed by SIGKILL", -9)
        with scene.inside("main", ends=False):
            scene.call("load", 100)
            with scene.inside("fetch" if rank == 2 else "threading:Barrier.wait", ends=False):
                scene.wait(5000)
        scene.open(f"runs/{rank}.reel").close()
    first, *others = explain_many()
    assert (first["kind"], first["trace"], first["name"]) == ("straggler", "runs/2.reel", "fetch")
    assert "it spends no time in threading: Barrier.wait" in first["text"]
    assert sorted(row["name"] for row in of_kind("stuck", others)) == ["fetch", "main"]


def test_workers_give_the_same_rows():
    write_ranks({}, {"load_ms": 40}, {})
    assert explain_many(jobs=2) == explain_many(jobs=1)
    assert command_json("explain", "runs/rank*.reel") == explain_many()
    rows = list(csv.DictReader(io.StringIO(command("explain", "runs", "--format", "csv").stdout)))
    assert (",".join(rows[0]), rows[0]["trace"]) == (HEADER, "runs/rank1.reel")


def test_what_a_worker_sends_does_not_grow_with_the_trace():
    def size(paths):
        with tracereel.Writer("wide.reel") as writer:
            for number in range(paths):
                writer.zone("main", f"f{number:05}", number * MS, MS)
        source = open_source("wide.reel")
        answers = answers_of(Question(None, {}, {}, 10_000), "wide.reel", source)
        source.close()
        return len(pickle.dumps(answers))

    assert size(4000) < 1.1 * size(400)


def test_a_part_of_each():
    write_ranks({}, {"hitch_ms": 400}, {})
    assert not of_kind("straggler", command_json("explain", "runs", "--until", "200ms"))
    (first, *_) = command_json("explain", "runs", "--since", "200ms", "--thread", "main")
    assert first["command"].endswith("--since 200ms --thread main --mine")
    assert "compute" in follow(first)


def test_a_collection_in_parquet():
    write_ranks({}, {"hitch_ms": 400}, {})
    os.rename("runs/rank1.reel", "runs/rank1's.reel")
    tracereel.open_many("runs").save("fleet")
    found = command_json("explain", "fleet")
    assert [(row["trace"], row["text"]) for row in found] == [
        (row["trace"], row["text"]) for row in explain_many()
    ]
    assert follow_json(found[0])[0]["trace"] == "runs/rank1's.reel"
    (slow,) = of_kind("slow_call", found)
    assert follow_json(slow)[0] == {"name": "compute", "count": 1, "self_ms": 420}


def test_a_merged_trace():
    write_ranks({}, {}, {"load_ms": 40}, wait="barrier", step_ms=61)
    tracereel.merge("runs", "all.reel", align="start")
    first = explain("all.reel")[0]
    assert first["text"].startswith("rank2.reel is the straggler among 3 traces")
    assert follow_json(first)[0] == {"name": "load", "count": 10, "self_ms": 400}


def test_a_name():
    write_ranks({}, {"loads": 3}, {}, wait="barrier", step_ms=61)
    shutil.copy(DATA / "tracy" / "demo-0.14.0.tracy", "runs")
    (found,) = command_json("explain", "runs", "load")
    assert (found["kind"], found["trace"]) == ("straggler", "runs/rank1.reel")
    lines = found["text"].splitlines()
    assert lines[0] == (
        "load (train.c:4) takes 300 ms for 30 calls in runs/rank1.reel,"
        " and 100 ms for 10 calls in the usual trace."
    )
    assert "load ran more often: 30 times, and usually 10 times." in lines
    assert lines[-1] == "It has no calls in 1 other trace."
    (wait,) = explain_many("barrier")
    assert (wait["trace"], wait["at_stake_ns"]) == ("runs/rank1.reel", 200 * MS)
    (even,) = explain_many("compute")
    assert "No trace stands out." in even["text"]
    assert "'load'" in command("explain", "runs/rank*", "laod", status=2).stderr


def test_a_route():
    os.mkdir("runs")
    for host, lookups in ("a", 1), ("b", 6), ("c", 1):
        scene = Scene()
        for _ in range(5):
            with scene.serving("GET /orders/{n}", "GET /orders/1"), scene.inside("orders"):
                for _ in range(lookups):
                    scene.call("look_up", 4)
            with scene.serving("GET /health", "GET /health"):
                scene.call("look_up", 50)
        scene.open(f"runs/{host}.reel").close()
    (found,) = explain_many("/orders/{n}")
    assert (found["name"], found["trace"]) == ("GET /orders/{n}", "runs/b.reel")
    assert "120 ms for 5 requests in runs/b.reel, and 20.0 ms for 5 requests" in found["text"]
    assert "look_up ran more often: 30 times, and usually 5 times." in found["text"]


def record_ranks(import_ms, work_ms, wait):
    """A rank waits in `wait` until the last one has done its work."""
    os.mkdir("runs")
    for rank, (importing, working) in enumerate(zip(import_ms, work_ms, strict=True)):
        scene = Scene()
        with scene.inside("main"):
            with scene.importing("torch"):
                scene.wait(importing)
            scene.call(COLLECTIVE, max(import_ms) - importing)
            with scene.inside("step"):
                scene.call("augment", working)
                scene.call(wait, max(work_ms) - working)
        scene.open(f"runs/{rank}.reel").close()


@pytest.mark.parametrize("wait", [COLLECTIVE, "torch/_tensor:Tensor.backward"])
def test_recordings_that_are_mostly_imports(wait):
    record_ranks([9000, 8000, 9500], [200, 900, 210], wait)
    first, *others = explain_many()
    assert (first["kind"], first["trace"], first["name"]) == ("straggler", "runs/1.reel", "augment")
    assert round(first["at_stake_ns"] / MS) in (690, 700)
    assert [row["kind"] for row in others] == ["slow_import"]


@pytest.mark.parametrize(("import_ms", "slow"), [(1200, []), (5000, ["runs/2.reel"])])
def test_slow_imports(import_ms, slow):
    record_ranks([1000, 1000, import_ms], [200] * 3, COLLECTIVE)
    assert stragglers() == slow


@pytest.mark.parametrize(
    ("work_and_idle_ms", "slow"),
    [
        ([(150, 310), (190, 410), (500, 20), (160, 300)], ["runs/2.reel"]),
        ([(100, 900), (100, 900), (500, 4500)], []),
    ],
    ids=["ranks that end at different times", "a service that was left on for longer"],
)
def test_recordings_that_idle_between_their_work(work_and_idle_ms, slow):
    os.mkdir("runs")
    for rank, (work_ms, idle_ms) in enumerate(work_and_idle_ms):
        scene = Scene()
        scene.call("work", work_ms)
        scene.call("queue:Queue.get", idle_ms)
        scene.open(f"runs/{rank}.reel").close()
    assert stragglers() == slow


def test_a_recording_that_only_idled_for_longer():
    os.mkdir("runs")
    for host, idle_ms in ("a", 100), ("b", 3000), ("c", 100):
        scene = Scene()
        with scene.inside("main"):
            scene.call("work", 300)
            scene.call("queue:Queue.get", idle_ms)
        scene.open(f"runs/{host}.reel").close()
    assert stragglers() == []


@pytest.mark.parametrize("wait", ["gloo:all_reduce", "ncclDevKernel_AllReduce_Sum_f32"])
def test_pytorchs_ranks(wait):
    """The step's thread has no zone while it waits."""
    where = ("user_annotation", 2) if "gloo" in wait else ("kernel", 7, 0)
    for rank in range(4):
        events, load_us = [], 8000 if rank == 3 else 1000
        for number, ts in enumerate(range(100, 30_000, 10_000)):
            events += [
                event(f"ProfilerStep#{number}", ts, 9990, "user_annotation"),
                event("enumerate(DataLoader)#next", ts + 5, load_us, "user_annotation"),
                event("aten::mm", ts + load_us + 10, 1500),
                event(wait, ts + load_us + 1600, 8300 - load_us, *where),
            ]
        write_torch(f"runs/rank{rank}.json", events)
    straggler, step = explain_many()
    assert (straggler["trace"], straggler["at_stake_ns"]) == ("runs/rank3.json", 21 * MS)
    assert f"waits only 900 us in {wait}, and the usual one 21.9 ms" in straggler["text"]
    assert straggler["name"] == "enumerate(DataLoader)#next"
    assert "All 4 traces have this" in step["text"]
    (steps,) = explain_many("ProfilerStep")
    assert "for 3 calls in the usual trace.\nNo trace stands out." in steps["text"]


def test_recordings_that_meet_in_a_polling_loop(pools):
    os.mkdir("runs")
    ranks = [
        start(TRACEREEL, "record", "-q", "-o", f"runs/{n}.reel", program("meeting_ranks"), n, 3)[0]
        for n in range(3)
    ]
    for rank in ranks:
        rank.communicate()
    first = explain_many()[0]
    assert (first["kind"], first["trace"], first["name"]) == (
        "straggler",
        "runs/1.reel",
        "read_shard",
    )


@pytest.mark.parametrize("name", ["AsyncClient.fetch", "drawBarrierMesh"])
def test_a_name_that_only_looks_like_a_collective_is_work(name):
    write_ranks({}, {"step_ms": 90}, {}, wait=name, step_ms=40)
    assert stragglers() == ["runs/rank1.reel"]
