"""The commands of docs/using/recipes.md, as that page has them, must show what was planted."""

import importlib.util
import itertools
import json
import os
import re
import shutil
import statistics
import sys
from collections import defaultdict
from pathlib import Path

import in_process
import pytest
from explain.following import assert_opens_with_findings
from support import DATA, cli, run

import tracereel
from tracereel.formats import ctf

ROOT = Path(__file__).parents[2]
MS = 10**6
UNITS = {"ns": 1, "us": 10**3, "ms": MS, "s": 10**9}
NEXT = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")


@pytest.fixture(autouse=True)
def as_a_user(pools, monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)


def script(heading, page="using/recipes.md"):
    """The shell blocks under the heading that starts with these words."""
    sections = re.split(r"^##+ ", (ROOT / "docs" / page).read_text(), flags=re.M)
    (section,) = (text for text in sections if text.startswith(heading))
    return "".join(re.findall(r"```sh\n(.*?)```", section, re.S))


def commands(heading):
    """A recipe's commands, one by one. An indented line continues the command before it."""
    return re.split(r"\n(?! )", script(heading).strip())


def shell(command, status=0):
    return run("bash", "-ec", command, status=status)


def table(command):
    """Run a command, and parse the table that it prints into a dict for each row."""
    lines = shell(command).stdout.splitlines()
    header, *rows = (re.split(r"  +", line.strip()) for line in lines)
    return [dict(zip(header, row, strict=False)) for row in rows]


def parse_ns(text):
    number, unit = text.split()
    return float(number) * UNITS[unit]


def hottest(rows):
    return max(rows, key=lambda row: parse_ns(row["self"]))["name"]


def test_a_slow_web_request():
    pytest.importorskip("fastapi")
    record, compared, routes, statements = commands("Why is a web request slow")
    summary, findings = shell(record).stderr, in_process.command("explain", "web.reel").stdout
    assert_opens_with_findings(summary, findings)
    assert "blocked the event loop" in findings
    assert re.search(r" 600 +2 +sqlalchemy: InstrumentedAttribute", shell(compared).stdout)
    counts = {row["name"]: row["count"] for row in table(routes)}
    assert counts == {"GET /users/{user}/orders": "50", "GET /price/{product}": "50"}
    assert sorted(row["count"] for row in table(statements)) == ["1", "300"]


def test_the_demo_shows_a_finding():
    (command,) = re.findall(
        r"^\t\$\(BIN\)/(tracereel .*demo.reel.*)", (ROOT / "Makefile").read_text(), re.M
    )
    assert "The usual ones do not call download_rate there." in shell(command).stderr


@needs_torch
def test_a_data_loader_that_is_recorded():
    record, explain = commands("Why is a PyTorch data loader slow")
    shell(record)
    assert "read_from_archive" in shell(explain).stdout


@pytest.mark.parametrize("is_live", [pytest.param(True, marks=needs_torch), False])
def test_a_data_loader_in_pytorchs_trace(is_live):
    profile, explain = commands("From PyTorch's profiler")
    if is_live:
        shell(profile)
    else:
        events, now = [], 0
        for batch in range(32):
            wait_us = 1_500_000 if batch == 18 else 200
            zones = [(f"ProfilerStep#{batch}", now, wait_us + 1000), (NEXT, now + 10, wait_us)]
            for name, ts, us in (*zones, ("aten::linear", now + wait_us + 50, 900)):
                events.append({"ph": "X", "name": name, "pid": 1, "tid": 1, "ts": ts, "dur": us})
            now += wait_us + 1000
        Path("torch.json").write_text(json.dumps({"traceEvents": events}))
    printed = shell(explain).stdout
    assert "ProfilerStep#18 took" in printed
    assert f"of the difference is in {NEXT}." in printed
    assert "is the usual one of" in printed


def test_a_killed_service():
    record, last_records = commands("What was a killed service doing")
    first_finding = shell(record, status=None).stderr.strip().partition("\n\n")[0]
    assert re.search(
        r"in a deadlock .*\n.* work > refund > post .* itself in refund", first_finding
    )
    header, *stacks = shell("tracereel info service.reel").stdout.split("Still running on ")
    assert "killed by SIGKILL" in header
    _, odd_one, idle = sorted(stacks, key=lambda s: (s.startswith("worker"), "6 more" in s))
    assert re.findall(r"(\w+) +examples/ledger.py", odd_one) == ["work", "refund", "post"]
    assert re.findall(r"(\w+) +examples/ledger.py", idle) == ["work"]
    assert table(last_records)[0] == {"level": "info", "name": "refund of 42"}
    last_moments = "tracereel stats service.reel --since -0.5s --callees work"
    found = [(row["name"], row["count"], row["unfinished"]) for row in table(last_moments)]
    assert found == [("work", "0", "8"), ("refund", "0", "1"), ("post", "0", "1")]


def test_a_gate_on_counts():
    *preparing, gate = commands("Fail CI on a regression")
    shell("\n".join(preparing))
    (line,) = (line for line in shell(gate, status=1).stdout.splitlines() if "REGRESSION" in line)
    assert re.search(r" 4 -> 5,000 .* tax_rate ", line)
    assert "Passed" in shell(gate.replace("head.reel", "base.reel")).stdout


# It sleeps, since a busy machine spreads the times of short work too far to blame a site.
STEADY_BENCH = """
import functools, time
def parse(): time.sleep(0.02)
def check(): time.sleep(0.02)
def render(): time.sleep(0.02)
@functools.cache
def tax_rate(): time.sleep(0.02)
parse(), check()
for _ in range(6): tax_rate()
render()
"""


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_script_for_ci(monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", os.path.abspath("summary.md"))
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    Path("bench.py").write_text(STEADY_BENCH)
    shell(
        """git init -q -b main upstream; mv bench.py upstream; git -C upstream add .
        git -C upstream -c user.name=a -c user.email=a@example.org commit -qm base
        git clone -q upstream clone; sed -i /@functools.cache/d clone/bench.py"""
    )
    shell("cd clone\n" + script("In CI", "using/diff.md"), status=1)
    summary = Path("summary.md").read_text()
    assert summary.startswith("**Failed")
    assert "| **regression** | `tax_rate` |" in summary


def test_frames():
    lengths = [700, *[10] * 400, 90, *[10] * 600, 800]
    with tracereel.Writer("game.tracy") as writer:
        now = 0
        for length in lengths:
            writer.frame("Frame", now, length * MS)
            writer.zone("main", "update", now, 4 * MS)
            if length > 10:
                name = "compile shader" if length == 90 else "load or save"
                writer.zone("render", name, now + MS, (length - 5) * MS)
            now += length * MS
    worst, spread, late = commands("The worst frame")
    (row,) = table(spread)
    assert [row[name] for name in ("count", "p50", "max")] == ["1,003", "10.0 ms", "800 ms"]
    assert table(late) == [{"frames": "1001", "late": "1", "worst_ms": "90.0"}]
    explained = shell(worst).stdout
    assert explained.startswith("Frame usually takes 10.0 ms, but took 90.0 ms")
    assert "compile shader" in explained
    assert "load or save" not in explained


def test_frames_that_tracy_itself_captured():
    shutil.copy(DATA / "tracy" / "demo-0.14.0.tracy", "game.tracy")
    worst, spread, late = commands("The worst frame")
    (row,) = (row for row in table(spread) if row["name"] == "Frame")
    (between,) = table(late)
    assert int(between["frames"]) == int(row["count"]) - 2
    # The last frame, in which this program only waits, takes more than a second.
    assert row["max"].endswith(" s")
    assert float(between["worst_ms"]) < 1000
    assert "Frame usually takes 2.50 ms, but took 12.2 ms" in shell(worst).stdout


def write_ros_trace():
    """A camera's timer of 10 ms, once 3 ms late, and a detector that takes its images."""
    kinds = {}
    with ctf.Writer("ros-trace") as writer:
        stream = writer.stream_type("ros2")

        def add(time, process, event, **fields):
            pid = {"camera": 100, "detector": 200}[process]
            fields |= {"vpid": pid, "vtid": pid, "procname": process}
            if event not in kinds:
                types = {k: "string" if isinstance(v, str) else "i64" for k, v in fields.items()}
                kinds[event] = stream.event_type(f"ros2:{event}", types)
            kinds[event].add(time, fields)

        for node in ("camera", "detector"):
            add(0, node, "rcl_node_init", node_handle=1, node_name=node, namespace="/")
            add(1, node, "rclcpp_callback_register", callback=9, symbol=f"{node.title()}::run()")
        add(2, "camera", "rcl_timer_init", timer_handle=2, period=10 * MS)
        add(3, "camera", "rclcpp_timer_callback_added", timer_handle=2, callback=9)
        add(4, "camera", "rclcpp_timer_link_node", timer_handle=2, node_handle=1)
        handle = {"subscription_handle": 3}
        add(5, "detector", "rcl_subscription_init", **handle, node_handle=1, topic_name="/image")
        add(6, "detector", "rclcpp_subscription_init", **handle, subscription=4)
        add(7, "detector", "rclcpp_subscription_callback_added", subscription=4, callback=9)
        for turn in range(1, 51):
            start = (10 * turn + (3 if turn == 20 else 0)) * MS
            taken = start + (4 if turn == 30 else 2) * MS
            add(start, "camera", "callback_start", callback=9)
            add(start + MS, "camera", "callback_end", callback=9)
            add(taken - 1, "detector", "rmw_take", source_timestamp=0, taken=turn % 2)
            add(taken, "detector", "rmw_take", source_timestamp=start + MS, taken=1)
            add(taken, "detector", "callback_start", callback=9)
            add(taken + (12 if turn == 50 else 2) * MS, "detector", "callback_end", callback=9)


def test_ros_callbacks_with_known_latencies():
    write_ros_trace()
    explain, *others = commands("Callback latencies")
    assert re.search(r"Detector::run\(\) usually .* but took 12.0 ms", shell(explain).stdout)
    lengths, gaps, ages = map(table, others)
    timer = "/camera timer 10 ms Camera::run()"
    assert [(row["name"], row["count"], row["mean"], row["max"]) for row in lengths] == [
        ("/detector /image Detector::run()", "50", "2.20 ms", "12.0 ms"),
        (timer, "50", "1.00 ms", "1.00 ms"),
    ]
    assert gaps == [{"name": timer, "p50_ms": "10.0", "max_ms": "13.0"}]
    assert ages == [{"procname": "detector", "p50_ms": "1.0", "max_ms": "3.0"}]


def test_a_real_ros_trace_against_babeltrace():
    folder = Path(os.environ.get("TRACEREEL_CORPUS", "none"), "ctf/tracecompass/ros2")
    if not folder.is_dir() or not shutil.which("babeltrace2"):
        pytest.skip("needs TRACEREEL_CORPUS and babeltrace2")
    os.symlink(folder, "ros-trace")
    starts, lengths, ages = (defaultdict(list) for _ in range(3))
    printed = run("babeltrace2", "--clock-seconds", folder).stdout
    wanted = r"^\[([\d.]+)\] .* ros2:(callback_start|callback_end|rmw_take): (.*)"
    for seconds, event, rest in re.findall(wanted, printed, re.M):
        time = int(seconds.replace(".", ""))
        fields = dict(re.findall(r'\b(\w+) = "?(\w+)', rest))
        callback = fields["vpid"], fields.get("callback")
        if event == "callback_start":
            starts[callback].append(time)
        elif event == "callback_end":
            lengths[callback].append(time - starts[callback][-1])
        elif fields["taken"] == "1" and fields["source_timestamp"] != "0":
            ages[fields["procname"]].append(time - int(fields["source_timestamp"]))

    def median_and_max_ms(times):
        return pytest.approx([statistics.median(times) / MS, max(times) / MS])

    callbacks, (timer,), taken = (
        json.loads(shell(f"{command} --format json").stdout)
        for command in commands("Callback latencies")[1:]
    )
    assert sorted((row["count"], row["total_ns"], row["max_ns"]) for row in callbacks) == sorted(
        (len(times), sum(times), max(times)) for times in lengths.values()
    )
    ticks = max(starts.values(), key=len)
    periods = [later - earlier for earlier, later in itertools.pairwise(ticks)]
    assert [timer["p50_ms"], timer["max_ms"]] == median_and_max_ms(periods)
    assert {row["procname"]: [row["p50_ms"], row["max_ms"]] for row in taken} == {
        process: median_and_max_ms(times) for process, times in ages.items()
    }
    assert max(row["max_ms"] for row in taken) < 100
    assert max(map(len, cli("stats", "ros-trace").stdout.splitlines())) < 170
