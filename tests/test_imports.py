"""Imports point the one way that docs/architecture.md gives."""

import ast
from pathlib import Path

from support import python

import tracereel

PACKAGE = Path(tracereel.__file__).parent
LEVELS = {"_model": 1, "formats": 2, "_analysis": 3, "_viewer": 4, "_collector": 4, "_cli": 5}
LEVELS |= {"_probe": 0, "_integrations": 6}
SHARED_BY_FORMATS = {"_compression", "_events"}


def imports():
    """Pairs of modules, each as the parts of its name below `tracereel`."""
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("tracereel."):
                for name in node.names:
                    target = (*node.module.split(".")[1:], name.name)
                    yield path.relative_to(PACKAGE).with_suffix("").parts, target


def test_no_package_imports_one_above_it():
    upwards = {
        ("/".join(source), target[0])
        for source, target in imports()
        if source[0] != target[0] and LEVELS.get(target[0], -1) >= LEVELS.get(source[0], 9)
    }
    assert upwards == {("_analysis/trace", "_viewer")}


def test_no_format_imports_another():
    pairs = {(s[1], t[1]) for s, t in imports() if s[0] == t[0] == "formats"}
    assert {target for source, target in pairs if source != target} == SHARED_BY_FORMATS


def test_help_loads_no_heavy_library():
    imported = python("-X", "importtime", "-m", "tracereel", "--help").stderr
    assert "tracereel._cli.commands" in imported
    assert [name for name in ("numpy", "pyarrow", "duckdb") if name in imported] == []
