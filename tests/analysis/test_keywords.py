"""Keywords that are declared once act as if they stood in each signature."""

import inspect
import pydoc

import pytest

import tracereel
from tracereel.formats import _registry

TIMES = {"since", "until"}
SELECTION = TIMES | {"thread", "mine", "include", "exclude"}
PART = SELECTION | {"slowest", "during"}
ROWS = {"by", "sort", "top", "match"}
#: The arguments that each method needs, and the keywords that it takes.
METHODS = {
    "Trace.batches": (["zones"], SELECTION),
    "Trace.events_of": (["name"], TIMES),
    "Trace.events_by_name": ([], TIMES),
    "Trace.event_batches": (["name"], TIMES),
    "Trace.stats": ([], PART | ROWS | {"of"}),
    "Trace.tree": ([], PART | ROWS | {"of"}),
    "Trace.callers": (["f"], PART | ROWS | {"of"}),
    "Trace.callees": (["f"], PART | ROWS | {"of"}),
    "Trace.metrics": ([], PART | ROWS | {"samples", "metric"}),
    "Trace.report": (["page.html"], PART),
    "Traces.stats": ([], SELECTION | ROWS | {"of", "by_trace"}),
    "Traces.save": (["all.parquet"], SELECTION | {"min_duration"}),
}


@pytest.fixture
def path():
    with tracereel.Writer("t.reel") as writer:
        writer.zone("main", "f", 0, 10)
    return "t.reel"


def keywords_of(function):
    parameters = inspect.signature(function).parameters.values()
    return {parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY}


@pytest.mark.parametrize("name", METHODS)
def test_a_method_shows_its_keywords_and_refuses_others(path, name):
    (kind, _, method), (arguments, keywords) = name.partition("."), METHODS[name]
    opened = tracereel.open(path) if kind == "Trace" else tracereel.open_many(path)
    method = getattr(opened, method)
    assert keywords_of(method) == keywords
    assert "since: int | str | None = None" in pydoc.render_doc(method)
    for other in (PART | {"min_duration", "compression", "sinse"}) - keywords:
        with pytest.raises(TypeError, match=rf"{name}\(\) got an unexpected .* '{other}'"):
            method(*arguments, **{other: None})


def test_a_keyword_that_may_be_a_formats_is_left_to_the_format(path):
    assert keywords_of(tracereel.Trace.save) == PART | {"min_duration", "switch_log"}
    assert keywords_of(tracereel.diff) > SELECTION
    with pytest.raises(tracereel.UsageError, match="chrome format has no option 'streams'"):
        tracereel.open(path).save("t.json", streams=2)
    with pytest.raises(tracereel.UsageError, match="reel format has no option 'slowest'"):
        tracereel.diff(path, path, slowest="f")


@pytest.mark.parametrize("entry", _registry.FORMATS, ids=lambda entry: entry.name)
def test_a_formats_entry_declares_the_options_that_its_code_takes(entry):
    def options_after(count, function):
        return set(list(inspect.signature(function).parameters)[count:])

    writing = options_after(2, entry.module("writer").write)
    assert writing == entry.writer_options.__annotations__.keys() <= _registry.WRITER_OPTIONS.keys()
    reading = options_after(3, entry.module("reader").open_source) if entry.is_readable else set()
    assert reading == entry.reader_options.__annotations__.keys() <= _registry.READER_OPTIONS.keys()


def test_the_reader_options_that_are_paths():
    paths = [name for name, option in _registry.READER_OPTIONS.items() if option.is_path]
    assert paths == ["symbols", "metric_list"]
