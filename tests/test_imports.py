"""Imports point the one way that docs/architecture.md gives."""

import ast
import graphlib
import re
from pathlib import Path

import pytest
from support import python

import tracereel

PACKAGE = Path(tracereel.__file__).parent
#: Each may import only those before it.
LAYERS = [
    *("_errors", "_util", "_model", "_columnar", "formats", "_probe", "_collector"),
    *("_analysis", "_viewer", "_api", "_cli", "_integrations", "__main__"),
]
HEAVY_LIBRARIES = {"numpy", "pyarrow", "duckdb"}
SOURCES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for suffix in ("pxd", "pyx", "py")
    for path in PACKAGE.rglob(f"*.{suffix}")
}
del SOURCES["__init__"]  # It only gathers the public names, which it loads when they are asked for.


def imported_names(path):
    """Also those inside functions, and those for type checking."""
    text = path.read_text(encoding="utf-8")
    if path.suffix != ".py":
        yield from re.findall(r"^from (\S+) c?import", text, re.MULTILINE)
        return
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def our_imports(path):
    names = (n for n in imported_names(path) if n.startswith("tracereel."))
    names = (name.removeprefix("tracereel.") for name in names)
    modules = (name if name in SOURCES else name.rpartition(".")[0] for name in names)
    return set(modules) & SOURCES.keys()


IMPORTS = {module: our_imports(path) - {module} for module, path in SOURCES.items()}
PAIRS = [(a.split("."), b.split(".")) for a, targets in IMPORTS.items() for b in targets]


def modules_loaded_by(*arguments):
    lines = python("-X", "importtime", *arguments).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_no_package_imports_one_above_it():
    upwards = [(a, b) for a, b in PAIRS if LAYERS.index(b[0]) > LAYERS.index(a[0])]
    assert upwards == []


def test_no_files_import_each_other_in_a_circle():
    assert "_api.trace" in graphlib.TopologicalSorter(IMPORTS).static_order()


def test_no_package_of_the_collector_imports_one_above_it():
    # All are above its top-level files.
    order = ["samplers", "outside", "recovery", "remote", "launch", "attach"]

    def rank(module):
        return order.index(module[1]) if module[1:] and module[1] in order else -1

    inside = [(a, b) for a, b in PAIRS if a[0] == b[0] == "_collector"]
    assert [(a, b) for a, b in inside if rank(b) > rank(a)] == []


def test_no_format_imports_another():
    others = {b[1] for a, b in PAIRS if a[0] == b[0] == "formats" and a[1:2] != b[1:2]}
    assert others == {"_shared"}


@pytest.mark.parametrize("package", ["_util", "_probe"])
def test_no_file_of_these_names_a_heavy_library(package):
    paths = [path for module, path in SOURCES.items() if module.startswith(package)]
    libraries = {name.split(".")[0] for path in paths for name in imported_names(path)}
    assert "os" in libraries
    assert libraries & HEAVY_LIBRARIES == set()


def test_the_collector_loads_no_heavy_library():
    options = ["--metrics", "--last", "10s", "--quiet", "-o", "run.reel"]
    loaded = modules_loaded_by("-m", "tracereel", "record", *options, "-c", "pass")
    assert "tracereel._collector.collector" in loaded
    assert loaded & HEAVY_LIBRARIES == set()


def test_a_quiet_recording_starts_without_slow_parts_of_the_standard_library():
    loaded = modules_loaded_by("-c", "import tracereel._cli.commands.record")
    assert "tracereel._collector.collector" in loaded
    assert loaded & {"logging", "pathlib", "subprocess", "tempfile"} <= modules_loaded_by("-c", "")


def test_help_loads_no_heavy_library():
    loaded = modules_loaded_by("-m", "tracereel", "--help")
    assert "tracereel._cli.commands" in loaded
    assert loaded & HEAVY_LIBRARIES == set()
