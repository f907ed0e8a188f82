"""What `explain` and `diff` make of the calls that were running when a capture began."""

import sys

import pytest
from in_process import command
from support import program, start

import tracereel

pytestmark = pytest.mark.skipif("t" in sys.abiflags, reason="without a GIL, none is taken in")


def findings_about(*threads):
    process, address = start(sys.executable, program("is_found_waiting"), *threads)
    try:
        tracereel.capture(address, "out.reel", seconds=0.8)
    finally:
        process.kill()
        process.communicate()
    return tracereel.open("out.reel", strict=True).explain().to_pylist()


def test_a_deadlock_that_is_older_than_the_capture_is_named():
    (finding,) = findings_about("transfer", "audit")
    assert finding["kind"] == "stuck"
    assert "transfer and audit had been in a deadlock for at least" in finding["text"]
    said = command("info", "out.reel").stdout
    for thread, line in (("transfer", "with second:"), ("audit", "with first:")):
        assert line in said.partition(f"Still running on {thread}")[2].partition("\n\n")[0]


def test_threads_that_wait_for_work_are_no_finding():
    jobs = "idle_pool", "parked_job", "consuming_job"
    assert findings_about(*jobs, "consume", "heartbeat", "parked", "selects") == []
    assert tracereel.open("out.reel").explain(since="100ms").to_pylist() == []


def test_a_client_that_gets_no_answer_is_stuck():
    (finding,) = findings_about("fetch", "parked")
    assert (finding["kind"], finding["name"]) == ("stuck", "fetch")
    assert "for at least" in finding["text"]


def test_one_long_computation_is_hot_code():
    (finding,) = findings_about("crunch")
    assert (finding["kind"], finding["name"]) == ("hot_code", "crunch")
    assert "takes at least" in finding["text"]
    assert "in 1 call that began earlier" in finding["text"]
