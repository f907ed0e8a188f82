"""What reading a trace imports. `benchmarks/starting.py` has the times."""

import ast
import os
import re
from pathlib import Path

import numpy as np
import pytest
from support import DATA, python

import tracereel
from tracereel._columnar.fast_start import NEWEST_KNOWN_NUMPY

PACKAGE = Path(tracereel.__file__).parent
RECORDING = DATA / "sampled.reel"
OTHER_FORMATS = [
    *("tracy/demo-0.14.0.tracy", "easy_profiler/game-2.1.0.prof", "ctf/lttng-ust/cyg-profile"),
    *("chrome/viztracer_mixed.json.gz", "chrome/builder_track_events.pftrace.gz"),
    *("parquet-1", "oneprof/two-tiles"),
]
#: Each takes from 3 to 300 ms. Import such a module inside the function that needs it.
HEAVY = (
    r"pandas|duckdb|rich|cloudpickle|logging|hashlib|subprocess|pathlib|dataclasses"
    r"|pyarrow\.(compute|parquet)|tracereel\.formats\.(?!_reel|_registry|_shared)\w+"
    r"|tracereel\.(_viewer|_collector|_cli\.commands\.(?!stats)\w+)"
    r"|tracereel\._analysis\.(explain|diff|own_code|stats\.table_stats)"
)
KNOWS_NUMPY = tuple(map(int, np.__version__.split(".")[:2])) <= NEWEST_KNOWN_NUMPY
LISTING_MODULES = """import sys
from tracereel._cli import commands
commands.run(sys.argv[1:])
print(*sys.modules, file=sys.stderr)"""
REST_OF_NUMPY = """import sys, threading
from tracereel._columnar import fast_start
fast_start.import_libraries()
import numpy as np
assert "numpy.lib" not in sys.modules
found = []
threads = [threading.Thread(target=lambda: found.append(np.diff([1, 3])[0])) for _ in range(4)]
if sys.argv[1:]:
    __import__(sys.argv[1])
for thread in threads: thread.start()
for thread in threads: thread.join()
assert found == [2] * 4 and np.ma.is_masked(np.ma.masked) and not hasattr(np, "nothing")
print(*np.__all__)"""


@pytest.fixture
def with_pandas(tmp_path, monkeypatch):
    """A pandas that only says that it was imported."""
    (folder := tmp_path / "packages").mkdir()
    (folder / "pandas.py").write_text("print('pandas is imported'); raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def test_stats_of_a_small_recording_imports_nothing_heavy(with_pandas):
    result = python("-c", LISTING_MODULES, "stats", RECORDING)
    loaded = result.stderr.splitlines()[-1].split()
    assert "tracereel._analysis.stats.site_stats" in loaded
    assert "pandas is imported" not in result.stdout
    assert [name for name in loaded if re.fullmatch(HEAVY, name)] == []
    # np.unique, np.diff, np.flatnonzero and the like import the rest of NumPy.
    assert "numpy.lib" not in loaded or not KNOWS_NUMPY


def test_the_api_does_not_ask_for_pandas_and_does_not_hide_it(with_pandas):
    program = Path(__file__).with_name("programs") / "whole_api.py"
    result = python(program, RECORDING, *(DATA / name for name in OTHER_FORMATS))
    assert "pandas is imported" in result.stdout


def test_only_one_file_lets_pyarrow_convert_values():
    converting = re.compile(r"pa\.(array|scalar|repeat)|.*\.(from_py(list|dict)|empty_table)")
    files = {
        path.name
        for path in PACKAGE.rglob("*.py")
        if re.search(r"pa\.(array|scalar|repeat)\(|from_py|empty_table", text := path.read_text())
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call) and converting.fullmatch(ast.unparse(node.func))
    }
    assert files == {"values.py"}


@pytest.mark.skipif(not KNOWS_NUMPY, reason="this NumPy is imported whole")
@pytest.mark.parametrize("first", [[], ["numpy.lib.stride_tricks"], ["numpy.ma"]], ids=str)
def test_the_rest_of_numpy_comes_when_it_is_needed(first):
    assert set(python("-c", REST_OF_NUMPY, *first).stdout.split()) == set(np.__all__)
