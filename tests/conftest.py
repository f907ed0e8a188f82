import gc
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from hypothesis import HealthCheck, settings

import tracereel

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
    database=None,
    max_examples=40,
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("support", "serving")
# A shell's background job ignores these, and the tests' programs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
# Without cached bytecode, each of thousands of subprocesses would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# No test does linear algebra, and in each process BLAS's idle threads would spin for a while.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# What even CI may lack, as the reason for a skip names it.
_OPTIONAL = re.compile(
    r"""
    \bTracy\b | easy_profiler | PyTorch | TRACEREEL_CORPUS  # other projects' programs and files
    | \bGIL\b | free-threaded | rustc | x86-64 | \bPython\ 3\.\d+
    | \broot\b | namespace | perf_event_open | descriptors  # privileges and limits
    """,
    re.IGNORECASE | re.VERBOSE,
)


def pytest_collection_finish():
    gc.freeze()  # Else each full collection would walk all the modules and tests again.


def _fail_if_a_tool_is_missing(report):
    """In CI, a skip for any other reason would let a check stop running unnoticed."""
    is_skip = report.skipped and not hasattr(report, "wasxfail")
    if is_skip and os.environ.get("TRACEREEL_REQUIRE_TOOLS"):
        _path, _line, reason = report.longrepr
        if not _OPTIONAL.search(reason):
            report.outcome = "failed"
            report.longrepr = f"{reason}\nWith TRACEREEL_REQUIRE_TOOLS set, this test must run."
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_a_tool_is_missing((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_a_tool_is_missing((yield))


@pytest.fixture(autouse=True)
def pools(tmp_path, tmp_path_factory, monkeypatch):
    """Each test has a working folder and a folder of pools to itself, and leaves no process."""
    folder = tmp_path_factory.mktemp("pools")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRACEREEL_POOL_DIR", os.fspath(folder))
    yield folder
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.kill()
    for link in folder.glob("*/guest"):  # of a collector that ran as root, and was killed
        with suppress(FileNotFoundError):  # A detached collector may be tidying up just now.
            shutil.rmtree(link.readlink().parent, ignore_errors=True)


_QUERY = """
import pickle, sys, tracereel
path, *arguments = pickle.load(sys.stdin.buffer)
pickle.dump(tracereel.open(path).sql(*arguments), sys.stdout.buffer)
"""


@pytest.fixture(autouse=True)
def sql_in_another_python(monkeypatch):
    """Send queries to the Python that SQL_PYTHON names, where this one has no DuckDB."""

    def sql(trace, *arguments):
        request = pickle.dumps([trace.path, *arguments])
        return pickle.loads(subprocess.check_output([other, "-c", _QUERY], input=request))

    if other := os.environ.get("SQL_PYTHON"):
        monkeypatch.setattr(tracereel.Trace, "sql", sql)
