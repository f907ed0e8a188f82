"""An exception from a signal handler or a trace function leaves the call tree as it was."""

import pytest
from support import OUTPUT, assert_nested, end_of, program, rows, run_recorded, zones_named

import tracereel

WAYS = ["at_entry", "timers", "tracer_call", "tracer_line", "tracer_return"]


@pytest.mark.parametrize("flags", [[], ["--hook", "profile"], ["--c-calls"]], ids=" ".join)
@pytest.mark.parametrize("way", WAYS)
def test_a_return_closes_only_its_own_frame(way, flags):
    run_recorded(*flags, program("is_interrupted"), way)
    trace = tracereel.open(OUTPUT, strict=True)
    ((main, after),) = zip(zones_named(trace, "main"), zones_named(trace, "after"), strict=True)
    assert (main["depth"], after["depth"]) == (1, 2)
    assert main["finished"]
    assert main["start_ns"] < after["start_ns"] < end_of(after) - 10**8 < end_of(main)
    # There are four levels of it at most, however often they are cut short.
    assert not rows(trace, "select * from zones where name = 'recurse' and depth > 6")
    assert_nested(trace)
    # A trace function that raises at a return can hide that return from the profile hook.
    ((unfinished,),) = rows(trace, "select count(*) from zones where not finished")
    assert sum(trace.losses["count"].to_pylist()) == unfinished
    assert unfinished in ((0, 5) if way == "tracer_return" else (0,))
