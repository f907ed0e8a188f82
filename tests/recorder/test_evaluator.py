"""The frame evaluator makes frames and passes arguments itself, and a program cannot tell."""

import sys
from pathlib import Path

import pytest
from support import counts, program, python, record, run_recorded, whole_trace, zones_named

needs_monitoring = pytest.mark.skipif(sys.version_info < (3, 12), reason="it needs Python 3.12")


def test_calls_of_every_shape_behave_as_they_do_untraced():
    script = program("calls_of_every_shape")
    assert run_recorded(script).stdout == python(script).stdout
    trace = whole_trace()
    assert trace.metadata["hook"] == "evaluator"
    found = counts(trace)
    # Python 3.13 enters these without the evaluator once their callers are warm.
    assert (found["Point.__init__"], found["Renamed.reset"]) == (100, 100)
    assert (found["Mortal.__del__"], found["holds_a_mortal"]) == (100, 100)
    assert all(zone["finished"] for zone in zones_named(trace, "holds_a_mortal"))
    assert not len(trace.losses)


@pytest.mark.parametrize(
    "case",
    ["frames", "finalizers", "small_stack", "closures", "profiled", "greenlets"],
)
def test_a_program_that_strains_it_behaves_as_it_does_untraced(case):
    command = program("strains_the_evaluator"), case
    printed = python(*command).stdout
    assert run_recorded(*command).stdout == printed
    assert counts(whole_trace())["step"] == int(printed.split()[-1])


def test_calls_that_were_specialised_before_the_recording_are_recorded():
    python(program("strains_the_evaluator"), "warm")
    names = "__init__", "__getitem__", "size", "__getattribute__", "method", "once", "delegates"
    found = {name.split(".")[-1]: count for name, count in counts(whole_trace()).items()}
    # A generator has a zone for each time that it runs.
    assert [found[name] for name in names] == [200, 200, 200, 200, 200, 800, 400]


def test_a_call_may_outlast_its_recording_and_raise_under_a_budget():
    assert python(program("strains_the_evaluator"), "outlasts").stdout == "[1]\n0\n"


SUBSCRIPTS = """
class Written:
    def __getitem__(self, index): pass
def assigned(self, index): pass
Made = type("Made", (), {"__getitem__": assigned})
def warm_before_it_meets(box):
    for _ in range(100): pass
    for index in range(100): box[index]
def cold(box):
    for index in range(100): box[index]
warm_before_it_meets(Written())
cold(Made())
"""


def test_subscripts_are_recorded_also_on_the_patch_release_of_the_system():
    # Debian 12 has 3.11.2, which specialises them whatever evaluates frames.
    system = Path("/usr/bin/python3.11")
    is_usable = sys.version_info < (3, 12) and system.exists()
    found = counts(record("--", system if is_usable else sys.executable, "-c", SUBSCRIPTS))
    assert (found["Written.__getitem__"], found["assigned"]) == (100, 100)


@needs_monitoring
def test_a_trace_function_gets_the_events_that_it_does_untraced():
    command = program("strains_the_evaluator"), "traced"
    assert run_recorded(*command).stdout == python(*command).stdout


@needs_monitoring
def test_arguments_die_and_recursion_in_c_ends_where_they_do_untraced():
    script = program("counts_on_inlined_calls")
    expected = python(script).stdout
    assert "alive" not in expected
    assert run_recorded(script).stdout == expected


@needs_monitoring
def test_monitoring_takes_over_when_another_tool_takes_the_evaluator():
    code = (
        "import ctypes as c\ndef step(): pass\n"
        "def steps():\n    for _ in range(50): step()\n"
        "def main():\n    steps()\n    api = c.pythonapi\n"
        "    api.PyInterpreterState_Get.restype = c.c_void_p\n"
        "    interpreter = c.c_void_p(api.PyInterpreterState_Get())\n"
        "    api._PyInterpreterState_SetEvalFrameFunc(interpreter, api._PyEval_EvalFrameDefault)\n"
        "    steps()\nmain()\nsteps()"
    )
    trace = record("-c", code)
    assert counts(trace, match="^(main|steps?)$") == {"main": 1, "steps": 3, "step": 150}
    assert [zone["depth"] for zone in zones_named(trace, "steps")] == [2, 2, 1]


@needs_monitoring
@pytest.mark.parametrize("flags", [("--hook", "monitoring"), ("--exclude", "json")])
def test_monitoring_alone_records_when_it_is_asked_for_or_cheaper(flags):
    trace = record(*flags, "-c", "def step(): pass\nfor _ in range(50): step()")
    assert (trace.metadata["hook"], counts(trace)["step"]) == ("monitoring", 50)
