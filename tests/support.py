"""Running the installed command, and reading what it wrote."""

import functools
import json
import os
import socket
import subprocess
import sys
import sysconfig
import time
import warnings
from collections import Counter, defaultdict, namedtuple
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import pyarrow.compute as pc
import pytest

import tracereel

TRACEREEL = str(Path(sys.executable).with_name("tracereel"))
PROGRAMS = Path(__file__).parent / "programs"
DATA = Path(__file__).parent / "data"
OUTPUT = "run.reel"
HOOKS = ("auto", "profile") if sys.version_info < (3, 12) else ("auto",)
_Zone = namedtuple("_Zone", "track depth start_ns dur_ns self_ns")


def program(name):
    return str(PROGRAMS / f"{name}.py")


def run(*command, status=0, **options):
    """Run a command to its end, and check its exit status unless `status` is None."""
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=100, **options
    )
    assert status in (None, result.returncode), result.stderr
    return result


def python(*arguments, **options):
    return run(sys.executable, *arguments, **options)


def cli(*arguments, **options):
    return run(TRACEREEL, *arguments, **options)


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--format", "json", **options).stdout)


def compile_library(source, output, *flags, compiler="cc"):
    folders = tracereel.get_include(), sysconfig.get_path("include")
    options = ["-shared", "-fPIC", "-pthread", "-O2", "-Wall", "-Werror", *flags]
    run(compiler, *options, *(f"-I{folder}" for folder in folders), source, "-o", output)


def run_recorded(*arguments, **options):
    return cli("record", "--quiet", "-o", OUTPUT, *arguments, **options)


def record(*arguments, **options):
    """The trace of a run, which must be whole and must have printed no warning."""
    assert "tracereel" not in run_recorded(*arguments, **options).stderr
    return whole_trace()


def record_in_code(name, *arguments, **options):
    """The whole trace of a program that runs under `tracereel.record(**options)`."""
    python(program("in_code"), repr(options), program(name), *arguments)
    return whole_trace()


def whole_trace(path=OUTPUT):
    trace = tracereel.open(path, strict=True)
    assert trace.losses.to_pylist() == []
    return trace


def start(*command, **options):
    """A process that has printed its first line, and that line."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen(list(map(str, command)), text=True, **pipes, **options)
    line = process.stdout.readline()
    assert line, process.stderr.read()
    return process, line.strip()


def start_recorded(*arguments, **options):
    return start(TRACEREEL, "record", "-o", OUTPUT, *arguments, **options)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def reserved_port():
    """A port on loopback that the system gives to nobody else, but that a server may ask for."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def counts(trace, **selection):
    rows = trace.stats(by="name", **selection).to_pylist()
    return Counter({row["name"]: row["count"] for row in rows})


def counts_by(trace, name, column):
    """How many finished zones have this name, for each value of a column of `tracks`."""
    query = f"""select t.{column}, count(*) from zones z join tracks t on t.id = z.track
                where z.name = ? and finished group by all"""
    return dict(zip(*trace.sql(query, [name]).to_pydict().values(), strict=True))


def zones_named(trace, name):
    """The zones with this name by their start, each with its track's name and kind."""
    tracks = trace.tracks.to_pylist()
    found = [
        zone | {"thread": tracks[zone["track"]]["name"], "kind": tracks[zone["track"]]["kind"]}
        for zone in trace.zones.filter(pc.field("name") == name).to_pylist()
    ]
    return sorted(found, key=lambda zone: zone["start_ns"])


def end_of(zone):
    return zone["start_ns"] + zone["dur_ns"]


def assert_nested(trace):
    """Each track's zones come in the model's order, with the right depths and self times."""
    zones, waiting = trace.zones, defaultdict(list)
    columns = (zones[name].to_numpy().tolist() for name in _Zone._fields)
    for zone in map(_Zone._make, zip(*columns, strict=True)):
        stack, children = waiting[zone.track], []
        while stack and stack[-1].depth > zone.depth:
            children.append(stack.pop())
        reach, covered = zone.start_ns, 0
        for child in reversed(children):
            child_end = child.start_ns + child.dur_ns
            assert child.depth == zone.depth + 1, (child, zone)
            assert zone.start_ns <= child.start_ns <= child_end <= zone.start_ns + zone.dur_ns
            covered += max(0, child_end - max(reach, child.start_ns))
            reach = max(reach, child_end)
        assert zone.self_ns == zone.dur_ns - covered, zone
        stack.append(zone)
    assert {zone.depth for stack in waiting.values() for zone in stack} <= {0}


def samples(format_name, pattern):
    """Files in tests/data, and those of the larger corpus that TRACEREEL_CORPUS may name."""
    folders = [DATA, *filter(None, [os.environ.get("TRACEREEL_CORPUS")])]
    found = {
        str(path.relative_to(Path(folder, format_name))): path
        for folder in folders
        for path in Path(folder, format_name).glob(pattern)
    }
    assert found
    return [pytest.param(found[name], id=name) for name in sorted(found)]


@functools.cache
def _shared_database():
    import duckdb

    settings = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
    return duckdb.connect(config=settings)


def rows(trace, query, *parameters):
    """The rows of a query that only reads. Starting DuckDB anew would take longer than most."""
    with ExitStack() as stack:
        if not os.environ.get("SQL_PYTHON"):
            cursor = _shared_database().cursor
            stack.enter_context(mock.patch("duckdb.connect", side_effect=lambda config: cursor()))
        columns = trace.sql(query, parameters or None).columns
    return list(zip(*(column.to_pylist() for column in columns), strict=True))


@contextmanager
def warnings_said():
    """A list that has the warnings' texts once the block has ended."""
    texts = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)  # of an earlier test's garbage
        yield texts
    texts += [str(warning.message) for warning in caught]


def planted(function):
    """An environment in which our "module:name" has a bug, while the file `bug` exists."""
    module, _, name = function.partition(":")
    Path("plant").mkdir()
    Path("bug").touch()
    Path("plant/sitecustomize.py").write_text(f"""
import os, {module}
sound = {module}.{name}
def faulty(*arguments, **keywords):
    if os.path.exists({os.path.abspath("bug")!r}):
        None.planted
    return sound(*arguments, **keywords)
{module}.{name} = faulty
""")
    return os.environ | {"PYTHONPATH": os.path.abspath("plant"), "TMPDIR": os.getcwd()}
