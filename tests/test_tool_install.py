"""A tracereel that pipx or uv installed records a project's own environment."""

import os
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from support import OUTPUT, counts, run, start, whole_trace

import tracereel

APP = """
import importlib.util, multiprocessing, sys
import tracereel

@tracereel.zone("marked")
def work():
    tracereel.counter("depth", 3)

if __name__ == "__main__":
    with tracereel.zone("request"):
        work()
    child = multiprocessing.get_context("spawn").Process(target=work)
    child.start()
    child.join()
    import numpy
    print(numpy.__version__, importlib.util.find_spec("pyarrow"), sys.prefix)
"""
PROJECT_PYTHON = "my project/bin/python"


def site_packages(prefix):
    return Path(sysconfig.get_path("purelib", "venv", {"base": os.path.abspath(prefix)}))


@pytest.fixture(autouse=True)
def project():
    """It has no tracereel, and a numpy that tracereel could not work with."""
    venv.create("my project", symlinks=True)
    (site_packages("my project") / "numpy.py").write_text("__version__ = 'its own'")
    Path("app.py").write_text(APP)


def install_tool(receipt):
    """As those installers lay it out: a copy of the package, beside its libraries."""
    venv.create("tool", symlinks=True)
    Path("tool", receipt).touch()
    packages = site_packages("tool")
    shutil.copytree(Path(tracereel.__file__).parent, packages / "tracereel")
    (packages / "pyarrow.py").touch()
    libraries = (entry for entry in sys.path if entry.endswith("site-packages"))
    (packages / "libraries.pth").write_text("\n".join(libraries))
    return packages / "tracereel"


def record_with_tool(*words, **options):
    return run("tool/bin/python", "-m", "tracereel", "record", "-o", OUTPUT, *words, **options)


def test_marks_work_and_the_program_has_only_its_own_libraries():
    install_tool("uv-receipt.toml")
    result = record_with_tool("-q", "--", PROJECT_PYTHON, "app.py")
    assert result.stdout == f"its own None {os.path.abspath('my project')}\n"
    assert result.stderr == ""
    trace = whole_trace()
    assert (counts(trace)["request"], counts(trace)["marked"]) == (1, 2)
    assert trace.counters["value"].to_pylist() == [3, 3]


@pytest.mark.parametrize(
    ("receipt", "advice"),
    [
        ("uv-receipt.toml", "instead, run `uv tool upgrade --python '{}' tracereel`"),
        ("pipx_metadata.json", "instead, run `pipx reinstall --python '{}' tracereel`"),
        ("none", "run `'{}' -m pip install .` in tracereel's clone"),
    ],
)
def test_another_version_of_python_is_told_what_to_do(receipt, advice):
    probe = install_tool(receipt) / "_probe"
    # The command has loaded the probe by then. The program finds only one for another version.
    spoil = f"rm {probe}/_native.*.so; touch {probe}/_native.cpython-399-x86_64-linux-gnu.so"
    result = record_with_tool("--", "sh", "-c", f"{spoil}; '{PROJECT_PYTHON}' -c 'print(1)'")
    assert result.stdout == "1\n"
    assert "the tracereel command was built for Python 3.99; " in result.stderr
    assert advice.format(os.path.abspath(PROJECT_PYTHON)) in result.stderr
    assert "Next:" not in result.stderr


def test_a_long_run_is_told_while_it_runs():
    probe = install_tool("uv-receipt.toml") / "_probe"
    script = f"rm {probe}/_native.*.so; '{PROJECT_PYTHON}' -uc 'print(1); input()'"
    process, _ = start("tool/bin/python", "-m", "tracereel", "record", "--", "sh", "-c", script)
    warning = process.stderr.readline()
    assert process.poll() is None
    assert "nothing is being recorded" in warning
    assert "uv tool upgrade" in warning


@pytest.mark.parametrize(
    ("receipt", "variables", "warns"),
    [
        ("pipx_metadata.json", {"VIRTUAL_ENV": "my project"}, True),
        ("pipx_metadata.json", {}, False),
        ("none", {"VIRTUAL_ENV": "my project"}, False),
    ],
)
def test_a_script_that_would_miss_its_projects_packages_is_told(receipt, variables, warns):
    install_tool(receipt)
    errors = record_with_tool("-c", "pass", env={"PATH": os.defpath, **variables}).stderr
    assert ("put `-- 'my project/bin/python'` before it" in errors) == warns


def test_a_copy_without_its_libraries_says_so():
    shutil.copytree(Path(tracereel.__file__).parent, site_packages("my project") / "tracereel")
    command = run(PROJECT_PYTHON, "-m", "tracereel", "record", "-c", "pass", status=2)
    in_code = run(PROJECT_PYTHON, "-c", "import tracereel; tracereel.start('a.reel')")
    for result in (command, in_code):
        assert "needs the package zstandard, which is not installed in" in result.stderr
