"""Capturing from a C++ program, where easy_profiler is installed around its converter."""

import shutil
from pathlib import Path

import pytest
from converter import needs_converter
from support import PROGRAMS, TRACEREEL, counts, run, whole_trace, zones_named

SESSION = """ip link set lo up; mkfifo ready
./server > ready & server=$!
trap 'kill $server' EXIT
read line < ready
"$0" capture localhost --fetch -o fetched.prof
"$0" capture localhost --seconds 0.5 -o first.reel
"$0" capture 127.0.0.1:28077 --seconds 0.5 -o second.prof"""


@needs_converter
def test_a_cpp_program_is_fetched_from_and_captured_twice():
    prefix = Path(shutil.which("profiler_converter")).parents[1]
    if not (prefix / "include/easy").exists():
        pytest.skip("easy_profiler's headers are not installed")
    library = f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-leasy_profiler"
    flags = "-DBUILD_WITH_EASY_PROFILER", f"-I{prefix}/include", "-o", "server"
    run("c++", PROGRAMS / "easy_server.cpp", *flags, *library)
    run("unshare", "--map-root-user", "--net", "sh", "-ec", SESSION, TRACEREEL)
    assert counts(whole_trace("fetched.prof")) == {"start-up": 3}
    for name in ("first.reel", "second.prof"):
        sleeps = zones_named(whole_trace(name), "sleep")
        assert len(sleeps) > 20
        assert all(zone["depth"] == 1 and zone["dur_ns"] > 1.9e6 for zone in sleeps)
