"""`explain` on the traces of other tools. Figures come from arithmetic, SQL or the tools' own."""

import csv
import gzip
import io
import json
import os
import shutil
import statistics
import warnings
from pathlib import Path

import pytest
from following import MS, US, event, explain, follow, follow_json, of_kind, words_of, write_torch
from in_process import command, command_json
from support import DATA, rows, samples

import tracereel
from tracereel._columnar.trace_builder import TraceBuilder
from tracereel.formats import ctf
from tracereel.formats._registry import writer_for

CORPUS = Path(os.environ.get("TRACEREEL_CORPUS", "none"))
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="needs TRACEREEL_CORPUS")
EVERY_FORMAT = [
    *samples("tracy", "demo-0.1[14]*.tracy"),
    *samples("tracy", "[fi]*.tracy"),
    *samples("chrome", "*.json*"),
    *samples("chrome", "*.pftrace*"),
    *samples("easy_profiler", "**/*.prof"),
    *samples("oneprof", "*/result.*.bin"),
    *(sample for sample in samples("ctf", "[lrt]*/*") if sample.values[0].is_dir()),
    pytest.param(DATA / "parquet-1", id="parquet"),
]


@pytest.fixture(autouse=True)
def damage_is_no_error():
    with warnings.catch_warnings(action="ignore", category=tracereel.TraceWarning):
        yield


@pytest.mark.parametrize("path", EVERY_FORMAT)
def test_few_findings_whose_commands_work(path):
    found = explain(path)
    assert len(found) <= 5
    assert [row["at_stake_ns"] for row in found] == sorted(
        (row["at_stake_ns"] for row in found), reverse=True
    )
    for row in found:
        assert not row["name"].startswith(("PyTorch Profiler", "Total "))
        assert follow(row).count("\n") > 1


def write_game(path, hitch=None):
    """A start-up, 60 frames of 10 ms, and an exit. An audio thread runs at its own pace."""
    with tracereel.Writer(path) as writer:
        writer.frame("Frame", 0, 900 * MS)
        writer.zone("main", "load level", MS, 800 * MS)
        now = 900 * MS
        for number in range(60):
            begin, kind = now, hitch if number == 41 else None
            for _ in range(20 if kind == "more steps" else 2):
                writer.zone("main", "physics", now, 2 * MS)
                now += 2 * MS
            now += 36 * MS * (kind == "no zone")
            length = (41 if kind == "wait" else 5) * MS
            writer.zone("main", "render", now, length)
            writer.zone("main", "wait for jobs", now + MS, length - 2 * MS)
            writer.zone("jobs", "compile" if kind == "wait" else "cull", now + MS, length - 3 * MS)
            now += length + MS
            writer.frame("Frame", begin, now - begin)
        for time in range(900 * MS, now - 3 * MS, 3 * MS):
            writer.zone("audio", "mix", time, 3 * MS - 1)
        writer.frame("Frame", now, 700 * MS)
        writer.zone("main", "save", now, 700 * MS)


@pytest.mark.parametrize(
    ("hitch", "sentences"),
    [
        ("more steps", ["36.0 ms of the difference is in physics.", "20 times, and usually twice"]),
        ("wait", ["in render > wait for jobs.", "Meanwhile jobs spent 38.0 ms in compile."]),
    ],
)
def test_a_tracy_captures_worst_frame(hitch, sentences):
    write_game("game.tracy", hitch)
    (unasked,) = of_kind("slow_call", explain("game.tracy"))
    (asked,) = explain("game.tracy", "Frame")
    for found in unasked, asked:
        assert (found["name"], found["dur_ns"]) == ("Frame", 46 * MS)
        assert (found["start_ns"], found["at_stake_ns"]) == (1310 * MS, 36 * MS)
        assert found["text"].startswith("Frame usually takes 10.0 ms, but took 46.0 ms")
        assert all(sentence in found["text"] for sentence in [*sentences, "That is on main."])
        assert "mix" not in found["text"]
    assert "There are 60 frames." in follow(unasked)


def test_a_frame_whose_time_is_in_no_zone():
    write_game("game.tracy", "no zone")
    (found,) = of_kind("slow_call", explain("game.tracy"))
    assert "main has none for 36.0 ms after physics." in found["text"]


def test_even_frames():
    write_game("game.tracy")
    assert not of_kind("slow_call", explain("game.tracy"))


@pytest.mark.parametrize("path", samples("tracy", "*-0.14.0.tracy"))
def test_the_worst_of_the_frames_that_tracy_captured(path):
    with tracereel.open(path) as trace:
        frames = rows(trace, "select dur_ns from frames where name = 'Frame' order by start_ns")
    if lengths := [length for (length,) in frames[2:-1]]:
        first = explain(path, "Frame")[0]
        assert first["dur_ns"] == max(lengths)
        assert first["at_stake_ns"] == max(lengths) - statistics.median_low(lengths)


def test_a_crash():
    first = explain(DATA / "tracy" / "demo-0.14.0-crash.tracy")[0]
    assert (first["kind"], first["name"]) == ("stuck", "never closed")
    assert "Invalid memory reference" in first["text"]
    assert first["text"].endswith("It crashed in main.")


def test_a_crash_outside_all_zones():
    with tracereel.open(DATA / "tracy" / "demo-0.14.0-crash.tracy") as trace:
        (found,) = of_kind("stuck", trace.explain(thread="worker A").to_pylist())
    assert found["name"] == "main"
    assert found["text"].startswith("Main thread crashed 2.30 s into the trace: Invalid memory")


def write_ros_trace(slow_us):
    """500 calls of a timer's callback, which publishes."""
    with ctf.Writer("ros") as writer:
        stream, context = writer.stream_type("ros2"), {"vpid": "i64", "vtid": "i64"}
        names = ("callback_start", "rcl_publish", "rmw_publish", "callback_end")
        kinds = [stream.event_type(f"ros2:{n}", {"callback": "i64"} | context) for n in names]
        for turn in range(500):
            publishing = slow_us if turn == 321 else 40 + turn % 30
            for kind, us in zip(kinds, (0, 20, 20 + publishing, 30 + publishing), strict=True):
                kind.add(5 * MS * turn + us * US, {"callback": 9, "vpid": 7, "vtid": 7})


def test_a_ros_callbacks_outlier():
    write_ros_trace(870)
    (found,) = of_kind("slow_call", explain("ros"))
    assert (found["start_ns"], found["dur_ns"]) == (5 * MS * 321, 900 * US)
    between = "870 us of it passed between the events ros2:rcl_publish and ros2:rmw_publish."
    assert between in found["text"]
    assert between in follow(found)


def test_even_ros_callbacks():
    write_ros_trace(150)
    assert [found["kind"] for found in explain("ros")] == ["hot_code"]


@needs_corpus
def test_a_real_ros_trace():
    path = CORPUS / "ctf/tracecompass/ros2"
    with tracereel.open(path) as trace:
        [slowest] = rows(trace, "select name, dur_ns from zones order by dur_ns desc limit 1")
    assert slowest in [(row["name"], row["dur_ns"]) for row in explain(path)[:2]]


def test_events_that_were_paired_by_hand():
    with ctf.Writer("jobs") as writer:
        stream = writer.stream_type("app")
        begin, end = (stream.event_type(name, {"id": "i64"}) for name in ("-take it", "give's"))
        for turn in range(20):
            begin.add(100 * MS * turn, {"id": turn})
            end.add(100 * MS * turn + (90 if turn == 9 else 1) * MS, {"id": turn})
    write_game("game.reel")
    pairing = ["--pair", "-take it", "give's", "--pair-key", "id"]
    alone, among_others = (
        command_json("explain", "jobs", *more, *pairing) for more in ([], ["game.reel"])
    )
    for found in alone, among_others:
        assert "took 90.0 ms" in follow(of_kind("slow_call", found)[0])
    assert all(map(follow, among_others))


def write_steps(count, slow=None, kernel_us=100):
    """Each step loads for 2 ms, launches ten kernels, and runs its backward pass on a thread."""
    events, now = [], 100
    for number in range(1, count + 1):
        begin, kind = now, slow if number == count else None
        load_us = 30_000 if kind == "load" else 2000
        events.append(event("enumerate(DataLoader)#next", now, load_us, "user_annotation"))
        now += load_us + 20_000 * (kind == "python")
        gpu_now = now
        for launch in range(10):
            length = kernel_us + 20_000 * (kind == "kernel" and launch == 3)
            gpu_now = max(gpu_now, now + 50)
            events += [
                event("aten::mm", now, 150),
                event("cudaLaunchKernel", now + 10, 30, "cuda_runtime"),
                event("sgemm", gpu_now, length, "kernel", 7, 0),
            ]
            now, gpu_now = now + 150, gpu_now + length
        events += [
            event("backward", now, 3000, "user_annotation"),
            event("autograd::engine::evaluate_function: MmBackward0", now + 100, 2800, tid=2),
        ]
        now += 3000
        if gpu_now > now:
            events.append(event("cudaDeviceSynchronize", now, gpu_now - now, "cuda_runtime"))
            now = gpu_now
        first_kernel = begin + load_us + 20_000 * (kind == "python") + 50
        name = f"ProfilerStep#{number}"
        events += [
            event(name, begin, now - begin, "user_annotation"),
            event(name, first_kernel, gpu_now - first_kernel, "gpu_user_annotation", 7, 0),
        ]
    events.append(event(f"ProfilerStep#{count + 1}", now + 1, 40, "user_annotation"))
    write_torch("torch.json", events)


def test_a_step_in_which_the_gpu_waits():
    write_steps(3)
    (found,) = explain("torch.json")
    assert (found["kind"], found["name"], found["dur_ns"]) == ("step", "ProfilerStep#*", 6500 * US)
    assert found["text"].splitlines() == [
        "ProfilerStep#2 takes 6.50 ms, and is the usual one of 3 steps.",
        "On the CPU, the most self time is in autograd::engine::evaluate_function: MmBackward0,"
        " 2.80 ms; enumerate(DataLoader)#next, 2.00 ms; aten::mm, 1.20 ms.",
        "The GPU is busy for 1.00 ms, 15% of the step, so it mostly waits for the CPU.",
        "On the GPU, the most time is in sgemm, 1.00 ms.",
        "The GPU's longest pause is 3.00 ms, while the CPU is in"
        " autograd::engine::evaluate_function: MmBackward0.",
    ]
    assert {row["name"]: row["count"] for row in follow_json(found)}["sgemm"] == 10


def test_a_step_that_waits_for_the_gpu():
    write_steps(2, kernel_us=4000)
    (found,) = explain("torch.json")
    assert "busy for 40.0 ms, 95% of the step, so it sets the pace." in found["text"]


@pytest.mark.parametrize("count", [2, 5])
@pytest.mark.parametrize(
    ("slow", "sentence"),
    [
        ("load", "enumerate(DataLoader)#next ran longer: 30.0 ms, and usually 2.00 ms."),
        ("python", "20.0 ms of the difference is outside any operator"),
        ("kernel", "sgemm grew most: 21.0 ms in 10 runs, and usually 1.00 ms in 10."),
    ],
)
def test_a_slow_step(count, slow, sentence):
    write_steps(count, slow)
    (found,) = of_kind("slow_call", explain("torch.json"))
    assert found["name"] == f"ProfilerStep#{count}"
    assert "step 6.50 ms." in found["text"]
    assert sentence in found["text"]
    assert sentence in follow(found)
    for name in ("ProfilerStep", "ProfilerStep#*"):
        assert sentence in command("explain", "torch.json", name).stdout
    assert [row["kind"] for row in explain("torch.json", "ProfilerStep#1")] == ["step"]


def test_kernels_without_steps():
    events = [event("aten::mm", 0, 9000), event("sgemm", 100, 700, "kernel", 7, 0)]
    write_torch("torch.json", [*events, event("sgemm", 500, 500, "kernel", 8, 0)])
    (found,) = of_kind("gpu", explain("torch.json"))
    assert found["text"].splitlines() == [
        "The GPU is busy for 900 us, 10% of the trace, so it mostly waits for the CPU.",
        "On the GPU, the most time is in sgemm, 1.20 ms.",
    ]
    assert [row["name"] for row in follow_json(found)] == ["sgemm"]


def test_real_steps_on_the_cpu():
    path = DATA / "chrome" / "torch_cpu_train.json.gz"
    totals = csv.DictReader(path.with_name("torch_cpu_train.all.csv").read_text().splitlines())
    lengths = {row["name"]: int(row["total_ns"]) for row in totals}
    (slow,), (usual,) = (of_kind(kind, explain(path)) for kind in ("slow_call", "step"))
    assert (slow["dur_ns"], usual["dur_ns"]) == (
        lengths["ProfilerStep#1"],
        lengths["ProfilerStep#2"],
    )
    assert "of the difference is in forward." in slow["text"]


@needs_corpus
def test_a_real_step_with_rocm():
    path = CORPUS / "chrome/kineto_rocm_train.json.gz"
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    busy_us = sum(e["dur"] for e in events if e.get("cat") in ("kernel", "gpu_memcpy"))
    (found,) = explain(path)
    assert found["text"].startswith("ProfilerStep#1 takes 9.29 ms.")
    assert f"The GPU is busy for {busy_us:.0f} us, 2% of the step" in found["text"]
    assert "aten::add_ > hipLaunchKernel" in found["text"]


def test_a_compilers_slowest_file():
    path = DATA / "chrome" / "tsc_compile.json.gz"
    events = json.loads(gzip.decompress(path.read_bytes()))
    begins, lengths = [], {}
    for e in (e for e in events if e["name"] == "checkSourceFile"):
        if e["ph"] == "B":
            begins.append(e["ts"])
        else:
            lengths[e["ts"] - begins.pop()] = e["args"]["path"]
    first = explain(path)[0]
    assert first["name"] == "checkSourceFile"
    assert first["dur_ns"] == pytest.approx(max(lengths) * US, abs=2)
    assert f'That call has path "{lengths[max(lengths)]}"' in first["text"]


def test_clangs_totals_and_nodes_promises_are_no_work():
    events = [event("ExecuteCompiler", 0, 100), event("Source", 10, 60)]
    events += [event("Total ExecuteCompiler", 0, 100, tid=2), event("Total Source", 0, 60, tid=3)]
    Path("clang.json").write_text(json.dumps(events))
    assert "Source takes 60.0 us, 60% of the busy time" in explain("clang.json")[0]["text"]
    assert "PROMISE" not in [row["name"] for row in explain(DATA / "chrome/node_async.json.gz")]


def test_a_killed_cmake():
    (found,) = of_kind("stuck", explain(DATA / "chrome" / "cmake_killed.json.gz"))
    assert found["name"] == "gen"
    assert "where the trace is cut off" in found["text"]
    assert "CMakeLists.txt:9" in found["text"]


@pytest.mark.parametrize("path", ["chrome/chromium_page.json.gz", "easy_profiler/game-2.1.0.prof"])
def test_an_outlier_planted_in_a_real_trace(path):
    """One call of the commonest name without callees gets a fifth of the trace's length more."""
    with tracereel.open(DATA / path) as trace, tracereel.Writer("planted.reel") as writer:
        zones = trace.sql("from zones where finished order by start_ns").to_pylist()
        callers = {zone["name"] for zone in zones if zone["dur_ns"] > zone["self_ns"]}
        leaves = [zone for zone in zones if zone["name"] not in callers and zone["dur_ns"]]
        name = statistics.mode(zone["name"] for zone in leaves)
        same = [zone for zone in leaves if zone["name"] == name]
        at = same[len(same) // 2]["start_ns"]
        more = (zones[-1]["start_ns"] - zones[0]["start_ns"]) // 5
        for zone in zones:
            start, end = zone["start_ns"], zone["start_ns"] + zone["dur_ns"]
            if zone["track"] == same[len(same) // 2]["track"]:
                start, end = start + more * (start > at), end + more * (end > at)
            writer.zone(str(zone["track"]), zone["name"], start, end - start)
    found = [row for row in explain("planted.reel")[:3] if name in row["text"]]
    assert any(row["start_ns"] <= at < row["start_ns"] + row["dur_ns"] for row in found)


def test_only_samples():
    trace = TraceBuilder("samples")
    trace.add("tracks", (0, "thread", "main", 1, 1, None))
    for site, (name, line) in enumerate([("main", 1), ("hash", 7), ("hash", 8), ("read", 20)]):
        trace.add("sites", (site, name, name, "a.c", line, None, None))
    for number, site in enumerate([1] * 50 + [2] * 25 + [3] * 25 + [0] * 30):
        trace.add("samples", (0, number * MS, [site, 0], number >= 100))
    writer_for("samples.reel", None, {})(trace, "samples.reel")
    (found,) = explain("samples.reel")
    assert (
        found["text"]
        == "hash (a.c:7) was running in 75% of 100 samples.\nNext: read (a.c:20), 25%."
    )
    assert found["at_stake_ns"] == 75 * MS
    assert "hash" in follow(found)


@pytest.mark.parametrize("counters", [0, 3])
def test_no_zones(counters):
    with tracereel.Writer("empty.reel") as writer:
        for number in range(counters):
            writer.counter("main", "load", number * MS, 1.0)
    assert "has no zones or samples" in command("explain", "empty.reel").stdout
    assert command_json("explain", "empty.reel", "empty.reel") == []
    assert "it has none" in command("explain", "empty.reel", "load", status=2).stderr


def test_zones_of_no_length():
    with tracereel.Writer("marks.reel") as writer:
        for number in range(3):
            writer.zone("main", "launch", number * MS, 0)
    assert explain("marks.reel") == []
    assert [row["dur_ns"] for row in explain("marks.reel", "launch")] == [0]


LONG = "x" * 5000
#: Each with a name that a careless command would find in its place.
ODD_NAMES = [
    ('it\'s "q" $(touch made) `touch made`; touch made \\ !!', "it"),
    ("-rf", "rf"),
    ("--top", "top"),
    ("--", "-"),
    ("*", "other"),
    ("a[0]?", "a0b"),
    ("a[0]#12", "a0#3"),
    ("runs", "run"),
    ("two\nlines\x1b[31m\u202e", "two"),
    ("nul\0", "nul"),
    ("=cmd|' /C calc'!A0", "cmd"),
    ("```\n<img src=x> @all", "img"),
    (" ", ""),
    (f"{LONG}A{LONG}", f"{LONG}B{LONG}"),
    (f"{LONG}A", f"{LONG}B"),
]


def write_odd(path, name, decoy, factor=1):
    with tracereel.Writer(path) as writer:
        for turn in range(12):
            length = (500 if turn == 5 else 90) * MS * factor
            writer.zone(name, name, turn * 3000 * MS, length)
            writer.zone(decoy or "other", decoy or "other", turn * 3000 * MS, 7 * MS)


@pytest.mark.parametrize(("name", "decoy"), ODD_NAMES, ids=range(len(ODD_NAMES)))
def test_a_name_stays_text(name, decoy):
    os.mkdir("runs")
    write_odd("runs/a.reel", name, decoy)
    slow, hot = (of_kind(kind, explain("runs/a.reel"))[0] for kind in ("slow_call", "hot_code"))
    (asked,) = follow_json(slow)
    assert asked["dur_ns"] == 500 * MS
    assert [row["total_ns"] for row in follow_json(hot)] == [1490 * MS]
    assert [row["name"] for row in follow_json(asked)] == [name]
    assert all(len(row["command"]) < 400 for row in (slow, hot, asked))
    assert not os.path.exists("made")

    printed = command("explain", "runs/a.reel").stdout
    assert printed.replace("\n", "").isprintable()
    assert len(printed.splitlines()) == sum(row["text"].count("\n") + 3 for row in (slow, hot)) - 1
    page = command("explain", "runs/a.reel", "--format", "markdown").stdout.splitlines()
    assert sum(line.strip("`") == "" and line != "" for line in page) == 4
    table = csv.DictReader(io.StringIO(command("explain", "runs/a.reel", "--format", "csv").stdout))
    assert not any(cell.startswith(("=", "-")) for row in table for cell in row.values())


def test_names_that_differ_only_in_what_cannot_be_shown():
    write_odd("a.reel", "a\nb", "a\tb")
    (hot,) = of_kind("hot_code", explain("a.reel"))
    assert [row["name"] for row in follow_json(hot, shell="bash")] == ["a\nb"]


@pytest.mark.parametrize("folder", ["-r", "a b'$(touch made)", "[x]*", "new\nline", "\udcff"])
def test_a_path_stays_text(folder):
    os.mkdir(folder)
    write_odd("a.reel", "work", "other")
    write_odd("c.reel", "work", "other", factor=5)
    for name, copy in ("a", "a"), ("a", "b"), ("c", "c"):
        shutil.copy(f"{name}.reel", f"{folder}/{copy}.reel")
    found = json.loads(command("explain", "--format", "json", "--", folder).stdout)
    shell = "sh" if folder.isprintable() else "bash"
    assert os.path.samefile(words_of(found[0]["command"], shell)[2], f"{folder}/c.reel")
    assert all("work" in follow(row, shell=shell) for row in found)
    assert command("explain", "--", folder).stdout.replace("\n", "").isprintable()
    assert not os.path.exists("made")


def test_a_stretch_of_slow_frames_is_found_however_long():
    with tracereel.Writer("game.reel") as writer:
        now = 0
        for number in range(100):
            length = (48 if 30 <= number < 65 else 16) * MS
            writer.frame("Frame", now, length)
            writer.zone("main", "update", now + 10, length - 20)
            now += length
    assert (
        "35 of 98 frames took 48.0 ms or more"
        in of_kind("slow_call", explain("game.reel"))[0]["text"]
    )


def test_a_merged_traces_step_has_only_its_own_ranks_work():
    write_steps(3)
    (alone,) = explain("torch.json")
    shutil.copy("torch.json", "other.json")
    tracereel.merge(["torch.json", "other.json"], "merged.reel")
    (merged,) = of_kind("step", explain("merged.reel"))
    assert merged["text"].split("\n")[1:] == alone["text"].split("\n")[1:]


def test_a_part_invents_no_idle_gpu_and_no_short_step():
    write_steps(4)
    trace = tracereel.open("torch.json")
    assert "GPU" not in trace.explain(thread=1)["text"][0].as_py()
    assert "the usual one of 2 steps" in trace.explain(since="1ms", until="-2ms")["text"][0].as_py()
