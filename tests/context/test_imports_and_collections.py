"""The context that every program has, and turning context off."""

import pytest
from serving import APPS, by_start, line_of, origin, record_app
from support import HOOKS, counts, end_of, program, python, run_recorded, whole_trace, zones_named

TABLES = "requests", "request_work", "queries", "http_calls", "imports", "collections"


@pytest.mark.parametrize("hook", HOOKS)
def test_imports_and_collections(hook, tmp_path):
    trace, printed = record_app(tmp_path, "imports", options=("--hook", hook))
    ours = [row for row in by_start(trace.imports) if row["file"] == str(APPS / "imports.py")]
    names = {"marks": "statement", "colorsys": "by name", "is_not_there": "missing"}
    assert [(row["name"], origin(row)) for row in ours if row["name"] in names] == [
        (name, line_of("imports", remark)) for name, remark in names.items()
    ]
    zones = by_start(trace.zones)
    for row in trace.imports.to_pylist():
        around = [zone for zone in zones if zone["start_ns"] <= row["start_ns"]][-1]
        assert around["name"] == "_find_and_load"
        assert row["finished"]
        assert end_of(row) <= end_of(around)

    before, after = zones_named(trace, "mark")
    collections = trace.collections.to_pylist()
    (forced,) = [row for row in collections if row["start_ns"] > before["start_ns"]][:1]
    assert (forced["generation"], forced["collected"]) == (1, int(printed))
    assert end_of(forced) <= after["start_ns"]
    assert min(row["dur_ns"] for row in collections) > 99_000


@pytest.mark.parametrize("options", [("--no-context",), ("--manual", "--tasks")])
def test_switched_off(options, tmp_path):
    trace, _ = record_app(tmp_path, "imports", options=options)
    assert [table for table in TABLES if len(getattr(trace, table))] == []


def test_in_code_the_other_tables_are_the_same_without_it(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    found = {}
    for context in (True, False):
        python(program("in_code"), repr({"context": context}), APPS / "imports.py")
        with whole_trace() as trace:
            assert (len(trace.imports) > 0) == context
            calls = counts(trace)
            found[context] = calls.keys(), calls["_find_and_load"], len(trace.tracks)
    assert found[True] == found[False]


def test_code_that_first_runs_when_the_interpreter_has_no_modules_left():
    """The hooks of `fork` are freed that late."""
    code = """
import os
async def late(): pass
class Last:
    def __del__(self, write=os.write, late=late):
        for _ in late().__await__(): pass
        write(1, b"ran")
os.register_at_fork(before=Last().__repr__)
"""
    assert run_recorded("-c", code).stdout == "ran"
