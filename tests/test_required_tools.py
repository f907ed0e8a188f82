"""In CI, a test that is skipped for want of a tool fails."""

import os
import re
from pathlib import Path

import pytest
from support import python

TESTS = """
import pytest

@pytest.mark.skipif(True, reason="no babeltrace2")
def test_marked(): pass

def test_skipped_inside(): pytest.skip("there is no c++")

def test_without_a_module(): pytest.importorskip("tracereel_lacks_this")

@pytest.mark.skipif(True, reason="needs PyTorch")
def test_optional(): pass

def test_without_privileges(): pytest.skip("only root can become another user")

@pytest.mark.xfail
def test_expected_to_fail(): assert False
"""


@pytest.mark.parametrize(
    ("required", "status", "summary"),
    [
        ("", 0, "6 skipped, 1 xfailed"),
        ("1", 1, "2 failed, 2 skipped, 1 xfailed, 2 errors"),
    ],
)
def test_only_optional_tools_may_be_missing(required, status, summary):
    Path("test_some.py").write_text(TESTS)
    Path("test_whole_file.py").write_text("import pytest\npytest.importorskip('also_lacking')")
    environment = os.environ | {
        "TRACEREEL_REQUIRE_TOOLS": required,
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONPATH": str(Path(__file__).parent),
    }
    options = "-q", "-p", "conftest", "--continue-on-collection-errors", "--basetemp", "scratch"
    output = python("-m", "pytest", *options, env=environment, status=status).stdout
    assert re.search(f"^{summary} in ", output, re.MULTILINE), output
    assert ("no babeltrace2" in output) == bool(required)
