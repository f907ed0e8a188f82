import os
import pickle
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from hypothesis import settings

import tracereel

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
pytest.register_assert_rewrite("support")
# A shell's background job ignores these, and the tests' programs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
# Without cached bytecode, each of thousands of subprocesses would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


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
        shutil.rmtree(link.readlink().parent, ignore_errors=True)


_QUERY = """
import pickle, sys, tracereel
path, *arguments = pickle.load(sys.stdin.buffer)
pickle.dump(tracereel.open(path).sql(*arguments), sys.stdout.buffer)
"""


@pytest.fixture(autouse=True)
def sql_in_another_python(monkeypatch):
    """For a Python that has no DuckDB, as the free-threaded one."""

    def sql(trace, *arguments):
        request = pickle.dumps([trace.path, *arguments])
        return pickle.loads(subprocess.check_output([other, "-c", _QUERY], input=request))

    if other := os.environ.get("SQL_PYTHON"):
        monkeypatch.setattr(tracereel.Trace, "sql", sql)
