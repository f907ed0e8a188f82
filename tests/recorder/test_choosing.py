"""Options that record less, and those that record more."""

import json
import logging
import os
import re
from collections import Counter
from pathlib import Path

import pytest
from support import (
    HOOKS,
    PROGRAMS,
    assert_nested,
    counts,
    program,
    python,
    record,
    run_recorded,
    whole_trace,
    zones_named,
)

import tracereel

LIBRARIES = program("calls_libraries")


def some_counts(trace):
    return [
        counts(trace)[name] for name in ("main", "encode", "dumps", "JSONEncoder.encode", "step")
    ]


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--exclude json", [1, 5, 0, 0, 21]),
        ("--exclude json.encoder --exclude work.py", [1, 5, 5, 0, 0]),
        ("--include json --exclude */encoder.py", [0, 0, 5, 0, 0]),
        ("--include __main__ --include wor*", [1, 5, 0, 0, 21]),
        ("--include calls_libraries", [1, 5, 0, 0, 0]),
        ("--include link/", [1, 5, 0, 0, 21]),
        ("--exclude jso", [1, 5, 5, 5, 21]),
    ],
)
def test_include_and_exclude(flags, expected, hook):
    os.symlink(PROGRAMS, "link")
    trace = record("--hook", hook, *flags.split(), LIBRARIES)
    assert some_counts(trace) == expected
    assert_nested(trace)


@pytest.mark.parametrize("hook", HOOKS)
def test_frozen_modules_are_excluded_by_their_names(hook):
    code = "import colorsys, os.path; os.path.join('a', 'b')"
    files = set(
        record("--hook", hook, "--exclude", "importlib", "-c", code).sites["file"].to_pylist()
    )
    assert not [file for file in files if "importlib" in file]
    assert {os.path.basename(file) for file in files} >= {"colorsys.py", "<frozen posixpath>"}


@pytest.mark.parametrize("hook", ["auto", "profile"])
def test_excluded_code_is_not_sampled_while_the_hook_decides_about_it(hook):
    code = """if True:
        import types
        hidden = compile("def fresh(): pass", "/hidden/library.py", "exec").co_consts[0]
        functions = [types.FunctionType(hidden.replace(), {}) for _ in range(100_000)]
        for function in functions:
            function()
    """
    trace = record("--exclude", "/hidden/", "--hook", hook, "--sample-interval", "1ms", "-c", code)
    assert len(trace.samples)
    assert "fresh" not in trace.sites["name"].to_pylist()


def test_a_frozen_module_is_excluded_by_its_folder():
    library = os.path.join(os.path.dirname(json.__path__[0]), "")
    trace = record("--exclude", library, "-c", "import colorsys, os.path; os.path.join('a', 'b')")
    assert {f for f in trace.sites["file"].to_pylist() if f.startswith("<")} == {"<string>"}


def test_what_excluded_code_calls_belongs_to_its_caller():
    callers = record("--exclude", "json", LIBRARIES).callers("encode")
    assert callers["name"].to_pylist() == ["main"]


def test_an_include_that_matches_nothing_is_mentioned():
    assert "--include" in run_recorded("--include", "misspelt", LIBRARIES).stderr


def test_a_later_recording_sees_what_an_earlier_one_left_out():
    for name, options in (
        ("a.reel", {"exclude": "json"}),
        ("b.reel", {"include": [Path(json.__file__)]}),
    ):
        with tracereel.record(name, **options):
            for _ in range(3):
                json.dumps(1)
    assert (counts(whole_trace("a.reel")), counts(whole_trace("b.reel"))) == ({}, {"dumps": 3})


@pytest.mark.parametrize("hook", HOOKS)
def test_max_depth(hook):
    trace = record("--hook", hook, "--max-depth", 3, LIBRARIES)
    assert some_counts(trace) == [1, 0, 5, 0, 0]
    assert max(trace.zones["depth"].to_pylist()) == 2
    assert_nested(trace)


def test_max_depth_counts_from_where_recording_began():
    def down(depth):
        return depth and down(depth - 1)

    def begin():
        tracereel.start("run.reel", max_depth=2)

    begin()
    down(5)
    tracereel.stop()
    assert whole_trace().zones["depth"].to_pylist() == [1, 0]


def test_min_duration_gives_short_calls_time_to_their_parent():
    trace = record("--min-duration", "20ms", LIBRARIES)
    assert min(trace.zones["dur_ns"].to_pylist()) >= 20_000_000
    assert (counts(trace)["nap"], counts(trace)["main"]) == (1, 1)
    assert_nested(trace)


def test_c_calls():
    trace = record("--c-calls", "--include", "__main__", LIBRARIES)
    tree = trace.tree(sort="name").to_pylist()
    assert [
        (row["depth"], row["name"], row["count"])
        for row in tree[1:]
        if row["name"] != "builtins.repr"
    ] == [
        (1, "main", 1),
        (2, "builtins.len", 2),
        (2, "builtins.sorted", 1),
        (3, "key", 3),
        (4, "builtins.abs", 3),
        (3, "numbers", 4),
        (2, "encode", 5),
        (2, "list.append", 1),
        (2, "nap", 1),
        (3, "time.sleep", 1),
    ]
    assert zones_named(trace, "time.sleep")[0]["dur_ns"] > 29_000_000


def test_c_calls_equal_cprofiles_on_library_code():
    expected = Counter()
    for description, count in json.loads(python(program("library_code"), "builtins").stdout):
        method = re.fullmatch(r"<method '(\w+)' of '(.+)' objects>", description)
        expected[f"{method[2]}.{method[1]}" if method else description[:-1].split()[-1]] += count
    python(program("library_code"), "c_calls")
    trace = whole_trace()
    names = [
        "builtins.isinstance",
        "builtins.len",
        "list.append",
        "dict.get",
        "str.join",
        "math.gcd",
    ]
    assert [counts(trace)[name] for name in names] == [expected[name] for name in names]
    assert all(expected[name] > 50 for name in names)
    assert_nested(trace)


@pytest.mark.parametrize("flags", [[], ["--manual"]])
def test_collections_and_log_records(flags):
    result = run_recorded("--gc", "--logging", *flags, program("logs_and_collects"))
    assert result.stderr == python(program("logs_and_collects")).stderr
    trace = whole_trace()
    collection = zones_named(trace, "gc generation 1")[-1]
    assert json.loads(collection["args"]) == {"collected": 25, "uncollectable": 0}
    messages = trace.instants.to_pylist()
    assert [(row["name"], row["level"]) for row in messages] == [
        ("before any handler", "warning"),
        ("3 items in the basket", "info"),
        ("it failed", "error"),
        ("%d", "info"),
    ]
    details = {"logger": "shop", "file": program("logs_and_collects"), "line": 17}
    assert json.loads(messages[2]["args"]) == details | {"error": "KeyError('sku')"}
    assert_nested(trace)


def test_logging_hides_none_of_the_programs_modules():
    Path("string.py").write_text("mine = True")
    Path("app.py").write_text("import string\nprint(string.mine)")
    assert run_recorded("--logging", "app.py").stdout == "True\n"


def test_logging_under_the_api_keeps_the_programs_factory():
    class Braces(logging.LogRecord):
        def getMessage(self):
            return self.msg.format(*self.args)

    before = logging.getLogRecordFactory()
    logging.setLogRecordFactory(Braces)
    try:
        with tracereel.record("run.reel", logging=True):
            logging.getLogger().warning("{} items", 3)
        assert logging.getLogRecordFactory() is Braces
    finally:
        logging.setLogRecordFactory(before)
    assert whole_trace().instants["name"].to_pylist() == ["3 items"]
