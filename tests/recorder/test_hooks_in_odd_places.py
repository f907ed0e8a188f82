"""The hooks beside another tool's, and with a program that Python runs in an unusual way."""

import py_compile
import sys
from pathlib import Path

import pytest
from support import OUTPUT, counts, python, run_recorded, whole_trace, zones_named

needs_monitoring = pytest.mark.skipif(sys.version_info < (3, 12), reason="it needs Python 3.12")
needs_traps = pytest.mark.skipif(sys.version_info >= (3, 12), reason="it needs Python 3.11")

COMPILED = """
import sys
def step(): return sys._getframe(2).f_back
def main():
    for _ in range(7): outermost_caller = step()
    print(__name__, outermost_caller)
main()
if sys.argv[1:]: raise KeyError(1)
"""


@pytest.fixture
def compiled():
    Path("app.py").write_text(COMPILED)
    return py_compile.compile("app.py", "app.pyc")


def test_a_pyc_as_the_program_has_its_zones_under_a_budget(compiled):
    assert run_recorded("--budget", 3, "--", sys.executable, compiled).stdout == "__main__ None\n"
    trace = whole_trace()
    for name, expected in ("<module>", [0]), ("main", [1]), ("step", [2] * 7):
        zones = zones_named(trace, name)
        assert [zone["depth"] for zone in zones if zone["finished"]] == expected


def test_a_pyc_that_raises_under_a_budget_has_its_own_traceback(compiled):
    recorded = run_recorded("--budget", 3, "--", sys.executable, compiled, "raise", status=1)
    assert recorded.stderr == python(compiled, "raise", status=1).stderr


REFUSES = """
import sys, tracereel
def refuse(event, arguments):
    if event == "sys.addaudithook": raise {error}
sys.addaudithook(refuse)
with tracereel.record({output!r}, budget=3):
    exec("def step(): pass")
    for _ in range(7): step()
"""


@needs_traps
@pytest.mark.parametrize("error", ["RuntimeError", "PermissionError"])
def test_a_budget_whose_audit_hook_is_refused_says_so_and_records_new_code(error):
    [line] = python("-c", REFUSES.format(error=error, output=str(OUTPUT))).stderr.splitlines()
    assert line.startswith("tracereel: warning: --budget mutes nothing, since an audit hook")
    assert counts(whole_trace())["step"] == 7


TOOL = """
import sys
def step(): len("")
def once(): yield
def work():
    for _ in range(50):
        step()
        for _ in once(): pass
def take_id(): sys.monitoring.use_tool_id(1, "other")
def listen():
    heard = dict.fromkeys(["CALL", "C_RETURN", "C_RAISE", "RAISE", "STOP_ITERATION"], 0)
    events = {name: getattr(sys.monitoring.events, name) for name in heard}
    for name, event in events.items():
        def hear(*details, name=name): heard[name] += 1
        sys.monitoring.register_callback(1, event, hear)
    sys.monitoring.set_events(1, sum(events.values()))
    work()
    sys.monitoring.set_events(1, 0)
    print(heard)
"""


@needs_monitoring
def test_a_tool_that_takes_an_id_later_gets_the_events_that_it_does_untraced():
    code = TOOL + "def main(): step(); take_id(); listen()\nmain()"
    assert run_recorded("-c", code).stdout == python("-c", code).stdout
    trace = whole_trace()
    assert counts(trace, match="^(main|take_id|step)$") == {"main": 1, "take_id": 1, "step": 51}
    assert [zone["depth"] for zone in zones_named(trace, "listen")] == [2]


@needs_monitoring
def test_a_tool_that_already_has_an_id_gets_the_events_that_it_does_untraced():
    code = TOOL + f"take_id()\nimport tracereel\nwith tracereel.record({str(OUTPUT)!r}): listen()"
    assert python("-c", code).stdout == python("-c", TOOL + "take_id(); listen()").stdout
    assert counts(whole_trace())["step"] == 50
