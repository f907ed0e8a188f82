"""A command is its arguments, a call of the API, and printing."""

import ast
from pathlib import Path

import pytest
from support import python

from tracereel._cli import commands

#: `record` and `recover` run the collector, for which the API has no such call.
FILES = {
    path.stem: path
    for path in Path(commands.__file__).parent.glob("*.py")
    if path.stem not in ("__init__", "record", "recover")
}
BEHIND_THE_API = ("formats", "_columnar", "_analysis", "_viewer", "_api")
EXCEPTIONS = {
    # The output's format decides whether several traces are merged or become one dataset.
    "convert": {"formats._registry"},
    # They share the API's work, but need more than its result in order to print.
    "attach": {"_api.attach"},
    "dump": {"_api.dump"},
    # The type of what `Trace._overview` returns.
    "info": {"_analysis.overview"},
    # The API neither serves a timeline nor writes the page of a comparison.
    "view": {"_viewer.index", "_viewer.routes", "_viewer.server"},
    "diff": {"_viewer.report"},
}


def nodes_of(command):
    return ast.walk(ast.parse(FILES[command].read_text(encoding="utf-8")))


def imported_modules(command):
    for node in nodes_of(command):
        if isinstance(node, ast.Import) or (
            isinstance(node, ast.ImportFrom) and node.module == "tracereel"
        ):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@pytest.mark.parametrize("command", sorted(FILES))
def test_a_command_does_not_reach_behind_the_api(command):
    modules = {name.removeprefix("tracereel.") for name in imported_modules(command)}
    behind = {name for name in modules if name.split(".")[0] in BEHIND_THE_API}
    assert behind <= EXCEPTIONS.get(command, set())
    assert "_source" not in {getattr(node, "attr", None) for node in nodes_of(command)}


def test_the_commands_arguments_load_no_heavy_library():
    imports = "; ".join(f"import tracereel._cli.commands.{name}" for name in FILES)
    loaded = python("-c", f"{imports}; import sys; print(*sys.modules)").stdout.split()
    assert "tracereel.formats._registry" in loaded
    assert {"numpy", "pyarrow", "duckdb"}.isdisjoint(loaded)
