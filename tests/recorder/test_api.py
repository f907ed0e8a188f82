"""`record`, `start` and `stop`."""

import inspect
import os
import pydoc
import re
from pathlib import Path

import pytest
from support import counts, python, run_recorded, whole_trace

import tracereel
from tracereel._probe.options import OPTIONS


def step():
    pass


def test_one_recording_after_another(pools):
    for count in (3, 5):
        with tracereel.record(Path(f"{count}.reel"), compression="fast", streams=2):
            for _ in range(count):
                step()
        step()
    assert counts(whole_trace("3.reel")) == {"step": 3}
    assert counts(whole_trace("5.reel")) == {"step": 5}
    assert not os.listdir(pools)


def test_start_and_stop_pick_a_name():
    recording = tracereel.start()
    step()
    assert tracereel.stop() == recording.path
    assert re.fullmatch(r".+-\d{8}-\d{6}\.reel", recording.path)
    assert counts(whole_trace(recording.path)) == {"step": 1}
    assert tracereel.stop() is None


def test_stop_gives_a_path_that_holds_after_a_change_of_folder():
    tracereel.start(b"run.reel")
    os.chdir("/")
    whole_trace(tracereel.stop())


def test_the_environment_is_as_before(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "mine")
    before = dict(os.environ)
    with tracereel.record("run.reel"):
        pass
    assert dict(os.environ) == before


def test_a_live_recording_is_not_replaced():
    with tracereel.record("run.reel"), pytest.raises(tracereel.UsageError, match="being written"):
        tracereel.Writer("run.reel").close()
    whole_trace()


def test_batches_cannot_be_read_once_the_trace_is_closed():
    with tracereel.record("run.reel"):
        step()
    with tracereel.open("run.reel") as trace:
        batches = trace.batches("zones")
    with pytest.raises(tracereel.UsageError, match="closed"):
        batches.read_all()


def test_the_file_is_whole_at_exit_without_stop():
    python("-c", "import tracereel, os; tracereel.start('run.reel'); os.chdir('/'); (lambda: 0)()")
    assert counts(whole_trace())["<lambda>"] == 1


def test_a_second_start_is_refused():
    with tracereel.record("a.reel"), pytest.raises(tracereel.RecordingError, match=r"a\.reel"):
        tracereel.start("b.reel")
    assert os.listdir() == ["a.reel"]


def test_the_api_under_the_command_writes_no_second_file():
    code = "import tracereel\nwith tracereel.record('inner.reel'): pass\n(lambda: 0)()"
    assert "no second file" in run_recorded("-c", code).stderr
    assert counts(whole_trace())["<lambda>"] == 1


@pytest.mark.parametrize(
    ("path", "options", "error", "words"),
    [
        ("missing/run.reel", {}, tracereel.FileError, "missing/run.reel.*No such file"),
        ("notes.txt", {}, tracereel.UsageError, "notes.txt.*not a recording"),
        ("run.reel", {"compression": "gzip"}, tracereel.UsageError, "gzip"),
        ("run.reel", {"streams": 0}, tracereel.UsageError, "streams"),
        ("run.reel", {"streams": object()}, tracereel.UsageError, "options are"),
        ("run.reel", {"last": "30"}, tracereel.UsageError, "30s or as 100MB"),
        ("run.reel", {"max_depth": 0}, tracereel.UsageError, "depth"),
        ("run.reel", {"min_duration": 0.5}, tracereel.UsageError, "not a time"),
        ("run.reel", {"metrics_interval": "1us"}, tracereel.UsageError, "interval"),
        ("run.reel", {"on_full": "crash"}, tracereel.UsageError, "wait or drop"),
        ("run.reel", {"hook": "trace"}, tracereel.UsageError, "no hook 'trace'; choose auto or"),
        ("run.reel", {"include": ""}, tracereel.UsageError, "module nor a path"),
    ],
)
def test_a_recording_that_cannot_start(path, options, error, words, pools):
    Path("notes.txt").write_text("keep me")
    with pytest.raises(error, match=words):
        tracereel.start(path, **options)
    assert Path("notes.txt").read_text() == "keep me"
    assert os.listdir() == ["notes.txt"]
    assert not os.listdir(pools)


@pytest.mark.parametrize("function", [tracereel.record, tracereel.start])
def test_help_shows_each_option_as_a_keyword(function):
    path, *keywords = inspect.signature(function).parameters.values()
    assert (path.name, path.kind, path.default) == ("path", path.POSITIONAL_OR_KEYWORD, None)
    assert {keyword.kind for keyword in keywords} == {path.KEYWORD_ONLY}
    assert {k.name: k.default for k in keywords} == {n: o.default for n, o in OPTIONS.items()}
    assert "on_full='wait'" in pydoc.render_doc(function)


@pytest.mark.parametrize("function", [tracereel.record, tracereel.start, tracereel.listen])
def test_an_unknown_keyword_is_a_type_error(function):
    with pytest.raises(TypeError, match="unexpected keyword argument 'c_call'"):
        function(path="run.reel", c_call=True)


def test_a_traced_program_imports_no_slow_module_for_tracereel():
    code = "import sys, tracereel; tracereel.record(include='app'); print(*sys.modules)"
    source = {"PYTHONPATH": os.path.dirname(tracereel.__path__[0])}
    loaded = python("-S", "-c", code, env=os.environ | source).stdout.split()
    assert not {"typing", "dataclasses", "re", "inspect"}.intersection(loaded)


def test_a_script_beside_modules_named_like_the_collectors():
    for name in ("psutil", "json", "zstandard"):
        Path(f"{name}.py").write_text("raise SystemExit('the wrong module')")
    Path("app.py").write_text("import tracereel\nwith tracereel.record('run.reel'): (lambda: 0)()")
    python("app.py")
    assert counts(whole_trace()) == {"<lambda>": 1}


def test_a_path_that_cannot_be_sent_to_the_collector_is_a_usage_error():
    class Name(str):
        pass

    with pytest.raises(tracereel.UsageError, match="texts, numbers or flags"):
        tracereel.start(Name("out.reel"))
