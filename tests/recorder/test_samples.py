"""Sampling lines and waits. The programs' own sources and clocks say what is right."""

import json
import os
import signal
import sys
import sysconfig
import textwrap
from collections import Counter
from pathlib import Path

import pytest
from pacing import late_ns, paced, paced_environment, wait_for_looks  # noqa: F401
from support import (
    OUTPUT,
    PROGRAMS,
    TRACEREEL,
    counts,
    program,
    python,
    record,
    run,
    run_recorded,
    start,
    start_recorded,
    wait_until,
    whole_trace,
    zones_named,
)
from test_containers import OWN_PIDS, skip_unless_it_runs
from waiting import trace_so_far

import tracereel
from tracereel._collector.samplers.stacks.thread import SampledThread

MS = 1_000_000
FAST = "--sample-interval", "1ms"
SPIN = """
import time, pace
def spin(seconds, then_looks=5):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass
    for _ in range(then_looks):  # It calls nothing, and so stays the innermost frame.
        looks = pace.looks[0]
        while pace.looks[0] == looks:
            pass
"""
needs_gil = pytest.mark.skipif(sysconfig.get_config_var("Py_GIL_DISABLED"), reason="has no GIL")


def write(source, name="job.py"):
    Path(name).write_text(SPIN + textwrap.dedent(source))
    return name


def line_of(path, marker):
    lines = Path(path).read_text().splitlines()
    [number] = [n for n, line in enumerate(lines, 1) if line.endswith(f"# {marker}")]
    return number


def samples_of(trace):
    """Each row, with the names of its thread, its frames and its holder."""
    tracks, sites = trace.tracks["name"].to_pylist(), trace.sites["name"].to_pylist()
    found = trace.samples.to_pylist()
    for row in found:
        row["thread"], row["names"] = tracks[row["track"]], [sites[id_] for id_ in row["stack"]]
        row["holder"] = None if row["holder_site"] is None else sites[row["holder_site"]]
        row["holder_thread"] = None if row["holder_track"] is None else tracks[row["holder_track"]]
    return found


def weights_by_line(trace, function):
    found = Counter()
    for row in samples_of(trace):
        if function in row["names"]:
            found[row["lines"][row["names"].index(function)]] += row["weight_ns"]
    return found


def sampled_functions(trace):
    return {name for row in samples_of(trace) for name in row["names"]}


def test_each_line_has_the_share_that_the_programs_own_clock_gives():
    job = write("""
        def job():
            times = [time.perf_counter()]
            times.append((sum(range(3_000_000)), time.perf_counter())[1])  # adds
            times.append((time.sleep(0.1), time.perf_counter())[1])  # sleeps
            times.append((spin(0.2), time.perf_counter())[1])  # calls
            return [b - a for a, b in zip(times, times[1:])]
        pace.wait_for_looks()
        print([sum(column) for column in zip(job(), job(), job())])
    """)
    clocked = json.loads(run_recorded(*FAST, job).stdout)
    found = weights_by_line(whole_trace(), "job")
    error = 0.08 * sum(clocked) + late_ns() / 1e9
    for marker, seconds in zip(("adds", "sleeps", "calls"), clocked, strict=True):
        assert found[line_of(job, marker)] / 1e9 == pytest.approx(seconds, abs=error)


def test_a_program_with_the_samplers_period_is_found_at_all_its_lines():
    job = write("""
        def until(fraction):
            while (time.monotonic_ns() % 2_000_000 < 1_000_000) == fraction:
                pass
        def job():
            began, in_first = time.perf_counter(), 0
            for _ in range(500):
                in_first += -time.perf_counter() + (until(True), time.perf_counter())[1]  # first
                until(False)
            print(in_first / (time.perf_counter() - began))  # Half, unless it lacks a CPU.
        pace.wait_for_looks()
        job()
    """)
    share = float(run_recorded("--sample-interval", "2ms", job).stdout)
    found = weights_by_line(whole_trace(), "job")
    error = 0.2 + late_ns() / found.total()
    assert found[line_of(job, "first")] / found.total() == pytest.approx(share, abs=error)


def test_samples_are_taken_by_default_and_have_the_sites_of_zones():
    trace = record(write("pace.wait_for_looks()\nspin(0.4)"))
    [zone], sampling = zones_named(trace, "spin"), trace.metadata["sampling"]
    inside = [row for row in samples_of(trace) if row["names"] == ["spin", "<module>"]]
    assert {(row["stack"][0], row["track"]) for row in inside} == {(zone["site"], zone["track"])}
    error_ns = 0.3 * zone["dur_ns"] + late_ns()
    assert sum(row["weight_ns"] for row in inside) == pytest.approx(zone["dur_ns"], abs=error_ns)
    assert all(-MS < row["ts_ns"] - zone["start_ns"] < zone["dur_ns"] + MS for row in inside)
    assert sampling["interval_ns"] == 10 * MS
    assert sampling["taken"] == sum(trace.samples["count"].to_pylist())


@pytest.mark.parametrize("option", ["--no-samples", "--manual"])
def test_some_options_take_no_samples(option):
    trace = record(
        option, write("import tracereel\ntracereel.message('m')\nspin(0.1, then_looks=0)")
    )
    assert not trace.samples
    assert "sampling" not in trace.metadata


def test_a_recording_without_calls_can_ask_for_samples():
    job = write("import tracereel\nwith tracereel.zone('z'): spin(0)")
    assert "spin" in sampled_functions(record("--manual", *FAST, job))


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--sample-interval", "1us"], "from 100us to 60s"), (["--no-samples", *FAST], "contradict")],
)
def test_bad_options_are_refused(options, cause):
    assert cause in run_recorded(*options, write(""), status=2).stderr


@pytest.fixture(scope="module")
def last_waits(tmp_path_factory):
    """For each thread, the wait that it was in once all had blocked."""
    folder = tmp_path_factory.mktemp("waits")
    said = run_recorded(program("waits_in_every_way"), cwd=folder, env=paced_environment()).stdout
    rows = sorted(samples_of(whole_trace(folder / OUTPUT)), key=lambda row: row["ts_ns"])
    return {row["thread"]: row for row in rows if row["ts_ns"] < int(said)}


@pytest.mark.parametrize(
    ("thread", "reason"),
    [
        ("sleeps", "sleep"),
        ("selects_nothing", "sleep"),
        ("receives", "io"),
        ("selects_a_pipe", "io"),
        ("awaits_a_child", "other"),
        ("awaits_an_event", "lock"),
        ("awaits_an_item", "lock"),
        ("awaits_a_thread", "lock"),
        ("awaits_room", "lock"),
        ("awaits_a_permit", "lock"),
        ("awaits_a_task", "lock"),
    ],
)
def test_a_wait_has_its_reason_and_only_a_mutex_has_a_lock(last_waits, thread, reason):
    row = last_waits[thread]
    assert (row["reason"], row["waiting"], row["lock"], row["holder"]) == (reason, True, None, None)
    assert thread in row["names"]


@pytest.mark.parametrize(
    ("thread", "holding_thread", "function", "marker"),
    [
        ("wants_plain", "holds_plain", "holds_plain", "inside plain"),
        ("acquires_plain", "holds_plain", "holds_plain", "inside plain"),
        ("wants_condition", "holds_condition", "holds_condition", "inside condition"),
        ("wants_its_own", "wants_its_own", "wants_its_own", "inside own"),
        ("wants_reentrant", "holds_reentrant", "hold", None),
        ("wants_native", "holds_native", "hold", None),
        ("wants_unnamed", None, None, None),
        ("wants_shared", None, None, None),
    ],
)
def test_a_mutex_has_its_holder(last_waits, thread, holding_thread, function, marker):
    row = last_waits[thread]
    assert (row["reason"], row["holder_thread"], row["holder"]) == (
        "lock",
        holding_thread,
        function,
    )
    assert row["lock"]
    if marker:
        assert row["holder_line"] == line_of(program("waits_in_every_way"), marker)


def test_each_mutex_has_a_number_of_its_own(last_waits):
    locks = {thread: row["lock"] for thread, row in last_waits.items() if row["lock"]}
    assert locks.pop("acquires_plain") == locks["wants_plain"]
    assert len(set(locks.values())) == len(locks) == 7


def test_the_wait_for_threads_at_the_exit_is_for_no_mutex():
    job = write("""
        import threading
        def outlast():
            pace.wait_until_other_threads_block()
            pace.wait_for_looks()
        threading.Thread(target=outlast).start()
    """)
    rows = [row for row in samples_of(record(job)) if row["names"][0] == "_shutdown"]
    assert {row["lock"] for row in rows} == {None}


def test_gevents_idle_threads_wait_for_no_mutex():
    pytest.importorskip("gevent")
    job = write("""
        import gevent
        gevent.get_hub().threadpool.apply(int)
        pace.wait_until_other_threads_block()
        pace.wait_for_looks()
    """)
    rows = [row for row in samples_of(record(job)) if "_Condition.wait" in row["names"]]
    assert {row["lock"] for row in rows if row["reason"] == "lock"} == {None}


def test_a_thread_that_ends_long_before_the_next_look_keeps_its_last_wait():
    job = write("""
        import os, threading
        def nap(gate): gate.acquire()
        gates = [threading.Semaphore(0) for _ in range(8)]
        for gate in gates:
            threading.Thread(target=nap, args=[gate]).start()
        pace.wait_until_other_threads_block()
        print(time.monotonic_ns())
        pace.wait_for_looks()
        for gate in gates:
            gate.release()
            for _ in range(4):  # Each child that begins or ends brings on a round.
                os.waitpid(os.fork() or os._exit(0), 0)
                time.sleep(0.02)
    """)
    blocked_ns = int(run_recorded("--sample-interval", "200ms", job).stdout)
    rows = [row for row in samples_of(whole_trace()) if "nap" in row["names"]]
    assert len({row["track"] for row in rows if row["last_ns"] > blocked_ns}) == 8


@needs_gil
def test_a_wait_for_the_gil_names_its_holder():
    job = write("""
        import sys, threading
        gate = threading.Lock()
        def victim():
            gate.acquire()
        sys.setswitchinterval(10)
        with gate:
            threading.Thread(target=victim, name="starved").start()
            pace.wait_until_other_threads_block()
        spin(0.4)
    """)
    rows = [row for row in samples_of(record(job)) if row["thread"] == "starved"]
    waits = {(row["reason"], row["names"][0], row["holder_thread"], row["holder"]) for row in rows}
    assert ("gil", "victim", "MainThread", "spin") in waits


@needs_gil
def test_a_waiter_that_has_got_the_lock_and_lacks_the_gil_is_its_holder():
    job = write("""
        import sys, threading
        lock = threading.Lock()
        def wants():
            with lock:
                pass
        sys.setswitchinterval(10)
        with lock:
            for _ in range(2):
                threading.Thread(target=wants).start()
            pace.wait_until_other_threads_block()
            pace.wait_for_looks(3)
        spin(0.4)
    """)
    rows = [row for row in samples_of(record(job)) if row["lock"]]
    assert {"<module>", "wants"} <= {row["holder"] for row in rows}


def test_processes_that_share_one_cpu_wait_for_it():
    job = write("""
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        pace.wait_for_looks()
        children = [os.fork(), os.fork()]
        before = time.thread_time(), time.perf_counter()
        spin(1, then_looks=0)
        share = (time.thread_time() - before[0]) / (time.perf_counter() - before[1])
        os.write(1, f"{share} ".encode())
        for child in children[1:] if not children[0] else children:
            if child and children[1]:
                os.waitpid(child, 0)
    """)
    ran = list(map(float, run_recorded(job).stdout.split()))
    by_reason = Counter()
    for row in samples_of(whole_trace()):
        if row["names"][0] == "spin":
            by_reason[row["reason"]] += row["weight_ns"]
    assert set(by_reason) == {None, "cpu"}
    error = 0.15 + late_ns() / 1e9
    assert by_reason[None] / by_reason.total() == pytest.approx(sum(ran) / 4, abs=error)


def test_a_sleeper_that_wakes_to_a_busy_cpu_waits_for_it():
    job = write("""
        import os
        cpus = os.sched_getaffinity(0)
        os.sched_setaffinity(0, [min(cpus)])
        if child := os.fork():
            spin(1)
            os.sched_setaffinity(child, cpus)
            os.wait()  # On a busy machine, it takes long even to end.
        else:
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
            end = time.monotonic() + 1
            while time.monotonic() < end:
                time.sleep(0.005)  # sleeps
            os._exit(0)
    """)
    by_reason = Counter()
    for row in samples_of(record(*FAST, job)):
        if row["lines"][0] == line_of(job, "sleeps"):
            by_reason[row["reason"]] += row["weight_ns"]
    assert by_reason[None] < 0.15 * by_reason.total() + late_ns()


def test_a_thread_that_ends_keeps_its_last_samples():
    job = write("""
        import threading
        pace.wait_for_looks()
        for _ in range(8):
            threading.Thread(target=spin, args=(0.1, 0)).start()
            threading.Thread(target=time.sleep, args=(9,), daemon=True).start()  # Now the newest.
            time.sleep(0.15)
    """)
    trace = record(job)
    clocked_ns = sum(zone["dur_ns"] for zone in zones_named(trace, "spin"))
    error_ns = 0.25 * clocked_ns + late_ns()
    assert weights_by_line(trace, "spin").total() == pytest.approx(clocked_ns, abs=error_ns)


def test_an_idle_thread_takes_a_few_rows():
    job = write("""
        import threading
        def idle(): time.sleep(100)
        for _ in range(40):
            threading.Thread(target=idle, daemon=True).start()
        pace.wait_for_looks()
        time.sleep(1.2)
        pace.wait_for_looks()
    """)
    rows = samples_of(record(*FAST, job))
    rows = [row for row in rows if (row["names"][0], row["reason"]) == ("idle", "sleep")]
    assert len(rows) <= 40 * 5
    assert sum(row["weight_ns"] for row in rows) > 40 * (1000 * MS - late_ns())


def test_a_hang_can_be_read_while_it_lasts_and_a_killed_program_has_its_last_line():
    job = write("""
        import os
        def hang():
            print(os.getpid(), flush=True)
            time.sleep(100)  # hangs
        hang()
    """)
    process, pid = start_recorded(job)

    def has_hung():
        with trace_so_far() as trace:
            return weights_by_line(trace, "hang")[line_of(job, "hangs")] > 200 * MS

    wait_until(has_hung)
    os.kill(int(pid), signal.SIGKILL)
    process.communicate()
    last = max(samples_of(tracereel.open(OUTPUT)), key=lambda row: row["last_ns"])
    assert (last["names"][0], last["lines"][0]) == ("hang", line_of(job, "hangs"))


def test_excluded_code_and_pauses_have_no_samples():
    write("", "library.py")
    job = write("""
        import library, tracereel
        def shown():
            library.spin(0.05)  # calls
        def paused():
            spin(0.05)
        tracereel.pause()
        pace.wait_for_looks()
        paused()
        pace.wait_for_looks()
        tracereel.resume()
        shown()
    """)
    trace = record("--exclude", "library", *FAST, job)
    assert not sampled_functions(trace) & {"spin", "paused"}
    assert weights_by_line(trace, "shown").most_common(1)[0][0] == line_of(job, "calls")


def test_a_recording_in_code_has_the_frames_that_were_running_and_so_has_a_snapshot():
    job = write("""
        import tracereel
        def main():
            with tracereel.record("run.reel", sample_interval="1ms"):
                pace.wait_for_looks()
                spin(0.3)  # first
                tracereel.snapshot("first.reel", clear=True)
                spin(0.3)  # second
        main()
    """)
    assert python(job).stderr == ""
    first, second = (weights_by_line(whole_trace(p), "main") for p in ("first.reel", OUTPUT))
    assert first[line_of(job, "first")] > 100 * MS
    assert second[line_of(job, "second")] > 100 * MS
    assert line_of(job, "first") not in second


def test_threads_that_hung_before_the_recording_have_samples_and_idle_ones_have_no_track():
    job = write("""
        import threading, tracereel
        lock, is_held = threading.Lock(), threading.Event()
        def holds():
            with lock:
                is_held.set()
                time.sleep(100)
        def wants():
            is_held.wait()
            lock.acquire()
        def loops():
            while True:
                pass
        def idles():
            time.sleep(100)
        for target in (holds, wants, idles, loops):
            pace.wait_until_other_threads_block()
            threading.Thread(target=target, daemon=True).start()
        with tracereel.record("run.reel"):
            pace.wait_for_looks(10)
    """)
    assert python(job).stderr == ""
    rows = samples_of(whole_trace())
    tracks = {name: row["track"] for row in rows for name in row["names"]}
    assert len({tracks[name] for name in ("<module>", "holds", "wants", "loops")}) == 4
    assert {row["holder_track"] for row in rows if row["lock"]} == {tracks["holds"]}
    assert "idles" not in tracks


def test_a_later_capture_has_its_holders_on_its_own_tracks():
    job = write("""
        import threading
        lock = threading.Lock()
        with lock:
            threading.Thread(target=lambda: lock.acquire(), daemon=True).start()
            print("hung", flush=True)
            input()
    """)
    process, _ = start(TRACEREEL, "record", "--listen", "127.0.0.1:0", "-o", "all.reel", job)
    try:
        address = process.stderr.readline().split()[2].rstrip(";")
        for _ in range(2):
            tracereel.capture(address, OUTPUT, seconds=0.01, on_start=lambda: wait_for_looks(5))
    finally:
        process.communicate("\n", timeout=60)
    rows = samples_of(tracereel.open(OUTPUT))
    assert {row["holder_thread"] for row in rows if row["lock"]} == {"MainThread"}


def test_the_last_stretch_keeps_its_samples():
    job = write("def early(): spin(0.5)\ndef late(): spin(1.5)\nearly()\nlate()")
    trace = record("--last", "500ms", job)
    assert "early" not in sampled_functions(trace)
    assert 300 * MS - late_ns() < weights_by_line(trace, "late").total() < 1200 * MS + late_ns()


def test_a_greenlets_samples_are_on_its_track():
    pytest.importorskip("greenlet")
    job = write("""
        import greenlet
        def one():
            for _ in range(5):
                spin(0.03)
                second.switch()
        def two():
            while True:
                spin(0.03)
                first.switch()
        first, second = greenlet.greenlet(one), greenlet.greenlet(two)
        first.switch()
    """)
    trace = record(*FAST, job)
    for name in ("one", "two"):
        tracks = [row["track"] for row in samples_of(trace) if row["names"] == ["spin", name]]
        [its_track] = {zone["track"] for zone in zones_named(trace, name)}
        assert tracks.count(its_track) > 0.9 * len(tracks)  # One may be taken during a switch.


def test_a_very_deep_stack_keeps_its_innermost_frames():
    job = write("""
        import sys
        sys.setrecursionlimit(5000)
        def descend(depth):
            return descend(depth - 1) if depth else spin(0.1)
        descend(3000)
    """)
    stacks = {tuple(row["names"]) for row in samples_of(record(job)) if "spin" in row["names"]}
    assert stacks == {("spin", *["descend"] * 1023, "(outer frames)")}


@pytest.mark.skipif(sys.version_info < (3, 12), reason="it needs Python 3.12")
def test_frames_that_are_read_as_a_ring_are_no_deep_stack():
    """A torn read can give one. This ring has the frame that Python adds for a call from C."""
    job = write("""
        import ctypes, sys, time
        def address(frame):
            return ctypes.c_size_t.from_address(id(frame) + object.__basicsize__ + 8).value
        def inner(_):
            caller_of_outer = ctypes.c_size_t.from_address(address(sys._getframe(2)) + 8)
            true_caller, caller_of_outer.value = caller_of_outer.value, address(sys._getframe())
            time.sleep(0.2)
            caller_of_outer.value = true_caller
        def middle(): list(map(inner, [0]))
        def outer(): middle()
        outer()
    """)
    assert "(outer frames)" not in record("--hook", "monitoring", job).sites["name"].to_pylist()


def test_code_that_takes_the_address_of_freed_code_has_its_own_name():
    job = write("""
        for name in ("aaa", "bbb", "żółw", "龜龜龜", "\\N{GOTHIC LETTER AHSA}"):
            scope = {"spin": spin}
            exec(compile(f"def {name}(): spin(0.02)", f"{name}\\udcff.py", "exec"), scope)
            scope.pop(name)()
    """)
    trace = record(*FAST, job)
    for name in ("aaa", "bbb", "żółw", "龜龜龜", "\N{GOTHIC LETTER AHSA}"):
        [zone] = zones_named(trace, name)
        middle = range(zone["start_ns"] + MS, zone["start_ns"] + zone["dur_ns"] - MS)
        callers = {row["stack"][1] for row in samples_of(trace) if row["ts_ns"] in middle}
        assert callers == {zone["site"]}


def test_very_short_calls_keep_their_time():
    """Both functions do the same work, and one of them is called from the other."""
    work = "x * x % 7 + x * x % 11 + x * x % 13 + x * x % 17 + x * x % 19 + x * x % 23"
    job = write(f"""
        def callee(x):
            y = {work}  # in the callee
            return y
        def caller():
            enough = pace.looks[0] + 400
            while pace.looks[0] < enough:
                for x in range(1000, 3000):
                    y = {work}  # in the caller
                    callee(x)
        caller()
    """)
    inner = Counter()
    for _ in range(5):  # The shares vary more between processes than within one.
        trace = record("--sample-interval", "500us", "--min-duration", "1ms", job)
        inner.update(row["lines"][0] for row in samples_of(trace) if not row["waiting"])
    ratio = inner[line_of(job, "in the callee")] / inner[line_of(job, "in the caller")]
    assert 0.6 < ratio < 2


def test_a_process_in_another_pid_namespace_is_sampled():
    skip_unless_it_runs(*OWN_PIDS)
    job = write("""
        import threading
        def nap():
            for _ in pace.until_seen(5):
                time.sleep(0.03)
        threading.Thread(target=nap).start()
    """)
    trace = record("--", *OWN_PIDS, sys.executable, job)
    assert "sleep" in {row["reason"] for row in samples_of(trace) if row["names"][0] == "nap"}


@pytest.mark.parametrize("in_code", [False, True])
def test_where_reading_is_denied_the_rest_is_recorded_and_one_line_says_why(in_code):
    run("cc", PROGRAMS / "denies_a_call.c", "-o", "denied")
    if run("./denied", "/bin/true", status=None).returncode:
        pytest.skip("this machine has no seccomp")
    starter = [sys.executable, program("in_code"), "{}"]
    starter = starter if in_code else [TRACEREEL, "record", "--quiet", "-o", OUTPUT]
    [line] = run("./denied", *starter, write("spin(0)")).stderr.splitlines()
    trace = whole_trace()
    assert "process_vm_readv: Operation not permitted" in line
    assert "SYS_PTRACE" in line
    assert trace.metadata["sampling"]["refusal"] in line
    assert (counts(trace)["spin"], len(trace.samples)) == (1, 0)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_change_of_user_is_a_refusal_only_while_the_process_is_recorded(is_recorded):
    without_ptrace = "setpriv", "--bounding-set=-sys_ptrace"
    skip_unless_it_runs(*without_ptrace)
    change = 'os.execvp("setpriv", ["setpriv", "--reuid=65534", "sleep", "0.5"])'
    change = "os.setuid(65534)\ntime.sleep(1)" if is_recorded else change
    job = write(f"import os\nspin(0)\n{change}")
    said = run(*without_ptrace, TRACEREEL, "record", "--quiet", "-o", OUTPUT, *FAST, job).stderr
    assert ("has changed its user" in said) == is_recorded
    assert "spin" in sampled_functions(whole_trace())


def test_the_files_of_a_thread_that_is_ending_are_no_refusal(tmp_path):
    (tmp_path / "stat").write_text("7 (python) Z")
    assert SampledThread(0, 0).open_files(str(tmp_path)) is None
    (tmp_path / "exe").symlink_to(sys.executable)
    assert isinstance(SampledThread(0, 0).open_files(str(tmp_path)), FileNotFoundError)
