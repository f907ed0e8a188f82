"""What is left when the program, the collector or the disk gives out."""

import os
import resource
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
from in_process import command, command_json
from support import (
    OUTPUT,
    assert_nested,
    cli,
    counts,
    program,
    python,
    run_recorded,
    start,
    start_recorded,
    wait_until,
    whole_trace,
    zones_named,
)
from waiting import trace_so_far

import tracereel

DEATHS = {"SIGKILL": -9, "SIGTERM": -15, "segfault": -11, "_exit": 3}


def make_calls(process, count):
    print(count, file=process.stdin, flush=True)
    assert process.stdout.readline() == "done\n"


def steps_so_far():
    with trace_so_far() as trace:
        return counts(trace)["step"]


def kill_and_wait(pid):
    process = psutil.Process(int(pid))
    process.kill()
    wait_until(lambda: not psutil.pid_exists(process.pid) or is_zombie(process))


def is_zombie(process):
    """Its first thread is one while the others are still ending, and hold its files."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True


def last_stack():
    return [zone["name"] for zone in command_json("info", OUTPUT)["unfinished"]]


def assert_shows_the_death():
    assert counts(whole_trace())["step"] == 50_000
    assert last_stack()[-3:] == ["outer", "last words", "inner"]
    assert "goodbye" in command("info", OUTPUT).stdout.partition("Still running on MainThread")[2]


@pytest.mark.parametrize("how", DEATHS)
def test_the_program_dies_under_the_command(how, pools):
    result = cli("record", "-o", OUTPUT, program("dies"), how, status=DEATHS[how])
    assert "outer > last words > inner" in result.stderr
    assert_shows_the_death()
    assert not os.listdir(pools)


@pytest.mark.parametrize("how", DEATHS)
def test_the_program_dies_under_the_api(how, pools):
    python(program("dies"), how, OUTPUT, status=DEATHS[how])
    wait_until(lambda: not os.listdir(pools))
    assert_shows_the_death()


def test_a_crash_is_not_overwritten_by_the_next_run():
    run_recorded(program("dies"), "SIGKILL", status=-9)
    crash = Path(OUTPUT).read_bytes()
    assert "run.1.reel" in run_recorded("-c", "pass").stderr
    assert Path(OUTPUT).read_bytes() == crash
    whole_trace("run.1.reel")


def test_a_recording_is_read_while_it_is_written():
    process, _ = start_recorded(program("obeys"))
    make_calls(process, 1234)
    wait_until(lambda: steps_so_far() == 1234)
    result = command("info", OUTPUT)
    assert "still being written" in result.stderr + result.stdout
    assert "serve" in result.stdout
    assert "still being written" in command("recover", OUTPUT, status=2).stderr
    process.communicate("1\n")
    assert counts(whole_trace())["step"] == 1235


def test_a_stuck_call_has_its_length_so_far():
    def has_lasted_a_second():
        """At every look, the file is less than a second behind."""
        least_ns = time.monotonic_ns() - began_ns - 10**9
        with trace_so_far() as trace:
            (serve,) = zones_named(trace, "serve")
        assert least_ns < serve["dur_ns"] <= time.monotonic_ns() - serve["start_ns"]
        return serve["dur_ns"] > 10**9

    process, _ = start_recorded(program("obeys"))
    began_ns = time.monotonic_ns()
    make_calls(process, 1)
    wait_until(steps_so_far)
    wait_until(has_lasted_a_second)
    process.communicate()


@pytest.mark.parametrize("calls_before", [0, 700_000])
def test_recover_finishes_the_file_after_both_are_killed(calls_before, pools):
    process, pid = start_recorded(program("obeys"))
    make_calls(process, calls_before)
    wait_until(lambda: steps_so_far() == calls_before)
    kill_and_wait(process.pid)
    make_calls(process, 60_000)
    kill_and_wait(pid)

    assert "recover" in command("stats", OUTPUT).stderr
    command("check", OUTPUT, status=1)
    cli("recover", OUTPUT)
    command("check", OUTPUT)
    trace = whole_trace()
    assert counts(trace)["step"] == calls_before + 60_000
    assert last_stack() == ["<module>", "serve"]
    assert not os.listdir(pools)
    if not calls_before:
        assert_nested(trace)


def test_recover_says_that_the_program_was_still_running():
    process, _ = start_recorded(program("obeys"))
    process.kill()
    process.wait()  # With the session gone, the program would take a zombie for a slow collector.
    make_calls(process, 500)
    assert "still running" in command("recover", OUTPUT).stderr
    assert process.communicate("1000000\n")[0] == "done\n"
    assert counts(tracereel.open(OUTPUT, strict=True))["step"] == 500


def test_recover_after_the_pools_are_gone_too(pools):
    process, pid = start_recorded(program("obeys"))
    make_calls(process, 500)
    wait_until(lambda: steps_so_far() == 500)
    kill_and_wait(process.pid)
    kill_and_wait(pid)
    pools.rename(pools.with_name(f"{pools.name}-gone"))
    command("recover", OUTPUT)
    trace = tracereel.open("run.recovered.reel", strict=True)
    assert counts(trace)["step"] == 500
    assert [zone["finished"] for zone in zones_named(trace, "serve")] == [False]
    assert len(trace.losses) == 1


def test_the_program_outlives_its_collector_and_the_user_is_told_once():
    process, _ = start_recorded(program("obeys"))
    kill_and_wait(process.pid)
    output, errors = process.communicate("1000000\n1000000\n")
    assert output == "done\ndone\n"
    assert errors.count("\n") == errors.count("the collector has died") == 1
    command("recover", OUTPUT)
    trace = tracereel.open(OUTPUT)
    assert 200_000 < counts(trace)["step"] < 2_000_000
    assert len(trace.losses), (
        "the calls after the pool filled are missing, and the file must say so"
    )


def test_a_stopped_collector_costs_a_bounded_wait_and_a_counted_loss():
    process, _ = start_recorded(program("obeys"))
    process.send_signal(signal.SIGSTOP)
    make_calls(process, 600_000)
    process.send_signal(signal.SIGCONT)
    _, errors = process.communicate("10\n")
    trace = tracereel.open(OUTPUT)
    (step,) = trace.stats(match="^step$").to_pylist()
    lost = sum(trace.losses["count"].to_pylist())
    assert 300_000 < lost <= 600_010 - step["count"] - step["unfinished"] + 10
    assert lost >= 600_010 - step["count"] - step["unfinished"]
    assert "lost" in errors
    assert "lost" in command("stats", OUTPUT).stderr


@pytest.mark.parametrize("in_code", [False, True])
def test_the_disk_fills(in_code):
    if in_code:
        process, _ = start(sys.executable, program("obeys"), OUTPUT)
        (collector,) = (
            p
            for p in psutil.process_iter(["cwd", "cmdline"])
            if p.info["cwd"] == os.getcwd() and "-P" in p.info["cmdline"]
        )
    else:
        collector = process = start_recorded(program("obeys"))[0]
    resource.prlimit(collector.pid, resource.RLIMIT_FSIZE, (50_000, 50_000))
    output, errors = process.communicate("2000000\n2000000\n")
    assert (process.returncode, output) == (0, "done\ndone\n")
    assert errors.count("\n") == errors.count("run.reel: cannot write: File too large") == 1
    command("recover", OUTPUT, "-o", "saved.reel")
    saved = tracereel.open("saved.reel", strict=True)
    assert counts(saved)["step"] > 200_000
    assert len(saved.losses)


def test_a_disk_that_is_full_at_the_start():
    result = cli("record", "-o", "/dev/full", "-c", "print('ran')")
    assert result.stdout == "ran\n"
    assert result.stderr.count("\n") == result.stderr.count("No space left") == 1


def test_no_room_for_a_pool(monkeypatch):
    monkeypatch.setenv("TRACEREEL_POOL_DIR", "/dev/null/pools")
    result = run_recorded("-c", "print('ran')")
    assert result.stdout == "ran\n"
    assert "running untraced" in result.stderr


@pytest.mark.parametrize("in_code", [False, True])
def test_fork_inside_a_zone_leaves_the_parent_whole(in_code):
    if in_code:
        python(program("fork_inside_a_zone"), OUTPUT)
    else:
        run_recorded(program("fork_inside_a_zone"))
    trace = whole_trace()
    found = counts(
        trace, match="^(in_parent|in_child|around)", thread=trace.tracks["tid"][0].as_py()
    )
    assert found == {"in_parent": 300_000, "around the fork": 1}


@pytest.mark.parametrize("shuts_down", [True, False])
def test_sigterm_is_no_crash_if_uvicorn_shuts_down_first(shuts_down):
    pytest.importorskip("uvicorn")
    code = f"""
import signal, uvicorn
async def app(scope, receive, send):
    if not {shuts_down}:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    print(flush=True)
uvicorn.run(app, host="127.0.0.1", port=0, log_level="error")
"""
    process, _ = start_recorded("--quiet", "-c", code)
    process.terminate()
    process.communicate(timeout=60)
    assert process.returncode == -signal.SIGTERM
    assert whole_trace().metadata["ending"]["clean"] == shuts_down
    run_recorded("-c", "pass")
    assert Path("run.1.reel").exists() != shuts_down
