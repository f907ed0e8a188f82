"""--last, snapshots and --on-full."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from in_process import command
from support import (
    OUTPUT,
    PROGRAMS,
    TRACEREEL,
    assert_nested,
    compile_library,
    counts,
    counts_by,
    end_of,
    program,
    record,
    start_recorded,
    wait_until,
    warnings_said,
    whole_trace,
    zones_named,
)
from test_crashes import last_stack, make_calls
from waiting import trace_so_far, wait_until_forgotten

import tracereel

SERVICE = program("runs_for_a_while")


def step():
    pass


def steps(count):
    for _ in range(count):
        step()


def rounds_in(trace):
    return sorted(map(int, trace.instants["name"].to_pylist()))


def test_last_seconds():
    trace = record("--last", "300ms", SERVICE, 500, 10)
    (serve,), rounds = zones_named(trace, "serve"), zones_named(trace, "one_round")
    assert serve["dur_ns"] > 2.5e9
    assert serve["self_ns"] < serve["dur_ns"] / 10, "its forgotten children are not its own time"
    kept = rounds_in(trace)
    assert 1 < len(kept) < 200
    assert kept == list(range(500 - len(kept), 500))
    assert end_of(serve) - rounds[0]["start_ns"] > 0.15e9
    by_thread = counts_by(trace, "step", "name")
    assert [by_thread[f"round {number}"] for number in kept[1:]] == [10] * len(kept[1:])
    assert len(trace.tracks) < 400, "tracks are forgotten too"
    assert "holds the last" in command("stats", OUTPUT).stderr
    command("check", OUTPUT)
    assert os.listdir() == [OUTPUT]


def test_last_bytes():
    words = [TRACEREEL, "record", "-q", "-o", OUTPUT, "--last", "1MB", SERVICE, "200", "50000"]
    process, most = subprocess.Popen(words), 0
    while process.poll() is None:
        with suppress(FileNotFoundError):
            most = max(most, sum(map(os.path.getsize, os.listdir())))
        time.sleep(0.01)
    assert most < 3_500_000
    assert 400_000 < os.path.getsize(OUTPUT) <= 1_000_000
    trace = whole_trace()
    assert rounds_in(trace)[0] > 100
    assert rounds_in(trace)[-1] == 199
    assert counts(trace)["serve"] == 1


def test_last_survives_the_death_of_program_and_collector():
    process, pid = start_recorded("--last", "100ms", program("obeys"))
    began_ns = time.monotonic_ns()
    for _ in range(2):
        make_calls(process, 1000)
        wait_until_forgotten()
    make_calls(process, 100)
    with trace_so_far() as trace:
        least_ns = trace.metadata["kept_since_ns"] - began_ns
    process.kill()
    process.wait()
    make_calls(process, 77)
    psutil.Process(int(pid)).kill()
    process.stdout.read()
    command("recover", OUTPUT)
    trace = tracereel.open(OUTPUT, strict=True)
    assert counts(trace)["step"] in (77, 177)
    assert last_stack() == ["<module>", "serve"]
    assert zones_named(trace, "serve")[0]["dur_ns"] > least_ns > 10**8
    assert os.listdir() == [OUTPUT]


def test_the_last_window_is_the_programs_even_if_its_end_is_noticed_late():
    process, pid = start_recorded("--last", "500ms", program("obeys"))
    process.send_signal(signal.SIGSTOP)
    print(100, file=process.stdin, flush=True)
    process.stdin.close()
    wait_until(lambda: psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE)
    time.sleep(0.75)  # longer than the window
    process.send_signal(signal.SIGCONT)
    process.wait()
    assert counts(whole_trace())["step"] == 100


def test_snapshots():
    with tracereel.record(OUTPUT), tracereel.zone("all"):
        steps(10)
        assert tracereel.snapshot("a.reel") == "a.reel"
        steps(200)
        subprocess.run([sys.executable, program("work"), "3000"], check=True)
        tracereel.snapshot("b.reel", clear=True)
        steps(400_000)
        tracereel.snapshot("c.reel")
        steps(5)
    traces = [whole_trace(path) for path in ("a.reel", "b.reel", "c.reel", OUTPUT)]
    assert [counts(trace)["step"] for trace in traces] == [10, 3210, 400_000, 400_005]
    query = "select start_ns, finished from zones where name = 'all'"
    around = [trace.sql(query).to_pylist()[0] for trace in traces]
    assert [zone["finished"] for zone in around] == [False, False, False, True]
    assert len({zone["start_ns"] for zone in around}) == 1
    assert_nested(traces[1])


def test_a_snapshot_of_the_last_window():
    with tracereel.record(OUTPUT, last="100ms"):
        steps(1000)
        wait_until_forgotten()
        steps(30)
        tracereel.snapshot("a.reel")
    assert counts(whole_trace("a.reel"))["step"] == 30


def test_a_snapshot_that_fails_clears_nothing():
    with pytest.raises(tracereel.RecordingError, match="nothing is being recorded"):
        tracereel.snapshot("a.reel")
    with tracereel.record(OUTPUT):
        steps(10)
        with pytest.raises(tracereel.FileError, match=r"missing/a\.reel"):
            tracereel.snapshot("missing/a.reel", clear=True)
        with pytest.raises(tracereel.UsageError, match="being written"):
            tracereel.snapshot(OUTPUT)
    assert counts(whole_trace())["step"] == 10
    assert os.listdir() == [OUTPUT]


def test_on_full_drop_never_waits_and_counts_what_it_drops():
    process, _ = start_recorded("--on-full", "drop", "--include", "__main__", program("obeys"))
    process.send_signal(signal.SIGSTOP)
    make_calls(process, 600_000)
    process.send_signal(signal.SIGCONT)
    process.communicate("10\n")
    trace = tracereel.open(OUTPUT)
    (row,) = trace.stats(match="^step$").to_pylist()
    lost = sum(trace.losses["count"].to_pylist())
    assert lost > 300_000
    assert row["count"] + row["unfinished"] + lost == 600_010
    assert len(trace.stalls) == 0


def test_time_in_a_gap_is_nobodys_self_time():
    process, _ = start_recorded("--on-full", "drop", program("naps_in_a_gap"))
    process.send_signal(signal.SIGSTOP)
    print(file=process.stdin, flush=True)
    process.stdout.readline()
    process.send_signal(signal.SIGCONT)
    later_seconds, own_seconds = map(float, process.communicate()[0].split())
    with warnings_said():
        (outer,) = zones_named(tracereel.open(OUTPUT), "outer")
    assert outer["dur_ns"] / 1e9 > later_seconds + 0.6
    assert own_seconds <= outer["self_ns"] / 1e9 < later_seconds + 0.2


@pytest.mark.parametrize("kind", ["python", "native", "gc"])
def test_time_in_a_zone_whose_begin_was_dropped_is_nobodys_self_time(kind):
    if kind == "native":
        compile_library(PROGRAMS / "native_marks.c", "marks.so")
    flags = "--manual", "--gc", "--on-full", "drop"
    process, _ = start_recorded(*flags, program("naps_in_a_dropped_zone"), kind)
    process.send_signal(signal.SIGSTOP)
    print(file=process.stdin, flush=True)
    process.stdout.readline()
    process.send_signal(signal.SIGCONT)
    nap_seconds, own_seconds = map(float, process.communicate()[0].split())
    with warnings_said():
        trace = tracereel.open(OUTPUT)
        (outer,), (steps,) = zones_named(trace, "outer"), trace.stats(match="^step$").to_pylist()
    most_seconds = (outer["dur_ns"] - steps["total_ns"]) / 1e9 - nap_seconds
    assert own_seconds <= outer["self_ns"] / 1e9 <= most_seconds
