"""easy_profiler's own converter, and its JSON as flat rows."""

import json
import shutil
from pathlib import Path

import pytest
from support import run

needs_converter = pytest.mark.skipif(
    not shutil.which("profiler_converter"), reason="easy_profiler's converter is not on the PATH"
)


def convert(path):
    """It exits with 0 also when it has read nothing."""
    said = run("profiler_converter", path, "converted.json")
    assert Path("converted.json").exists(), said
    return json.loads(Path("converted.json").read_text())


def nodes(document):
    """Each node, with its thread and depth, children first."""
    for thread in document["threads"]:
        stack = [(node, 0) for node in thread.get("children", [])]
        found = []
        while stack:
            node, depth = stack.pop()
            found.append(node | {"tid": thread["threadId"], "depth": depth})
            stack += [(child, depth + 1) for child in node.get("children", [])]
        yield from reversed(found)
