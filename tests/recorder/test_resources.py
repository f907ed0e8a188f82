"""Context switches and metrics."""

import errno
import mmap
import os
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from in_process import command
from support import (
    OUTPUT,
    counts,
    end_of,
    program,
    record,
    record_in_code,
    run_recorded,
    start,
    whole_trace,
)

from tracereel._collector.samplers import _perf, metrics, switches

MS = 10**6
MOCKS = Path(__file__).parents[1] / "mocks"


@pytest.fixture(autouse=True)
def mock_nvml(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(MOCKS))


def perf_is_allowed():
    try:
        os.close(_perf.open_event(0, 0, False, 4096, idle=True))
    except OSError:
        return False
    return True


needs_perf = pytest.mark.skipif(not perf_is_allowed(), reason="this machine denies perf_event_open")


@needs_perf
@pytest.mark.parametrize("in_code", [False, True])
def test_working_is_told_from_waiting(in_code):
    if in_code:
        trace = record_in_code("works_and_waits", switches=True)
    else:
        trace = record("--switches", program("works_and_waits"))
    rows = {row["name"]: row for row in trace.stats().to_pylist()}
    # The thread's own clock says how long it spun. A host may steal time, which only adds to ours.
    assert rows["spin"]["on_cpu_ns"] > 190 * MS
    for name, slept in {"nap": 300, "thread_nap": 200, "child_nap": 200}.items():
        assert rows[name]["off_cpu_ns"] > 0.9 * slept * MS
        assert rows[name]["on_cpu_ns"] + rows[name]["off_cpu_ns"] == rows[name]["total_ns"]
    naps = """select count(*) from switches s join zones z on z.track = s.track and z.name = 'nap'
              where s.start_ns between z.start_ns and z.start_ns + z.dur_ns
              and not preempted and s.dur_ns > 25e6"""
    assert trace.sql(naps)[0][0].as_py() >= 10
    assert "off_cpu" in command("stats", OUTPUT).stdout


@needs_perf
def test_forgotten_waiting_does_not_become_work():
    code = "import time\ndef nap():\n    for _ in range(150): time.sleep(0.01)\nnap()"
    (nap,) = record("--switches", "--last", "300ms", "-c", code).stats(match="^nap$").to_pylist()
    assert nap["on_cpu_ns"] < nap["off_cpu_ns"] < nap["total_ns"] * 0.7


@needs_perf
@pytest.mark.parametrize("goes_on", [False, True])
def test_a_full_ring_is_a_loss_and_makes_up_no_wait(goes_on, monkeypatch, request):
    """The kernel tells of a loss only with its next record, of which there may be none."""
    monkeypatch.setattr(switches, "_RING_BYTES", mmap.PAGESIZE)
    tables = Mock()
    request.addfinalizer(partial(os.sched_setaffinity, 0, os.sched_getaffinity(0)))
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    sampler = switches.Switches(tables, None)
    request.addfinalizer(sampler.close)
    naps = f"for _ in range({mmap.PAGESIZE // 4}): time.sleep(1e-5)"
    child, _ = start(sys.executable, "-c", f"import time\n{naps}\nprint(flush=True); input()")
    thread = SimpleNamespace(track={"id": 0, "tid": child.pid}, outer_tid=child.pid)
    threads = SimpleNamespace(recent=lambda: {1: thread})
    processes = [SimpleNamespace(state=SimpleNamespace(start_ns=0), threads=threads)]
    awake_ns = time.monotonic_ns()
    if goes_on:
        sampler.sample(processes, awake_ns, is_last=False)
    child.communicate("\n")
    sampler.sample(processes, time.monotonic_ns(), is_last=True)
    loss = tables.add_loss.call_args_list[0]
    (_, start_ns, end_ns), count = loss.args, loss.kwargs.get("count")
    assert start_ns < awake_ns < end_ns
    assert count > mmap.PAGESIZE // 8 if goes_on else count is None
    waits = [call.kwargs for call in tables.add.call_args_list]
    assert waits
    assert not [w for w in waits if w["start_ns"] < end_ns and start_ns < end_of(w)]


def test_the_rest_is_recorded_where_switches_are_denied(monkeypatch):
    """The collector starts in a Python whose `perf_event_open` fails as it does in Docker."""
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(
        "from tracereel._collector.samplers import _perf\n"
        "def refuse(*args, **keywords): raise OSError(1, 'Operation not permitted')\n"
        "_perf.open_event = refuse\n"
    )
    monkeypatch.setenv("PYTHONPATH", "site")
    (line,) = run_recorded("--switches", program("work"), 5).stderr.splitlines()
    assert "Operation not permitted" in line
    assert "perf_event_paranoid" in line
    assert counts(whole_trace())["step"] == 5
    assert "--switches" in command("stats", OUTPUT, "--sort", "off_cpu", status=2).stderr


def test_a_strict_kernel_is_named_as_the_cause(monkeypatch):
    Path("level").write_text("4\n")
    monkeypatch.setattr(switches, "_PARANOIA", "level")
    assert "is 4; set it to 2" in switches.explain_refusal(OSError(errno.EACCES, "Denied"))


def test_metrics():
    trace = record("--metrics", "--metrics-interval", "20ms", program("uses_resources"))
    query = """select c.name, min(value), max(value), count(*), any_value(unit) from counters c
               join tracks t on t.id = track where t.kind = 'process' group by all"""
    found = {name: rest for name, *rest in zip(*trace.sql(query).to_pydict().values(), strict=True)}
    assert 200e6 < found["rss"][1] < 400e6
    assert found["rss"][3] == "bytes"
    assert found["threads"][:2] == [1, 4]
    assert 30e6 <= found["bytes_written"][1] < 31e6
    assert 50e6 <= found["bytes_read"][1] < 55e6
    assert found["cpu"][0] < 5 < 30 < found["cpu"][1] < 200
    assert found["rss"][2] > 10


def test_a_stall_of_the_collector_between_the_two_clocks_makes_up_no_load(monkeypatch):
    """The process always has one whole CPU."""
    now_ns, stalls_ns = 0, iter([0, 0, 300 * MS, 0, 0])

    def cpu_ns(pid):
        nonlocal now_ns
        reading_ns, now_ns = now_ns, now_ns + next(stalls_ns)
        return reading_ns

    monkeypatch.setattr(metrics, "time", SimpleNamespace(monotonic_ns=lambda: now_ns))
    monkeypatch.setattr(metrics, "procfs", SimpleNamespace(cpu_ns=cpu_ns))
    meter, loads = metrics._ProcessMeter(Mock(), os.getpid(), Mock()), []
    for _ in range(5):
        now_ns += 20 * MS
        loads += [value for name, value, _ in meter.read() if name == "cpu"]
    assert loads == [100] * 3


def test_each_child_is_sampled():
    trace = record("--metrics", program("works_and_waits"))
    query = "select count(distinct pid) from counters c join tracks t on t.id = track"
    assert trace.sql(f"{query} where c.name = 'rss'")[0][0].as_py() == 2


def test_gpus_through_a_mock_of_nvml(monkeypatch):
    query = """select distinct t.name, c.name, value, unit from counters c
               join tracks t on t.id = track where t.kind = 'gpu' order by all"""
    rows = record("--metrics", "-c", "pass").sql(query).to_batches()[0]
    assert list(zip(*(column.to_pylist() for column in rows.columns), strict=True)) == [
        ("GPU 0: Mock", "gpu_load", 40, "%"),
        ("GPU 0: Mock", "gpu_memory", 2**30, "bytes"),
        ("GPU 0: Mock", "gpu_power", 71.5, "W"),
        ("GPU 1: Mock", "gpu_power", 71.5, "W"),
    ]
    monkeypatch.setenv("NO_DRIVER", "1")
    assert "no GPU is sampled" in run_recorded("--metrics", "-c", "pass").stderr
    whole_trace()


def test_a_failed_gpu_does_not_hide_the_others(monkeypatch):
    monkeypatch.setenv("BAD_DEVICES", "1")
    (line,) = run_recorded("--metrics", "-c", "pass").stderr.splitlines()
    assert "GPU 1 is not sampled: GPU is lost" in line
    names = {track["name"] for track in whole_trace().tracks.to_pylist() if track["kind"] == "gpu"}
    assert names == {"GPU 2: Mock", "GPU 3: Mock"}


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("nvmlInit", []),
        ("nvmlDeviceGetHandleByIndex", []),
        ("nvmlDeviceGetName", ["GPU 0", "GPU 1"]),
        ("nvmlDeviceGetMemoryInfo", ["GPU 0: Mock", "GPU 1: Mock"]),
    ],
)
def test_any_error_of_nvmls_costs_only_what_that_call_gives(function, expected, monkeypatch):
    monkeypatch.setenv("NOT_UTF8", function)
    assert run_recorded("--metrics", "-c", "print('ran')").stdout == "ran\n"
    query = """select distinct t.name from counters c join tracks t on t.id = track
               where c.name = 'gpu_power' order by all"""
    assert whole_trace().sql(query)[0].to_pylist() == expected


def test_only_the_cpus_that_are_online_are_opened(monkeypatch):
    Path("online").write_text("1,4-6,9\n")
    monkeypatch.setattr(switches, "_ONLINE_CPUS", "online")
    monkeypatch.setattr(switches.Switches, "_follow", follow := Mock())
    switches.Switches(Mock(), None)
    assert [call.args[1] for call in follow.call_args_list] == [1, 4, 5, 6, 9]


@pytest.mark.skipif("SANITIZED_LIB" in os.environ, reason="ASan faults in pages of its own")
def test_calls_fault_in_no_page_of_the_pool():
    code = """
import resource
def step(): pass
def faults(): return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
before = faults()
for _ in range(200_000): step()
print(faults() - before)
"""
    assert int(run_recorded("-c", code).stdout) < 200  # The calls fill 1,560 pages.
